// How a call, a subscription or a connection fails.

import { stringifyJSON } from "./json.js";

export class CallError extends Error {
  name = "CallError";

  /** `status` and `detail` are as over HTTP. `unknown` means that the handler may or may not have run. */
  constructor(status, detail, { unknown = false, retryAfter = null, cause } = {}) {
    super(`${status}: ${typeof detail === "string" ? detail : stringifyJSON(detail)}`, cause && { cause });
    Object.assign(this, { status, detail, unknown, retryAfter });
  }
}

/** The error that a message from the server describes. */
export const errorOf = ({ status, detail, retry_after }) => new CallError(status, detail, { retryAfter: retry_after });

export const isTemporary = ({ status }) => status >= 500 || status === 408 || status === 429;

/** The value of an option that may be a function, such as `auth`. The function has `timeout` ms to give it. */
export async function evaluate(name, option, timeout) {
  if (typeof option !== "function") return option;
  let timer;
  const late = new Promise((_, reject) => (timer = setTimeout(reject, timeout, new Error(`${name} took too long.`))));
  try {
    return await Promise.race([option(), late]);
  } finally {
    clearTimeout(timer);
  }
}
