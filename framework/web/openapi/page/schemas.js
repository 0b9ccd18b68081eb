// Showing JSON Schemas. Text enters the page only through `element`, which never parses it as markup.

let components = {};

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const span = (kind, text) => text && element("span", { class: kind }, text);
const pill = (text, tone = text) => element("span", { class: "pill", "data-tone": tone }, text);
const nameOf = (schema) => schema.$ref?.split("/").pop();
const resolve = (schema) => (schema.$ref ? { ...components[nameOf(schema)], ...schema } : schema);
const optionsOf = (schema) => schema.anyOf ?? schema.oneOf;

function typeName(schema) {
  if (schema.$ref && !resolve(schema).enum) return nameOf(schema);
  schema = resolve(schema);
  if (optionsOf(schema)) return optionsOf(schema).map(typeName).join(" | ");
  if ("const" in schema) return JSON.stringify(schema.const);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(typeName).join(", ")}]`;
  if (schema.type === "array") return `list of ${typeName(schema.items ?? {})}`;
  if (schema.additionalProperties instanceof Object) return `map of ${typeName(schema.additionalProperties)}`;
  return schema.format === "binary" ? "file" : (schema.format ?? schema.type ?? "any");
}

const RULES = {
  minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<", multipleOf: "multiple of",
  minLength: "length ≥", maxLength: "length ≤", minItems: "items ≥", maxItems: "items ≤",
  pattern: "matches", default: "default",
};

function rules(schema) {
  const all = Object.assign({}, ...(optionsOf(schema) ?? []), schema);
  const stated = Object.entries(RULES).filter(([key]) => key in all);
  return stated.map(([key, words]) => `${words} ${JSON.stringify(all[key])}`).join(" · ");
}

// `within` names the classes around this one, as a class may contain itself.
function fieldRow(name, schema, required, within = []) {
  const heading = [element("b", {}, name), element("code", { class: "type" }, typeName(schema))];
  return element("div", { class: "field" },
    element("div", { class: "line" }, heading, required && span("required", "required"), span("faint", rules(schema))),
    schema.description && element("p", { class: "faint" }, schema.description),
    fieldRows(schema, within));
}

function fieldRows(schema, within = []) {
  if (within.includes(nameOf(schema)) || within.length > 3) return [];
  if (schema.$ref) within = [...within, nameOf(schema)];
  schema = resolve(schema);
  if (!schema.properties) {
    const inner = optionsOf(schema) ?? [schema.items, schema.additionalProperties];
    return inner.filter((each) => each instanceof Object).flatMap((each) => fieldRows(each, within));
  }
  const rows = Object.entries(schema.properties)
    .map(([name, each]) => fieldRow(name, each, schema.required?.includes(name), within));
  return [element("div", { class: "fields" }, rows)];
}

function example(schema, within = []) {
  if (within.includes(nameOf(schema))) return undefined;
  if (schema.$ref) within = [...within, nameOf(schema)];
  schema = resolve(schema);
  const inner = (each) => example(each, within);
  for (const given of [schema.examples?.[0], schema.default, schema.const, schema.enum?.[0]]) {
    if (given !== undefined) return given;
  }
  if (optionsOf(schema)) return optionsOf(schema).map(inner).find((each) => each != null) ?? null;
  if (schema.prefixItems) return schema.prefixItems.map(inner);
  const now = new Date().toISOString();
  const texts = { "date-time": now, date: now.slice(0, 10), time: now.slice(11, 19), decimal: "0",
    uuid: "00000000-0000-0000-0000-000000000000" };
  switch (schema.type) {
    case "object": return Object.fromEntries(Object.entries(schema.properties ?? {}).map(([k, v]) => [k, inner(v)]));
    case "array": return [inner(schema.items ?? {})].filter((each) => each != null);
    case "integer": case "number": return schema.minimum ?? (schema.exclusiveMinimum ?? -1) + 1;
    case "boolean": return false;
    case "string": return texts[schema.format] ?? "text";
    default: return null;
  }
}

// Lays JSON out token by token, since parsing it would round integers beyond 2 ** 53.
function highlight(json) {
  const fragment = document.createDocumentFragment();
  const tokens = json.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  let depth = 0;
  const newline = (step) => "\n" + "  ".repeat((depth = Math.max(0, depth + step)));
  tokens.forEach((token, index) => {
    if (token === "{" || token === "[") fragment.append(token + newline(1));
    else if (token === "}" || token === "]") fragment.append(newline(-1) + token);
    else if (token === ",") fragment.append(token + newline(0));
    else if (token === ":") fragment.append(": ");
    else if (tokens[index + 1] === ":") fragment.append(span("json-key", token));
    else fragment.append(span(token[0] === '"' ? "json-string" : "json-other", token));
  });
  return fragment;
}
