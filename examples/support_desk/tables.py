"""The database's tables. Times are Unix times."""

import hashlib
import secrets
import time
from typing import Literal

from sqlalchemy import Column, ForeignKey, String, Table
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

Status = Literal["open", "snoozed", "closed"]
Kind = Literal["customer", "agent", "event"]


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class AgentRow(Base):
    __tablename__ = "agents"

    name: Mapped[str]
    email: Mapped[str] = mapped_column(unique=True)
    salt: Mapped[bytes]
    password_hash: Mapped[bytes]


class LoginRow(Base):
    """One device on which an agent is logged in."""

    __tablename__ = "logins"

    token_hash: Mapped[str] = mapped_column(unique=True)
    expires: Mapped[float]
    agent_id: Mapped[int] = mapped_column(ForeignKey("agents.id"))
    agent: Mapped[AgentRow] = relationship(lazy="joined")


access = Table(
    "access",
    Base.metadata,
    Column("ticket_id", ForeignKey("tickets.id"), primary_key=True),
    Column("agent_id", ForeignKey("agents.id"), primary_key=True),
)


class TicketRow(Base):
    """Only its `agents` may see a ticket. Its owner is always one of them, and chooses the others."""

    __tablename__ = "tickets"

    subject: Mapped[str]
    customer: Mapped[str]
    status: Mapped[Status] = mapped_column(String, default="open")
    snoozed_until: Mapped[float | None]
    updated: Mapped[float] = mapped_column(default=time.time)
    owner_id: Mapped[int] = mapped_column(ForeignKey("agents.id"))
    agents: Mapped[list[AgentRow]] = relationship(secondary=access, order_by=AgentRow.id, lazy="selectin")
    comments: Mapped[list["CommentRow"]] = relationship(order_by="CommentRow.id")


class CommentRow(Base):
    __tablename__ = "comments"

    ticket_id: Mapped[int] = mapped_column(ForeignKey("tickets.id"), index=True)
    kind: Mapped[Kind] = mapped_column(String)
    author: Mapped[str]
    text: Mapped[str]
    created: Mapped[float] = mapped_column(default=time.time)


def hash_password(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def new_agent(name: str, email: str, password: str) -> AgentRow:
    salt = secrets.token_bytes(16)
    return AgentRow(name=name, email=email.lower(), salt=salt, password_hash=hash_password(password, salt))
