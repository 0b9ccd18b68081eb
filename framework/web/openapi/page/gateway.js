// A gateway's calls and rooms: their reference, and a console that tries them.

// `query` is what any of the gateway's handlers reads from the URL of the handshake.
const offersOf = ({ path: gateway, offers }) => offers.map((offer) => ({
  ...offer, gateway, method: offer.kind.toUpperCase(), path: offer.kind === "connect" ? gateway : offer.name,
  operationId: `${gateway} ${offer.kind} ${offer.name}`, summary: offer.summary || undefined, tags: [`Gateway ${gateway}`],
  parameters: [...new Map(offers.toReversed().flatMap((each) => each.query ?? [])
    .map((each) => [each.name, { ...each, required: each.required && offers[0].query.includes(each) }])).values()],
  auth: offers[0].arguments,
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
    offer.query?.length > 0 && [heading("Query"),
      element("div", { class: "fields" }, offer.query.map((each) => fieldRow(each.name, each.schema, each.required)))],
    hasFields(offer.arguments.properties) && [heading("Arguments"), ...fieldRows(offer.arguments)],
    typed(titles[offer.kind], offer.result),
    offer.events && typed("Events", offer.events),
    offer.job?.item && typed(`Items of the job ${offer.job.name}`, offer.job.item));
}

const hasFields = (properties) => Object.keys(properties ?? {}).length > 0;

function jsonEditor(name, schema) {
  const text = prettyJSON(example(schema, []) ?? {});
  const editor = element("textarea", { name, rows: Math.min(12, text.split("\n").length), spellcheck: "false" }, text);
  const label = element("label", { hidden: !hasFields(schema.properties) }, span("faint", name), editor);
  return { editor, label };
}

// The consoles of a gateway share one socket, so that a call finds the rooms that were subscribed to in another.
// `typed` has what the user has typed for connecting.
const sockets = new Map();

function socketOf({ gateway }) {
  if (!sockets.has(gateway)) sockets.set(gateway, { typed: {} });
  return sockets.get(gateway);
}

function connectTo(socket, url, auth) {
  const wanted = `${url} ${auth}`;
  if (socket.client?.state === "closed" || socket.used !== wanted) {
    const client = new Client(url, { auth: parseJSON(auth) });
    socket.client?.close();
    Object.assign(socket, { client, used: wanted });
  }
  return socket.client;
}

// A console's inputs are made anew when a reload changes them. This part is kept, with whatever it is running.
function offerActivity() {
  return { ...messageLog(), button: element("button", { class: "primary" }), running: null };
}

function offerConsole(offer, activity) {
  const [auth, args] = [jsonEditor("Auth", offer.auth), jsonEditor("Arguments", offer.arguments)];
  const parts = Object.entries(offer.parts ?? {}).map(([name, schema]) => control(name, "room", schema, true));
  const query = controlsFor(offer, ["query"]);
  const verb = { connect: "Connect", room: "Subscribe" }[offer.kind] ?? "Call";
  const [{ log, note, button }, socket] = [activity, socketOf(offer)];
  const show = (kind) => (data) => note(kind, prettyJSON(data instanceof Uint8Array ? `(${data.length} binary bytes)` : data));
  const showError = (error) => note("error", [error?.message ?? "Closed.", error?.traceback].filter(Boolean).join("\n"));
  button.textContent = activity.running ? "Stop" : verb;

  for (const input of [auth.editor, ...query.map(({ label }) => label.lastChild)]) {
    input.classList.add("token");
    input.addEventListener("input", () => (socket.typed[input.name] = input.value));
    input.addEventListener("shown", () => (input.value = socket.typed[input.name] ?? input.value));
  }

  const actions = {
    connect: (client, signal) => new Promise((resolve, reject) => {
      const report = () => (client.state === "closed" ? reject(client.error)
        : client.state === "open" ? show("open")(client.welcome) : note(client.state, ""));
      const stops = [client.on("state", report), client.on("message", show("received"))];
      signal.onabort = () => {
        stops.forEach((stop) => stop());
        client.close();
        reject(signal.reason);
      };
      report();
    }),
    call: async (client, signal, given) => show("result")(await client.call(offer.name, given, { signal })),
    async stream(client, signal, given) {
      for await (const item of client.stream(offer.name, given, { signal })) show("item")(item);
      note("closed", "The stream has ended.");
    },
    room: (client, signal, given) => new Promise((resolve, reject) => {
      const values = Object.fromEntries(pairs(parts, "room"));
      const name = offer.name.replace(/\{(\w+).*?\}/g, (_, part) => values[part]);
      const room = client.subscribe(name, { args: given });
      for (const type of ["state", "presence", "message", "gap"]) room.on(type, show(type));
      room.on("error", showError); // the client tries again
      room.on("end", (error) => (error ? reject(error) : resolve(note("closed", "The subscription has ended."))));
      const job = offer.job && client.watch(name, { args: given });
      let shown = { id: null, count: 0, status: "idle" };
      job?.on("change", () => {
        for (const item of job.items.slice(job.id === shown.id ? shown.count : 0)) show("item")(item);
        if (job.id && (job.id !== shown.id || job.status !== shown.status)) {
          job.error ? showError(job.error) : note("job", job.status);
        }
        shown = { id: job.id, count: job.items.length, status: job.status };
      });
      signal.onabort = () => (room.unsubscribe(), job?.close());
    }),
  };

  async function submit(event) {
    event.preventDefault();
    if (activity.running) return activity.running.abort();
    const running = (activity.running = new AbortController());
    let stopWatching;
    button.textContent = "Stop";
    try {
      const [given, url] = [parseJSON(args.editor.value), new URL("." + offer.gateway, location.href)];
      url.search = new URLSearchParams(pairs(query, "query"));
      const client = connectTo(socket, url, auth.editor.value);
      // While the connect handler crashes, the client tries again and again, and a call just waits.
      const showRetry = () => client.state !== "closed" && client.error && showError(client.error);
      stopWatching = client.on("state", showRetry);
      showRetry();
      await actions[offer.kind](client, running.signal, given);
    } catch (error) {
      running.signal.aborted ? note("closed", "Stopped.") : showError(error);
    }
    stopWatching?.();
    running.abort();
    [activity.running, button.textContent] = [null, verb];
    log.scrollIntoView({ block: "nearest" });
  }

  return element("section", { class: "console" }, heading("Try it"),
    element("form", { submit }, auth.label, [...query, ...parts].map((each) => each.label),
      offer.kind !== "connect" && args.label, element("div", {}, button)), log);
}
