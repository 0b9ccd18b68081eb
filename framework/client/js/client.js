// The gateway's client: calls, streams and subscriptions over one WebSocket that comes back by itself.
//
//   const live = new Client("/live", { auth: async () => ({ token: await freshToken() }) });
//   live.subscribe("ticket:7").on("message", show);
//   await live.call("say", { id: 7, text });
//
// The server remembers nothing between connections, so all that must survive one is kept here.

const SUBPROTOCOL = "framework.v1";
const STABLE_AFTER = 5000; // ms that a connection must last before the back-off starts afresh
const REPEAT_FOR = 4 * 60_000; // ms; a minute less than the server remembers a published key
const WINDOW = 32; // items that a stream may be ahead of its reader
const TOO_BIG = 1009;

export class CallError extends Error {
  name = "CallError";

  /** `unknown` means that the handler may or may not have run. */
  constructor(status, detail, { unknown = false, retryAfter = null } = {}) {
    super(`${status}: ${typeof detail === "string" ? detail : JSON.stringify(detail)}`);
    Object.assign(this, { status, detail, unknown, retryAfter });
  }
}

const errorOf = (message) => new CallError(message.status, message.detail, { retryAfter: message.retry_after });
const isTemporary = ({ status }) => status >= 500 || status === 408 || status === 429;
const randomKey = () => btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(15))));

class Emitter {
  #listeners = new Map();

  /** Returns a function that stops the listening. */
  on(type, listener) {
    if (!this.#listeners.has(type)) this.#listeners.set(type, new Set());
    this.#listeners.get(type).add(listener);
    return () => void this.#listeners.get(type).delete(listener);
  }

  emit(type, ...values) {
    for (const listener of [...(this.#listeners.get(type) ?? [])]) {
      try {
        listener(...values);
      } catch (error) {
        queueMicrotask(() => {
          throw error; // reported as uncaught, without stopping the other listeners
        });
      }
    }
  }
}

/** One connection. It ends by calling `onEnd`, once, even if the network never says a word. */
class Link {
  open = new Map(); // the requests that await an answer, by id
  limits = null; // once the server has welcomed it

  #socket;
  #onEnd;
  #timer;
  #patience;
  #lastId = 0;

  constructor(Socket, url, patience, onOpen, onMessage, onEnd) {
    this.#socket = new Socket(url, SUBPROTOCOL);
    this.#onEnd = onEnd;
    this.#patience = patience;
    this.#socket.onopen = onOpen;
    this.#socket.onerror = () => {}; // a close follows
    this.#socket.onclose = ({ code }) => this.end(code);
    this.#socket.onmessage = ({ data }) => {
      this.#listen();
      onMessage(JSON.parse(data));
    };
    this.#awaitReply();
  }

  get isOpen() {
    return this.#socket.readyState === 1;
  }

  send(message) {
    if (this.isOpen) this.#socket.send(JSON.stringify(message));
  }

  ask(request) {
    request.link = this;
    request.id = ++this.#lastId;
    this.open.set(request.id, request);
    this.#socket.send(`{"id":${request.id},${request.text().slice(1)}`);
  }

  /** Find out soon whether the other end is still there. */
  probe() {
    this.send({ type: "ping" });
    this.#awaitReply();
  }

  end(code) {
    clearTimeout(this.#timer);
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(1000);
    this.#onEnd(code);
  }

  #listen() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.probe(), this.#patience * 0.6);
  }

  #awaitReply() {
    const unsent = this.#socket.bufferedAmount;
    const isUploading = () => unsent > 1024 && this.#socket.bufferedAmount < unsent;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(
      () => (isUploading() ? this.#awaitReply() : this.end()),
      this.#patience * (this.limits ? 0.4 : 1),
    );
  }
}

/** Events: "message", "join", "leave", "update", "presence", "state", "gap" and "end". */
class Subscription extends Emitter {
  /** What the room's handler returned. */
  state;
  /** Where it stands in the room. Store it, and pass it as `since`, to resume on a later visit. */
  cursor;
  /** Resolves once the first state has come, or rejects with the refusal. */
  ready;

