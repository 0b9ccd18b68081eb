// The client's side of a job. Following one is a subscription to its room, which gives the permission, and a stream
// of updates. Whenever that stream ends too early, another is opened from the last cursor.

import { Emitter } from "./emitter.js";
import { CallError, errorOf, isWorthRetrying, retryDelay } from "./errors.js";
import { FOLLOW } from "./pending.js";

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

  #cursor = null;
  #subscription;
  #stop = new AbortController();

  constructor(live, room, args, maxDelay) {
    super("close");
    this.#follow(live, room, args, maxDelay).catch((error) => {
      this.endWith(error);
      this.emit("change");
    });
  }

  /** Stop reading. The job goes on. */
  close() {
    this.#stop.abort(new CallError(503, "The job is no longer followed."));
    this.#subscription?.unsubscribe(); // at once, so that the room can be subscribed to with other args
  }

  /** Whether to go on with the room's later jobs. */
  get includesLaterJobs() {
    return true;
  }

  /** Record why it is no longer watched. The items are cleared, as the user may have lost access to them. */
  endWith(error) {
    Object.assign(this, { id: null, name: null, status: "ended", items: [], error });
  }

  async #follow(live, room, args, maxDelay) {
    const { signal } = this.#stop;
    try {
      while (true) {
        signal.throwIfAborted();
        // Subscriptions are shared, so this reaches the server only the first time, or if the room has ended.
        const previous = this.#subscription;
        this.#subscription = live.subscribe(room, { args });
        this.#subscription.on("end", (error) => error && this.#stop.abort(error));
        previous?.unsubscribe();
        try {
          const fields = { room, since: this.#cursor, watch: this.includesLaterJobs };
          for await (const update of live.stream(FOLLOW, fields, { signal })) {
            this.#update(update);
            if (this.status !== "running" && !this.includesLaterJobs) return;
          }
        } catch (error) {
          if (signal.aborted || live.state === "closed" || !isWorthRetrying(error, this.id)) throw error;
          await sleep(retryDelay(error, maxDelay), signal);
        }
      }
    } finally {
      this.#subscription?.unsubscribe();
    }
  }

  #update({ id, job, cursor, items, status, error }) {
    if (id !== this.id) Object.assign(this, { id, name: job, items: [] });
    else if (id && this.status !== "running") return; // a repeat of its end, or word that it is no longer kept
    for (const item of items) this.items.push(item);
    [this.#cursor, this.status, this.error] = [cursor, status ?? "idle", error ? errorOf(error) : null];
    this.emit("change");
  }
}

/** What `follow` gives. It stays with one job, whose items can be iterated. */
export class FollowedJob extends LatestJob {
  get includesLaterJobs() {
    return false;
  }

  endWith(error) {
    this.error = error;
  }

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
