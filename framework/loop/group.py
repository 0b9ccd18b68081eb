"""A group of event loops, each on its own thread, and the choosers that spread work among them."""

import asyncio
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Self, TypeVar

from framework.loop.asyncio_base import RejectedExecutionError
from framework.loop.event_loop import DEFAULT_POLLER, EventLoop, PollerName, Registrable

_SHUTDOWN_CHECK_INTERVAL = 0.01
_CLEANUP_TIME = 1.0  # seconds for cancelled tasks to end as a loop closes, and as many for async generators

# The files that hold a CPU quota and its period, by cgroup controller. The first entry is for cgroups v2.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}

Member = TypeVar("Member")
_connections = attrgetter("connections")


class RoundRobin:
    """A chooser that picks each member of a sequence, one after another."""

    def __init__(self) -> None:
        self._counter = itertools.count()

    def __call__(self, members: Sequence[Member]) -> Member:
        return members[next(self._counter) % len(members)]


class FewestConnections(RoundRobin):
    """A chooser that picks the member whose `connections` attribute is lowest. Ties go round-robin."""

    def __call__(self, members: Sequence[Member]) -> Member:
        first = next(self._counter) % len(members)
        return min((*members[first:], *members[:first]), key=_connections)


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """The CPU quotas, in cores, of this process's Linux control group and of each group above it.

    Containers and systemd set them. Inside a container, only the topmost group's files may be visible.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                folder = root / "sys/fs/cgroup" / controller / group
                with suppress(OSError, ValueError):  # a group with no quota has "max" in v2, and -1 in v1
                    text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[controller])
                    quota, period = map(int, text.split())
                    if quota > 0:
                        yield quota / period


def usable_cores() -> int:
    """The number of cores that this process may run on, or its CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_quotas())])


class EventLoopGroup:
    """Starts `size` loops, by default one per usable core, on threads named `name-0`, `name-1` and so on.

    `terminated` completes when every loop has ended. If one crashes the rest shut down, and
    `terminated` fails with its error. Leaving a `with` block shuts the group down and waits.
    """

    def __init__(
        self,
        size: int | None = None,
        *,
        name: str = "loop",
        chooser: Callable[[Sequence[EventLoop]], EventLoop] | None = None,
        poller: PollerName = DEFAULT_POLLER,
        io_ratio: int = 50,
        max_pending_tasks: int | None = None,
    ) -> None:
        if size is not None and size < 1:
            raise ValueError(f"A group needs at least one loop, not {size}")
        self.terminated: Future[None] = Future()
        self.terminated.set_running_or_notify_cancel()
        self._choose = chooser or RoundRobin()
        self._loops: list[EventLoop] = []
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._shutting_down = False
        self._ended = 0
        self._crash: BaseException | None = None
        try:
            # Without the lock, a loop that ended at once could complete `terminated` before the rest start.
            with self._lock:
                for index in range(size or usable_cores()):
                    loop = EventLoop(poller=poller, io_ratio=io_ratio, max_pending_tasks=max_pending_tasks)
                    self._start(loop, f"{name}-{index}")
        except BaseException:
            self.__exit__()
            raise

    def __iter__(self) -> Iterator[EventLoop]:
        return iter(self._loops)

    def __len__(self) -> int:
        return len(self._loops)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown_gracefully()
        for thread in self._threads:
            thread.join()

    def next(self) -> EventLoop:
        """The loop that the chooser picks."""
        return self._choose(self._loops)

    def execute(self, function: Callable[..., object], *args: Any) -> None:
        self.next().execute(function, *args)

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        return self.next().submit(function, *args)

    def schedule(self, delay: float, function: Callable[..., Any], *args: Any) -> Future[Any]:
        return self.next().schedule(delay, function, *args)

    def register(self, channel: Registrable) -> None:
        if self._shutting_down:
            raise RejectedExecutionError("The group is shutting down and takes no new channels.")
        self.next().register(channel)

    def rebuild_pollers(self) -> None:
        for loop in self._loops:
            loop.rebuild_poller()

    def shutdown_gracefully(self, quiet_period: float = 0.0, timeout: float = 5.0) -> Future[None]:
        """Close every channel, and end each loop once it has run no task for `quiet_period` seconds.

        A task is a queued callback, so a coroutine that is only waiting does not count as one.
        Until then the loop still takes tasks. After `timeout` seconds a loop ends regardless. Coroutines
        still waiting when their loop ends are cancelled. Returns `terminated`.
        """
        if not 0 <= quiet_period <= timeout:
            raise ValueError(f"quiet_period must be from 0 to timeout ({timeout}), not {quiet_period}")
        with self._lock:
            first, self._shutting_down = not self._shutting_down, True
        if first:
            for loop in self._loops:
                with suppress(RejectedExecutionError):  # it has crashed
                    loop.call_soon_threadsafe(_stop_when_quiet, loop, quiet_period, timeout)
        return self.terminated

    def _start(self, loop: EventLoop, name: str) -> None:
        thread = threading.Thread(target=self._run, args=(loop,), name=name, daemon=True)
        running = loop.submit(loop.is_running)
        try:
            thread.start()
        except BaseException:
            loop.close()
            raise
        self._loops.append(loop)
        self._threads.append(thread)
        wait([running])

    def _run(self, loop: EventLoop) -> None:
        try:
            try:
                loop.run_forever()
            finally:
                dispose(loop)
        except BaseException as error:
            self._crash = self._crash or error
        self.shutdown_gracefully()
        with self._lock:
            self._ended += 1
            if self._ended < len(self._loops):
                return
        if self._crash:
            self.terminated.set_exception(self._crash)
        else:
            self.terminated.set_result(None)


def _stop_when_quiet(loop: EventLoop, quiet_period: float, timeout: float) -> None:
    """Close the loop's channels, and stop it as `shutdown_gracefully` describes. This runs on the loop."""
    deadline = loop.time() + timeout
    quiet_since = loop.time()
    seen = loop.tasks_run
    asked: set[Registrable] = set()

    def check() -> None:
        nonlocal quiet_since, seen
        now = loop.time()
        if loop.tasks_run > seen + 1:  # this check counts as one task
            quiet_since = now
        seen = loop.tasks_run
        for channel in loop.channels.copy() - asked:
            asked.add(channel)
            loop.after_turn(channel.close)  # not called here, where an error would end the checks
        if now >= deadline or (not loop.channels and now - quiet_since >= quiet_period):
            loop.stop()
        else:
            loop.call_later(_SHUTDOWN_CHECK_INTERVAL, check)

    check()


def dispose(loop: EventLoop) -> None:
    """Close a loop that has stopped, after its channels, coroutines and generators have cleaned up."""

    async def clean_up() -> None:
        for channel in list(loop.channels):
            channel.abort()
        await asyncio.sleep(0)
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=_CLEANUP_TIME)
        with suppress(TimeoutError):
            await asyncio.wait_for(loop.shutdown_asyncgens(), _CLEANUP_TIME)

    if loop.is_closed():
        return
    loop.refuse_work()
    try:
        cleaning = loop.create_task(clean_up())
        cleaning.add_done_callback(lambda _: loop.stop())
        while not cleaning.done():  # a callback that was left in the queue may also stop the loop
            loop.run_forever()
        cleaning.result()
    finally:
        loop.close()