  #present = new Map(); // [member, meta], by the member's JSON
  #nextState; // while the events that lead up to it are being replayed
  #settle;
  #leave;

  constructor(name, since, leave) {
    super();
    this.name = name;
    this.cursor = since;
    this.#leave = leave;
    this.ready = new Promise((resolve, reject) => (this.#settle = { resolve, reject }));
    this.ready.catch(() => {}); // the "end" event tells those who do not await it
  }

  get members() {
    return this.presence.map(([member]) => member);
  }

  get presence() {
    return [...this.#present.values()];
  }

  get hasBegun() {
    return this.state !== undefined;
  }

  unsubscribe() {
    this.#leave();
  }

  receive(event) {
    const { type, data } = event;
    if (type === "state") return this.#restate(event);
    this.cursor = event.cursor ?? this.cursor;
    if (type === "message") {
      const isBinary = event.encoding === "base64";
      this.emit(type, isBinary ? Uint8Array.from(atob(data), (c) => c.charCodeAt(0)) : data, event);
    } else if (type === "gap") this.emit(type, null, event);
    else if (data !== null) this.#changePresence(event); // a join without a member only brings a cursor
    if (this.#nextState?.at === this.cursor) this.#takeState(this.#nextState);
  }

  end(error) {
    this.#settle.reject(error ?? new CallError(410, "The subscription has ended."));
    this.emit("end", error);
  }

  #restate(event) {
    this.#present = new Map(event.presence.map((pair) => [JSON.stringify(pair[0]), pair]));
    if (this.cursor === "now") this.cursor = event.at;
    if (this.hasBegun && this.cursor !== event.at) this.#nextState = event;
    else this.#takeState(event);
    this.emit("presence", this.presence);
  }

  #takeState(event) {
    this.#nextState = undefined;
    this.state = event.data;
    this.#settle.resolve(this);
    this.emit("state", this.state);
  }

  #changePresence(event) {
    const { type, data } = event;
    const member = type === "update" ? data.member : data;
    const key = JSON.stringify(member);
    const isSame = type === "update" && JSON.stringify(this.#present.get(key)?.[1]) === JSON.stringify(data.meta);
    if (isSame || this.#present.has(key) === (type === "join")) return; // the state had it already
    if (type === "leave") this.#present.delete(key);
    else this.#present.set(key, [member, type === "update" ? data.meta : null]);
    this.emit(type, data, event);
    this.emit("presence", this.presence);
  }
}

/** Events: "state", "message" for what the server sends to this user, and "gap" if some of that is lost. */
export class Client extends Emitter {
  /** "connecting", "open", "reconnecting" or "closed". */
  state = "connecting";
  /** Why it is closed or reconnecting, if the server has said. */
  error = null;
  /** What the connect handler returned. */
  welcome = null;

  #url;
  #options;
  #link = null; // the one that takes new requests
  #links = new Set(); // with those that are only finishing theirs
  #timer = null; // until the next attempt to connect
  #steady; // the timer that forgets failures
  #failures = 0;
  #held = []; // requests that await a connection, or a place on it
  #rooms = new Map(); // { subscription, args, link } by name, where `link` is the one that has confirmed it
  #inbox = {};
  #wake = () => this.#tryNow();

  /**
   * @param {string | URL} url absolute, or relative to the page
   * @param {object} [options]
   * @param {object | (() => object | Promise<object>)} [options.auth] the connect handler's arguments
   * @param {number} [options.minDelay] ms; the longest wait before the first attempt to reconnect
   * @param {number} [options.maxDelay] ms; what that wait doubles up to
   * @param {number} [options.maxHeld] how many calls may wait to be sent
   * @param {number} [options.patience] ms of silence after which a connection is taken for dead
   * @param {Function} [options.WebSocket] the class to use, where there is no global one
   */
  constructor(url, options = {}) {
    super();
    const defaults = { auth: {}, minDelay: 250, maxDelay: 10_000, maxHeld: 1000, patience: 25_000 };
    this.#options = { ...defaults, WebSocket: globalThis.WebSocket, ...options };
    const unknown = Object.keys(options).find((name) => !(name in defaults || name === "WebSocket"));
    if (unknown) throw new TypeError(`Client has no option "${unknown}".`);
    if (!this.#options.WebSocket) throw new TypeError("There is no WebSocket here. Pass one as an option.");
    this.#url = new URL(url, globalThis.location?.href);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.#url.hash = "";
    globalThis.addEventListener?.("online", this.#wake);
    globalThis.document?.addEventListener("visibilitychange", this.#wake);
    this.#connect();
  }

  /** The handler's result. While there is no connection, the call waits for one. */
  call(name, args = {}, { signal } = {}) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = () => this.#abandon(request, signal.reason);
      const settle = (how) => (value) => (signal?.removeEventListener("abort", abort), how(value));
      const request = this.#hold({ name, args }, settle(resolve), settle(reject));
      signal?.addEventListener("abort", abort);
    });
  }

  /** A stream's items. Leaving the loop, or aborting the signal, cancels it on the server. */
  async *stream(name, args = {}, { signal } = {}) {
    signal?.throwIfAborted();
    const items = [];
    let [ending, wake, taken] = [null, () => {}, 0];
    const end = (outcome) => ((ending ??= outcome), wake());
    const request = this.#hold({ name, args, credit: WINDOW }, () => end({}), (error) => end({ error }));
    request.take = (item) => (items.push(item), wake());
    const abort = () => ((items.length = 0), this.#abandon(request, signal.reason));
    signal?.addEventListener("abort", abort);
    try {
      while (items.length || !ending) {
        if (!items.length) await new Promise((resolve) => (wake = resolve));
        else {
          if (++taken % (WINDOW / 2) === 0) request.link?.send({ type: "credit", id: request.id, count: WINDOW / 2 });
          yield items.shift();
        }
      }
      if ("error" in ending) throw ending.error;
    } finally {
      signal?.removeEventListener("abort", abort);
      if (!ending) this.#abandon(request);
    }
  }

  /** `since` is "now", "start" for all that the room's history holds, or a subscription's `cursor`. */
  subscribe(name, { since, args = {} } = {}) {
    this.#checkOpen();
    if (this.#rooms.has(name)) throw new Error(`Already subscribed to "${name}". Use that, or unsubscribe.`);
    const room = { args, link: null };
    room.subscription = new Subscription(name, since || "now", () => this.#unsubscribe(room));
    this.#rooms.set(name, room);
    this.#held.push(this.#subscribing(room));
    this.#pump();
    return room.subscription;
  }

  close() {
    this.#close(null);
  }

  // Requests

  #hold(fields, resolve, reject) {
    this.#checkOpen();
    const { maxHeld } = this.#options;
    if (this.#held.length >= maxHeld) throw new CallError(429, `${maxHeld} calls are waiting to be sent.`);
    const text = JSON.stringify({ type: "call", key: randomKey(), ...fields });
    const request = {
      isCall: true,
      text: () => (request.repeat ? `{"repeat":true,${text.slice(1)}` : text),
      resolve,
      // Whatever became of a repeat, the attempt before it may have succeeded.
      reject: (error) => reject(request.repeat ? Object.assign(copyOf(error), { unknown: true }) : error),
      giveUp: reject,
    };
    this.#held.push(request);
    this.#pump();
    return request;
  }

  #abandon(request, reason) {
    request.isAbandoned = true;
    request.giveUp(reason);
    this.#held = this.#held.filter((each) => each !== request);
    if (request.take) request.link?.send({ type: "cancel", id: request.id });
  }

  #subscribing(room) {
    const { subscription, args } = room;
    const request = {
      text: () => JSON.stringify({ type: "subscribe", room: subscription.name, since: subscription.cursor, args }),
      resolve: () => (room.link = request.link),
      reject: (error) => this.#lose(room, error),
    };
    return (room.request = request);
  }

  #isWanted(room) {
    return this.#rooms.get(room.subscription.name) === room;
  }

  #unsubscribe(room) {
    if (!this.#isWanted(room)) return;
    this.#endRoom(room, null);
    const text = () => JSON.stringify({ type: "unsubscribe", room: room.subscription.name });
    this.#held.push({ room, isLeaving: true, text, resolve() {}, reject() {} });
    this.#pump();
  }

  /** A fault of the server's does not end a subscription that has worked. */
  #lose(room, error) {
    if (!this.#isWanted(room)) return;
    if (!room.subscription.hasBegun || error.status < 500) return this.#endRoom(room, error);
    const lost = room.request;
    room.link = null;
    room.retry = setTimeout(() => {
      if (room.request === lost) this.#held.unshift(this.#subscribing(room));
      this.#pump();
    }, (0.1 + Math.random() * 0.4) * this.#options.maxDelay);
  }

  #endRoom(room, error) {
    clearTimeout(room.retry);
    this.#rooms.delete(room.subscription.name);
    room.subscription.end(error);
  }

  #pump() {
    const link = this.#link;
    while (link?.limits && link.isOpen && this.#held.length && link.open.size < link.limits.max_calls) {
      const request = this.#held.shift();
      const { max_size } = link.limits;
      const text = request.text();
      if (text.length * 3 + 64 > max_size && new Blob([text]).size + 64 > max_size) {
        request.reject(new CallError(413, `A call may have up to ${max_size} bytes.`));
      } else if (!this.#hasLapsed(request)) {
        if (!request.repeat) request.sentAt = Date.now();
        link.ask(request);
      }
    }
  }

  #hasLapsed(request) {
    const hasLapsed = request.repeat && Date.now() - request.sentAt > REPEAT_FOR;
    if (hasLapsed) request.reject(new CallError(503, "The connection broke, and stayed away for too long."));
    return hasLapsed;
  }

  /** Hold a link's requests for the next. Unless the server has said that they never began, they may have. */
  #takeBack(link, ids, mayHaveRun) {
    const requests = ids.map((id) => link.open.get(id));
    for (const request of requests) {
      link.open.delete(request.id);
      request.link = null;
      request.repeat ||= mayHaveRun && request.isCall;
      if (request.hasItems) request.reject(new CallError(503, "The connection broke during the stream."));
    }
    this.#held.unshift(...requests.filter((each) => !(each.isHello || each.hasItems || each.isAbandoned)));
  }

