// JSON that keeps values intact. An integer past 2^53 is a BigInt, binary data is sent as base64, and a value
// that JSON would silently turn into `{}` or `null` is refused.

// JSON.parse and JSON.stringify cannot handle a BigInt, so it passes through them as a string with this prefix.
// The prefix is random, so that no user's text can be taken for a number.
const BIGINT_PREFIX = `bigint:${Math.random().toString(36).slice(2)}${Math.random().toString(36).slice(2)}:`;
const QUOTED_BIGINT = new RegExp(`"${BIGINT_PREFIX}(-?\\d+)"`, "g");
const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d[\d.eE+-]*/g;

export function parseJSON(text) {
  if (!/[:,[\s]-?\d{16}/.test(text)) return JSON.parse(text);
  let isInString = false;
  const marked = text.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') isInString = !isInString;
    const isTooLarge = !isInString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isTooLarge ? `"${BIGINT_PREFIX}${token}"` : token;
  });
  const isMarked = (value) => typeof value === "string" && value.startsWith(BIGINT_PREFIX);
  return JSON.parse(marked, (_, value) => (isMarked(value) ? BigInt(value.slice(BIGINT_PREFIX.length)) : value));
}

export function stringifyJSON(value) {
  return JSON.stringify(value, replaceValue)?.replace(QUOTED_BIGINT, "$1");
}

/** The data of a room's event, as a Uint8Array if bytes were published. */
export function dataOf({ data, encoding }) {
  return encoding === "base64" ? Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0)) : data;
}

function replaceValue(key, value) {
  const original = this[key]; // `value` has been through toJSON, which makes an object of Node's Buffer
  if (typeof original === "bigint") return BIGINT_PREFIX + original;
  if (typeof original !== "object" && typeof original !== "number") return value;
  if (/^(Uint8Array|ArrayBuffer)$/.test(kindOf(original))) return toBase64(new Uint8Array(original));
  const isInvalidDate = value === null && kindOf(original) === "Date";
  if (isInvalidDate) throw new TypeError(`"${key}" cannot be sent, as it is an invalid Date.`);
  const kind = typeof value === "number" && !Number.isFinite(value) ? String(value) : kindOf(value);
  if (!UNSENDABLE.test(kind)) return value;
  const advice = /Blob|File/.test(kind) ? "Pass `new Uint8Array(await blob.arrayBuffer())`." : "Convert it first.";
  throw new TypeError(`${key ? `"${key}"` : "The value"} cannot be sent, as JSON has no ${kind}. ${advice}`);
}

const UNSENDABLE = /^(NaN|-?Infinity|Blob|File|FileList|FormData|URLSearchParams|Map|Set|Promise|DataView|\w+Array)$/;

const kindOf = (value) => Object.prototype.toString.call(value).slice("[object ".length, -1);

function toBase64(bytes) {
  let text = "";
  // A function takes only so many arguments at once.
  for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return btoa(text);
}
