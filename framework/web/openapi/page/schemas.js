// A route's reference, from its description and the JSON Schemas in that.

let api = {}; // the OpenAPI document

const nameOf = (schema) => schema.$ref?.split("/").pop();
const resolve = (schema) => (schema.$ref ? { ...api.components.schemas[nameOf(schema)], ...schema } : schema);
const optionsOf = (schema) => schema.anyOf ?? schema.oneOf;

const schemesOf = (route) => (route.security ?? api.security ?? []).flatMap(Object.keys)
  .map((name) => api.components?.securitySchemes?.[name] ?? {});

const needsToken = (route) => schemesOf(route).some(({ scheme }) => scheme?.toLowerCase() === "bearer");

// OpenAPI describes a parameter that holds a key, such as an Authorization header, as a scheme of security.
function keyParameters(route) {
  const required = (route.security ?? api.security ?? []).every((each) => Object.keys(each).length > 0);
  return schemesOf(route).filter(({ type }) => type === "apiKey")
    .map((scheme) => ({ name: scheme.name, in: scheme.in, required, schema: { type: "string" } }));
}

function typeName(schema) {
  if (schema.$ref && !resolve(schema).enum) return nameOf(schema);
  schema = resolve(schema);
  if (optionsOf(schema)) return optionsOf(schema).map(typeName).join(" | ");
  if ("const" in schema) return stringifyJSON(schema.const);
  if (schema.enum) return schema.enum.map((value) => stringifyJSON(value)).join(" | ");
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
  return stated.map(([key, words]) => `${words} ${key === "pattern" ? all[key] : stringifyJSON(all[key])}`).join(" · ");
}

// `within` names the classes around this one, as a class may contain itself.
function fieldRow(name, schema, required, within = []) {
  const title = [element("b", {}, name), element("code", { class: "type" }, typeName(schema))];
  return element("div", { class: "field" },
    element("div", { class: "line" }, title, required && span("required", "required"), span("faint", rules(schema))),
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
    needsToken(route) && [heading("Authorization"), element("p", { class: "field" }, "A bearer token")],
    parameters,
    body && [heading("Body"), outcome(span("faint", body.description), body.content)],
    responses.length > 0 && [heading("Responses"), ...responses]);
}
