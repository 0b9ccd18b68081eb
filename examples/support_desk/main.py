"""A support desk: SQLAlchemy on SQLite, a transaction per request, bearer log-in and a background email.

pip install sqlalchemy
framework dev examples.support_desk.main:app    # then sign up and log in at /docs
pytest examples/support_desk
"""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta
from sqlalchemy import select

from examples.support_desk import accounts
from examples.support_desk.accounts import CurrentUser
from examples.support_desk.database import Db, Ticket, lifespan
from examples.support_desk.mail import Mailer
from framework import App, BackgroundTasks, Depends, HTTPException, Path, Query, Router

LARGEST_ID = 2**63 - 1  # that SQLite can hold

tickets = Router(prefix="/tickets", tags=["Tickets"])


@dataclass
class Draft:
    subject: Annotated[str, Meta(min_length=1, max_length=200)]
    text: Annotated[str, Meta(max_length=10_000)]


@dataclass
class Shown(Draft):
    id: int
    closed: bool


def own_ticket(id: Annotated[int, Path(ge=1, le=LARGEST_ID)], user: CurrentUser, db: Db) -> Ticket:
    ticket = db.get(Ticket, id)
    if ticket is None or ticket.author_id != user.id:
        raise HTTPException(404, f"You have no ticket {id}.")
    return ticket


OwnTicket = Annotated[Ticket, Depends(own_ticket)]


@tickets.post("", status_code=201)
def open_ticket(draft: Draft, user: CurrentUser, db: Db, send: Mailer, tasks: BackgroundTasks) -> Shown:
    """Open a ticket

    Its author gets an email, but only once the ticket has been committed.
    """
    ticket = Ticket(subject=draft.subject, text=draft.text, author_id=user.id)
    db.add(ticket)
    db.flush()
    tasks.add_task(send, user.email, f"We have your ticket {ticket.id}", f"{draft.subject}\n\n{draft.text}")
    return ticket


@tickets.get("")
def list_tickets(
    user: CurrentUser, db: Db, closed: bool = False, limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> list[Shown]:
    """List your newest tickets"""
    query = select(Ticket).where(Ticket.author_id == user.id, Ticket.closed == closed)
    return db.scalars(query.order_by(Ticket.id.desc()).limit(limit))


@tickets.get("/{id}")
async def show_ticket(ticket: OwnTicket) -> Shown:
    return ticket


@tickets.post("/{id}/close")
async def close_ticket(ticket: OwnTicket) -> Shown:
    ticket.closed = True
    return ticket


app = App(title="Support desk", lifespan=lifespan)
app.include_router(accounts.router)
app.include_router(tickets)
