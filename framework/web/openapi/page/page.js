// The list of routes, a route's reference, and the consoles that try it.

const MOST_SHOWN = 200_000; // characters of a response
const MOST_LOGGED = 500; // messages of a WebSocket
const byId = (id) => document.getElementById(id);
const heading = (text) => element("h3", {}, text);
const bodyOf = (route) => Object.entries(route.requestBody?.content ?? {})[0] ?? [];

function reference(route) {
  const places = { path: "Path", query: "Query", header: "Headers", cookie: "Cookies" };
  const parameters = Object.entries(places).flatMap(([place, title]) => {
    const rows = route.parameters.filter((each) => each.in === place)
      .map((each) => fieldRow(each.name, each.schema, each.required));
    return rows.length ? [heading(title), element("div", { class: "fields" }, rows)] : [];
  });
  const outcome = (label, content = {}) => {
    const kinds = Object.entries(content).filter(([type]) => type !== "*/*");
    const names = kinds.map(([type, { schema }]) => (schema && type.endsWith("json") ? typeName(schema) : type));
    return element("div", { class: "outcome" },
      element("div", { class: "line" }, label, element("code", {}, names.join(" | "))),
      kinds.flatMap(([, { schema }]) => fieldRows(schema ?? {})));
  };
  const responses = Object.entries(route.responses ?? {}).filter(([status]) => status !== "default")
    .map(([status, each]) => outcome(pill(`${status} ${each.description}`, status[0]), each.content));
  const body = route.requestBody;
  return element("section", {},
    element("h2", {}, route.summary ?? route.path),
    element("div", { class: "line" }, pill(route.method), element("code", {}, route.path)),
    route.description && element("p", { class: "prose" }, route.description),
    parameters,
    body && [heading("Body"), outcome(span("faint", body.description), body.content)],
    responses.length > 0 && [heading("Responses"), ...responses]);
}

// An input for a parameter or a form field. Its `values()` are empty if it was left blank.
function control(name, place, schema, required) {
  const many = schema.type === "array";
  const item = resolve(many ? (schema.items ?? {}) : schema);
  const choices = item.enum ?? (item.type === "boolean" ? [true, false] : null);
  const attributes = { name, required: required && place !== "header" };
  const placeholder = many ? "One value per line" : String(schema.default ?? typeName(schema));
  let input, values;
  if (item.format === "binary") {
    input = element("input", { ...attributes, type: "file", multiple: many });
    values = () => [...input.files];
  } else if (choices) {
    const options = [...(many ? [] : [""]), ...choices].map((each) => element("option", { value: each }, String(each)));
    input = element("select", { ...attributes, multiple: many }, options);
    values = () => [...input.selectedOptions].map((each) => each.value).filter(Boolean);
  } else {
    input = element(many ? "textarea" : "input", { ...attributes, placeholder, spellcheck: "false" });
    values = () => input.value.split("\n").filter(Boolean);
  }
  const label = element("label", {}, element("span", {}, element("code", {}, name), " ", span("faint", place)), input);
  return { name, place, label, values };
}

// A browser sends its own cookies, and no headers of ours with a WebSocket's handshake.
function controlsFor(route, places) {
  return route.parameters.filter((each) => places.includes(each.in))
    .map((each) => control(each.name, each.in, each.schema, each.required));
}

const pairs = (controls, place) => controls.filter((each) => each.place === place)
  .flatMap((each) => each.values().map((value) => [each.name, value]));

function urlFor(route, controls) {
  const values = Object.fromEntries(pairs(controls, "path"));
  const path = route.path.replace(/\{(.+?)\}/g, (_, name) => encodeURIComponent(values[name]));
  const url = new URL("." + path, location.href); // relative, as a proxy may serve the app under a prefix
  url.search = new URLSearchParams(pairs(controls, "query"));
  return url;
}

