// The client's side of a job. Following one is a subscription to its room, which gives the permission, and a stream
// of updates. Whenever that stream ends before the job has, another is opened from the last cursor.

import { Emitter } from "./emitter.js";
import { CallError, errorOf, isWorthRetrying, retryDelay } from "./errors.js";
import { FOLLOW } from "./pending.js";

/** What `follow` gives. Its one event is "change", after `items`, `status` or `error` has changed. */
export class FollowedJob extends Emitter {
  /** The name of the job's function on the server. */
  name;
  /** "running", "done", "failed", "cancelled" or "interrupted". */
  status;
  /** All that it has yielded so far. */
  items = [];
  /** Why it did not end as done, or why it is no longer followed. */
  error = null;
  /** Identifies the job, and how much of it has come. */
  cursor;

  #stop = new AbortController();

  constructor(live, room, { args, wait, after, signal, maxDelay }) {
    super("close");
    const abort = () => this.#stop.abort(signal.reason);
    signal?.addEventListener("abort", abort);
    const start = after ? { after: after.cursor } : wait ? { after: "" } : {};
    this.#follow(live, room, args, start, maxDelay)
      .catch((error) => {
        this.error = error;
        this.emit("change");
      })
      .finally(() => signal?.removeEventListener("abort", abort));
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

  /** Stop following. The job goes on. */
  close() {
    this.#stop.abort(new CallError(503, "The job is no longer followed."));
  }

  async #follow(live, room, args, start, maxDelay) {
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
          const position = this.cursor ? { since: this.cursor } : start;
          for await (const update of live.stream(FOLLOW, { room, ...position }, { signal })) {
            this.#update(update);
            if (this.status !== "running") return;
          }
        } catch (error) {
          if (signal.aborted || live.state === "closed" || !isWorthRetrying(error, this.cursor)) throw error;
          await sleep(retryDelay(error, maxDelay), signal);
        }
      }
    } finally {
      subscription?.unsubscribe();
    }
  }

  #update({ job, cursor, items, status, error }) {
    for (const item of items) this.items.push(item);
    Object.assign(this, { name: job, cursor, status, error: error ? errorOf(error) : null });
    this.emit("change");
  }
}

function sleep(delay, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => (clearTimeout(timer), reject(signal.reason));
    const timer = setTimeout(() => resolve(signal.removeEventListener("abort", abort)), delay);
    signal.addEventListener("abort", abort);
  });
}
