"""The messages of the gateway's wire, which `docs/wire.md` specifies.

A room's events are not here: they travel as the room's envelopes.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from framework.http.errors import HTTPException
from framework.typed import encode_json

SUBPROTOCOL = "framework.v1"
FOLLOW = "$follow"  # the built-in stream of a room's job

Count = Annotated[int, Meta(gt=0, le=2**53)]
Since = Annotated[str, Meta(max_length=128)] | None
Secret = Annotated[str, Meta(min_length=16, max_length=128)]
Arguments = dict[str, Raw]


# From the client


class ClientMessage(Struct, tag=str.lower, forbid_unknown_fields=True, gc=False):
    pass


class ClientRequest(ClientMessage):
    """A message that gets one `result` or one `error`. Its `id` is greater than any before it."""

    id: Count


class Hello(ClientRequest):
    """`user` and `since` say where the client stood among the messages that are sent to one user.

    `client` is a secret that all the connections of one client have in common.
    """

    auth: Arguments = {}
    client: Secret | None = None
    user: str | None = None
    since: Since = None


class CallRequest(ClientRequest, tag="call"):
    """A repeat of a call has the same secret `key`. A call with `credit` opens a stream."""

    name: str
    key: Secret
    args: Arguments = {}
    repeat: bool = False
    credit: Count | None = None


class Subscribe(ClientRequest):
    room: str
    args: Arguments = {}
    since: Since = None


class Unsubscribe(ClientRequest):
    room: str


class Credit(ClientMessage):
    id: Count
    count: Count


class Cancel(ClientMessage):
    id: Count


class Ping(ClientMessage):
    pass


class _Numbered(Struct):
    id: Count


_LEADING_ID = re.compile(r'\{"id": ?\d{1,16}(?=,)')

decode: Callable[[str], ClientRequest | Credit | Cancel | Ping]
decode = msgspec.json.Decoder(Hello | CallRequest | Subscribe | Unsubscribe | Credit | Cancel | Ping).decode


def id_of(text: str) -> int | None:
    """The id of a message that is wrong in some other way.

    If it comes first, it is found even in what cannot be parsed: JSON that is nested too deeply, or that has
    half an emoji, as JavaScript's `slice` may leave.
    """
    try:
        return msgspec.json.decode(
            f"{lead[0]}}}" if (lead := _LEADING_ID.match(text)) else text, type=_Numbered
        ).id
    except (msgspec.DecodeError, RecursionError):
        return None


# From the server


class ServerMessage(Struct, tag=str.lower, omit_defaults=True, gc=False):
    pass


def result(id: int, data: bytes = b"null", type: str = "result") -> str:
    """A request's `result`, or a stream's `item`. `data` is JSON already, so there is nothing to encode."""
    return f'{{"type":"{type}","id":{id},"data":{data.decode()}}}'


class Error(ServerMessage):
    id: int
    status: int
    detail: Any
    retry_after: float | None = None
    traceback: str | None = None

    @classmethod
    def of(cls, id: int, error: HTTPException) -> "Error":
        wait = {name.lower(): value for name, value in (error.headers or {}).items()}.get("retry-after", "")
        retry_after = int(wait) if str(wait).isdecimal() else None
        return cls(id, error.status_code, error.detail, retry_after, traceback_of(error))


class State(ServerMessage):
    """A room's state. The handler read `data` after the message whose cursor is `at`."""

    room: str
    at: str
    data: Any
    presence: Any


class Unsubscribed(ServerMessage):
    room: str
    status: int
    detail: Any
    traceback: str | None = None


class Direct(ServerMessage):
    cursor: str
    data: Any = msgspec.UNSET
    gap: bool = False


class Skipped(ServerMessage):
    """A user's message that is for another session. It only moves the cursor on."""

    cursor: str


class Pong(ServerMessage):
    next_size: int = 0  # if a long message follows, its size, so that the client can allow it time


class Moving(ServerMessage):
    """The client may open its next connection now, while this one finishes a call. `Leaving` follows."""


class Leaving(ServerMessage):
    """The server starts nothing more on this connection, because of a deploy or an expired log-in."""

    running: list[int]  # the ids of the requests that it will still answer


class Goodbye(ServerMessage):
    status: int
    detail: Any
    traceback: str | None = None


class Crash(HTTPException):
    """The 500 for a handler that has crashed. It has a `traceback` only under `framework dev`."""

    def __init__(self, traceback: str | None) -> None:
        super().__init__(500)
        self.traceback = traceback


def traceback_of(error: HTTPException) -> str | None:
    return error.traceback if isinstance(error, Crash) else None


def encode(message: ServerMessage) -> str:
    return encode_json(message).decode()
