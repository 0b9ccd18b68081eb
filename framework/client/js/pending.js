// All that a client keeps between connections, since the server keeps nothing: its requests and its rooms.
//
// A request is held until there is a connection with fewer than `max_calls` unanswered. If that connection breaks
// before the answer, or its server leaves, the request is held again, ahead of those that were never sent. A new
// connection first subscribes again to the client's rooms, because later calls may need them.
//
// A request is an object with:
//   type               "call", "subscribe" or "unsubscribe"
//   text()             its message, without the id
//   resolve, reject    what to do with its answer
//   connection, id     where it awaits that answer, or null while it is held

import { CallError, errorOf, evaluate, isWorthRetrying, retryDelay } from "./errors.js";
import { stringifyJSON } from "./json.js";
import { FollowedRoom } from "./subscription.js";

const REPEAT_FOR = 4 * 60_000; // ms; a repeat must come while the server still remembers its key, which is 5 minutes
const ID_SIZE = 64; // bytes that are left free in a message for its id

/** The name of the stream that follows a job. */
export const FOLLOW = "$follow";

export const randomKey = () => btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(15))));

export class PendingRequests {
  #options;
  #connection = null; // the one that takes new requests
  #finishing = new Set(); // older ones that have yet to say which of their requests never began
  #user; // whom the server last took us for: an id, null for nobody, or undefined before the first welcome
  #held = []; // in the order in which they were made
  #urgent = []; // sent before those: subscriptions that are being resumed, and calls that their `args` make
  #rooms = new Map(); // by name
  #leaving = new Set(); // rooms that are no longer wanted, until the server has confirmed that
  #isInArgsFunction = false;

  constructor(options) {
    this.#options = options;
  }

  // Calls

