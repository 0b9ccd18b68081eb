import { Client } from "./live/client.js";

const STATES = { connecting: "Connecting", open: "Connected", reconnecting: "Reconnecting", closed: "Closed" };
const ANIMALS = ["Otter", "Heron", "Lynx", "Puffin", "Gecko", "Marten", "Ibis", "Koala"];
const [MAX_NAME, MAX_TEXT, SHOWN, TYPING_FOR] = [40, 2000, 500, 3000];

const $ = (id) => document.getElementById(id);
const random = (below) => Math.floor(Math.random() * below);
const token = () => crypto.getRandomValues(new Uint32Array(3)).join("");

sessionStorage.name ??= `${ANIMALS[random(ANIMALS.length)]} ${10 + random(90)}`;
sessionStorage.secret ??= token();

const live = new Client("live", { auth: () => ({ name: sessionStorage.name, secret: sessionStorage.secret }) });
const rooms = new Map();
let current;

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

// Every room that has been opened stays subscribed, all on the one socket.
function open(channel) {
  const link = element("a", { href: `#${new URLSearchParams({ room: channel })}` }, channel);
  const room = { channel, link, said: element("ol"), unsent: element("ol"), waiting: new Map() };
  room.events = live.subscribe(`chat:${channel}`, { since: "start" });
  room.events.on("message", ({ name, text, time, ref }) => {
    room.waiting.get(ref)?.remove();
    room.waiting.delete(ref);
    const clock = new Date(time * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
    show(room, message(name, clock, text));
  });
  room.events.on("gap", () => show(room, element("li", { className: "gap" }, "Some messages may be missing here")));
  room.events.on("end", (error) => error && show(room, element("li", { className: "gap" }, error.detail)));
  room.events.on("presence", () => room === current && showMembers());
  $("rooms").append(link);
  return rooms.set(channel, room).get(channel);
}

function show(room, item) {
  room.said.append(item);
  if (room.said.children.length > SHOWN) room.said.firstChild.remove();
  if (room !== current) room.link.classList.add("unread");
  else if (!isAtEnd()) $("newer").hidden = false;
}

// The list is laid out from the bottom, so at 0 it stays at its end whatever is added or resized.
const isAtEnd = () => $("messages").scrollTop > -2;
const scrollToEnd = () => ($("messages").scrollTop = 0);

function showMembers() {
  const people = current.events.presence.map(([id, meta]) => ({ name: id, ...meta, isMe: id === live.welcome.id }));
  const item = ({ name, isMe }) => element("li", { className: isMe ? "me" : "" }, avatar(name), element("bdi", {}, name));
  $("members").replaceChildren(...people.sort((a, b) => a.name.localeCompare(b.name)).map(item));
  $("count").textContent = people.length;
  const typing = people.filter((each) => each.typing && !each.isMe).map((each) => each.name);
  $("typing").textContent = typing.length ? `${typing.join(", ")} ${typing.length > 1 ? "are" : "is"} typing…` : "";
}

function showState() {
  $("status").dataset.state = live.state;
  $("state").textContent = STATES[live.state];
  $("worker").textContent = live.state === "open" ? `worker ${live.welcome.worker}` : "";
}

// Names that look alike lead to one room.
const channelOf = (text) => text.normalize("NFKC").toLowerCase().replace(/^[#\s]+/, "").replace(/\s+/g, " ").trim();

function enter() {
  const channel = channelOf(new URLSearchParams(location.hash.slice(1)).get("room") ?? "") || "general";
  current = rooms.get(channel) ?? open(channel);
  for (const room of rooms.values()) room.link.ariaCurrent = room === current ? "page" : null;
  current.link.classList.remove("unread");
  $("title").textContent = document.title = `# ${channel}`;
  $("text").placeholder = `Message #${channel}`;
  $("messages").replaceChildren(element("div", {}, current.said, current.unsent));
  $("newer").hidden = true;
  scrollToEnd();
  showMembers();
}

async function say(room, text) {
  const [ref, item] = [token(), message(sessionStorage.name, "Waiting…", text)];
  item.classList.add("waiting");
  room.unsent.append(item);
  room.waiting.set(ref, item);
  scrollToEnd();
  try {
    await live.call("say", { channel: room.channel, text, ref });
    item.querySelector("time").textContent = "Sent";
  } catch (error) {
    item.classList.replace("waiting", "failed");
    item.querySelector("time").textContent = error.unknown ? "This may not have been sent" : `Not sent. ${error.detail}`;
  }
}

function setTyping(room, typing) {
  const tell = () => live.call("typing", { channel: room.channel, typing }).catch(() => {}); // it is only a hint
  if (typing !== Boolean(room.typing)) tell();
  clearTimeout(room.typing);
  room.typing = typing && setTimeout(setTyping, TYPING_FOR, room, false);
}

// What is too long is refused, and stays where it was typed.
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

onSubmit("compose", MAX_TEXT, (text) => (say(current, text), setTyping(current, false)));
onSubmit("new-room", MAX_NAME, (room) => (location.hash = new URLSearchParams({ room: channelOf(room) })));
$("name").value = sessionStorage.name;
$("name").addEventListener("change", ({ target }) => {
  const name = read(target, MAX_NAME);
  if (name) live.call("rename", { name: (sessionStorage.name = name) });
  target.value ||= sessionStorage.name;
});
$("name").addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && $("text").focus());
$("text").addEventListener("input", ({ target }) => setTyping(current, Boolean(target.value)));
$("messages").addEventListener("scroll", () => ($("newer").hidden ||= isAtEnd()));
$("newer").addEventListener("click", scrollToEnd);
live.on("state", showState);
addEventListener("hashchange", enter);
["general", "deploys", "random"].forEach(open);
showState();
enter();
