"""The script that Redis runs, made of the files in `lua/`, and the form of what goes in and comes out."""

import math
import re
from functools import cache
from importlib.resources import files

import msgspec

from framework.rooms import backplane
from framework.rooms.backplane import Cursor, Message, OutcomeUnknown, Removal, RoomEnded, RoomPush, Tagged
from framework.rooms.backplanes import bounds, rates

# A worker gives up its leases before the others presume it dead, so a lease never has two holders.
LEASE_LIFE, WORKER_LIFE = 5.0, 6.0
POLICY_LIFE = 300.0  # so that what a server asks to be kept outlasts its restart
MAX_REMOVALS = 10_000  # that are listed for workers that have been cut off

# Each part may use those before it. Publishing needs only the first four.
_PARTS = "layout", "failover", "stores", "messages", "rooms", "presence", "upgrade", "workers", "jobs"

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


decode_push = msgspec.msgpack.Decoder(RoomPush | NumberedRemoval).decode
decode_message = msgspec.msgpack.Decoder(Message).decode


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
        "EVICTION_STEP": bounds.EVICTION_STEP,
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


def check_server(info: bytes) -> None:
    """Refuse a Redis that cannot keep the rooms' promises, given its reply to a plain `INFO`."""
    if (version := re.search(rb"^redis_version:(\d+)", info, re.MULTILINE)) and int(version[1]) < 7:
        raise ConnectionError(f"It is version {int(version[1])}, and rooms need version 7 or later.")
    if b"cluster_enabled:1" in info:
        raise ConnectionError(
            "It runs in cluster mode, and rooms need all their keys on one master. "
            "Use a Redis without cluster mode, with Sentinel if it is to fail over."
        )
    if policy := re.search(rb"^maxmemory_policy:(allkeys-\w+)", info, re.MULTILINE):
        raise ConnectionError(
            f"Its maxmemory-policy is {policy[1].decode()}, so it may delete history, presence and keys "
            "unnoticed. Set it to noeviction, or to a volatile-* policy if it also serves as a cache."
        )


def lineage_arguments(info: bytes) -> tuple[bytes, bytes, int]:
    """The arguments of `check_lineage` in failover.lua, from the reply to `INFO`."""
    ids = dict(re.findall(rb"^(run_id|master_replid2?):(\w+)", info, re.MULTILINE))
    if not ids.keys() >= {b"run_id", b"master_replid"}:
        raise ConnectionError("Its INFO has no run_id or master_replid, so a failover could not be detected.")
    return ids[b"run_id"], ids[b"master_replid"], int(bool(ids.get(b"master_replid2", b"").strip(b"0")))


def is_upgraded(reply: bytes) -> bool:
    """Reads the reply to the script's `upgrade`, which is to be called until this returns true."""
    if reply in _UPGRADE_REFUSALS:
        raise ConnectionError(_UPGRADE_REFUSALS[reply])
    return reply == b"ready"


def publish_arguments(message: Message, key: bytes, once: bytes, age: float | None) -> tuple[object, ...]:
    """The last four of a message's arguments to the script's `publish`."""
    return key, once, "" if age is None else milliseconds(age), msgspec.msgpack.encode(message)


def published_cursor(result: bytes) -> Cursor:
    if result in (b"ended", b"unknown"):
        raise RoomEnded if result == b"ended" else OutcomeUnknown
    _, epoch, number = result.decode().split(" ")
    return Cursor(epoch, int(number))
