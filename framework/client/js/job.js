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
  #stop = new AbortController();

  constructor(live, room, args, maxDelay) {
    super("close");
    this.#follow(live, room, args, maxDelay).catch((error) => {
      this.lose(error);
      this.emit("change");
    });
  }

  /** Stop reading. The job goes on. */
  close() {
    this.#stop.abort(new CallError(503, "The job is no longer followed."));
  }

  /** Whether to go on with the room's later jobs. */
  get watches() {
    return true;
  }

  /** What a user may no longer see must not stay on the page. */
  lose(error) {
    Object.assign(this, { id: null, name: null, status: "ended", items: [], error });
  }

  async #follow(live, room, args, maxDelay) {
    const { signal } = this.#stop;
    let subscription;
    try {
      while (true) {
        // Subscriptions are shared, so this reaches the server only the first time, or if the room has ended.
        const previous = subscription;
        subscription = live.subscribe(room, { args });
        subscription.on("end", (error) => error && this.#stop.abort(error));
        previous?.unsubscribe();
        try {
          const fields = { room, since: this.#cursor, watch: this.watches };
          for await (const update of live.stream(FOLLOW, fields, { signal })) {
            this.#update(update);
            if (this.status !== "running" && !this.watches) return;
          }
        } catch (error) {
          if (signal.aborted || live.state === "closed" || !isWorthRetrying(error, this.id)) throw error;
          await sleep(retryDelay(error, maxDelay), signal);
        }
      }
    } finally {
      subscription?.unsubscribe();
    }
  }

  #update({ id, job, cursor, items, status, error }) {
    if (id !== this.id) Object.assign(this, { id, name: job, items: [] });
    else if (id && this.status !== "running") return; // its end is known, though the server may have forgotten it
    for (const item of items) this.items.push(item);
    [this.#cursor, this.status, this.error] = [cursor, status ?? "idle", error ? errorOf(error) : null];
    this.emit("change");
  }
}

/** What `follow` gives. It stays with one job, whose items can be iterated. */
export class FollowedJob extends LatestJob {
  get watches() {
    return false;
  }

  lose(error) {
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
