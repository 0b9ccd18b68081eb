// The consoles that try a route: one for requests, and one for WebSockets.

const MOST_LOGGED = 500; // messages of a WebSocket
const MARGIN = 16; // pixels kept free around what is scrolled into view

// A quick server answers between the two clicks of a double click, so disabling the button is not enough.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".console button")) event.preventDefault();
});
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && !event.target.matches("textarea")) event.preventDefault();
});

// A browser gives one error for every failure. But this page's policy forbids other sites,
// so a breach of it during a request shows that the request was redirected to one.
async function send(request) {
  let leftTheSite = false;
  const noteBreach = (event) => (leftTheSite ||= event.effectiveDirective === "connect-src");
  addEventListener("securitypolicyviolation", noteBreach);
  try {
    return await fetch(request);
  } catch (error) {
    if (request.signal.aborted) throw error;
    await new Promise((resume) => setTimeout(resume, 50)); // the breach may be reported after the failure
    throw new Error(leftTheSite
      ? "The server redirected to another site. Browsers hide the status and the address from pages: curl -i shows them."
      : "No response came. The server is down, closed the connection, or redirects in a circle.");
  } finally {
    removeEventListener("securitypolicyviolation", noteBreach);
  }
}

function requestConsole(route) {
  const controls = controlsFor(route, ["path", "query", "header"]);
  const cookies = route.parameters.filter((each) => each.in === "cookie").map((each) => each.name);
  const body = bodyEditor(route);
  const result = element("div", { class: "result", "aria-live": "polite" });
  const sender = element("button", { class: "primary" }, "Send");
  const stop = element("button", { type: "button", hidden: true, click: () => running.abort() }, "Stop");
  const actions = element("div", { class: "line actions" }, sender, stop);
  let running = null, revealing = false;

  function setRunning(controller) {
    running = controller;
    sender.ariaDisabled = String(Boolean(running)); // `disabled` would take the keyboard's focus away
    stop.hidden = !running;
  }

  // A result that grows past the screen's edge is scrolled into view, but never so far as to hide the Stop button.
  new ResizeObserver(() => {
    const hidden = result.getBoundingClientRect().bottom + MARGIN - innerHeight;
    const distance = Math.min(hidden, actions.getBoundingClientRect().top - MARGIN);
    if (revealing && distance > 0) scrollBy(0, distance);
    revealing &&= Boolean(running) && result.isConnected;
  }).observe(result);

  async function exchange(signal) {
    const headers = headersFor(route, controls);
    const options = { method: route.method, headers, body: body.read(), cache: "no-store", signal };
    const request = new Request(urlFor(route, controls), options);
    const dropped = new Set(headers.map(([name]) => name).filter((name) => !request.headers.has(name)));
    if (dropped.size) result.append(notice(`Not sent, as browsers forbid pages to set them: ${[...dropped].join(", ")}.`));
    const started = performance.now();
    const response = await send(request);
    result.append(...responseHead(response, performance.now() - started));
    await showBody(response, result, signal);
  }

  async function submit(event) {
    event.preventDefault();
    if (running) return;
    setRunning(new AbortController());
    URL.revokeObjectURL(result.querySelector("a[download]")?.href);
    result.replaceChildren();
    revealing = true;
    try {
      await exchange(running.signal);
    } catch (error) {
      result.append(running.signal.aborted ? span("faint", "Stopped.") : element("p", { class: "error" }, error.message));
    }
    setRunning(null);
  }

  return element("section", { class: "console" }, heading("Try it"),
    element("form", { submit }, needsToken(route) && tokenInput(), controls.map((each) => each.label), body.labels,
      cookies.length > 0 && span("faint", `Cookies (${cookies.join(", ")}) come from the browser. Call the route that sets them first.`),
      actions),
    result);
}

function messageLog() {
  const log = element("div", { class: "output log", role: "log", tabindex: 0 });
  const update = follow(log);
  const note = (kind, text) => update(() => {
    log.append(element("div", { class: kind }, span("faint", kind), element("pre", {}, text.slice(0, MOST_SHOWN))));
    if (log.children.length > MOST_LOGGED) log.firstChild.remove();
  });
  return { log, note };
}

// As for a gateway's console, the open socket and its log outlast a reload that changes the inputs.
function socketActivity() {
  const message = element("input", { "aria-label": "Message", placeholder: "Message", autocomplete: "off" });
  const [toggle, sender] = [element("button", { class: "primary" }, "Connect"), element("button", { disabled: true }, "Send")];
  return { ...messageLog(), message, toggle, sender, socket: null };
}

function socketConsole(route, activity) {
  const controls = controlsFor(route, ["path", "query"]);
  const { log, note, message, toggle, sender } = activity;

  function connect(event) {
    event.preventDefault();
    if (activity.socket) return activity.socket.close(1000);
    if (byId("headers").value.trim() || needsToken(route) || route.parameters.some((each) => each.in === "header")) {
      note("note", "Browsers send no header or bearer token of yours with a WebSocket's handshake.");
    }
    const socket = (activity.socket = new WebSocket(urlFor(route, controls).href.replace(/^http/, "ws")));
    toggle.textContent = "Disconnect";
    socket.onopen = () => {
      sender.disabled = false;
      note("open", socket.url);
    };
    socket.onmessage = ({ data }) => note("received", data instanceof Blob ? `(${data.size} binary bytes)` : data);
    socket.onclose = ({ code, reason }) => {
      note("closed", sender.disabled ? "The handshake failed or was refused." : `${code} ${reason}`);
      [activity.socket, sender.disabled, toggle.textContent] = [null, true, "Connect"];
    };
    compose.scrollIntoView({ block: "nearest" });
  }

  function sendMessage(event) {
    event.preventDefault();
    activity.socket.send(message.value);
    note("sent", message.value);
    message.value = "";
  }

  const compose = element("form", { class: "compose", submit: sendMessage }, message, sender);
  return element("section", { class: "console" }, heading("WebSocket console"),
    element("form", { submit: connect }, controls.map((each) => each.label), element("div", {}, toggle)), log, compose);
}
