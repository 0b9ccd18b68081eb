// The gateway's client: calls, streams and subscriptions over one WebSocket that comes back by itself.
//
//   const live = new Client("/live", { auth: async () => ({ token: await freshToken() }) });
//   live.subscribe("ticket:7").on("message", show);
//   await live.call("say", { id: 7, text });

import { Connection } from "./connection.js";
import { Emitter } from "./emitter.js";
import { CallError, errorOf, evaluate, isTemporary } from "./errors.js";
import { FollowedJob, LatestJob } from "./job.js";
import { PendingRequests, randomKey } from "./pending.js";
import { Reconnector, webSocketURL } from "./reconnect.js";

export { CallError };

const SUBPROTOCOL = "framework.v1";
const STREAM_WINDOW = 32; // items that a stream may be ahead of its reader
const STALE_AUTH_GRACE = 10_000; // ms for which `auth` may go on giving credentials that have just expired
const MESSAGE_TOO_BIG = 1009;

/**
 * Events: "state", "message" for what the server sends to this user, "gap" if some of that is lost, and "reset"
 * when a reconnect has logged in as another user.
 */
export class Client extends Emitter {
  /** "connecting", "open", "reconnecting" or "closed". */
  state = "connecting";
  /** Why it is not open, if that is known. */
  error = null;
  /** What the connect handler returned. */
  welcome = null;

