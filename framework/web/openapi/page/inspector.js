// The inspector, which `framework dev` offers: what `framework inspect` prints, kept up to date.

const clock = (time) => time && new Date(time * 1000).toLocaleTimeString([], { hourCycle: "h23" });

// For each table, its title, what it says when empty, and each column's value. The last column takes the spare width.
const TABLES = {
  trail: ["Trail", "No refusal, gap or disconnect since the last reload.", {
    Time: (it) => clock(it.time),
    What: (it) => pill(it.kind),
    User: (it) => it.user ?? (it.is_log_in ? "(could be anyone)" : null),
    Room: (it) => it.room,
    Reason: (it) => element("div", {}, it.reason, it.count > 1 && span("faint", ` (${it.count} times)`),
      it.traceback && element("pre", { class: "output" }, it.traceback)),
  }],
  peers: ["Peers", "Nobody is connected to a gateway.", {
    User: (it) => it.id ?? "(anonymous)",
    State: (it) => pill(it.state),
    Address: (it) => it.address,
    Since: (it) => clock(it.connected),
    Expires: (it) => clock(it.expires),
    "Unread bytes": (it) => it.unread,
    "Requests/s": (it) => it.request_rate,
    Rooms: (it) => [...it.rooms, ...it.pending.map((name) => `${name} (pending)`)].join(", "),
  }],
  rooms: ["Rooms", "No room has a subscriber.", {
    Subscribers: (it) => it.subscribers, "Messages/s": (it) => it.message_rate, "Refreshes/s": (it) => it.refresh_rate,
    Room: (it) => it.name,
  }],
  jobs: ["Jobs", "No job is running.", {
    Job: (it) => it.name, Attempt: (it) => it.attempt, Seconds: (it) => Math.round(it.seconds), Items: (it) => it.items,
    Room: (it) => it.room,
  }],
  workers: ["Workers", "", {
    State: (it) => pill(it.peers === undefined ? "no answer" : it.is_draining ? "draining" : "serving"),
    Peers: (it) => it.peers,
    Worker: (it) => it.name,
  }],
};

function inspectorTable([title, ifEmpty, columns], rows, isTruncated) {
  const labels = Object.keys(columns);
  const cell = (row, label) => {
    const value = columns[label](row) ?? "";
    const kind = [label === labels.at(-1) && "wide", value === "" && "empty"].filter(Boolean).join(" ");
    return element("td", { "data-label": label, class: kind }, value instanceof Node ? value : span("", String(value)));
  };
  const table = element("table", {}, element("thead", {}, element("tr", {}, labels.map((label) => element("th", {}, label)))),
    element("tbody", {}, rows.map((row) => element("tr", {}, labels.map((label) => cell(row, label))))));
  return [heading(title), rows.length ? table : element("p", { class: "faint" }, ifEmpty),
    isTruncated ? notice("There are more. Narrow the list to one user or room.") : ""];
}

function showInspector(main) {
  if (main.querySelector(".inspector")) return;
  const filters = ["user", "room"].map((name) => element("input", { name, type: "search", placeholder: `One ${name}`, "aria-label": name }));
  const problem = element("p", { class: "error", role: "alert" });
  const tables = Object.keys(TABLES).map((name) => ({ name, box: element("div", { "data-table": name }) }));
  const view = element("section", { class: "inspector" }, element("h2", {}, "Inspector"),
    element("p", { class: "faint" }, "What is connected now, and what has gone wrong lately. In production, run framework inspect."),
    element("form", { submit: (event) => event.preventDefault() }, filters), problem, tables.map(({ box }) => box));
  main.replaceChildren(view);

  function show({ data }) {
    if (!view.isConnected) return reports.close();
    const report = JSON.parse(data);
    report.workers.push(...report.silent.map((name) => ({ name })));
    problem.textContent = "";
    for (const table of tables) {
      // A table that has not changed is left alone, so that its text can be selected and scrolled.
      const [before, rows] = [table.shown, report[table.name]];
      if ((table.shown = JSON.stringify(rows)) === before) continue;
      table.box.replaceChildren(...inspectorTable(TABLES[table.name], rows, report.truncated.includes(table.name)));
    }
  }

  let reports;
  function listen() {
    reports?.close();
    if (!view.isConnected) return;
    const query = new URLSearchParams(filters.filter(({ value }) => value).map(({ name, value }) => [name, value]));
    const source = (reports = new EventSource(`__framework__/inspector?${query}`));
    source.onmessage = show;
    source.onerror = () => { // as in each reload. A browser's own retry is slower, and stops after an error's status
      source.close();
      problem.textContent = "Waiting for the server…";
      setTimeout(() => source === reports && listen(), 500);
    };
  }
  view.addEventListener("input", listen);
  listen();
}