function headersFor(controls) {
  const headers = new Headers();
  for (const line of byId("headers").value.split("\n").filter((each) => each.trim())) {
    const [, name, value] = line.match(/^\s*([^:\s]+)\s*:(.*)$/) ?? [];
    if (!name) throw new Error(`Write each header as "Name: value", not "${line}".`);
    headers.append(name, value);
  }
  const own = pairs(controls, "header");
  for (const [name] of own) headers.delete(name);
  for (const [name, value] of own) headers.append(name, value);
  return headers;
}

// The inputs for a route's body, and a function that makes the body of them.
function bodyEditor(route) {
  const [type, { schema } = {}] = bodyOf(route);
  if (!type) return { labels: [], read: () => undefined };
  if (type.endsWith("json")) {
    const text = JSON.stringify(example(schema), null, 2);
    const rows = Math.min(16, text.split("\n").length + 1);
    const editor = element("textarea", { name: "body", rows, spellcheck: "false" }, text);
    const label = element("label", {}, span("faint", "JSON body"), editor);
    return { labels: [label], read: () => new Blob([editor.value], { type }) };
  }
  if (!schema) {
    const file = control("body", "raw", { format: "binary" }, route.requestBody.required);
    return { labels: [file.label], read: () => file.values()[0] };
  }
  const fields = Object.entries(schema.properties)
    .map(([name, each]) => control(name, "form", each, schema.required?.includes(name)));
  const read = () => {
    const form = type.startsWith("multipart") ? new FormData() : new URLSearchParams();
    for (const [name, value] of pairs(fields, "form")) form.append(name, value);
    return form;
  };
  return { labels: fields.map((each) => each.label), read };
}

