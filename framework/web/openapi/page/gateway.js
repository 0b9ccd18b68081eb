// A gateway's calls and rooms: their reference, and a console that tries them.

const offersOf = ({ path: gateway, offers }) => offers.map((offer) => ({
  ...offer, gateway, method: offer.kind.toUpperCase(), path: offer.kind === "connect" ? gateway : offer.name,
  operationId: `${gateway} ${offer.kind} ${offer.name}`, summary: offer.summary || undefined, tags: [`Gateway ${gateway}`],
  parameters: offer.arguments, auth: offers[0].arguments,
}));

function offerReference(offer) {
  const typed = (title, schema) => [heading(title),
    element("div", { class: "outcome" }, element("code", {}, typeName(schema)), fieldRows(schema))];
  const notes = [offer.idempotent && "idempotent", offer.concurrent && "concurrent",
    offer.rate && `${offer.rate[0]} in ${offer.rate[1]} s`];
  const titles = { connect: "Welcome", call: "Result", stream: "Items", room: "State" };
  return element("section", {},
    element("h2", {}, offer.summary ?? offer.name),
    element("div", { class: "line" }, pill(offer.method), element("code", {}, offer.path),
      span("faint", notes.filter(Boolean).join(" · "))),
    offer.description && element("p", { class: "prose" }, offer.description),
    hasFields(offer.parts) && [heading("In the name"), ...fieldRows({ properties: offer.parts })],
    hasFields(offer.arguments.properties) && [heading("Arguments"), ...fieldRows(offer.arguments)],
    typed(titles[offer.kind], offer.result),
    offer.events && typed("Events", offer.events));
}

const hasFields = (properties) => Object.keys(properties ?? {}).length > 0;

function jsonEditor(name, schema) {
  const text = JSON.stringify(example(schema, []) ?? {}, null, 2);
  const editor = element("textarea", { name, rows: Math.min(12, text.split("\n").length), spellcheck: "false" }, text);
  const label = element("label", { hidden: !hasFields(schema.properties) }, span("faint", name), editor);
  return { editor, label };
}

// The consoles of a gateway share its auth and its socket, so that a call finds the rooms subscribed to in another.
const sockets = new Map();

function socketOf(offer) {
  if (!sockets.has(offer.gateway)) sockets.set(offer.gateway, {});
  return sockets.get(offer.gateway);
}

function clientOf(offer, auth) {
  const socket = socketOf(offer);
  if (socket.client?.state === "closed" || socket.used !== auth) {
    const client = new Client(new URL("." + offer.gateway, location.href), { auth: JSON.parse(auth) });
    socket.client?.close();
    Object.assign(socket, { client, used: auth });
  }
  return socket.client;
}

function offerConsole(offer) {
  const [auth, args] = [jsonEditor("Auth", offer.auth), jsonEditor("Arguments", offer.arguments)];
  const parts = Object.entries(offer.parts ?? {}).map(([name, schema]) => control(name, "room", schema, true));
  const verb = { connect: "Connect", room: "Subscribe" }[offer.kind] ?? "Call";
  const button = element("button", { class: "primary" }, verb);
  const { log, note } = messageLog();
  const show = (kind) => (data) => note(kind, JSON.stringify(data ?? null, null, 2));
  let running = null;

  auth.editor.classList.add("token");
  auth.editor.addEventListener("input", () => (socketOf(offer).typed = auth.editor.value));
  auth.editor.addEventListener("shown", () => (auth.editor.value = socketOf(offer).typed ?? auth.editor.value));

  const actions = {
    connect: (client, signal) => new Promise((resolve, reject) => {
      const report = () => (client.state === "closed" ? reject(client.error ?? signal.reason)
        : client.state === "open" ? show("open")(client.welcome) : note(client.state, ""));
      const stops = [client.on("state", report), client.on("message", show("received"))];
      signal.onabort = () => (stops.forEach((stop) => stop()), resolve());
      report();
    }),
    call: async (client, signal, given) => show("result")(await client.call(offer.name, given, { signal })),
    async stream(client, signal, given) {
      for await (const item of client.stream(offer.name, given, { signal })) show("item")(item);
      note("closed", "The stream has ended.");
    },
    room: (client, signal, given) => new Promise((resolve, reject) => {
      const values = Object.fromEntries(pairs(parts, "room"));
      const room = client.subscribe(offer.name.replace(/\{(\w+).*?\}/g, (_, name) => values[name]), { args: given });
      for (const type of ["state", "presence", "message", "gap"]) room.on(type, show(type));
      room.on("end", (error) => (error ? reject(error) : resolve(note("closed", "The subscription has ended."))));
      signal.onabort = () => room.unsubscribe();
    }),
  };

  async function submit(event) {
    event.preventDefault();
    if (running) return running.abort();
    [running, button.textContent] = [new AbortController(), "Stop"];
    try {
      await actions[offer.kind](clientOf(offer, auth.editor.value), running.signal, JSON.parse(args.editor.value));
    } catch (error) {
      note(running.signal.aborted ? "closed" : "error", running.signal.aborted ? "Stopped." : error?.message ?? "Closed.");
    }
    running.abort();
    [running, button.textContent] = [null, verb];
    log.scrollIntoView({ block: "nearest" });
  }

  return element("section", { class: "console" }, heading("Try it"),
    element("form", { submit }, auth.label, parts.map((each) => each.label), offer.kind !== "connect" && args.label,
      element("div", {}, button)), log);
}
