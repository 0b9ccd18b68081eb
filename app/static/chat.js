import { Client } from "./live/client.js";

const STATES = { connecting: "Connecting", open: "Connected", reconnecting: "Reconnecting", closed: "Closed" };
const ANIMALS = ["Otter", "Heron", "Lynx", "Puffin", "Gecko", "Marten", "Ibis", "Koala"];
const FIRST_ROOMS = ["general", "deploys", "random"];
const [MAX_NAME, MAX_TEXT, MAX_SHOWN] = [40, 2000, 500];
const [TYPING_EVERY, TYPING_FOR] = [1500, 3500]; // ms between our signals, and ms for which another's is shown
const RESEND_FOR = 4 * 60_000; // ms in which sending again is safe, since the server remembers a key for longer

const $ = (id) => document.getElementById(id);
const random = (below) => Math.floor(Math.random() * below);
const token = () => crypto.getRandomValues(new Uint32Array(3)).join("");

sessionStorage.name ??= `${ANIMALS[random(ANIMALS.length)]} ${10 + random(90)}`;
sessionStorage.secret ??= token();

const live = new Client("live", { auth: () => ({ name: sessionStorage.name, secret: sessionStorage.secret }) });
const rooms = new Map(); // all that are in the list, by channel
const typists = new Map(); // for each who is typing in the current room, the timer that ends it
let current; // the room that is shown
let viewers; // the subscription to who is looking at it
let typedAt = 0;

// Strings become text nodes, so nothing that people type is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function avatar(who) {
  const letters = [...who];
  const hue = letters.reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 7);
  return element("span", { className: "avatar", style: `--hue: ${hue}`, ariaHidden: true }, letters[0].toUpperCase());
}

function message(who, note, text) {
  const byline = element("div", {}, element("bdi", {}, who), element("time", {}, note));
  return element("li", { className: "message" }, avatar(who), byline, element("p", { dir: "auto" }, text));
}

const notice = (text) => element("li", { className: "gap" }, text);

// Rooms

/** Keep what a refresh of the page must not lose. */
function save() {
  const kept = ({ channel, draft, readUpTo, outbox }) => ({ channel, draft, readUpTo, unsent: [...outbox.values()] });
  sessionStorage.rooms = JSON.stringify([...rooms.values()].map(kept), (key, it) => (key === "item" ? undefined : it));
}

/** Add a room to the list. All of them stay subscribed, on the one socket. */
function open({ channel, draft = "", readUpTo = 0, unsent = [] }) {
  const link = element("a", { href: `#${new URLSearchParams({ room: channel })}` }, channel);
  const room = { channel, draft, readUpTo, newest: 0, link, outbox: new Map() };
  Object.assign(room, { saidList: element("ol"), unsentList: element("ol") });
  rooms.set(channel, room);
  $("rooms").append(link);
  room.messages = live.subscribe(`chat:${channel}`, { since: "start" });
  room.messages.on("message", (said) => receive(room, said));
  room.messages.on("gap", () => show(room, notice("Some messages may be missing here")));
  room.messages.on("end", (error) => error && show(room, notice(error.detail)));
  for (const outgoing of unsent) {
    if (outgoing.problem || Date.now() - outgoing.madeAt > RESEND_FOR) {
      showFailure(room, outgoing, outgoing.problem ?? "This may not have been sent");
    } else send(room, outgoing);
  }
  return room;
}

