import type { Client } from "./live/client.js";
import { submitted, useAction } from "./parts";

export function NewTicket({ live }: { live: Client }) {
  const { run, pending, problem } = useAction();

  async function create({ customer, subject, text }: Record<string, string>) {
    location.hash = String(await live.call("create", { customer, subject, text }));
  }

  return (
    <main>
      <form className="card" onSubmit={(event) => run(() => create(submitted(event)))}>
        <h2>New ticket</h2>
        <label>
          Customer <input name="customer" required autoFocus />
        </label>
        <label>
          Subject <input name="subject" required />
        </label>
        <label>
          What they wrote <textarea name="text" rows={5} required />
        </label>
        {problem}
        <button className="primary" disabled={pending}>
          Create
        </button>
        <a className="button" href="#">
          Cancel
        </a>
      </form>
    </main>
  );
}
