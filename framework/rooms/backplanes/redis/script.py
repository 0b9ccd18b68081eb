"""The script that Redis runs, made of the files in `lua/`, and the form of what goes in and comes out."""

import math
import re
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec

from framework.rooms import backplane
from framework.rooms.backplane import Cursor, OutcomeUnknown, Push, Removal, RoomEnded, Signal, Tagged
from framework.rooms.backplanes import bounds, rates

# A worker gives up its leases before the others presume it dead, so a lease never has two holders.
LEASE_LIFE, WORKER_LIFE = 5.0, 6.0
POLICY_LIFE = 300.0  # so that what a server asks to be kept outlasts its restart
MAX_REMOVALS = 10_000  # that are listed for workers that have been cut off

INFO_COMMANDS = ("INFO", "server"), ("INFO", "replication")

# Each part may use those before it. Publishing needs only the first four.
_PARTS = "layout", "failover", "stores", "messages", "presence", "upgrade", "workers", "jobs"

_UPGRADE_REFUSALS = {
    b"shared": (
        "Servers of version 0.1 are using it, and this version cannot share it with them. Stop them all, and "
        f"then start this one; history carries over. One that was killed still counts for {WORKER_LIFE:g} s."
    ),
    b"newer": "A later version has converted its rooms. Upgrade this server, or use another database number.",
}


class NumberedRemoval(Tagged):
    number: int
    removal: Removal


class SentSignal(Tagged):
    """Redis sends a signal to its own sender too, which must be able to tell."""

    worker: str
    signal: Signal


decode_push = msgspec.msgpack.Decoder(Push | NumberedRemoval | SentSignal).decode


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def channel_prefix(database: int) -> str:
    return f"framework:1:{database}:"  # all of a server's databases share its channels


@cache
def source(database: int, for_publishing: bool) -> str:
    """A full Redis refuses the script for publishing. It runs the other, as that is how messages expire."""
    constants = {
        "CHANNELS": channel_prefix(database),
        "WORKER_LIFE": milliseconds(WORKER_LIFE),
        "POLICY_LIFE": milliseconds(POLICY_LIFE),
        "EMPTY_ROOM_LIFE": milliseconds(bounds.EMPTY_ROOM_LIFE),
        "KEY_LIFE": milliseconds(backplane.KEY_LIFE),
        "PAGE_SIZE": backplane.PAGE_SIZE,
        "MESSAGE_OVERHEAD": bounds.MESSAGE_OVERHEAD,
        "ROOM_OVERHEAD": bounds.ROOM_OVERHEAD,
        "VALUE_OVERHEAD": bounds.VALUE_OVERHEAD,
        "MAX_ONCE": bounds.MAX_ONCE,
        "MAX_RATE_COUNTERS": bounds.MAX_RATE_COUNTERS,
        "MAX_REMOVALS": MAX_REMOVALS,
        "JOB_OVERHEAD": bounds.JOB_OVERHEAD,
        "JOB_ANNOUNCED_SIZE": bounds.JOB_ANNOUNCED_SIZE,
        "JOB_LEASE": milliseconds(bounds.JOB_LEASE),
        "JOB_CLOCK_STEP": milliseconds(bounds.JOB_CLOCK_STEP),
        "JOB_CLAIMS": bounds.JOB_CLAIMS,
        "JOB_UNKNOWN_LIFE": milliseconds(bounds.JOB_UNKNOWN_LIFE),
        "RATE_BATCHES": rates.RATE_BATCHES,
    }
    parts = _PARTS[:4] if for_publishing else _PARTS
    lines = [
        "#!lua" if for_publishing else "#!lua flags=allow-oom",
        *(f"local {name} = {value!r}" for name, value in constants.items()),
        *(files(__package__).joinpath("lua", f"{part}.lua").read_text() for part in parts),
        "return operations[ARGV[1]](unpack(ARGV, 2))",
    ]
    return "\n".join(lines)


def lineage_arguments(infos: list[bytes]) -> tuple[bytes, bytes, int]:
    """The arguments of `check_lineage` in failover.lua, from the replies to `INFO_COMMANDS`."""
    info = dict(re.findall(rb"^(run_id|master_replid2?):(\w+)", b"\n".join(infos), re.MULTILINE))
    if not info.keys() >= {b"run_id", b"master_replid"}:
        raise ConnectionError("Its INFO has no run_id or master_replid, so a failover could not be detected.")
    return info[b"run_id"], info[b"master_replid"], int(bool(info.get(b"master_replid2", b"").strip(b"0")))


def is_upgraded(reply: bytes) -> bool:
    """Reads the reply to the script's `upgrade`, which is to be called until this returns true."""
    if reply in _UPGRADE_REFUSALS:
        raise ConnectionError(_UPGRADE_REFUSALS[reply])
    return reply == b"ready"


def read_cursor(reply: Any) -> Cursor:
    """For a publish, the reply may instead be the reason why the message has no cursor."""
    if isinstance(reply, bytes):
        raise RoomEnded if reply == b"ended" else OutcomeUnknown
    return Cursor(reply[0].decode(), reply[1])
