// Opening a WebSocket, and deciding when to open the next. The gateway's Client and RoomSocket share this.

const STABLE_AFTER = 5000; // ms that a connection must last before the back-off starts afresh
const ABNORMAL_CLOSURE = 1006;

// A browser gives each message a task of its own, so code that awaits one message has run before the next comes.
// Node delivers all the messages of one read together, unless we separate them.
const inOwnTask = globalThis.setImmediate ?? ((run) => run());

/** `url` is absolute or relative to the page, and may begin with http. */
export function webSocketURL(url) {
  const absolute = new URL(url, globalThis.location?.href);
  absolute.protocol = absolute.protocol.replace("http", "ws");
  absolute.hash = "";
  return absolute;
}

/**
 * Give a new socket its listeners. `onEnd({ code, reason })` is called once, when it closes or fails.
 * Returns a function that closes the socket, after which no listener is called.
 */
export function attach(socket, { onOpen, onMessage, onEnd }) {
  let isDetached = false;
  const detach = () => {
    isDetached = true;
    socket.close(1000);
  };
  const handle = (listener) => (event) => inOwnTask(() => isDetached || listener(event));
  // An error ends it too: when a connection is refused, Node 22 reports an error and never a close.
  socket.onclose = socket.onerror = handle(({ code = ABNORMAL_CLOSURE, reason = "" }) => {
    detach();
    onEnd({ code, reason });
  });
  socket.onopen = handle(onOpen);
  socket.onmessage = handle(({ data }) => onMessage(data));
  return detach;
}

/** Calls `connect` with exponential back-off, and at once when the network or the page comes back. */
export class Reconnector {
  #options;
  #failures = 0;
  #attemptTimer = null; // set while we wait for the next attempt
  #stableTimer;
  #isSuspended = false;
  #pageListeners;

  /**
   * @param {object} options
   * @param {number} options.minDelay ms; the longest wait before the first attempt
   * @param {number} options.maxDelay ms; what that wait doubles up to
   * @param {() => void} options.connect makes an attempt
   * @param {() => void} options.disconnect closes the connection, because the user has left the page
   * @param {() => void} [options.probe] checks a connection that may have died while the device slept
   */
  constructor(options) {
    this.#options = options;
    this.#pageListeners = [
      [globalThis, "online", () => this.#wake()],
      [globalThis.document, "visibilitychange", () => this.#wake()],
      [globalThis, "pagehide", ({ persisted }) => persisted && this.#suspend()],
      [globalThis, "pageshow", () => this.#isSuspended && this.#attempt()],
    ];
    for (const [target, type, listener] of this.#pageListeners) target?.addEventListener?.(type, listener);
  }

  connected() {
    this.#stableTimer = setTimeout(() => this.reset(), STABLE_AFTER);
  }

  /** Start the back-off afresh. */
  reset() {
    this.#failures = 0;
  }

  /** Wait for a random share of the delay, so that clients that left together do not return together. */
  retry(longestDelay = Infinity) {
    this.#cancelTimers();
    if (this.#isSuspended) return;
    const { minDelay, maxDelay } = this.#options;
    const delay = Math.min(minDelay * 2 ** this.#failures++, maxDelay, longestDelay);
    this.#attemptTimer = setTimeout(() => this.#attempt(), Math.random() * delay);
  }

  stop() {
    this.#cancelTimers();
    for (const [target, type, listener] of this.#pageListeners) target?.removeEventListener?.(type, listener);
  }

  #attempt() {
    this.#cancelTimers();
    this.#isSuspended = false;
    this.#options.connect();
  }

  #wake() {
    if (globalThis.document?.hidden) return;
    if (this.#attemptTimer === null) this.#options.probe?.();
    else this.#attempt();
  }

  /** A page in the back/forward cache is frozen with its sockets open, so its user would seem to be present. */
  #suspend() {
    this.#cancelTimers();
    this.#isSuspended = true;
    this.#options.disconnect();
  }

  #cancelTimers() {
    clearTimeout(this.#attemptTimer);
    clearTimeout(this.#stableTimer);
    this.#attemptTimer = null;
  }
}
