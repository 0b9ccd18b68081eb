"""A support desk in which agents work on tickets together. README.md says how to run it.

The database is the only state. A room's handler reads what one agent may see, and a call writes and then
refreshes the rooms that it has changed. So the page only ever draws the latest state.
"""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from framework import App, Cookie, Depends, HTTPException, Job, Peer, Request, Response, Room
from framework.sql import Database

from .model import draft_reply
from .schemas import Agent, Credentials, Desk, Id, Line, Notice, Seconds, Text, Ticket
from .tables import AgentRow, CommentRow, Kind, LoginRow, TicketRow, hash_password, hash_token

DATABASE_URL = os.environ.get("DESK_DATABASE_URL", "sqlite+aiosqlite:///desk.db")
LOGIN_SECONDS = 14 * 24 * 3600

app = App(title="Support desk")
live = app.gateway("/live")
db = Database(app, DATABASE_URL)
Tx = Annotated[AsyncSession, Depends(db.transaction)]


# Logging in and out


async def current_login(tx: Tx, desk_token: Annotated[str, Cookie()] = "") -> LoginRow | None:
    return await tx.scalar(select(LoginRow).filter_by(token_hash=hash_token(desk_token)))


Login = Annotated[LoginRow | None, Depends(current_login)]


@app.post("/login")
async def log_in(given: Credentials, tx: Tx, previous: Login, request: Request, response: Response) -> None:
    agent = await tx.scalar(select(AgentRow).filter_by(email=given.email.strip().lower()))
    attempt = await asyncio.to_thread(hash_password, given.password, agent.salt if agent else b"")
    if agent is None or not secrets.compare_digest(attempt, agent.password_hash):
        raise HTTPException(401, "The email address or the password is wrong.")
    await log_out(tx, previous)  # or another tab would keep a log-in that this device can no longer end
    token, secure = secrets.token_urlsafe(), request.url.scheme == "https"
    tx.add(LoginRow(token_hash=hash_token(token), expires=time.time() + LOGIN_SECONDS, agent=agent))
    response.set_cookie("desk_token", token, max_age=LOGIN_SECONDS, httponly=True, secure=secure)


@app.post("/logout")
async def log_out(tx: Tx, login: Login) -> None:
    """Log this device out. The agent's other devices stay in."""
    if login:
        await tx.delete(login)
        await live.disconnect(login.agent_id, "You have logged out.", session=login.token_hash)


@live.connect
async def connect(peer: Peer, login: Login) -> Agent:
    if login is None or login.expires <= time.time():
        raise HTTPException(401, "Log in first.")
    peer.identify(login.agent_id, user=login.agent.name, session=login.token_hash, expires=login.expires)
    return login.agent


# Work that outlasts a socket, a deploy and a worker


@app.job(resume=True)
async def suggestion(job: Job, customer: str, subject: str) -> AsyncIterator[str]:
    """Everyone in the ticket's room can follow it. If its worker dies, another goes on from the last word."""
    async for word in draft_reply(customer, subject, so_far=job.items):
        yield word


@app.job(resume=True)
async def wake(tx: Tx, id: int, until: float) -> None:
    ticket = await tx.get_one(TicketRow, id)
    if ticket.snoozed_until == until:  # or it has been closed or snoozed again since
        ticket.status, ticket.snoozed_until = "open", None
        await record(tx, ticket, "event", "The timer", "reopened the ticket")


# What an agent sees


def tickets_of(peer: Peer):
    return select(TicketRow).where(TicketRow.agents.any(id=peer.id))


async def my_ticket(peer: Peer, tx: Tx, id: Id) -> TicketRow:
    """The one check of access, for a ticket's room and for every call about it."""
    if ticket := await tx.scalar(tickets_of(peer).filter_by(id=id)):
        return ticket
    raise HTTPException(403, "You do not have access to this ticket.")


MyTicket = Annotated[TicketRow, Depends(my_ticket)]


