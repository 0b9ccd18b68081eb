// How a call, a subscription or a connection fails.

import { stringifyJSON } from "./json.js";

export class CallError extends Error {
  name = "CallError";

  /** `status` and `detail` are as over HTTP. `unknown` means that the handler may or may not have run. */
  constructor(status, detail, { unknown = false, retryAfter = null, traceback = null, cause } = {}) {
    super(`${status}: ${typeof detail === "string" ? detail : stringifyJSON(detail)}`, cause && { cause });
    Object.assign(this, { status, detail, unknown, retryAfter, traceback });
  }
}

/**
 * The error that a message from the server describes. Under `framework dev` a crash comes with its traceback. That is
 * shown here, since the client may try again without telling the page.
 */
export function errorOf({ status, detail, retry_after, traceback }) {
  if (traceback) console.error("The server crashed:\n%s", traceback);
  return new CallError(status, detail, { retryAfter: retry_after, traceback });
}

export const isTemporary = ({ status }) => status >= 500 || status === 408 || status === 429;

/**
 * Whether a failure to subscribe or to follow may pass by itself. A 500 from what has never worked is a bug in the
 * handler, and a 429 that gives no time to wait is a limit on how many a socket may have.
 */
export function isWorthRetrying(error, hasWorked) {
  if (error.status === 500) return Boolean(hasWorked);
  return error.status === 429 ? error.retryAfter !== null : isTemporary(error);
}

/** The ms to wait before such an attempt is made again. */
export function retryDelay({ retryAfter }, maxDelay) {
  return Math.max((retryAfter ?? 0) * 1000, (0.1 + Math.random() * 0.4) * maxDelay);
}

/**
 * The JSON of an option that may be a function, such as `auth`. The function has `timeout` ms to give its value.
 * Whatever it throws, other than a CallError, becomes one with this `status`.
 */
export async function evaluate(name, option, timeout, status) {
  let timer;
  const late = new Promise((_, reject) => (timer = setTimeout(reject, timeout, new Error("It took too long."))));
  try {
    return stringifyJSON((await Promise.race([typeof option === "function" ? option() : option, late])) ?? {});
  } catch (cause) {
    throw cause instanceof CallError ? cause : new CallError(status, `${name} failed: ${cause}`, { cause });
  } finally {
    clearTimeout(timer);
  }
}
