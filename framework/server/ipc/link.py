"""The control link between the boss and one worker, whether that is a thread or a process.

The boss outlives an upgrade of this package, so it may start workers of a later version. Raise
`PROTOCOL_VERSION` with any change to these messages or the hub's, to the hand-off or to the launch.
"""

from collections import defaultdict

import msgspec

PROTOCOL_VERSION = 2

Tally = defaultdict[tuple[str, ...], float]  # a metric's name and its labels' values, to a sum
Counts = list[tuple[tuple[str, ...], float]]


class Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


# From the boss


class Drain(Message):
    """A shutdown may follow a restart, and then hurries it."""

    restart: bool


class Report(Message):
    """Asks for a `Heartbeat` now."""


# From a worker


class Ready(Message):
    details: str = ""


class Failed(Message):
    reason: str
    details: str = ""


class Heartbeat(Message):
    lag: float
    counts: Counts  # what the metrics have gained since the last one
    asked: bool = False


class Taken(Message):
    """The first `count` connections of the batch in flight are now the worker's."""

    count: int


class Closed(Message):
    count: int


class Retire(Message):
    """The worker was sent SIGTERM, and asks to be drained and replaced."""


ToWorker = Drain | Report
ToBoss = Ready | Failed | Heartbeat | Taken | Closed | Retire