@live.room("desk", events=Notice)
async def desk(peer: Peer, room: Room, tx: Tx) -> Desk:
    """The team, and this agent's 200 most recently changed tickets. Whoever is in this room is online."""
    await room.join(peer, member=peer.id)
    team = await tx.scalars(select(AgentRow).order_by(AgentRow.name))
    tickets = await tx.scalars(tickets_of(peer).order_by(TicketRow.updated.desc()).limit(200))
    return Desk(team.all(), tickets.all())


@live.room("ticket:{id}", job=suggestion)
async def view_ticket(peer: Peer, room: Room, tx: Tx, ticket: MyTicket) -> Ticket:
    await room.join(peer, member=peer.id, meta="viewing")
    await tx.refresh(ticket, ["comments"])
    return ticket


# What an agent does


async def record(tx: AsyncSession, ticket: TicketRow, kind: Kind, author: str, text: str) -> None:
    """Add a line to a ticket's conversation. Once that is committed, everyone's page shows the change."""
    tx.add(CommentRow(ticket_id=ticket.id, kind=kind, author=author, text=text))
    ticket.updated = time.time()
    await app.room(f"ticket:{ticket.id}").refresh()
    await app.room("desk").refresh()


@live.call(idempotent=True)
async def create(peer: Peer, tx: Tx, customer: Line, subject: Line, text: Text) -> int:
    me = await tx.get_one(AgentRow, peer.id)
    tx.add(ticket := TicketRow(customer=customer, subject=subject, owner_id=me.id, agents=[me]))
    await tx.flush()  # which gives the ticket its id
    await record(tx, ticket, "customer", customer, text)
    return ticket.id


@live.call(idempotent=True)
async def comment(peer: Peer, tx: Tx, ticket: MyTicket, text: Text) -> None:
    await record(tx, ticket, "agent", peer.user, text)


@live.call(idempotent=True)
async def set_typing(peer: Peer, id: Id, typing: bool) -> None:
    await peer.room(f"ticket:{id}").update(peer, "typing" if typing else "viewing")


@live.call(idempotent=True)
async def set_access(peer: Peer, tx: Tx, ticket: MyTicket, agent_id: Id, allowed: bool) -> None:
    """Share a ticket, or revoke that. The refresh in `record` puts a revoked agent out of its room."""
    if peer.id != ticket.owner_id or agent_id == ticket.owner_id:
        raise HTTPException(403, "Only a ticket's owner can add or remove its other agents.")
    if (agent := await tx.get(AgentRow, agent_id)) is None:
        raise HTTPException(404, "There is no such agent.")
    ticket.agents = [each for each in ticket.agents if each != agent] + ([agent] if allowed else [])
    await record(tx, ticket, "event", peer.user, f"{'added' if allowed else 'removed'} {agent.name}")


@live.call(idempotent=True)
async def set_closed(peer: Peer, tx: Tx, ticket: MyTicket, closed: bool) -> None:
    ticket.status, ticket.snoozed_until = "closed" if closed else "open", None
    await record(tx, ticket, "event", peer.user, "closed the ticket" if closed else "reopened the ticket")


@live.call(idempotent=True)
async def snooze(peer: Peer, tx: Tx, ticket: MyTicket, seconds: Seconds) -> None:
    """The timer is stored by the same transaction. Snoozing again moves it."""
    until = time.time() + seconds
    ticket.status, ticket.snoozed_until = "snoozed", until
    await wake.start(f"timer:{ticket.id}", {"id": ticket.id, "until": until}, at=until)
    await record(tx, ticket, "event", peer.user, "snoozed the ticket")


@live.call(idempotent=True, rate=(10, 60))
async def suggest(ticket: MyTicket) -> None:
    await suggestion.start(f"ticket:{ticket.id}", {"customer": ticket.customer, "subject": ticket.subject})


app.static("/", Path(__file__).parent / "web/dist", check_dir=False)  # it is built from this app's types
