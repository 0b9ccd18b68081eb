// Making up a value that a JSON Schema accepts, to prefill a body.

const MOST_REPEATS = 2000; // characters of a made-up text, or items of a list
const LETTERS = [..."abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ1234567890_-. !\"#$%&'()*+,/:;<=>?@[\\]^`{|}~"];

// Patterns that no text was found for are added to `unsolved`. Values differ by `variant`, as a set's must.
// `within` names the classes around this one, as a class may contain itself.
function example(schema, unsolved, variant = 0, within = []) {
  if (within.includes(nameOf(schema))) return undefined;
  if (schema.$ref) within = [...within, nameOf(schema)];
  schema = resolve(schema);
  const inner = (each, offset = 0) => example(each, unsolved, variant + offset, within);
  const choice = schema.enum?.[variant % schema.enum.length];
  for (const given of [schema.examples?.[variant], schema.default, schema.const, choice]) {
    if (given !== undefined) return given;
  }
  const { anyOf, oneOf, ...shared } = schema;
  if (optionsOf(schema)) {
    const options = optionsOf(schema).filter((each) => each.type !== "null" && !within.includes(nameOf(each)));
    return options.length ? inner({ ...shared, $ref: undefined, ...options[0] }) : null;
  }
  if (schema.prefixItems) return schema.prefixItems.map((each) => inner(each));
  const several = (least = 0, most = 1) => Array.from({ length: Math.min(Math.max(least, Math.min(most, 1)), MOST_REPEATS) });
  switch (schema.type) {
    case "object": {
      const named = Object.entries(schema.properties ?? {}).map(([name, each]) => [name, inner(each)]);
      const others = several(schema.minProperties, 0).slice(named.length).map((_, at) => [
        inner({ type: "string", ...schema.propertyNames }, at), inner({ ...schema.additionalProperties })]);
      return Object.fromEntries([...named, ...others]);
    }
    case "array":
      return several(schema.minItems, schema.maxItems).map((_, at) => inner(schema.items ?? {}, schema.uniqueItems ? at : 0))
        .filter((each) => each !== undefined);
    case "integer": case "number": return exampleNumber(schema, variant);
    case "boolean": return variant % 2 === 1;
    case "string": return exampleFormat(schema, variant) ?? exampleText(schema, variant, unsolved);
    default: return null;
  }
}

// The allowed number that is nearest to zero, and a whole one if there is any.
function exampleNumber(schema, variant) {
  // A bound beyond 2 ** 53 is a BigInt. One that keeps the number that far from zero gives the example itself.
  const exact = (key, sign) => typeof schema[key] === "bigint" && schema[key] * sign > 0n
    && schema[key] + sign * BigInt(variant + key.startsWith("exclusive"));
  const far = exact("minimum", 1n) || exact("exclusiveMinimum", 1n) || exact("maximum", -1n) || exact("exclusiveMaximum", -1n);
  if (far) return far;
  schema = Object.fromEntries(Object.entries(schema).map(([key, each]) => [key, typeof each === "bigint" ? Number(each) : each]));
  const { minimum = -Infinity, maximum = Infinity, exclusiveMinimum = -Infinity, exclusiveMaximum = Infinity } = schema;
  const [low, high] = [Math.max(minimum, exclusiveMinimum), Math.min(maximum, exclusiveMaximum)];
  const step = schema.multipleOf ?? 1;
  const nearest = Math.round(Math.min(Math.max(0, low), high) / step);
  const multiples = Array.from({ length: 2 * variant + 5 }, (_, at) => nearest + (at % 2 ? (at + 1) / 2 : -at / 2))
    .map((count) => (Number.isInteger(step) ? count * step : Number((count * step).toPrecision(15))));
  const fractions = schema.type === "number" && !schema.multipleOf ? [low + (high - low) / (variant + 2)] : [];
  const allowed = [...multiples, ...fractions]
    .filter((each) => each >= minimum && each <= maximum && each > exclusiveMinimum && each < exclusiveMaximum);
  return allowed[variant] ?? allowed.at(-1);
}

