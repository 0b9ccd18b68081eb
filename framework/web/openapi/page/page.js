// The list of routes, the choice among them, and loading the description.

const RESTARTING = 1012; // the close code of a reload
let routes = [];

// By method and path. A console is kept, so that its inputs and its WebSocket outlast a look at another route.
const consoles = new Map();
const keyOf = (route) => `${route.gateway} ${route.method} ${route.path}`;

function listRoutes() {
  const groups = new Map();
  for (const route of routes) {
    route.link = element("a", { href: "#" + encodeURIComponent(route.operationId), title: route.summary },
      pill(route.method), element("code", {}, route.path), needsToken(route) && span("faint locked", "token"));
    const tag = route.tags?.[0] ?? "";
    if (!groups.has(tag)) groups.set(tag, element("div", {}, heading(tag || "Routes")));
    groups.get(tag).append(route.link);
  }
  byId("routes").replaceChildren(...groups.values());
  byId("menu").textContent = `Routes (${routes.length})`;
  filterRoutes();
}

function filterRoutes() {
  const wanted = byId("filter").value.trim().toLowerCase();
  for (const { link, method, path, summary, tags } of routes) {
    link.hidden = ![method, path, summary, tags].join(" ").toLowerCase().includes(wanted);
  }
  for (const group of byId("routes").children) group.hidden = !group.querySelector("a:not([hidden])");
}

// When a reload changes what a route takes, its console is made anew and gets what was typed into the old one.
function consoleFor(route) {
  const takes = stringifyJSON([route.parameters, route.requestBody, route.security, route.auth, route.arguments,
    route.parts, api.components]);
  const old = consoles.get(keyOf(route));
  if (old?.takes === takes) return old.view;
  const [makeConsole, makeActivity] = route.gateway ? [offerConsole, offerActivity]
    : route.method === "WS" ? [socketConsole, socketActivity] : [requestConsole, () => ({})];
  const activity = old?.activity ?? makeActivity();
  const view = makeConsole(route, activity);
  for (const input of view.querySelectorAll("[name]:not([type=file])")) {
    const before = old?.view.querySelector(`${input.tagName}[name="${CSS.escape(input.name)}"]`);
    if (before && before.value !== before.defaultValue) input.value = before.value;
  }
  consoles.set(keyOf(route), { takes, view, activity });
  return view;
}

// Nothing could stop what the console of a route that has been removed is still running.
function dropOldConsoles() {
  const kept = new Set(routes.map(keyOf));
  for (const [key, { activity }] of consoles) {
    if (kept.has(key)) continue;
    activity.running?.abort();
    activity.socket?.close(1000);
    consoles.delete(key);
  }
}

function showChosen() {
  const main = byId("route");
  const isInspector = location.hash === byId("inspector").hash && !byId("inspector").hidden;
  const route = routes.find((each) => each.link.hash === location.hash) ?? routes[0];
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  (isInspector ? byId("inspector") : route?.link)?.setAttribute("aria-current", "page");
  if (isInspector) return showInspector(main);
  if (!route) return main.replaceChildren(element("p", { class: "faint" }, "This app has no routes yet."));
  const [words, view] = [(route.gateway ? offerReference : reference)(route), consoleFor(route)];
  if (view.isConnected) return main.firstChild.replaceWith(words); // which keeps the focus where it is
  main.replaceChildren(words, view);
  for (const each of view.querySelectorAll(".follows, .token")) each.dispatchEvent(new Event("shown"));
}

// `framework dev` names a socket that it closes as soon as there is newer code.
function awaitReload(path) {
  const socket = new WebSocket(new URL("." + path, location.href).href.replace(/^http/, "ws"));
  socket.onclose = ({ code }) => (code === RESTARTING ? load(path) : setTimeout(awaitReload, 1000, path));
}

async function load(reloadPath) {
  try {
    const response = await fetch("openapi.json", { cache: "no-store" });
    // A middleware that fails leaves the header out. Any worker that starts after this answer has newer code.
    const since = Date.parse(response.headers.get("date") ?? new Date()) / 1000;
    reloadPath = response.headers.get("x-framework-reload") ?? (!response.ok && reloadPath?.replace(/=.*/, `=${since}`));
    byId("inspector").hidden = !reloadPath;
    if (!response.ok) {
      const text = (await response.text()).slice(-2000);
      throw new Error(`openapi.json was answered with ${response.status} ${response.statusText}.\n${text}`);
    }
    api = parseJSON(await response.text());
    document.title = byId("title").textContent = api.info.title;
    byId("version").textContent = api.info.version;
    routes = Object.entries(api.paths).flatMap(([path, item]) => Object.entries(item).map(([key, route]) => (
      { parameters: [], ...route, path, method: key === "x-websocket" ? "WS" : key.toUpperCase() })));
    for (const route of routes) route.parameters = [...route.parameters, ...keyParameters(route)];
    routes.push(...(api["x-gateways"] ?? []).flatMap(offersOf));
    dropOldConsoles();
    listRoutes();
    showChosen();
    byId("problem").textContent = "";
  } catch (error) {
    byId("problem").textContent = error.message;
  }
  if (reloadPath) setTimeout(awaitReload, 100, reloadPath);
}

// On a narrow screen the list is folded away behind a button.
const openMenu = (open) => (byId("menu").ariaExpanded = String(open));
byId("menu").addEventListener("click", () => openMenu(byId("menu").ariaExpanded !== "true"));
document.querySelector("aside").addEventListener("click", ({ target }) => {
  if (!target.closest("a[href^='#']")) return;
  openMenu(false);
  byId("route").focus({ preventScroll: true }); // or the keyboard would have to pass through the rest of the list
});
byId("filter").addEventListener("input", filterRoutes);
addEventListener("hashchange", () => {
  showChosen();
  scrollTo(0, 0);
});
await load();
