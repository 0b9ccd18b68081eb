"""The messages of the control link between the boss and one worker, which may be a thread or a process.

The boss keeps running when this package is upgraded, so a reload may start workers of a later version.
Raise `PROTOCOL_VERSION` with any change to these messages, to the hub's, to the hand-off of connections or
to the way a worker process is started, and when a setting is removed. A worker refuses to run under a boss of
another version.
"""

import signal

import msgspec

PROTOCOL_VERSION = 3

# The environment variable in which the boss gives a new worker process its configuration, as JSON. Its name
# and the "version" key in it must never change, as they are how a worker learns the boss's version.
CONFIG_VARIABLE = "FRAMEWORK_WORKER_ORDERS"
BOSS_SIGNALS = {signal.SIGINT, signal.SIGHUP, signal.SIGTERM}
STACK_SIGNAL = signal.SIGUSR2  # makes a worker process write its stack for the boss to log

CHECK_TIME = 2.0  # seconds that a readiness check may take


class Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


# From the boss


class Drain(Message):
    """Finish the work in progress, and exit.

    `restart` is true if another worker is taking over, and false if the server is shutting down. A shutdown
    may follow a restart. The worker then closes its remaining connections without pacing them.

    A worker that is still starting cancels its lifespan, and answers `Failed` with where that was waiting.
    """

    restart: bool


class Report(Message):
    """Asks for a `Heartbeat` now, followed by `Readings`."""


class Probe(Message):
    """Asks the worker to run its readiness checks and answer `Probed`."""


class Unready(Message):
    """The server will shut down soon, so the worker should stop keeping connections alive."""


# From a worker


class Family(Message):
    """One of the app's own Prometheus metrics. Each sample is a name, its labels and its current value."""

    name: str
    kind: str
    help: str
    samples: list[tuple[str, tuple[tuple[str, str], ...], float]]


class Readings(Message):
    """The current values of the worker's gauges, and of the app's own metrics."""

    gauges: list[tuple[str, str, float]] = []  # the name, help text and value of each
    families: list[Family] = []


class Ready(Message):
    """The app has started."""

    details: str = ""  # under `framework dev`, the list of routes
    memory: int = 0  # as in `Heartbeat`
    # The boss applies these two settings, but does not import the app, which may have its own defaults.
    worker_timeout: float = 0.0
    uds_mode: str | None = None
    codecs: str = ""  # "standard" or "fast". To find out for itself, the boss would have to import them.


class Probed(Message):
    failing: list[str]  # the names of the readiness checks that failed


class FinishingJobs(Message):
    """The worker has drained its connections, and stays only until its jobs end."""


class Failed(Message):
    """The app could not start or, after `Ready`, its shutdown raised an error or ran out of time."""

    reason: str = ""
    details: str = ""  # under `framework dev`, the traceback as HTML


class Heartbeat(Message):
    lag: float = 0.0  # how many seconds late the heartbeat's timer fired
    counts: list[tuple[tuple[str, ...], float]] = []  # what `counters.count` has added since the last one
    memory: int = 0  # resident bytes, measured only with --max-worker-memory


class Taken(Message):
    """The first `count` connections of the batch in flight are now the worker's."""

    count: int


class Closed(Message):
    """This many of the worker's connections have closed."""

    count: int


class Retire(Message):
    """The worker was sent SIGTERM, and asks to be drained and replaced."""


ToWorker = Drain | Report | Probe | Unready
ToBoss = Ready | Failed | Heartbeat | Taken | Closed | Retire | Probed | Readings | FinishingJobs
