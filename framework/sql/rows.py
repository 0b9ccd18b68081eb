"""The JSON in the outbox's `effect` column, and how it is applied.

Other programs write the first four types, which docs/database.md describes. Each stands for a call of the
`Room` method of its name. The framework writes `Encoded`, for which that method has already done its part,
and `Job`.
"""

import base64
from typing import Any, Literal

import msgspec
from msgspec import Struct

from framework.effects import Effect
from framework.jobs.function import CannotStartYet, JobEffect
from framework.rooms.backplane import BINARY, JSON, TEXT
from framework.rooms.effects import Action, RoomEffect
from framework.rooms.room import Room
from framework.web.app import App


class _Row(Struct, tag=str.lower, forbid_unknown_fields=True, omit_defaults=True):
    room: str


class Publish(_Row):
    data: Any
    key: str | None = None


class Remove(_Row):
    member: Any


class Refresh(_Row):
    pass


class End(_Row):
    pass


class Encoded(_Row):
    """The fields of a `RoomEffect`. `data` is in base64 if the message is binary."""

    action: Action = "publish"
    kind: str = JSON
    data: str = ""
    key: bytes = b""
    exclude: str = ""


class Job(_Row):
    """The fields of a `JobEffect`."""

    action: Literal["start", "cancel"]
    name: str
    request: str = ""
    key: bytes = b""


_decode = msgspec.json.Decoder(Publish | Remove | Refresh | End | Encoded | Job).decode


def encode(effect: Effect) -> str:
    if isinstance(effect, JobEffect):
        job = Job(effect.room, effect.action, effect.name, effect.request.decode(), effect.key)
        return msgspec.json.encode(job).decode()
    if not isinstance(effect, RoomEffect):
        raise TypeError(f"The outbox has no format for a {type(effect).__name__}.")
    data = base64.b64encode(effect.data) if effect.kind == BINARY else effect.data
    row = Encoded(effect.room, effect.action, effect.kind, data.decode(), effect.key, effect.exclude)
    return msgspec.json.encode(row).decode()


def start_prefix(effect: JobEffect) -> str:
    """How the JSON begins of each row that starts the same function in the same room."""
    return msgspec.json.encode(Job(effect.room, "start", effect.name)).decode().removesuffix("}")


async def apply(app: App, text: str, token: bytes, is_timer: bool) -> None:
    """The backplane ignores an effect whose `token` it has seen."""
    row = _decode(text)
    if isinstance(row, Job):
        if not app.jobs or row.name not in app.jobs.definitions:  # as an old worker finds during a deploy
            raise CannotStartYet(503, f"This app has no job called {row.name!r}.")
        job = JobEffect(app.jobs, row.action, row.name, row.room, row.request.encode(), row.key, token)
        await job.apply_to(app.rooms.here(), is_timer)
        return
    effect = _restore(app, row) if isinstance(row, Encoded) else _prepare(app.room(row.room), row)
    effect.once = token
    await effect.apply()


def _restore(app: App, row: Encoded) -> RoomEffect:
    if row.kind not in (JSON, TEXT, BINARY):
        raise ValueError(f"No message is of the kind {row.kind!r}.")
    data = base64.b64decode(row.data) if row.kind == BINARY else row.data.encode()
    if row.kind == JSON and row.action == "publish":
        msgspec.json.decode(data, type=msgspec.Raw)  # it becomes part of a frame, which it must not break
    options = app.rooms.rules.options_for(row.room)
    return RoomEffect(app.rooms, row.action, row.room, options, row.kind, data, row.key, row.exclude)


def _prepare(room: Room, row: Publish | Remove | Refresh | End) -> RoomEffect:
    """The room checks and encodes it, as for a handler."""
    match row:
        case Publish():
            return room.prepare_publish(row.data, row.key)
        case Remove():
            return room.prepare_change("remove", row.member)
        case _:
            return room.prepare_change("refresh" if isinstance(row, Refresh) else "end")