  /** `onItem` makes it a stream. Returns the request. */
  call(fields, { resolve, reject, onItem }) {
    const { maxHeld } = this.#options;
    // After a break, every followed job is opened again. That must not fail because calls are waiting, or because
    // another user has logged in: the room's handler decides for that user.
    const isFollow = fields.name === FOLLOW;
    if (!isFollow && this.#held.length >= maxHeld) throw new CallError(429, `${maxHeld} calls are waiting to be sent.`);
    const text = stringifyJSON({ type: "call", key: randomKey(), ...fields });
    const request = {
      type: "call",
      isFollow,
      user: this.#user,
      text: () => (request.isRepeat ? `{"repeat":true,${text.slice(1)}` : text),
      resolve,
      // Whatever became of a repeat, the attempt before it may have succeeded.
      reject: (error) => reject(request.isRepeat ? withUnknownOutcome(error) : error),
      onItem,
    };
    (this.#isInArgsFunction ? this.#urgent : this.#held).push(request);
    this.#sendHeld();
    return request;
  }

  /** Withdraw a call that is held, or cancel a stream. A call that has been sent runs on. */
  abandon(request) {
    request.isAbandoned = true;
    this.#withdraw((each) => each === request);
    if (request.onItem) request.connection?.send({ type: "cancel", id: request.id });
  }

  /** Act on a "result", an "error" or an "item". */
  answer(connection, message) {
    const request = connection.unanswered.get(message.id);
    if (message.type === "item") {
      request.hasItems = true;
      if (!request.isAbandoned) request.onItem(message.data);
    } else if (request.type === "call" || !this.#finishing.has(connection)) {
      // Joining or leaving a room on an old connection does not count. That request is taken back later.
      connection.release(message.id);
      if (message.type === "result") request.resolve(message.data);
      else request.reject(errorOf(message));
      this.#sendHeld();
    }
  }

  // Connections

  /** The server has accepted this connection, for this user. */
  resume(connection, user) {
    [this.#connection, this.#user] = [connection, user];
    this.#withdraw((request) => request.isResume);
    // Calls that were made before an unsubscribe must run while the client is still in that room.
    const rooms = [...this.#leaving, ...this.#rooms.values()].filter((room) => room.isResumable);
    this.#urgent.unshift(...rooms.map((room) => this.#subscribeRequest(room)));
    this.#sendHeld();
  }

  /** Send no more on this connection. To keep the order, later requests wait until `takeBack` is called for it. */
  retire(connection) {
    if (this.#connection === connection) this.#connection = null;
    this.#finishing.add(connection);
  }

  /** Hold these requests for the next connection. Unless the server has said that they never began, they may have. */
  takeBack(connection, ids, { mayHaveRun }) {
    if (this.#connection === connection) this.#connection = null;
    this.#finishing.delete(connection);
    for (const request of ids.map((id) => connection.release(id)).reverse()) {
      request.isRepeat ||= mayHaveRun && request.type === "call";
      if (request.isFollow) request.resolve(); // its follower opens another, from its last cursor
      else if (request.hasItems) request.reject(new CallError(503, "The connection broke during the stream."));
      else if (!(request.type === "hello" || request.isResume || request.isAbandoned)) this.#held.unshift(request);
    }
    this.#sendHeld();
  }

  /** Fail the calls that it is too late to repeat. */
  dropExpired() {
    for (const request of this.#withdraw(isTooOldToRepeat)) request.reject(tooOldError());
  }

  close(callError, roomError) {
    for (const request of this.#withdraw(() => true)) if (request.type === "call") request.reject(callError);
    for (const room of [...this.#rooms.values()]) this.#endRoom(room, roomError);
  }

  #withdraw(matches) {
    const found = [...this.#urgent, ...this.#held].filter(matches);
    this.#urgent = this.#urgent.filter((request) => !matches(request));
    this.#held = this.#held.filter((request) => !matches(request));
    return found;
  }

  #sendHeld() {
    const connection = this.#connection;
    while (connection?.isOpen && connection.unanswered.size < connection.limits.max_calls) {
      const request = this.#takeNext();
      if (!request) return;
      const text = request.text();
      const error = this.#whyNotSend(request, text);
      if (error) request.reject(error);
      else {
        if (!request.isRepeat) Object.assign(request, { user: this.#user, sentAt: Date.now() });
        connection.ask(request, text);
      }
    }
  }

  #takeNext() {
    const index = this.#urgent.findIndex((request) => this.#hasArgs(request));
    if (index >= 0) return this.#urgent.splice(index, 1)[0];
    const mustWait = this.#urgent.length || this.#finishing.size || !this.#held.length || !this.#hasArgs(this.#held[0]);
    return mustWait ? null : this.#held.shift();
  }

  #whyNotSend(request, text) {
    const { max_size, max_calls } = this.#connection.limits;
    const limit = max_size - ID_SIZE;
    if (text.length * 3 > limit && new Blob([text]).size > limit) {
      return new CallError(413, `A call may have up to ${max_size} bytes.`);
    }
    if (request.type === "call" && !request.isFollow && request.user !== undefined && request.user !== this.#user) {
      return new CallError(401, "The logged-in user has changed since this call was made.");
    }
    // A job may be followed for hours, so half of `max_calls` is kept free for calls.
    const isFollowing = (each) => each.isFollow && !each.isAbandoned;
    if (request.isFollow && [...this.#connection.unanswered.values()].filter(isFollowing).length >= max_calls / 2) {
      return new CallError(429, `Followed jobs may take half of the gateway's max_calls (${max_calls}).`);
    }
    return isTooOldToRepeat(request) ? tooOldError() : null;
  }

  // Rooms

  subscribe(name, since, args) {
    const frozenArgs = typeof args === "function" ? args : stringifyJSON(args);
    if (this.#rooms.has(name)) return this.#rooms.get(name).add(since, frozenArgs);
    const room = new FollowedRoom(name, since, () => this.#unsubscribe(room));
    const subscription = room.add(since, frozenArgs);
    this.#rooms.set(name, room);
    this.#held.push(this.#subscribeRequest(room));
    this.#sendHeld();
    return subscription;
  }

  /** Clear what the rooms' handlers gave the last user, in all rooms before any listener can look at them. */
  resetRooms() {
    const rooms = [...this.#rooms.values()];
    for (const room of rooms) room.reset();
    for (const room of rooms) room.emit("reset");
  }

  /** Act on a message about a room. One for an earlier subscription to that room is ignored. */
  deliver(connection, message) {
    const room = this.#rooms.get(message.room);
    if (room?.connection !== connection) return;
    if (message.type === "unsubscribed") this.#retryOrEnd(room, errorOf(message));
    else if (message.type === "end") this.#endRoom(room, null);
    else room.receive(message);
  }

  #subscribeRequest(room) {
    clearTimeout(room.retryTimer);
    const head = () => JSON.stringify({ type: "subscribe", room: room.name, since: room.cursor }).slice(0, -1);
    const request = {
      type: "subscribe",
      room,
      isResume: room.isResumable,
      text: () => `${head()},"args":${request.args}}`,
      resolve: () => Object.assign(room, { connection: this.#connection, isResumable: true }),
      reject: (error) => this.#retryOrEnd(room, error),
    };
    return request;
  }

  /** Whether a request can be sent now. If it needs fresh arguments from a function, this asks for them. */
  #hasArgs(request) {
    if (request.type !== "subscribe") return true;
    if (request.argsFor !== this.#connection) {
      const { args } = request.room;
      request.argsFor = this.#connection;
      request.args = typeof args === "function" ? null : args;
      if (!request.args) queueMicrotask(() => this.#fetchArgs(request, args));
    }
    return request.args !== null;
  }

  async #fetchArgs(request, getArgs) {
    const { room, argsFor } = request;
    const status = room.hasBegun ? 503 : 400; // a function that has never worked is taken to have a bug
    try {
      this.#isInArgsFunction = true; // a call that it makes must not wait for this very subscription
      const given = evaluate("args", getArgs, this.#options.patience, status);
      this.#isInArgsFunction = false;
      const args = await given;
      if (request.argsFor === argsFor) request.args = args;
    } catch (error) {
      if (request.argsFor === argsFor && this.#withdraw((each) => each === request).length) request.reject(error);
    }
    this.#sendHeld();
  }

  #isWanted(room) {
    return this.#rooms.get(room.name) === room;
  }

  #unsubscribe(room) {
    if (!this.#isWanted(room)) return;
    this.#endRoom(room, null);
    this.#leaving.add(room);
    const text = () => JSON.stringify({ type: "unsubscribe", room: room.name });
    const done = () => this.#leaving.delete(room);
    this.#held.push({ type: "unsubscribe", text, resolve: done, reject: done });
    this.#sendHeld();
  }

  #retryOrEnd(room, error) {
    if (!this.#isWanted(room)) return;
    if (!isWorthRetrying(error, room.hasBegun)) return this.#endRoom(room, error);
    Object.assign(room, { connection: null, isResumable: true });
    room.fail(error);
    const delay = retryDelay(error, this.#options.maxDelay);
    clearTimeout(room.retryTimer);
    room.retryTimer = setTimeout(() => {
      this.#urgent.push(this.#subscribeRequest(room));
      this.#sendHeld();
    }, delay);
  }

  #endRoom(room, error) {
    clearTimeout(room.retryTimer);
    this.#rooms.delete(room.name);
    room.end(error);
  }
}

const withUnknownOutcome = (error) => new CallError(error.status, error.detail, { ...error, unknown: true });
const isTooOldToRepeat = (request) => request.isRepeat && Date.now() - request.sentAt > REPEAT_FOR;
const tooOldError = () => new CallError(503, "The connection broke, and stayed away for too long.");
