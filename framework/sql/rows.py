"""The JSON in the outbox's `effect` column, and how it is applied.

Other programs write the first four types, which docs/database.md describes. Each stands for a call of the
`Room` method of its name. The framework writes `Encoded`, for which that method has already done its part.
"""

import base64
from typing import Any

import msgspec
from msgspec import Struct

from framework.effects import Effect, Invocation, current_invocation
from framework.rooms.backplane import BINARY, JSON, TEXT
from framework.rooms.effects import Action, RoomEffect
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


_decode = msgspec.json.Decoder(Publish | Remove | Refresh | End | Encoded).decode


def encode(effect: Effect) -> str:
    if not isinstance(effect, RoomEffect):
        raise TypeError(f"The outbox has no format for a {type(effect).__name__}.")
    data = base64.b64encode(effect.data) if effect.kind == BINARY else effect.data
    row = Encoded(effect.room, effect.action, effect.kind, data.decode(), effect.key, effect.exclude)
    return msgspec.json.encode(row).decode()


async def apply(app: App, text: str, token: bytes) -> None:
    """The backplane ignores an effect whose `token` it has seen."""
    row = _decode(text)
    effect = _restore(app, row) if isinstance(row, Encoded) else await _call_method(app, row)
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


async def _call_method(app: App, row: Publish | Remove | Refresh | End) -> RoomEffect:
    """Call the room's method while effects are held, so that it checks and encodes as in a handler."""
    room, invocation = app.room(row.room), Invocation()
    invocation.holding = True
    previous = current_invocation.set(invocation)
    try:
        match row:
            case Publish():
                await room.publish(row.data, key=row.key)
            case Remove():
                await room.remove(row.member)
            case Refresh():
                await room.refresh()
            case End():
                await room.end()
    finally:
        current_invocation.reset(previous)
    [effect] = invocation.take_held()
    assert isinstance(effect, RoomEffect)
    return effect