// Names that look alike lead to one room.
const channelOf = (text) => text.normalize("NFKC").toLowerCase().replace(/^[#\s]+/, "").replace(/\s+/g, " ").trim();

/** Show the room that the address names. */
function enter() {
  const named = channelOf(new URLSearchParams(location.hash.slice(1)).get("room") ?? "");
  const channel = named || [...rooms.keys()][0];
  const room = rooms.get(channel) ?? open({ channel });
  if (room === current) return;
  current = room;
  for (const each of rooms.values()) each.link.ariaCurrent = each === room ? "page" : null;
  room.link.classList.remove("unread");
  room.link.scrollIntoView({ block: "nearest", inline: "nearest" });
  room.readUpTo = Math.max(room.readUpTo, room.newest);
  $("title").textContent = document.title = `# ${channel}`;
  $("leave").hidden = rooms.size === 1;
  Object.assign($("text"), { placeholder: `Message #${channel}`, value: room.draft });
  $("problem").textContent = "";
  $("messages").replaceChildren(element("div", {}, room.saidList, room.unsentList));
  $("newer").hidden = true;
  scrollToEnd();
  watchViewers(channel);
  save();
}

function leave() {
  if (current.outbox.size && !confirm("Some of your messages here have not been sent. Leave anyway?")) return;
  current.messages.unsubscribe();
  current.link.remove();
  rooms.delete(current.channel);
  history.replaceState(null, "", [...rooms.values()][0].link.hash);
  enter();
}

// Messages

function receive(room, { sender, name, text, time, ref }) {
  const clock = new Date(time * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
  show(room, message(name, clock, text));
  room.newest = Math.max(room.newest, time);
  if (sender === live.welcome.id) discard(room, ref);
  else if (room !== current && time > room.readUpTo) room.link.classList.add("unread");
  if (room !== current) return;
  room.readUpTo = Math.max(room.readUpTo, time);
  setTyping(sender, false);
  save();
}

function show(room, item) {
  room.saidList.append(item);
  if (room.saidList.children.length > MAX_SHOWN) room.saidList.firstChild.remove();
  if (room === current && !isAtEnd()) $("newer").hidden = false;
}

// The list is laid out from the bottom, so at 0 it stays at its end whatever is added or resized.
const isAtEnd = () => $("messages").scrollTop > -2;
const scrollToEnd = () => ($("messages").scrollTop = 0);

/** A message of ours stays in the room's outbox until the server sends it back. */
async function send(room, outgoing) {
  const { ref, text } = outgoing;
  outgoing.problem = undefined;
  showOutgoing(room, outgoing, "waiting", "Waiting…");
  try {
    await live.call("say", { channel: room.channel, text, ref });
  } catch (error) {
    const problem = error.unknown ? "This may not have been sent" : `Not sent. ${error.message}`;
    if (room.outbox.has(ref)) showFailure(room, outgoing, problem);
  }
}

function showFailure(room, outgoing, problem) {
  outgoing.problem = problem;
  showOutgoing(room, outgoing, "failed", problem).append(
    element("div", { className: "actions" },
      element("button", { onclick: () => send(room, outgoing) }, "Retry"),
      element("button", { onclick: () => discard(room, outgoing.ref) }, "Dismiss")),
  );
}

function showOutgoing(room, outgoing, kind, note) {
  const item = message(sessionStorage.name, note, outgoing.text);
  item.classList.add(kind);
  if (outgoing.item) outgoing.item.replaceWith(item);
  else room.unsentList.append(item);
  room.outbox.set(outgoing.ref, Object.assign(outgoing, { item }));
  save();
  return item;
}

function discard(room, ref) {
  room.outbox.get(ref)?.item.remove();
  if (room.outbox.delete(ref)) save();
}

// People

function watchViewers(channel) {
  viewers?.unsubscribe();
  viewers = live.subscribe(`viewers:${channel}`);
  viewers.on("presence", showViewers);
  viewers.on("message", ({ sender }) => setTyping(sender, true));
  for (const sender of typists.keys()) setTyping(sender, false);
  typedAt = 0;
  showViewers();
}

/** A signal lapses by itself, so one that is lost or rate-limited cannot leave anyone typing for ever. */
function setTyping(sender, isTyping) {
  clearTimeout(typists.get(sender));
  if (isTyping) typists.set(sender, setTimeout(setTyping, TYPING_FOR, sender, false));
  else if (!typists.delete(sender)) return;
  showViewers();
}

function signalTyping() {
  if (live.state !== "open" || Date.now() - typedAt < TYPING_EVERY) return;
  typedAt = Date.now();
  live.call("typing", { channel: current.channel }).catch(() => {}); // it is only a hint
}

function showViewers() {
  const people = viewers.presence.map(([id, meta]) => ({ id, name: meta?.name ?? id, isMe: id === live.welcome.id }));
  const item = ({ name, isMe }) => element("li", { className: isMe ? "me" : "" }, avatar(name), element("bdi", {}, name));
  $("members").replaceChildren(...people.sort((a, b) => a.name.localeCompare(b.name)).map(item));
  $("count").textContent = people.length;
  const typing = people.filter(({ id, isMe }) => typists.has(id) && !isMe).map(({ name }) => name);
  $("typing").textContent = typing.length ? `${typing.join(", ")} ${typing.length > 1 ? "are" : "is"} typing…` : "";
}

function showState() {
  $("status").dataset.state = live.state;
  $("state").textContent = STATES[live.state];
  $("worker").textContent = live.state === "open" ? `worker ${live.welcome.worker}` : "";
}

// Forms

/** An input's text. Text that is too long is refused, and stays where it was typed. */
function read(input, limit) {
  const value = input.value.trim().toWellFormed();
  const length = [...value].length;
  $("problem").textContent = length > limit ? `That has ${length} characters, and up to ${limit} fit.` : "";
  return length > limit ? "" : value;
}

function onSubmit(id, limit, action) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    const input = event.target.querySelector("input");
    const value = read(input, limit);
    if (!value) return;
    input.value = "";
    action(value);
    $("text").focus();
  });
}

onSubmit("compose", MAX_TEXT, (text) => {
  [current.draft, typedAt] = ["", 0];
  send(current, { ref: token(), text, madeAt: Date.now() });
  scrollToEnd();
});
onSubmit("new-room", MAX_NAME, (room) => (location.hash = new URLSearchParams({ room: channelOf(room) })));
$("name").value = sessionStorage.name;
$("name").addEventListener("change", ({ target }) => {
  const name = read(target, MAX_NAME);
  if (name) live.call("rename", { name: (sessionStorage.name = name) });
  target.value ||= sessionStorage.name;
});
$("name").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault(); // or the same key press would go on to submit the draft
  $("text").focus();
});
$("text").addEventListener("input", ({ target }) => {
  current.draft = target.value;
  save();
  if (target.value) signalTyping();
});
$("messages").addEventListener("scroll", () => ($("newer").hidden ||= isAtEnd()));
$("newer").addEventListener("click", scrollToEnd);
$("leave").addEventListener("click", leave);
live.on("state", showState);
addEventListener("hashchange", enter);

for (const room of JSON.parse(sessionStorage.rooms ?? "null") ?? FIRST_ROOMS.map((channel) => ({ channel }))) open(room);
showState();
enter();
