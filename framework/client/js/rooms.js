// A WebSocket to a room that reconnects, resumes where it was, and says when it could not.
//
//   const socket = new RoomSocket("/chat/lobby");
//   socket.on("message", (data) => console.log(data));
//   socket.send("hello");
//
// The route passes its `since` query parameter on: room.join(ws, since=since, envelope=True).

import { Emitter } from "./emitter.js";
import { dataOf, parseJSON, stringifyJSON } from "./json.js";
import { Reconnector, attach, webSocketURL } from "./reconnect.js";

const MAX_SINCE = 2000; // characters of cursors in a URL, well within what proxies take
const MAX_ROOMS = 10000; // whose cursors are remembered

// The server ended the conversation on purpose, so coming back would not help.
const isFinal = (code) => code === 1000 || code === 1008 || code >= 4000;

/**
 * Listeners get `(data, event)` for "message", "join", "leave", "update", "gap", "end", "state", or the `type` of
 * any JSON object that the handler sends itself.
 */
export class RoomSocket extends Emitter {
  /** "connecting", "open", "reconnecting" or "closed". */
  state = "connecting";
  /** Where the socket stands in its rooms. Store it to resume after the page is loaded again. */
  cursor;

  #url;
  #maxUnsent;
  #reconnector;
  #socket = null; // the last one that opened
  #detach;
  #unsent = [];
  #cursors; // by room; the room with the most recent event is last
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
    super("send", "close");
    this.#url = webSocketURL(url);
    this.#maxUnsent = maxUnsent;
    this.cursor = since || this.#url.searchParams.get("since") || "now";
    this.#cursors = new Map(new URLSearchParams(this.cursor.includes("=") ? this.cursor : ""));
    this.#fromStart = this.cursor === "start";
    this.#connect(); // first, as it throws if the browser forbids the URL
    this.#reconnector = new Reconnector({
      minDelay,
      maxDelay,
      connect: () => this.#connect(),
      disconnect: () => this.#disconnect("reconnecting"),
    });
  }

  /** Send text or binary data as it is, and anything else as JSON. Between connections it waits. */
  send(data) {
    if (this.state === "closed") throw new Error("The RoomSocket is closed.");
    const raw = typeof data === "string" || data instanceof Blob || data instanceof ArrayBuffer;
    const message = raw || ArrayBuffer.isView(data) ? data : stringifyJSON(data);
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(message);
    else if (this.#unsent.length >= this.#maxUnsent) {
      throw new Error(`${this.#unsent.length} messages are already waiting for a connection.`);
    } else this.#unsent.push(typeof message === "string" ? message : new Blob([message])); // a copy
  }

  close() {
    this.#reconnector.stop();
    this.#disconnect("closed");
  }

  /**
   * The `since` for the next connection. Each cursor goes with its room's name, so that it is not taken for that of
   * a room that is joined later. The entry with an empty name applies to every room that is not listed.
   */
  #since() {
    const since = new URLSearchParams(this.#fromStart ? { "": "start" } : {});
    let size = 0;
    this.#omitted.clear();
    for (const [room, cursor] of [...this.#cursors].reverse()) {
      size += encodeURIComponent(new URLSearchParams({ [room]: cursor })).length + 3;
      if (size <= MAX_SINCE) since.set(room, cursor);
      else this.#omitted.add(room);
    }
    if (this.#cursors.size <= 1 && (!size || size > MAX_SINCE)) {
      this.#omitted.clear();
      return this.cursor; // no room is known yet, or the only one has too long a name
    }
    if (this.#omitted.size) since.set("", "now"); // with "start", the omitted rooms' history would come twice
    return since.toString();
  }

  /** A room that was omitted from the URL has resumed from now, which is a gap unless it has not moved. */
  #advance({ room, cursor }) {
    if (this.#omitted.delete(room) && this.#cursors.get(room) !== cursor) {
      this.emit("gap", null, { type: "gap", room, cursor, data: null });
    }
    this.#cursors.delete(room);
    this.#cursors.set(room, cursor);
    if (this.#cursors.size > MAX_ROOMS) this.#cursors.delete(this.#cursors.keys().next().value);
    this.cursor = this.#cursors.size > 1 ? new URLSearchParams([...this.#cursors]).toString() : cursor;
  }

  #connect() {
    this.#url.searchParams.set("since", this.#since());
    const socket = new WebSocket(this.#url);
    this.#detach = attach(socket, {
      onOpen: () => {
        this.#socket = socket;
        this.#reconnector.connected();
        for (const message of this.#unsent.splice(0)) socket.send(message);
        this.#setState("open");
      },
      onMessage: (text) => this.#receive(text),
      onEnd: (how) => {
        if (isFinal(how.code)) this.#reconnector.stop();
        else this.#reconnector.retry();
        this.#setState(isFinal(how.code) ? "closed" : "reconnecting", how);
      },
    });
  }

  #disconnect(state) {
    this.#detach();
    this.#setState(state, { code: 1000, reason: "" });
  }

  #receive(text) {
    let event;
    try {
      event = parseJSON(text);
    } catch {
      // Reported below, like any other data that is not an event.
    }
    if (typeof event?.type !== "string") {
      return console.warn("RoomSocket: not an event. Does the route join with envelope=True?", text);
    }
    if (event.cursor && "room" in event) this.#advance(event);
    if (event.type === "join" && event.data === null) return; // a join without a member only brings a cursor
    this.emit(event.type, dataOf(event), event);
  }

  #setState(state, details = {}) {
    if (state === this.state) return;
    this.state = state;
    this.emit("state", state, details);
  }
}
