// A WebSocket to a room that reconnects, resumes where it was, and says when it could not.
//
//   const socket = new RoomSocket("/chat/lobby");
//   socket.on("message", (data) => console.log(data));
//   socket.send("hello");
//
// The route passes its `since` query parameter on: room.join(ws, since=since, envelope=True).

const STABLE_AFTER = 5000; // ms that a connection must last before the back-off starts afresh

const MAX_SINCE = 2000; // characters of cursors in a URL, well within what proxies take
const MAX_ROOMS = 10000; // whose cursors are remembered

// The server ended the conversation on purpose, so coming back would not help.
const isFinal = (code) => code === 1000 || code === 1008 || code >= 4000;

export class RoomSocket {
  /** "connecting", "open", "reconnecting" or "closed". */
  state = "connecting";
  /** Where the socket stands in its rooms. Store it to resume after the page is loaded again. */
  cursor;

  #url;
  #options;
  #socket;
  #timer;
  #failures = 0;
  #unsent = [];
  #listeners = new Map();
  #cursors; // by room, with the latest to have had an event last
  #omitted = new Set(); // rooms whose cursors did not fit into this connection's URL
  #fromStart;

  /**
   * @param {string | URL} url absolute, or relative to the page
   * @param {object} [options]
   * @param {string} [options.since] "now", "start" for all of the room's history, or a cursor
   * @param {number} [options.minDelay] ms; the longest wait before the first attempt to reconnect
   * @param {number} [options.maxDelay] ms; what that wait doubles up to
   * @param {number} [options.maxUnsent] how many messages may wait for a connection
   */
  constructor(url, { since, minDelay = 250, maxDelay = 10000, maxUnsent = 1000 } = {}) {
    this.#url = new URL(url, globalThis.location?.href);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.#url.hash = "";
    this.#options = { minDelay, maxDelay, maxUnsent };
    this.cursor = since || this.#url.searchParams.get("since") || "now";
    this.#cursors = new Map(new URLSearchParams(this.cursor.includes("=") ? this.cursor : ""));
    this.#fromStart = this.cursor === "start";
    this.#connect();
  }

  /**
   * Call `listener(data, event)` for "message", "join", "leave", "gap", "state", or the `type` of any
   * JSON object that the handler sends itself. Returns a function that stops it.
   */
  on(type, listener) {
    if (!this.#listeners.has(type)) this.#listeners.set(type, new Set());
    this.#listeners.get(type).add(listener);
    return () => this.#listeners.get(type).delete(listener);
  }

  /** Send text or binary data as it is, and anything else as JSON. Between connections it waits. */
  send(data) {
    if (this.state === "closed") throw new Error("The RoomSocket is closed.");
    const raw = typeof data === "string" || data instanceof Blob || data instanceof ArrayBuffer;
    const message = raw || ArrayBuffer.isView(data) ? data : JSON.stringify(data);
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
    else if (this.#unsent.length >= this.#options.maxUnsent) {
      throw new Error(`${this.#unsent.length} messages are already waiting for a connection.`);
    } else this.#unsent.push(typeof message === "string" ? message : new Blob([message])); // a copy
  }

  close() {
    clearTimeout(this.#timer);
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(1000);
    this.#setState("closed", { code: 1000, reason: "" });
  }

  /** Each cursor goes with its room's name, so that it is not taken for that of a room joined later. */
  #since() {
    const since = new URLSearchParams(this.#fromStart ? { "": "start" } : {});
    let size = 0;
    this.#omitted.clear();
    for (const [room, cursor] of [...this.#cursors].reverse()) {
      size += encodeURIComponent(new URLSearchParams({ [room]: cursor })).length + 3;
      if (size <= MAX_SINCE) since.set(room, cursor);
      else this.#omitted.add(room);
    }
    if (this.#cursors.size <= 1 && (!size || size > MAX_SINCE)) return (this.#omitted.clear(), this.cursor);
    if (this.#omitted.size) since.set("", "now"); // or their history would come twice
    return since.toString();
  }

  #advance({ room, cursor }) {
    if (this.#omitted.delete(room) && this.#cursors.get(room) !== cursor) {
      this.#emit("gap", null, { type: "gap", room, cursor, data: null });
    }
    this.#cursors.delete(room);
    this.#cursors.set(room, cursor);
    if (this.#cursors.size > MAX_ROOMS) this.#cursors.delete(this.#cursors.keys().next().value);
    this.cursor = this.#cursors.size > 1 ? new URLSearchParams([...this.#cursors]).toString() : cursor;
  }

  #connect() {
    this.#url.searchParams.set("since", this.#since());
    const socket = (this.#socket = new WebSocket(this.#url));
    socket.onopen = () => {
      this.#timer = setTimeout(() => (this.#failures = 0), STABLE_AFTER);
      for (const message of this.#unsent.splice(0)) socket.send(message);
      this.#setState("open");
    };
    socket.onmessage = ({ data }) => this.#receive(data);
    socket.onclose = ({ code, reason }) => {
      clearTimeout(this.#timer);
      if (isFinal(code)) return this.#setState("closed", { code, reason });
      // A random share of the delay, so that clients that left together do not return together.
      const { minDelay, maxDelay } = this.#options;
      const delay = Math.random() * Math.min(minDelay * 2 ** this.#failures++, maxDelay);
      this.#timer = setTimeout(() => this.#connect(), delay);
      this.#setState("reconnecting", { code, reason });
    };
  }

  #receive(text) {
    let event;
    try {
      event = JSON.parse(text);
    } catch {
      // Reported below, like any other data that is not an event.
    }
    if (typeof event?.type !== "string") {
      return console.warn("RoomSocket: not an event. Does the route join with envelope=True?", text);
    }
    if (event.cursor && "room" in event) this.#advance(event);
    if (event.type === "join" && event.data === null) return; // it only brings the first cursor
    const binary = event.encoding === "base64";
    this.#emit(event.type, binary ? Uint8Array.from(atob(event.data), (c) => c.charCodeAt(0)) : event.data, event);
  }

  #setState(state, details = {}) {
    if (state === this.state) return;
    this.state = state;
    this.#emit("state", state, details);
  }

  #emit(type, data, event) {
    for (const listener of [...(this.#listeners.get(type) ?? [])]) {
      try {
        listener(data, event);
      } catch (error) {
        queueMicrotask(() => {
          throw error; // reported as uncaught, without stopping the other listeners
        });
      }
    }
  }
}
