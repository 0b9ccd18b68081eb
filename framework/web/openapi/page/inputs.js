// The inputs of a console, and the URL, headers and body that are made of them.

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

// Every route that needs a token shows the same one.
let token = "";

function tokenInput() {
  const input = element("input", {
    class: "token", autocomplete: "off", autocapitalize: "off", spellcheck: "false", placeholder: "Paste a token",
    input: () => (token = input.value), shown: () => (input.value = token),
  });
  return element("label", {}, element("span", {}, "Bearer token ", span("faint", "for every route that needs one")), input);
}

// A route's own inputs take the place of the headers for every request.
function headersFor(route, controls) {
  const shared = byId("headers").value.split("\n").filter((each) => each.trim()).map((line) => {
    const [, name, value] = line.match(/^\s*([\w!#$%&'*+.^`|~-]+)\s*:(.*)$/) ?? [];
    if (!name) throw new Error(`Write each header as "Name: value", not "${line}".`);
    return [name, value];
  });
  const own = pairs(controls, "header");
  const bare = token.trim().replace(/^bearer\s+/i, "");
  if (bare && needsToken(route)) own.push(["Authorization", `Bearer ${bare}`]);
  const replaced = new Set(own.map(([name]) => name.toLowerCase()));
  const headers = [...shared.filter(([name]) => !replaced.has(name.toLowerCase())), ...own];
  for (const [name, value] of headers) {
    const [letter] = value.match(/[^\0-\xff]/u) ?? [];
    if (letter) throw new Error(`A browser sends only Latin-1 in a header, so ${name} cannot hold "${letter}".`);
  }
  return headers;
}

// The inputs for a route's body, and a function that makes the body of them.
function bodyEditor(route) {
  const [type, { schema } = {}] = Object.entries(route.requestBody?.content ?? {})[0] ?? [];
  if (!type) return { labels: [], read: () => undefined };
  if (type.endsWith("json")) {
    const unsolved = [];
    const text = prettyJSON(example(schema ?? {}, unsolved));
    const rows = Math.min(16, text.split("\n").length + 1);
    const editor = element("textarea", { name: "body", rows, spellcheck: "false" }, text);
    const label = element("label", {}, span("faint", "JSON body"), editor);
    const warning = unsolved.length > 0 && notice(`Write your own value to match ${unsolved.join(" and ")}.`);
    return { labels: [label, warning], read: () => new Blob([editor.value], { type }) };
  }
  if (!schema) {
    const file = control("body", "raw", { format: "binary" }, route.requestBody.required);
    return { labels: [file.label], read: () => file.values()[0] };
  }
  const fields = Object.entries(schema.properties ?? {})
    .map(([name, each]) => control(name, "form", each, schema.required?.includes(name)));
  const read = () => {
    const form = type.startsWith("multipart") ? new FormData() : new URLSearchParams();
    for (const [name, value] of pairs(fields, "form")) form.append(name, value);
    return form;
  };
  return { labels: fields.map((each) => each.label), read };
}