function exampleFormat({ format = "", contentEncoding, minLength = 0 }, variant) {
  const moment = new Date(Date.now() + variant * 86_401_000).toISOString().replace(/\.\d+/, "");
  const number = variant + 1;
  if (format.startsWith("uuid")) return `00000000-0000-${format[4] ?? 4}000-8000-${String(number).padStart(12, "0")}`;
  if (contentEncoding === "base64" || format.startsWith("base64")) return btoa("text".padEnd(minLength, "x"));
  return {
    "date-time": moment, date: moment.slice(0, 10), time: moment.slice(11, 19), duration: `PT${number}S`,
    decimal: String(number), email: `user${number}@example.com`, uri: `https://example.com/${number}`,
    ipv4: `192.0.2.${number}`, ipvanyaddress: `192.0.2.${number}`, ipv6: `2001:db8::${number}`,
    ipv4network: `10.${variant}.0.0/16`, ipvanynetwork: `10.${variant}.0.0/16`, ipv6network: `2001:db8:${number}::/48`,
  }[format];
}

function exampleText({ minLength = 0, maxLength = Infinity, pattern = "" }, variant, unsolved) {
  const plain = `${variant || ""}text`.padEnd(Math.min(minLength, MOST_REPEATS), "x").slice(0, maxLength);
  try {
    const whole = regExp(pattern);
    const fits = (text) => text.length >= minLength && text.length <= maxLength && whole.test(text);
    if (fits(plain)) return plain;
    for (let attempt = 0; attempt < 200; attempt++) {
      const extra = Math.min([1, minLength, attempt >> 2, 0][attempt % 4], MOST_REPEATS);
      const text = sample(pattern, extra, (at) => variant + (attempt < 4 ? 0 : attempt * at));
      const found = [text, text.padEnd(plain.length, "x"), text.padStart(plain.length, "x")].find(fits);
      if (found !== undefined) return found;
    }
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error; // Python has patterns that JavaScript cannot read
  }
  unsolved.push(pattern);
  return plain;
}

function regExp(pattern) {
  const source = pattern.replaceAll("(?P<", "(?<").replace(/^\\A/, "^").replace(/\\[Zz]$/, "$");
  const [, ignoreCase, rest] = source.match(/^(\(\?i\))?(.*)$/s);
  return new RegExp(rest, (ignoreCase ? "i" : "") + (/\\p\{/i.test(rest) ? "u" : ""));
}

// A text that probably matches. It takes the first of any alternatives, and skips look-arounds.
// Repeats get `extra` rounds in all beyond their least, and `pick(n)` chooses the nth letter among those allowed.
function sample(pattern, extra, pick) {
  const tokens = pattern.match(
    /\[(?:\\.|[^\]\\])*\]|\\(?:p\{.*?\}|u\w{4}|x\w\w|.)|\((?:\?(?:<?[=!]|P?<\w+>|\w*:?))?|(?:[*+?]|\{\d+,?\d*\})\??|./gisu) ?? [];
  let written = 0;

  function letter(token) {
    if (/^(?:[$^]|\\[AbBzZ])$/.test(token)) return () => "";
    if (!/^[[\\.]/.test(token)) return () => token;
    const one = regExp(token);
    const allowed = [...LETTERS, ...token].filter((each) => one.test(each));
    return () => allowed[pick(written++) % allowed.length] ?? "";
  }

  function repeated(part, token) {
    const [, least, comma, most] = ({ "*": "{0,}", "+": "{1,}", "?": "{0,1}" }[token[0]] ?? token).match(/(\d+)(,?)(\d*)/);
    return () => {
      const more = comma ? Math.min(extra, (most || Infinity) - least) : 0;
      extra -= more;
      return Array.from({ length: Math.min(Number(least) + more, MOST_REPEATS) }, part).join("");
    };
  }

  function group() {
    const options = [[]];
    for (let token; (token = tokens.shift()) && token !== ")"; ) {
      const parts = options.at(-1);
      if (token === "|") options.push([]);
      else if (/^(?:[*+?]|\{\d)/.test(token)) parts.push(repeated(parts.pop(), token));
      else if (/^\(\?<?[=!]/.test(token)) group();
      else parts.push(token[0] === "(" ? group() : letter(token));
    }
    return () => options[0].map((part) => part()).join("");
  }

  return group()();
}
