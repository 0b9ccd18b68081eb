import { useState, useSyncExternalStore } from "react";
import { Composer } from "./Composer";
import type { Client, schemas } from "./live/client.js";
import { useRoom, useStatus } from "./live/react.js";
import { NewTicket } from "./NewTicket";
import { Avatar, post, Time, useAction } from "./parts";
import { Ticket } from "./Ticket";

export function Desk({ live, me }: { live: Client; me: schemas.Agent }) {
  const [notice, setNotice] = useState("");
  const [drafts, setDrafts] = useState<Record<number, string>>({});
  const desk = useRoom(live, "desk", { onMessage: ({ text }) => setNotice(text) });
  const connection = useStatus(live);
  const { run, problem } = useAction();
  const page = useSyncExternalStore(onHashChange, () => location.hash.slice(1)); // "", "new" or a ticket's id
  const id = Number(page);

  if (desk.status !== "ready") return <p className="empty">{desk.error?.message ?? "Loading…"}</p>;
  const { team, tickets } = desk.state;
  const listed = tickets.some((ticket) => ticket.id === id); // in the key, so that regaining access reopens it
  const setDraft = (text: string) => setDrafts((drafts) => ({ ...drafts, [id]: text }));
  return (
    <div className="desk">
      <div className="banners" role="status">
        {connection.state !== "open" && <p className="offline">Reconnecting…</p>}
        {notice && (
          <p className="notice">
            <span>{notice}</span> <button onClick={() => setNotice("")}>Dismiss</button>
          </p>
        )}
      </div>
      <nav>
        <header>
          <h1 className="brand">Support desk</h1>
          <a className="button primary" href="#new">
            New ticket
          </a>
        </header>
        <TicketList tickets={tickets} current={id} />
        {problem}
        <footer>
          <span className="team" aria-label="Online">
            {team.map(({ id, name }) => desk.members.includes(id) && <Avatar key={id} name={name} active />)}
          </span>
          <b>{me.name}</b>
          <button onClick={() => run(() => post("/logout"))}>Log out</button>
        </footer>
      </nav>
      {page === "new" ? (
        <NewTicket live={live} />
      ) : id ? (
        <Ticket key={`${id} ${listed}`} live={live} id={id} me={me} team={team}>
          <Composer live={live} id={id} text={drafts[id] ?? ""} setText={setDraft} />
        </Ticket>
      ) : (
        <p className="empty">Choose a ticket.</p>
      )}
    </div>
  );
}

function TicketList({ tickets, current }: { tickets: schemas.Summary[]; current: number }) {
  return (
    <div className="tickets">
      {["open", "snoozed", "closed"].map((status) => {
        const group = tickets.filter((ticket) => ticket.status === status);
        return (
          <section key={status} aria-label={status} hidden={group.length === 0 && status !== "open"}>
            <h2>
              {status} <span>{group.length}</span>
            </h2>
            {group.map(({ id, customer, subject, updated }) => (
              <a key={id} href={`#${id}`} aria-current={id === current}>
                <Avatar name={customer} />
                <b>{customer}</b>
                <Time at={updated} />
                <span className="subject">{subject}</span>
              </a>
            ))}
          </section>
        );
      })}
    </div>
  );
}

function onHashChange(listener: () => void) {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}
