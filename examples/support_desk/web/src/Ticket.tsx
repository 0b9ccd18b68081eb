import type { ReactNode } from "react";
import type { Client, schemas } from "./live/client.js";
import { useRoom } from "./live/react.js";
import { Avatar, Time, useAction } from "./parts";

type Props = { live: Client; id: number; me: schemas.Agent; team: schemas.Agent[]; children: ReactNode };

export function Ticket({ live, id, me, team, children }: Props) {
  const room = useRoom(live, `ticket:${id}`);
  const { run, problem } = useAction();

  if (room.status !== "ready") {
    return (
      <main className="empty">
        <p>{String(room.error?.detail ?? "Loading…")}</p>
        <a href="#">Back to your tickets</a>
      </main>
    );
  }

  const ticket = room.state;
  const closed = ticket.status === "closed";
  const typing = ticket.agents.filter(
    (agent) => agent.id !== me.id && room.presence.some(([who, meta]) => who === agent.id && meta === "typing"),
  );
  const setAccess = (agent_id: number, allowed: boolean) =>
    run(() => live.call("set_access", { id, agent_id, allowed }));

  return (
    <main className="ticket">
      <header>
        <a className="back" href="#">
          ‹ Tickets
        </a>
        <div className="title">
          <h2>{ticket.subject}</h2>
          <span className={`status ${ticket.status}`}>
            {ticket.status}
            {ticket.snoozed_until && <> until <Time at={ticket.snoozed_until} /></>}
          </span>
          #{id} · {ticket.customer}
        </div>
        <span className="team" aria-label="Agents">
          {ticket.agents.map(({ id, name }) => (
            <Avatar key={id} name={name} active={room.members.includes(id)} />
          ))}
        </span>
        {me.id === ticket.owner_id && <button popoverTarget="share">Share</button>}
        <div className="card" id="share" popover="auto">
          <h2>Who can see this ticket</h2>
          {team.map((agent) => (
            <label key={agent.id}>
              <Avatar name={agent.name} /> {agent.name}
              <input
                type="checkbox"
                checked={ticket.agents.some(({ id }) => id === agent.id)}
                disabled={agent.id === ticket.owner_id}
                onChange={({ target }) => setAccess(agent.id, target.checked)}
              />
            </label>
          ))}
        </div>
        <select
          aria-label="Snooze"
          value=""
          onChange={({ target }) => run(() => live.call("snooze", { id, seconds: Number(target.value) }))}
        >
          <option value="" hidden>
            Snooze
          </option>
          <option value={5}>5 seconds</option>
          <option value={3600}>An hour</option>
          <option value={24 * 3600}>A day</option>
        </select>
        <button onClick={() => run(() => live.call("set_closed", { id, closed: !closed }))}>
          {closed ? "Reopen" : "Close"}
        </button>
        {problem}
      </header>
      <div className="conversation" role="log" tabIndex={0}>
        <ol>
          {ticket.comments.map(({ id, kind, author, text, created }) => (
            <li key={id} className={kind}>
              {kind !== "event" && <Avatar name={author} />}
              <b>{author}</b> <p dir="auto">{text}</p> <Time at={created} />
            </li>
          ))}
        </ol>
      </div>
      <p className="typing">{typing.map(({ name }) => `${name} is typing…`).join(" ")}</p>
      {children}
    </main>
  );
}
