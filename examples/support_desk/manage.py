"""Commands that run in a process of their own, and reach the server only through the database."""

import asyncio
import time

import click
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from .main import DATABASE_URL, db
from .schemas import Notice
from .tables import AgentRow, Base, CommentRow, TicketRow, new_agent

SAMPLE_TICKETS = [
    (
        "Priya Nair",
        "Invoice shows the wrong VAT number",
        "We moved to Ireland in May, but still have the old one.",
    ),
    (
        "Tom Becker",
        "Cannot add a teammate",
        "The invitation says that it has expired as soon as she opens it.",
    ),
    (
        "Lena Fischer",
        "Charged twice in March",
        "My card shows two payments of €49 on the 3rd. Can you refund one?",
    ),
    (
        "Marco Rossi",
        "Export stops at 80%",
        "Our monthly export has hung three times today. We need it by Friday.",
    ),
]


@click.group()
def manage() -> None:
    pass


@manage.command()
def demo() -> None:
    """Make the tables. If they are empty, add three agents and some tickets."""

    async def fill(session: AsyncSession) -> None:
        await session.run_sync(lambda sync: Base.metadata.create_all(sync.connection()))
        if await session.scalar(select(AgentRow.id)):
            return
        names = ["Ann Okafor", "Bob Lindqvist", "Cy Tanaka"]
        team = [new_agent(name, f"{name.split()[0]}@example.com", "helpdesk") for name in names]
        session.add_all(team)
        await session.flush()
        for number, (customer, subject, text) in enumerate(SAMPLE_TICKETS):
            then = time.time() - 1500 * (len(SAMPLE_TICKETS) - number)
            ticket = TicketRow(customer=customer, subject=subject, updated=then, owner_id=team[0].id)
            ticket.agents = team[:2] if number else team
            ticket.comments = [CommentRow(kind="customer", author=customer, text=text, created=then)]
            session.add(ticket)

    asyncio.run(in_transaction(fill))


@manage.command()
@click.argument("text")
def notice(text: str) -> None:
    """Show TEXT to every agent who is online."""

    async def publish(session: AsyncSession) -> None:
        db.publish(session, "desk", Notice(text))

    asyncio.run(in_transaction(publish))


async def in_transaction(work) -> None:
    engine = create_async_engine(DATABASE_URL)
    async with AsyncSession(engine) as session, session.begin():
        await work(session)
    await engine.dispose()


if __name__ == "__main__":
    manage()