  // Connections

  async #connect() {
    this.#timer = null;
    const { auth, patience, WebSocket } = this.#options;
    let hello;
    try {
      const given = typeof auth === "function" ? await within(patience, auth()) : auth;
      hello = JSON.stringify({ type: "hello", auth: given ?? {}, ...this.#inbox });
    } catch (error) {
      return error instanceof CallError && !isTemporary(error) ? this.#close(error) : this.#retry(error);
    }
    if (this.state === "closed") return;
    const greeting = { isHello: true, text: () => hello, resolve: (data) => this.#welcomed(link, data) };
    greeting.reject = (error) => this.#close(error);
    const onMessage = (message) => this.#receive(link, message);
    const onEnd = (code) => this.#ended(link, code);
    const link = new Link(WebSocket, this.#url, patience, () => link.ask(greeting), onMessage, onEnd);
    this.#links.add((this.#link = link));
  }

  #welcomed(link, { user, cursor, data, ...limits }) {
    link.limits = limits;
    this.#inbox = { user, since: cursor };
    this.welcome = data;
    this.#steady = setTimeout(() => (this.#failures = 0), STABLE_AFTER);
    // Rooms come before the calls that need them, even one that is to be left after those calls.
    const leaving = this.#held.filter((each) => each.isLeaving).map((each) => each.room);
    const rooms = [...leaving, ...this.#rooms.values()].filter((room) => !this.#held.includes(room.request));
    this.#held.unshift(...rooms.map((room) => this.#subscribing(room)));
    this.#pump();
    this.#setState("open", null);
  }

  #receive(link, message) {
    const { type } = message;
    const request = link.open.get(message.id);
    if (type === "item") {
      request.hasItems = true;
      if (!request.isAbandoned) request.take(message.data);
    } else if (type === "result" || type === "error") {
      link.open.delete(message.id);
      type === "result" ? request.resolve(message.data) : request.reject(errorOf(message));
      request.link = null;
      this.#pump();
    } else if (type === "goodbye") {
      isTemporary(message) ? (link.error = errorOf(message)) : this.#close(errorOf(message));
    } else if (link !== this.#link) {
      // Its successor resumes the rooms, and gets these events.
    } else if (type === "leaving") {
      this.#takeBack(link, [...link.open.keys()].filter((id) => !message.running.includes(id)), false);
      this.#failures = 0;
      this.#retry(null);
    } else if (type === "direct") {
      this.#inbox.since = message.cursor;
      this.emit(message.gap ? "gap" : "message", message.data ?? null);
    } else if (this.#rooms.get(message.room)?.link === link) {
      const room = this.#rooms.get(message.room);
      if (type === "unsubscribed") this.#lose(room, errorOf(message));
      else if (type === "end") this.#endRoom(room, null);
      else room.subscription.receive(message);
    }
  }

  #ended(link, code) {
    this.#links.delete(link);
    this.#takeBack(link, [...link.open.keys()], true);
    if (this.state === "closed") return;
    if (code === TOO_BIG) this.#close(new CallError(413, "A message is larger than the server allows."));
    else if (link === this.#link) this.#retry(link.error ?? null);
    else this.#pump();
  }

  /** After a random share of the delay, so that clients that left together do not return together. */
  #retry(error) {
    if (this.state === "closed") return;
    const { minDelay, maxDelay } = this.#options;
    clearTimeout(this.#steady);
    this.#link = null;
    this.#held = this.#held.filter((request) => !this.#hasLapsed(request));
    this.#timer = setTimeout(() => this.#connect(), Math.random() * Math.min(minDelay * 2 ** this.#failures++, maxDelay));
    this.#setState(this.state === "connecting" ? "connecting" : "reconnecting", error);
  }

  #tryNow() {
    if (globalThis.document?.hidden) return;
    if (this.#timer === null) return this.#link?.limits && this.#link.probe();
    clearTimeout(this.#timer);
    this.#connect();
  }

  #close(error) {
    if (this.state === "closed") return;
    this.state = "closed";
    this.error = error;
    clearTimeout(this.#timer);
    clearTimeout(this.#steady);
    globalThis.removeEventListener?.("online", this.#wake);
    globalThis.document?.removeEventListener("visibilitychange", this.#wake);
    for (const link of this.#links) link.end();
    for (const request of this.#held.splice(0)) if (request.isCall) request.reject(this.#closedError());
    for (const room of [...this.#rooms.values()]) this.#endRoom(room, error);
    this.emit("state", "closed", error);
  }

  #checkOpen() {
    if (this.state === "closed") throw this.#closedError();
  }

  #closedError() {
    return this.error ?? new CallError(503, "The client is closed.");
  }

  #setState(state, error) {
    if (state === this.state && error === this.error) return;
    [this.state, this.error] = [state, error];
    this.emit("state", state, error);
  }
}

const copyOf = (error) => new CallError(error.status, error.detail, error);

function within(ms, promise) {
  let timer;
  const late = new Promise((_, reject) => (timer = setTimeout(reject, ms, new Error("auth took too long."))));
  return Promise.race([promise, late]).finally(() => clearTimeout(timer));
}
