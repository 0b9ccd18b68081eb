"""The control link between the boss and one worker, whether that is a thread or a process.

The boss outlives an upgrade of this package, so it may start workers of a later version. Raise
`PROTOCOL_VERSION` with any change to these messages or the hub's, to the hand-off or to the launch.
"""

from collections import defaultdict

import msgspec

PROTOCOL_VERSION = 2

CHECK_TIME = 2.0  # for a readiness check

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


class Probe(Message):
    """Asks for `Probed`. The next is not sent until that has come."""


class Unready(Message):
    """A shutdown is near, so clients should not be invited to come back on the same connection."""


class Overdue(Message):
    """The start has taken too long. Answer with `Failed`, and say where it was."""


# From a worker


class Family(Message):
    """One of the app's own metrics, as it stands. A sample is a name, labels and a value."""

    name: str
    kind: str
    help: str
    samples: list[tuple[str, tuple[tuple[str, str], ...], float]]


class Readings(Message):
    gauges: dict[str, float]
    families: list[Family]


class Ready(Message):
    details: str = ""
    memory: int = 0


class Probed(Message):
    failing: list[str]


class ShutdownFailed(Message):
    pass


class Failed(Message):
    reason: str
    details: str = ""


class Heartbeat(Message):
    lag: float
    counts: Counts  # what the metrics have gained since the last one
    asked: bool = False
    memory: int = 0  # resident bytes, if there is a limit on them


class Taken(Message):
    """The first `count` connections of the batch in flight are now the worker's."""

    count: int


class Closed(Message):
    count: int


class Retire(Message):
    """The worker was sent SIGTERM, and asks to be drained and replaced."""


ToWorker = Drain | Report | Probe | Unready | Overdue
ToBoss = Ready | Failed | Heartbeat | Taken | Closed | Retire | Probed | Readings | ShutdownFailed
