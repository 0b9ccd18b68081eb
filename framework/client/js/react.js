// React hooks for the gateway's client.
//
//   const live = useClient("/live");
//   const { state, members } = useRoom(live, `ticket:${id}`);
//
// Rendering opens nothing, so the hooks are safe on a server and in a render that React throws away.

import { useCallback, useInsertionEffect, useState, useSyncExternalStore } from "react";
import { Client } from "./client.js";

const LOADING_ROOM = { status: "loading", state: undefined, error: null, members: [], presence: [] };
const LOADING_JOB = { id: null, status: "loading", items: [], error: null };

/** A client that lasts as long as the component. It is null until that has mounted, and while `url` is null. */
export function useClient(url, options = {}) {
  return useStore([url && String(url), keyOf(options.auth)], null, options, (store) => {
    if (!url) return;
    const live = new Client(url, { ...store.options, auth: store.latest("auth") });
    store.set(live);
    return () => live.close();
  });
}

/** The connection's `state` and `error`, and the connect handler's `welcome`. */
export function useStatus(live) {
  const subscribe = useCallback((onChange) => live?.on("state", onChange) ?? (() => {}), [live]);
  const useField = (name, initial) => useSyncExternalStore(subscribe, () => live?.[name] ?? initial, () => initial);
  return { state: useField("state", "connecting"), error: useField("error", null), welcome: useField("welcome", null) };
}

/** A room's state and presence. The options are `args` and `since`, and listeners such as `onMessage`. */
export function useRoom(live, name, options = {}) {
  return useStore([live, name, keyOf(options.args)], LOADING_ROOM, options, (store) => {
    if (!live || !name) return;
    if (live.state === "closed") return store.set({ ...LOADING_ROOM, status: "ended", error: live.error });
    // A component that was hidden and is shown again goes on from where it was.
    const room = live.subscribe(name, { since: store.cursor ?? store.options.since, args: store.latest("args") });
    const show = (status = store.value.status) => {
      const { state, error, members, presence } = room;
      // What a user may no longer see must not stay on the page.
      const mustClear = status === "ended" && (error || live.state === "closed");
      store.set(mustClear ? { ...LOADING_ROOM, status, error } : { status, state, error, members, presence });
    };
    room.on("state", () => show("ready"));
    room.on("presence", () => show());
    room.on("error", () => show());
    room.on("reset", () => {
      show("loading");
      store.options.onReset?.();
    });
    room.on("end", () => show("ended"));
    room.on("message", (data, event) => store.options.onMessage?.(data, event));
    room.on("gap", () => store.options.onGap?.());
    return () => {
      store.cursor = room.cursor;
      room.unsubscribe();
    };
  });
}

/** The items and status of the room's latest job. When another starts there, from any page, it shows that one. */
export function useJob(live, name, options = {}) {
  return useStore([live, name, keyOf(options.args)], LOADING_JOB, options, (store) => {
    if (!live || !name) return;
    const job = live.watch(name, { args: store.latest("args") });
    const stopListening = job.on("change", () => {
      store.set({ id: job.id, status: job.status, items: [...job.items], error: job.error });
    });
    return () => {
      stopListening();
      job.close();
    };
  });
}

/** What identifies an option that may be written inline: its content. All functions count as the same. */
function keyOf(option) {
  if (typeof option === "function") return "function";
  return JSON.stringify(option, (_, value) => (typeof value === "bigint" ? `${value}n` : value));
}

/** The value of a `Store` that is replaced whenever `key` changes. */
function useStore(key, initial, options, open) {
  // This is state because hot reloading keeps state, while it discards what useMemo has kept.
  let [store, setStore] = useState(() => new Store(key, initial, open));
  if (key.some((part, index) => part !== store.key[index])) setStore((store = new Store(key, initial, open)));
  useInsertionEffect(() => void (store.options = options));
  return useSyncExternalStore(store.subscribe, () => store.value, () => initial);
}

/**
 * A value that comes from something that must be opened and closed, such as a subscription.
 *
 * StrictMode and hot reloading unsubscribe and at once subscribe again. So closing waits for a microtask, and the
 * server sees none of that: nobody leaves and rejoins a room, and no history comes twice.
 */
class Store {
  static #closing = new Set();

  /** The hook's options, as of the last render. */
  options;

  #initial;
  #open;
  #close;
  #onChange;

  /** `open(store)` may return a function that closes what it has opened. */
  constructor(key, initial, open) {
    this.key = key;
    this.value = this.#initial = initial;
    this.#open = open;
  }

  subscribe = (onChange) => {
    this.#onChange = onChange;
    if (!Store.#closing.delete(this)) {
      for (const old of Store.#closing) if (this.#conflictsWith(old)) old.#finishClosing();
      this.#close = this.#open(this);
    }
    return () => {
      this.#onChange = null;
      Store.#closing.add(this);
      queueMicrotask(() => this.#finishClosing());
    };
  };

  set(value) {
    this.value = value;
    this.#onChange?.();
  }

  /** An option's value. For a function, this is one that calls whichever the last render gave. */
  latest(name) {
    return typeof this.options[name] === "function" ? () => this.options[name]() : this.options[name];
  }

  /**
   * Whether an unmounted component's store must close before this one opens. Otherwise the two would share a
   * subscription, which would keep the old `args` and give no history.
   */
  #conflictsWith({ key: [live, name, args] }) {
    return live === this.key[0] && name === this.key[1] && (args !== this.key[2] || this.options.since);
  }

  #finishClosing() {
    if (!Store.#closing.delete(this)) return;
    this.#close?.();
    this.value = this.#initial;
  }
}
