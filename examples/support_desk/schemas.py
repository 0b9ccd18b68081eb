"""What travels between the server and the page. A row that is sent is limited to the fields named here."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from .tables import Kind, Status

Id = Annotated[int, Meta(ge=1, lt=2**31)]
Line = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(min_length=1, max_length=10_000)]
Seconds = Annotated[float, Meta(gt=0, le=365 * 24 * 3600)]


@dataclass
class Credentials:
    email: Line
    password: Line


@dataclass
class Agent:
    id: int
    name: str


@dataclass
class Comment:
    id: int
    kind: Kind
    author: str
    text: str
    created: float


@dataclass
class Summary:
    id: int
    subject: str
    customer: str
    status: Status
    updated: float
    agents: list[Agent]


@dataclass
class Ticket(Summary):
    owner_id: int
    snoozed_until: float | None
    comments: list[Comment]


@dataclass
class Desk:
    team: list[Agent]
    tickets: list[Summary]


@dataclass
class Notice:
    text: str