  #url;
  #options;
  #pending;
  #reconnector;
  #connection = null; // the newest one
  #connections = new Set(); // with older ones, which are only finishing their requests
  #attempt = null; // identifies the attempt to connect that is waiting for `auth`
  #secret = randomKey(); // lets the server recognise this client when it reconnects
  #inbox = {}; // our user's id, and the cursor of the last message that was sent to that user
  #acceptedAuth; // the JSON of the credentials that last worked
  #refusedSince = null; // when the server first refused those
  #extraPatience = 0;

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
    super("call", "stream", "subscribe", "follow", "watch", "close");
    const defaults = { auth: {}, minDelay: 250, maxDelay: 10_000, maxHeld: 1000, patience: 25_000 };
    const given = Object.entries(options).filter(([, value]) => value !== undefined);
    this.#options = { ...defaults, WebSocket: globalThis.WebSocket, ...Object.fromEntries(given) };
    const unknown = Object.keys(options).find((name) => !(name in defaults || name === "WebSocket"));
    if (unknown) throw new TypeError(`Client has no option "${unknown}".`);
    if (!this.#options.WebSocket) throw new TypeError("There is no WebSocket here. Pass one as an option.");
    this.#url = webSocketURL(url);
    this.#pending = new PendingRequests(this.#options);
    this.#reconnector = new Reconnector({
      ...this.#options,
      connect: () => this.#connect(),
      disconnect: () => this.#disconnect(),
      probe: () => this.#connection?.limits && this.#connection.probe(),
    });
    this.#connect();
  }

  /** The handler's result. While there is no connection, the call waits for one. */
  async call(name, args = {}, { signal } = {}) {
    signal?.throwIfAborted();
    this.#checkOpen();
    let abort;
    try {
      return await new Promise((resolve, reject) => {
        const request = this.#pending.call({ name, args }, { resolve, reject });
        abort = () => {
          this.#pending.abandon(request);
          reject(signal.reason);
        };
        signal?.addEventListener("abort", abort);
      });
    } finally {
      signal?.removeEventListener("abort", abort);
    }
  }

  /** A stream's items. Leaving the loop, or aborting the signal, cancels it on the server. */
  async *stream(name, args = {}, { signal } = {}) {
    signal?.throwIfAborted();
    this.#checkOpen();
    const items = [];
    let outcome = null; // once it has ended: {} or { error }
    let wake = () => {};
    const end = (how) => {
      outcome ??= how;
      wake();
    };
    const onItem = (item) => {
      items.push(item);
      wake();
    };
    const handlers = { resolve: () => end({}), reject: (error) => end({ error }), onItem };
    const request = this.#pending.call({ name, args, credit: STREAM_WINDOW }, handlers);
    const abort = () => {
      items.length = 0;
      outcome = null; // even if the server has finished, the reader has not had every item
      this.#pending.abandon(request);
      end({ error: signal.reason });
    };
    signal?.addEventListener("abort", abort);
    try {
      const count = STREAM_WINDOW / 2;
      let taken = 0;
      while (items.length || !outcome) {
        if (!items.length) await new Promise((resolve) => (wake = resolve));
        else {
          if (++taken % count === 0) request.connection?.send({ type: "credit", id: request.id, count });
          yield items.shift();
        }
      }
      if ("error" in outcome) throw outcome.error;
    } finally {
      signal?.removeEventListener("abort", abort);
      if (!outcome) this.#pending.abandon(request);
    }
  }

  /**
   * `since` is "now", "start" for all that the room's history holds, or a subscription's `cursor`.
   * `args` has the room handler's arguments, or is a function that gives them for each attempt.
   */
  subscribe(name, { since, args } = {}) {
    this.#checkOpen();
    return this.#pending.subscribe(name, since || "now", args ?? {});
  }

  /** The room's latest job, once its first update has come. `args` is for the room's handler. */
  async follow(name, { args } = {}) {
    const job = new FollowedJob(this, name, args, this.#options.maxDelay);
    await job.once("change");
    if (!job.id) throw job.error;
    return job;
  }

  /** Like `follow`, but it waits for a job if the room has none, and changes to each later one. */
  watch(name, { args } = {}) {
    return new LatestJob(this, name, args, this.#options.maxDelay);
  }

  close() {
    this.#close(null);
  }

  async #connect() {
    const attempt = (this.#attempt = {});
    let auth;
    try {
      auth = await evaluate("auth", this.#options.auth, this.#options.patience, 503);
    } catch (error) {
      if (attempt !== this.#attempt) return;
      return isTemporary(error) ? this.#retry(error) : this.#close(error);
    }
    if (attempt !== this.#attempt) return; // meanwhile the client was closed, or its page was left
    let socket;
    try {
      socket = new this.#options.WebSocket(this.#url, SUBPROTOCOL);
    } catch (cause) {
      // The browser forbids this URL, as it does ws:// on an https page, so trying again would not help.
      return this.#close(new CallError(400, `Cannot connect to ${this.#address}: ${cause.message}`, { cause }));
    }
    const hello = {
      type: "hello",
      resolve: (welcome) => this.#welcomed(connection, auth, welcome),
      reject: (error) => this.#close(error),
    };
    const fields = JSON.stringify({ type: "hello", client: this.#secret, ...this.#inbox });
    const connection = new Connection(socket, {
      patience: this.#options.patience,
      extraPatience: this.#extraPatience,
      onOpen: () => connection.ask(hello, `{"auth":${auth},${fields.slice(1)}`),
      onMessage: (message) => this.#receive(connection, message, auth),
      onEnd: (how) => this.#ended(connection, how),
    });
    this.#connections.add((this.#connection = connection));
  }

  /** The URL without its query, which may hold a secret. */
  get #address() {
    return this.#url.origin + this.#url.pathname;
  }

  #welcomed(connection, auth, { user, cursor, data, ...limits }) {
    const isAnotherUser = this.state !== "connecting" && user !== this.#inbox.user;
    connection.limits = limits;
    this.#inbox = { user, since: cursor };
    [this.#acceptedAuth, this.#refusedSince] = [auth, null];
    this.welcome = data;
    this.#reconnector.connected();
    this.#pending.resume(connection, user ?? null);
    if (isAnotherUser) {
      this.#pending.resetRooms();
      this.emit("reset");
    }
    this.#setState("open", null);
  }

  #receive(connection, message, auth) {
    const { type } = message;
    if (type === "result" || type === "error" || type === "item") {
      this.#pending.answer(connection, message);
    } else if (type === "goodbye") {
      connection.error = errorOf(message);
      const mayRetry = isTemporary(message) || (!connection.limits && this.#mayGetFreshAuth(message, auth));
      if (!mayRetry) this.#close(connection.error);
    } else if (type === "moving" || type === "leaving") {
      this.#moveOn(connection, message);
    } else if (connection !== this.#connection) {
      // The next connection resumes the rooms, and gets these events.
    } else if (type === "pong") {
      // A pong comes behind all that was sent before it, so no large message is still on its way.
      const isSubscribing = [...connection.unanswered.values()].some((request) => request.type === "subscribe");
      if (!message.next_size && !isSubscribing) connection.extraPatience = this.#extraPatience = 0;
    } else if (type === "direct") {
      this.#inbox.since = message.cursor;
      this.emit(message.gap ? "gap" : "message", message.data ?? null);
    } else if (type === "skipped") {
      this.#inbox.since = message.cursor; // in place of a message for another of this user's sessions
    } else {
      this.#pending.deliver(connection, message);
    }
  }

  /** If our clock is behind the server's, `auth` gives the expired token for a little longer. */
  #mayGetFreshAuth({ status }, auth) {
    if (status !== 401 || typeof this.#options.auth !== "function" || auth !== this.#acceptedAuth) return false;
    this.#refusedSince ??= Date.now();
    return Date.now() - this.#refusedSince < STALE_AUTH_GRACE;
  }

  /**
   * The server sends us on to a new connection. "leaving" lists the requests that it will still answer, and the others
   * never began. While a slow call keeps it from saying that, "moving" lets the rooms go ahead.
   */
  #moveOn(connection, { type, running }) {
    if (type === "moving") this.#pending.retire(connection);
    else {
      const neverBegan = [...connection.unanswered.keys()].filter((id) => !running.includes(id));
      this.#pending.takeBack(connection, neverBegan, { mayHaveRun: false });
    }
    if (connection !== this.#connection) return;
    this.#reconnector.reset();
    this.#retry(null);
  }

  #ended(connection, { code, isSilent }) {
    this.#connections.delete(connection);
    this.#pending.takeBack(connection, [...connection.unanswered.keys()], { mayHaveRun: true });
    if (code === MESSAGE_TOO_BIG) return this.#close(new CallError(413, "A message is larger than the server allows."));
    if (connection !== this.#connection) return;
    // The silence may have been a large event on a slow link, which will come again. So wait twice as long for it.
    const { patience } = this.#options;
    if (isSilent) this.#extraPatience = Math.min(this.#extraPatience * 2 + patience, 15 * patience);
    const unreachable = connection.limits ? null : new CallError(503, `Cannot connect to ${this.#address}.`);
    this.#retry(connection.error ?? unreachable);
  }

  #retry(error) {
    if (this.state === "closed") return;
    this.#connection = null;
    this.#pending.dropExpired();
    this.#reconnector.retry(error?.status === 401 ? 1000 : Infinity);
    this.#setState(this.state === "connecting" ? "connecting" : "reconnecting", error);
  }

  #disconnect() {
    this.#attempt = this.#connection = null;
    // The newest goes first, so that it is not handed the requests of the others.
    for (const connection of [...this.#connections].reverse()) connection.end();
    if (this.state === "open") this.#setState("reconnecting", null);
  }

  #close(error) {
    if (this.state === "closed") return;
    [this.state, this.error] = ["closed", error];
    this.#reconnector.stop();
    this.#disconnect();
    this.#pending.close(this.#closedError(), error);
    this.emit("state", "closed", error);
  }

  #checkOpen() {
    if (this.state === "closed") throw this.#closedError();
  }

  #closedError() {
    return this.error ?? new CallError(503, "The client is closed.");
  }

  #setState(state, error) {
    if (this.state === "closed") return; // a listener has just closed it
    if (state === this.state && error?.message === this.error?.message) return;
    [this.state, this.error] = [state, error];
    this.emit("state", state, error);
  }
}
