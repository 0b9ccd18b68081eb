"""The rows of the outbox: how an effect is stored as one, and how one is applied.

The `effect` column holds JSON. Other programs write the first four types, which docs/database.md describes.
Each stands for a call of the `Room` method of its name. The framework writes `Encoded`, for which that method
has already done its part, and `Job`. A job's timer is a `Job` row that is due later.
"""

import base64
import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, delete, func, insert, select
from sqlalchemy.dialects import postgresql

from framework.effects import Effect
from framework.rooms.backplane import BINARY, JSON, TEXT
from framework.rooms.effects import Action, RoomEffect
from framework.rooms.room import Room
from framework.sql.tables import outbox
from framework.web.app import App

if TYPE_CHECKING:
    from framework.jobs.function import JobEffect

INSERT = insert(outbox).inline()  # without returning the ids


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


def encode(effect: "RoomEffect | JobEffect") -> str:
    if not isinstance(effect, RoomEffect):
        job = Job(effect.room, effect.action, effect.name, effect.request.decode(), effect.key)
        return msgspec.json.encode(job).decode()
    data = base64.b64encode(effect.data) if effect.kind == BINARY else effect.data
    row = Encoded(effect.room, effect.action, effect.kind, data.decode(), effect.key, effect.exclude)
    return msgspec.json.encode(row).decode()


def store(connection: Connection, effects: Iterable[Effect]) -> None:
    """Insert the effects in their order, so that their ids keep it. Those of rooms are inserted in bulk."""
    batch: list[dict[str, str]] = []
    for effect in effects:
        if isinstance(effect, RoomEffect):
            batch.append({"effect": encode(effect)})
            continue
        if batch:
            connection.execute(INSERT, batch)
            batch = []
        _store_job(connection, effect)
    if batch:
        connection.execute(INSERT, batch)


def _store_job(connection: Connection, effect: Effect) -> None:
    from framework.jobs.function import JobEffect

    if not isinstance(effect, JobEffect):
        raise TypeError(f"The outbox has no format for a {type(effect).__name__}.")
    if effect.at or effect.action == "cancel":
        store_timer(connection, effect)
    if not effect.at:
        connection.execute(INSERT, {"effect": encode(effect)})


def store_timer(connection: Connection, effect: "JobEffect") -> None:
    """Set or move the timer of a start, or delete that of a cancel."""
    name = f"job {effect.name} {hashlib.blake2b(effect.room.encode(), digest_size=16).hexdigest()}"
    if effect.action == "cancel":
        # A start that is still in the outbox goes too. If it had to wait for its room, it would otherwise run
        # after this cancel. It has no name, so its JSON identifies it.
        prefix = msgspec.json.encode(Job(effect.room, "start", effect.name)).decode().removesuffix("}")
        is_same_job = func.substr(outbox.c.effect, 1, len(prefix)) == prefix
        doomed = (outbox.c.name == name) | (outbox.c.name.is_(None) & is_same_job)
        # It looks first, since on SQLite even a delete that finds nothing waits for the write lock.
        if connection.scalar(select(func.count()).where(doomed)):
            connection.execute(delete(outbox).where(doomed))
        return
    # A timer that is moved gets a new id, or a relay that has just applied the old one would delete it.
    values = {"name": name, "due_at": effect.at, "effect": encode(effect)}
    if connection.dialect.name == "postgresql":
        new = postgresql.insert(outbox).values(values)
        connection.execute(
            new.on_conflict_do_update(index_elements=["name"], set_=dict(new.excluded.items()))
        )
    else:
        connection.execute(insert(outbox).prefix_with("OR REPLACE").values(values))


async def apply(app: App, text: str, token: bytes, is_timer: bool) -> str | None:
    """Make a row's effect happen, unless the backplane has seen its `token`.

    For a job that cannot start yet, this returns the reason.
    """
    row = _decode(text)
    if isinstance(row, Job):
        return await _apply_job(app, row, token, is_timer)
    effect = _restore(app, row) if isinstance(row, Encoded) else _prepare(app.room(row.room), row)
    effect.once = token
    await effect.apply()
    return None


async def _apply_job(app: App, row: Job, token: bytes, is_timer: bool) -> str | None:
    if not app.jobs or row.name not in app.jobs.definitions:  # as an old worker finds during a deploy
        return f"This app has no job called {row.name!r}."
    from framework.jobs.function import CannotStartYet, JobEffect

    effect = JobEffect(app.jobs, row.action, row.name, row.room, row.request.encode(), row.key, token)
    try:
        await effect.apply_to(app.rooms.here(), is_timer)
    except CannotStartYet as refusal:
        return str(refusal.detail)
    return None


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
