// The client's side of a room: its events, its state and who is present.

import { Emitter } from "./emitter.js";
import { CallError } from "./errors.js";
import { dataOf, parseJSON, stringifyJSON } from "./json.js";

const LISTENER_GRACE = 5000; // ms after `ready` within which a first listener still gets the earlier messages

/**
 * What `subscribe` returns.
 * Events: "message", "join", "leave", "update", "presence", "state", "gap", "reset", "error" and "end".
 */
class Subscription extends Emitter {
  name;
  /** What the room's handler returned. */
  state;
  /** Where it stands in the room. Store it, and pass it as `since`, to resume on a later visit. */
  cursor;
  /** Who is present. */
  members = [];
  /** The same, as pairs of member and meta. */
  presence = [];
  /** Why it has ended, or why it is being tried again. */
  error = null;
  /** Resolves to this subscription once the first state has come, or rejects with the refusal. */
  ready;

  #room;
  #settle;
  #unheard = []; // early messages and gaps that had no listener yet
  #keepUntil = null; // the time until which those are kept; it is set when `ready` resolves

  constructor(room) {
    super("unsubscribe");
    this.#room = room;
    this.name = room.name;
    this.cursor = room.cursor;
    this.ready = new Promise((resolve, reject) => (this.#settle = { resolve, reject }));
    this.ready.catch(() => {}); // the "end" event tells those who do not await it
  }

  on(type, listener) {
    // The microtask lets listeners that are added together all hear them, and runs before any newer message.
    if (this.#unheard.length) queueMicrotask(() => this.#replayUnheard());
    return super.on(type, listener);
  }

  unsubscribe() {
    this.#unheard = [];
    this.#room.remove(this);
  }

  emit(type, ...values) {
    if (type === "state" && this.#keepUntil === null) {
      this.#keepUntil = Date.now() + LISTENER_GRACE;
      this.#settle.resolve(this);
    }
    if (type === "end") this.#settle.reject(values[0] ?? new CallError(410, "The subscription has ended."));
    if (type === "reset") this.#unheard = [];
    if (super.emit(type, ...values)) return;
    if (Date.now() > (this.#keepUntil ?? Infinity)) this.#unheard = [];
    else if (type === "message" || type === "gap") this.#unheard.push([type, ...values]);
  }

  #replayUnheard() {
    const events = this.#unheard.splice(0);
    if (Date.now() <= (this.#keepUntil ?? Infinity)) for (const event of events) this.emit(...event);
  }
}

/** A room that the client follows. The server sees one subscription, however many the page has made. */
export class FollowedRoom {
  /** The connection on which the server has confirmed it. */
  connection = null;
  /** Whether the server has answered its first request, after which each new connection subscribes again. */
  isResumable = false;
  /** Whether its first state has come. */
  hasBegun = false;
  retryTimer;

  #subscriptions = new Map(); // each with the `args` that it was given, oldest first
  #joining = new Map(); // the same for late ones, until they have been given the current state
  #lastArgs;
  #state; // undefined until it has come for the present user
  #nextState; // a state message that waits for the events which are older than it
  #present = new Map(); // [member, meta], by the member's JSON
  #onUnused;

  constructor(name, since, onUnused) {
    this.name = name;
    this.cursor = since;
    this.#onUnused = onUnused;
  }

  /** The JSON of the room handler's arguments, or a function that gives them. The oldest subscription decides. */
  get args() {
    return [...this.#subscriptions.values(), ...this.#joining.values(), this.#lastArgs][0];
  }

  add(since, args) {
    if (typeof args === "string" && typeof this.args === "string" && !isSameJSON(args, this.args)) {
      throw new Error(`Already subscribed to "${this.name}" with other args. Subscriptions to a room share them.`);
    }
    const subscription = new Subscription(this);
    const hasMissed = since !== "now" && since !== this.cursor;
    this.#lastArgs = args;
    (this.#state === undefined ? this.#subscriptions : this.#joining).set(subscription, args);
    // Its caller has yet to add the listeners.
    queueMicrotask(() => {
      if (this.#joining.delete(subscription)) {
        this.#subscriptions.set(subscription, args);
        Object.assign(subscription, { cursor: this.cursor, state: this.#state }, this.#presenceFields());
        subscription.emit("state", subscription.state);
        subscription.emit("presence", subscription.presence);
      }
      const gap = { type: "gap", room: this.name, cursor: this.cursor, data: null };
      if (hasMissed && this.#subscriptions.has(subscription)) subscription.emit("gap", null, gap);
    });
    return subscription;
  }

  remove(subscription, error = null) {
    if (!this.#subscriptions.delete(subscription) && !this.#joining.delete(subscription)) return;
    if (!this.#subscriptions.size && !this.#joining.size) this.#onUnused();
    subscription.error = error;
    subscription.emit("end", error);
  }

  end(error) {
    for (const each of [...this.#subscriptions.keys(), ...this.#joining.keys()]) this.remove(each, error);
  }

  /** An attempt to subscribe has failed, and will be made again. */
  fail(error) {
    this.#assign({ error });
    this.emit("error", error);
  }

  reset() {
    this.#state = this.#nextState = undefined;
    this.#present.clear();
    this.#assign({ state: undefined, error: null, ...this.#presenceFields() });
  }

  receive(event) {
    const { type, data } = event;
    if (type === "state") return this.#receiveState(event);
    this.#assign({ cursor: (this.cursor = event.cursor ?? this.cursor) });
    if (type === "message" || type === "gap") this.emit(type, dataOf(event), event);
    else if (data !== null) this.#changePresence(event); // a join without a member only brings a cursor
    if (this.#nextState?.at === this.cursor) this.#takeState(this.#nextState);
  }

  /** Set these fields of every subscription. */
  #assign(fields) {
    for (const subscription of this.#subscriptions.keys()) Object.assign(subscription, fields);
  }

  emit(type, ...values) {
    for (const subscription of this.#subscriptions.keys()) subscription.emit(type, ...values);
  }

  #receiveState(event) {
    this.#present = new Map(event.presence.map((pair) => [stringifyJSON(pair[0]), pair]));
    if (this.cursor === "now") this.cursor = event.at;
    const fields = this.#presenceFields();
    this.#assign({ ...fields, cursor: this.cursor, error: null });
    if (this.hasBegun && this.cursor !== event.at) this.#nextState = event;
    else this.#takeState(event);
    this.emit("presence", fields.presence);
  }

  #takeState({ data }) {
    this.#nextState = undefined;
    this.hasBegun = true;
    this.#assign({ state: (this.#state = data) });
    this.emit("state", data);
  }

  #changePresence(event) {
    const { type, data } = event;
    const member = type === "update" ? data.member : data;
    const key = stringifyJSON(member);
    const isSame = type === "update" && stringifyJSON(this.#present.get(key)?.[1]) === stringifyJSON(data.meta);
    if (isSame || this.#present.has(key) === (type === "join")) return; // the last state included this change
    if (type === "leave") this.#present.delete(key);
    else this.#present.set(key, [member, type === "update" ? data.meta : null]);
    const fields = this.#presenceFields();
    this.#assign(fields);
    this.emit(type, data, event);
    this.emit("presence", fields.presence);
  }

  #presenceFields() {
    const presence = [...this.#present.values()];
    return { presence, members: presence.map(([member]) => member) };
  }
}

/** Whether two JSON objects differ at most in the order of their keys. */
function isSameJSON(one, other) {
  const canonical = (text) => Object.entries(parseJSON(text)).map(stringifyJSON).sort().join();
  return one === other || canonical(one) === canonical(other);
}