async function showResponse(response, started, result) {
  const type = response.headers.get("content-type") ?? "";
  const headers = [...response.headers].map(([name, value]) => `${name}: ${value}`).join("\n");
  const status = pill(`${response.status} ${response.statusText}`, String(response.status)[0]);
  result.replaceChildren(
    element("div", { class: "line" }, status, span("faint", `${Math.round(performance.now() - started)} ms`)),
    element("code", { class: "faint" }, response.url),
    element("details", {}, element("summary", { class: "faint" }, "Headers"), element("pre", {}, headers)));
  if (!response.body || !type) return;
  if (!/^text\/|json|xml/.test(type)) {
    const blob = await response.blob();
    const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
    if (type.startsWith("image/")) result.append(element("img", { src: href, alt: "The response" }));
    return result.append(element("a", { href, download: "response" }, `Save ${blob.size} bytes`));
  }
  const output = result.appendChild(element("pre", { class: "output" }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let piece; !(piece = await reader.read()).done; ) { // piece by piece, for streams of events
    output.textContent = (text += piece.value).slice(0, MOST_SHOWN);
    if (text.length > MOST_SHOWN) {
      result.append(span("faint", `Only the first ${MOST_SHOWN} characters are shown.`));
      return reader.cancel();
    }
  }
  if (/[/+]json/.test(type)) output.replaceChildren(highlight(text));
}

function requestConsole(route) {
  const controls = controlsFor(route, ["path", "query", "header"]);
  const body = bodyEditor(route);
  const result = element("div", { class: "result", "aria-live": "polite" });
  let running;
  const stop = element("button", { type: "button", hidden: true, click: () => running.abort() }, "Stop");

  async function submit(event) {
    event.preventDefault();
    running?.abort();
    const { signal } = (running = new AbortController());
    stop.hidden = false;
    result.replaceChildren();
    try {
      const options = { method: route.method, headers: headersFor(controls), body: body.read(), signal };
      const started = performance.now();
      await showResponse(await fetch(urlFor(route, controls), options), started, result);
    } catch (error) {
      if (!signal.aborted) result.append(element("p", { class: "error" }, error.message));
    }
    if (running.signal === signal) stop.hidden = true;
  }

  const actions = element("div", { class: "line" }, element("button", { class: "primary" }, "Send"), stop);
  return element("section", { class: "console" }, heading("Try it"),
    element("form", { submit }, controls.map((each) => each.label), body.labels, actions), result);
}

function socketConsole(route) {
  const controls = controlsFor(route, ["path", "query"]);
  const log = element("div", { class: "output log", role: "log" });
  const toggle = element("button", { class: "primary" }, "Connect");
  const message = element("input", { "aria-label": "Message", placeholder: "Message", autocomplete: "off" });
  const sender = element("button", { disabled: true }, "Send");
  let socket;

  function note(kind, text) {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    log.append(element("div", { class: kind }, span("faint", kind), element("pre", {}, text.slice(0, MOST_SHOWN))));
    if (log.children.length > MOST_LOGGED) log.firstChild.remove();
    if (following) log.scrollTop = log.scrollHeight;
  }

  function connect(event) {
    event.preventDefault();
    if (socket) return socket.close(1000);
    socket = new WebSocket(urlFor(route, controls).href.replace(/^http/, "ws"));
    toggle.textContent = "Disconnect";
    socket.onopen = () => {
      sender.disabled = false;
      note("open", socket.url);
    };
    socket.onmessage = ({ data }) => note("received", data instanceof Blob ? `(${data.size} binary bytes)` : data);
    socket.onclose = ({ code, reason }) => {
      note("closed", sender.disabled ? "The handshake failed or was refused." : `${code} ${reason}`);
      [socket, sender.disabled, toggle.textContent] = [null, true, "Connect"];
    };
  }

  function send(event) {
    event.preventDefault();
    socket.send(message.value);
    note("sent", message.value);
    message.value = "";
  }

  return element("section", { class: "console" }, heading("WebSocket console"),
    element("form", { submit: connect }, controls.map((each) => each.label), element("div", {}, toggle)),
    log, element("form", { submit: send }, message, element("div", {}, sender)));
}

function listRoutes(routes) {
  const groups = new Map();
  for (const route of routes) {
    route.link = element("a", { href: "#" + encodeURIComponent(route.operationId), title: route.summary },
      pill(route.method), element("code", {}, route.path));
    const tag = route.tags?.[0] ?? "";
    if (!groups.has(tag)) groups.set(tag, element("div", {}, heading(tag || "Routes")));
    groups.get(tag).append(route.link);
  }
  byId("routes").append(...groups.values());
  byId("filter").addEventListener("input", ({ target }) => {
    for (const { link, method, path, summary, tags } of routes) {
      link.hidden = ![method, path, summary, tags].join(" ").toLowerCase().includes(target.value.toLowerCase());
    }
    for (const group of groups.values()) group.hidden = !group.querySelector("a:not([hidden])");
  });
}

// A route's view is kept once made, so that its inputs and its WebSocket outlast a look at another.
function showChosen(routes) {
  const route = routes.find((each) => each.link.hash === location.hash) ?? routes[0];
  if (!route) return byId("route").replaceChildren(element("p", { class: "faint" }, "This app has no routes yet."));
  byId("routes").querySelector("[aria-current]")?.removeAttribute("aria-current");
  route.link.setAttribute("aria-current", "page");
  route.view ??= [reference(route), (route.method === "WS" ? socketConsole : requestConsole)(route)];
  byId("route").replaceChildren(...route.view);
}

try {
  const response = await fetch("openapi.json");
  if (!response.ok) throw new Error(`openapi.json was answered with ${response.status} ${response.statusText}.`);
  const api = await response.json();
  components = api.components?.schemas ?? {};
  document.title = byId("title").textContent = api.info.title;
  byId("version").textContent = api.info.version;
  const routes = Object.entries(api.paths).flatMap(([path, item]) => Object.entries(item).map(([key, route]) => (
    { parameters: [], ...route, path, method: key === "x-websocket" ? "WS" : key.toUpperCase() })));
  listRoutes(routes);
  showChosen(routes);
  addEventListener("hashchange", () => showChosen(routes));
} catch (error) {
  byId("route").replaceChildren(element("p", { class: "error" }, error.message));
}
