import { RoomSocket } from "./client/rooms.js";

const STATES = { connecting: "Connecting", open: "Connected", reconnecting: "Reconnecting", closed: "Closed" };
const ANIMALS = ["Otter", "Heron", "Lynx", "Puffin", "Gecko", "Marten", "Ibis", "Koala"];
const SHOWN = 500;

const $ = (id) => document.getElementById(id);
const rooms = new Set(["general", "deploys", "random"]);
const random = (below) => Math.floor(Math.random() * below);

let name = sessionStorage.name ?? `${ANIMALS[random(ANIMALS.length)]} ${10 + random(90)}`;
let members = new Set();
let socket;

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

function show(item) {
  const list = $("messages");
  const atEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 80;
  list.append(item);
  if (list.children.length > SHOWN) list.firstChild.remove();
  if (atEnd) list.scrollTop = list.scrollHeight;
}

function showMessage({ name: who, text, time }) {
  const clock = new Date(time * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
  const byline = element("div", {}, element("bdi", {}, who), element("time", {}, clock));
  show(element("li", { className: "message" }, avatar(who), byline, element("p", { dir: "auto" }, text)));
}

function showMembers() {
  const item = (who) => element("li", { className: who === name ? "me" : "" }, avatar(who), element("bdi", {}, who));
  $("members").replaceChildren(...[...members].sort((a, b) => a.localeCompare(b)).map(item));
  $("count").textContent = members.size;
}

function showState(state) {
  $("status").dataset.state = state;
  $("state").textContent = STATES[state];
  $("worker").textContent = "";
}

function enter() {
  const room = new URLSearchParams(location.hash.slice(1)).get("room") || "general";
  rooms.add(room);
  const link = (each) =>
    element("a", { href: `#${new URLSearchParams({ room: each })}`, ariaCurrent: each === room ? "page" : null }, each);
  $("rooms").replaceChildren(...[...rooms].map(link));
  $("title").textContent = document.title = `# ${room}`;
  $("text").placeholder = `Message #${room}`;
  $("name").value = sessionStorage.name = name;
  $("messages").replaceChildren();
  members.clear();
  showMembers();

  socket?.close();
  socket = new RoomSocket(`chat?${new URLSearchParams({ channel: room, name })}`, { since: "start" });
  showState(socket.state);
  socket.on("state", showState);
  socket.on("message", showMessage);
  socket.on("gap", () => show(element("li", { className: "gap" }, "Some messages may be missing here")));
  socket.on("join", (who) => members.add(who) && showMembers());
  socket.on("leave", (who) => members.delete(who) && showMembers());
  socket.on("welcome", (welcome) => {
    $("worker").textContent = `worker ${welcome.worker}`;
    members = new Set(welcome.members);
    showMembers();
  });
}

function onSubmit(id, action) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    const input = event.target.querySelector("input");
    const value = input.value.trim().toWellFormed();
    input.value = "";
    action(value);
    $("text").focus();
  });
}

onSubmit("compose", (text) => text && socket.send({ text }));
onSubmit("new-room", (room) => room && (location.hash = new URLSearchParams({ room })));
onSubmit("rename", (value) => {
  name = value || name;
  enter();
});
addEventListener("hashchange", enter);
enter();
