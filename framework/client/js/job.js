// The client's side of a job. Following one is a subscription to its room, which gives the permission, and a stream
// of updates. Whenever that stream ends too early, another is opened from the last cursor.

import { Emitter } from "./emitter.js";
import { CallError, errorOf, isWorthRetrying, retryDelay } from "./errors.js";
import { FOLLOW } from "./pending.js";

/** The fields of a job of which nothing is known. */
const noJob = () => ({ id: null, name: null, items: [], error: null });

/** What `watch` gives: a room's latest job. Its one event is "change", after any of its fields has changed. */
export class LatestJob extends Emitter {
  id = null;
  /** The name of the job's function on the server. */
  name = null;
  /** The job's, or "loading" at first, "idle" while the room has no job, and "ended" once it is no longer watched. */
  status = "loading";
  /** All that the job has yielded so far. */
  items = [];
  /** Why the job did not end as done, or why it is no longer watched. */
  error = null;

  #isWatching = !(this instanceof FollowedJob); // whether it goes on with the room's later jobs
  #cursor = null;
  #subscription;
  #stop = new AbortController();

  constructor(live, room, args, maxDelay) {
    super("close");
    this.#follow(live, room, args, maxDelay).catch((error) => {
      // A page shows what it watches, and its user may have lost access to that.
      this.#change(this.#isWatching ? { ...noJob(), status: "ended", error } : { error });
    });
  }

  /** Stop reading. The job goes on. */
  close() {
    this.#stop.abort(new CallError(503, "The job is no longer followed."));
    this.#subscription?.unsubscribe(); // at once, so that the room can be subscribed to with other args
  }

  async #follow(live, room, args, maxDelay) {
    const { signal } = this.#stop;
    const stopListening = live.on("reset", () => this.#isWatching && this.#startAfresh());
    try {
      while (true) {
        signal.throwIfAborted();
        // Subscriptions are shared, so this reaches the server only the first time, or if the room has ended.
        const previous = this.#subscription;
        this.#subscription = live.subscribe(room, { args });
        this.#subscription.on("end", (error) => error && this.#stop.abort(error));
        previous?.unsubscribe();
        try {
          const fields = { room, since: this.#cursor, watch: this.#isWatching };
          for await (const update of live.stream(FOLLOW, fields, { signal })) {
            if (fields.since && !this.#cursor) break; // it has started afresh since this stream was asked for
            this.#update(update);
            if (this.status !== "running" && !this.#isWatching) return;
          }
        } catch (error) {
          if (signal.aborted || live.state === "closed" || !isWorthRetrying(error, this.id)) throw error;
          await sleep(retryDelay(error, maxDelay), signal);
        }
      }
    } finally {
      stopListening();
      this.#subscription?.unsubscribe();
    }
  }

  /** Another user has logged in, and sees the job only once the room's handler has allowed that. */
  #startAfresh() {
    this.#cursor = null;
    this.#change({ ...noJob(), status: "loading" });
  }

  #update({ id, job, cursor, items, status, error }) {
    if (id !== this.id) Object.assign(this, { id, name: job, items: [] });
    else if (id && this.status !== "running") return; // a repeat of its end, or word that it is no longer kept
    for (const item of items) this.items.push(item);
    this.#cursor = cursor;
    this.#change({ status: status ?? "idle", error: error ? errorOf(error) : null });
  }

  #change(fields) {
    Object.assign(this, fields);
    this.emit("change");
  }
}

/** What `follow` gives. It stays with one job, whose items can be iterated. */
export class FollowedJob extends LatestJob {
  /** Every item from the first. It throws unless the job ends as done. */
  async *[Symbol.asyncIterator]() {
    let index = 0;
    while (true) {
      if (index < this.items.length) yield this.items[index++];
      else if (this.error) throw this.error;
      else if (this.status === "done") return;
      else await this.once("change");
    }
  }
}

function sleep(delay, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => (clearTimeout(timer), reject(signal.reason));
    const timer = setTimeout(() => resolve(signal.removeEventListener("abort", abort)), delay);
    signal.addEventListener("abort", abort);
  });
}
