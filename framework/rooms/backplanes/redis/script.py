"""The script that Redis runs, from the files in `lua/`, and the form of what goes in and comes out."""

from functools import cache
from importlib.resources import files
from typing import Any

import msgspec

from framework.rooms import backplane
from framework.rooms.backplane import Cursor, Entry, Presence, Push, RoomEnded, Signal
from framework.rooms.backplanes import bounds

# A worker gives up its leases before the others give up on it, so a lease never has two holders.
LEASE_LIFE, WORKER_LIFE = 5.0, 6.0
POLICY_LIFE = 300.0  # so that what a server asks to be kept outlasts its restart

_PARTS = "layout", "lineage", "messages", "presence", "workers"  # each may use those before it

_decode_push = msgspec.msgpack.Decoder(Push).decode


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def channel_prefix(database: int) -> str:
    return f"framework:1:{database}:"  # databases share channels


@cache
def source(database: int, when_full: bool) -> str:
    """A full Redis refuses new messages. All else runs `when_full` too, as that is how old ones expire."""
    constants = {
        "CHANNELS": channel_prefix(database),
        "WORKER_LIFE": milliseconds(WORKER_LIFE),
        "POLICY_LIFE": milliseconds(POLICY_LIFE),
        "EMPTY_ROOM_LIFE": milliseconds(bounds.EMPTY_ROOM_LIFE),
        "KEY_LIFE": milliseconds(backplane.KEY_LIFE),
        "ENTRY_OVERHEAD": bounds.MESSAGE_OVERHEAD,
        "ROOM_OVERHEAD": bounds.ROOM_OVERHEAD,
        "KEY_COST": bounds.KEY_COST,
        "PAGE_SIZE": backplane.PAGE_SIZE,
    }
    lines = [
        "#!lua flags=allow-oom" if when_full else "#!lua",
        *(f"local {name} = {value!r}" for name, value in constants.items()),
        *(files(__package__).joinpath("lua", f"{part}.lua").read_text() for part in _PARTS),
        "return operations[ARGV[1]](unpack(ARGV, 2))",
    ]
    return "\n".join(lines)


def published_cursor(reply: list[Any]) -> Cursor:
    if not reply:
        raise RoomEnded
    return Cursor(reply[0].decode(), reply[1])


def encode_signal(signal: Signal, worker: str) -> bytes:
    """As `push_as_trailer` in layout.lua would. The header names the sender, who is sent it too."""
    header = msgspec.msgpack.encode(Presence(signal.room, "", False, worker))
    return len(header).to_bytes(4) + header + msgspec.msgpack.encode(signal)


def decode_push(payload: bytes, worker: str) -> Push | None:
    """Nothing, for a signal that `worker` sent itself."""
    end = 4 + int.from_bytes(payload[:4])
    push: Push = _decode_push(payload[4:end])
    if isinstance(push, Entry):
        push.data = payload[end:]
    elif isinstance(push, Presence) and not push.member:
        return None if push.meta == worker else _decode_push(payload[end:])
    return push
