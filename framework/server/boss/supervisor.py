"""Keeping the right workers alive: start, replace, reload and drain. It all runs on the boss loop."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from framework.loop.event_loop import running_loop
from framework.rooms.backplanes.hub.hub import Hub
from framework.server.boss.dispatcher import Dispatcher
from framework.server.boss.handle import WorkerHandle
from framework.server.descriptors import boss_capacity, worker_ceiling
from framework.server.errors import StartupError
from framework.server.ipc.link import Drain, Unready
from framework.server.logs import logger
from framework.server.settings import Settings
from framework.throttle import ThrottledWarning

# All of these are in seconds.
_TICK = 0.05  # between checks on the workers
_SLOW_START = 15.0  # until a worker that is still starting gets a warning
_STACK_REPLY_TIME = 0.5  # for a worker that has passed --startup-timeout to say where it is waiting
_KILL_MARGIN = 0.5  # past --drain-timeout, until a worker is killed; unless it is stuck, it exits by itself
_ABANDON_TIME = 1.0  # for a lifespan to clean up when it is cancelled during its start
_HANDOVER_TIME = 1.0  # at a shutdown, for accepted connections to reach a worker
_FIRST_BACKOFF, _MAX_BACKOFF = 0.1, 10.0  # between attempts to replace a worker
_STABLE_AGE = 10.0  # a worker that has lived this long is replaced without a backoff

_warn_of_low_limit = ThrottledWarning(
    logger, "%s took %d bytes just to start, so it cannot keep to --max-worker-memory. Raise the limit."
)


class Supervisor:
    def __init__(self, settings: Settings, new_handle: Callable[[int], WorkerHandle]) -> None:
        """`new_handle` makes the handle for the worker with a given number. Numbers start at 1."""
        self.settings = settings
        self.loop = running_loop()
        self.dispatcher = Dispatcher(boss_capacity(settings), worker_ceiling(settings))
        self.hub = Hub(self.loop, settings.room_history_size)
        self.workers: set[WorkerHandle] = set()  # all that are alive: starting, serving and draining
        self.totals = Counter[tuple[str, ...]]()  # of the metrics, with the keys of `counters.count`
        self.leaving = False  # true from SIGTERM on, including --drain-delay, when it still serves
        self.stopping = False  # true once the workers are being drained
        self.failed = False  # whether any worker's shutdown failed
        self.on_exit: Callable[[WorkerHandle], None] = lambda worker: None
        self._new_handle = new_handle
        self._backoff: dict[int, float] = {}  # by worker number, the delay before the next replacement
        self._replacing: dict[int, asyncio.Task[None]] = {}
        self._reloading: asyncio.Task[None] | None = None
        self._kept_for_jobs: list[WorkerHandle] = []  # oldest first
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._watch())
        self._recycling = self._spawn(self._recycle())

    async def start(self) -> None:
        """Start a full set of workers, and once all are ready let them take over from any others."""
        self._take_over(await self._start(range(1, self.settings.workers + 1)))

    def _take_over(self, fresh: list[WorkerHandle]) -> None:
        """Send all new connections to the `fresh` workers, and drain those that were serving."""
        for task in self._replacing.values():
            task.cancel()
        former = self.dispatcher.workers
        self.dispatcher.use(fresh)
        for worker in former:
            self._stop_worker(worker, restart=True)

    def reload(self) -> None:
        if self.settings.worker_type == "thread":
            logger.warning("Thread workers cannot load new code. Use process workers, or restart.")
        elif not self.leaving:
            if self._reloading:
                self._reloading.cancel()  # it may have loaded older code than there is now
            self._reloading = self._spawn(self._reload())

    def _retire(self, worker: WorkerHandle) -> None:
        if not self.leaving and self._replace(worker, "retired"):
            logger.info("%s was asked to stop; replacing it.", worker)
            self._stop_worker(worker, restart=True)

    def _stop_worker(self, worker: WorkerHandle, restart: bool) -> None:
        """Tell a worker to drain and exit, and kill it if that takes too long."""
        worker.link.write(Drain(restart))
        if worker.started.done():
            self._spawn(self._end_if_overdue(worker, restart))
        else:  # a lifespan can be asked to stop, but an import cannot
            timer = self.loop.call_later(_ABANDON_TIME if worker.has_reported else 0, worker.kill)
            worker.exited.add_done_callback(lambda _: timer.cancel())

    async def _end_if_overdue(self, worker: WorkerHandle, restart: bool) -> None:
        await asyncio.wait([worker.exited], timeout=self.settings.drain_timeout + _KILL_MARGIN)
        if restart and worker.finishing_jobs.done():
            await asyncio.wait([worker.exited], timeout=self.settings.job_drain_timeout)
        if not worker.exited.done():
            logger.warning("%s did not finish within --drain-timeout; ending it.", worker)
            worker.failed |= not worker.link.closing  # it closes that once it is done with the app
            worker.kill()

    def _keep_for_jobs(self, worker: WorkerHandle) -> None:
        """Each reload may leave old workers behind with their jobs. Past two sets, the oldest must stop."""
        if self.stopping:
            return
        logger.info("%s stays until its jobs end, for up to %gs.", worker, self.settings.job_drain_timeout)
        kept = self._kept_for_jobs = [each for each in (*self._kept_for_jobs, worker) if each in self.workers]
        if len(kept) > 2 * self.settings.workers:
            logger.warning("Too many old workers are finishing jobs, so %s must stop now.", kept[0])
            self._stop_worker(kept.pop(0), restart=False)

    def announce_leaving(self) -> None:
        """Make `/ready` fail and turn keep-alive off, but go on serving."""
        self.leaving = True
        for task in filter(None, (self._reloading, self._recycling)):
            task.cancel()
        for worker in self.dispatcher.workers:
            worker.link.write(Unready())

    async def drain(self) -> None:
        """Shut every worker down, and wait until all have exited."""
        self.leaving = self.stopping = True
        self.dispatcher.stop_accepting()
        for task in filter(None, (self._reloading, self._recycling, *self._replacing.values())):
            task.cancel()
        deadline = self.loop.time() + min(self.settings.drain_timeout / 10, _HANDOVER_TIME)
        while self.dispatcher.busy and self.loop.time() < deadline:
            await asyncio.sleep(0.001)
        self.dispatcher.use(())
        for worker in self.workers:
            self._stop_worker(worker, restart=False)
        while self.workers:
            await asyncio.wait([worker.exited for worker in self.workers])
        self.dispatcher.close()

    def kill(self) -> None:
        for worker in self.workers:
            worker.kill()

    async def _start(self, numbers: Iterable[int]) -> list[WorkerHandle]:
        """Start workers and wait until they are ready. If one fails, stop all and raise `StartupError`."""
        fresh: list[WorkerHandle] = []
        try:
            for number in numbers:
                fresh.append(self._create(number))
            await asyncio.gather(*(_wait_for_start(each, self.settings.startup_timeout) for each in fresh))
            if dead := next((worker for worker in fresh if worker.exited.done()), None):
                raise StartupError(f"{dead} {dead.exited.result()} just after it started.")
        except BaseException:
            for worker in fresh:
                self._stop_worker(worker, restart=False)
            raise
        return fresh

    def _create(self, number: int) -> WorkerHandle:
        try:
            worker = self._new_handle(number)
            worker.start(self.hub.connect(), self.totals, self.dispatcher.deliver, self._retire)
        except (OSError, RuntimeError) as error:
            raise StartupError(f"Cannot start a worker: {error}") from None
        self.workers.add(worker)
        worker.exited.add_done_callback(lambda _: self._on_exit(worker))
        worker.finishing_jobs.add_done_callback(lambda _: self._keep_for_jobs(worker))
        return worker

    async def _reload(self) -> None:
        logger.info("Reloading: starting new workers.")
        try:
            await self.start()
        except StartupError as error:
            self.totals["reloads", "failed"] += 1
            logger.error("The reload failed, so the old workers keep serving. %s", error)
        else:
            self.totals["reloads", "succeeded"] += 1
            logger.info("Reloaded: the new workers are serving, and the old ones are draining.")

    def _on_exit(self, worker: WorkerHandle) -> None:
        self.workers.discard(worker)
        self.on_exit(worker)
        was_ready = worker.started.result() is None  # if it never was, it cannot make the shutdown a failure
        self.failed |= self.stopping and worker.failed and was_ready
        if self._replace(worker, "crashed"):
            logger.error("%s %s; replacing it.", worker, worker.exited.result())

    def _replace(self, worker: WorkerHandle, why: str) -> bool:
        """Send a worker no more connections. If it needs a replacement, start one and return true."""
        serving = self.dispatcher.workers
        self.dispatcher.use([each for each in serving if each is not worker])
        if self.stopping or worker not in serving:
            return False
        self.totals["restarts", why] += 1
        if self.loop.time() - worker.born > _STABLE_AGE:
            self._backoff.pop(worker.number, None)
        self._replacing[worker.number] = self._spawn(self._start_replacement(worker.number))
        return True

    async def _start_replacement(self, number: int) -> None:
        while True:
            delay = self._backoff.get(number, 0.0)
            self._backoff[number] = next_delay = min(delay * 2 or _FIRST_BACKOFF, _MAX_BACKOFF)
            await asyncio.sleep(delay)
            try:
                fresh = await self._start([number])
            except StartupError as error:
                logger.error("Worker %d did not start; next try in %gs. %s", number, next_delay, error)
            else:
                if self.leaving:
                    fresh[0].link.write(Unready())
                self.dispatcher.use([*self.dispatcher.workers, *fresh])
                return

    async def _recycle(self) -> None:
        """Replace workers that pass --max-worker-age or --max-worker-memory.

        They go one at a time, each once its successor is ready. So the server loses no capacity, and needs
        memory for only one extra worker, apart from any that are finishing jobs.
        """
        while self.settings.max_worker_age or self.settings.max_worker_memory:
            await asyncio.sleep(_TICK)
            for worker in sorted(self.dispatcher.workers, key=lambda each: each.born):
                if reason := self._limit_passed(worker):
                    await self._recycle_one(worker, reason)
                    break

    def _limit_passed(self, worker: WorkerHandle) -> str | None:
        max_age, max_memory = self.settings.max_worker_age, self.settings.max_worker_memory
        if max_age and self.loop.time() - worker.born > max_age:
            return "age"
        if max_memory and worker.heartbeat.memory > max_memory:
            if worker.ready.memory <= max_memory:
                return "memory"
            _warn_of_low_limit(worker, worker.ready.memory)  # its successor would be just as large
        return None

    async def _recycle_one(self, worker: WorkerHandle, reason: str) -> None:
        logger.info("%s has passed --max-worker-%s; replacing it.", worker, reason)
        try:
            [fresh] = await self._start([worker.number])
        except StartupError as error:
            logger.error("%s stays, as its successor did not start. %s", worker, error)
            await asyncio.sleep(_MAX_BACKOFF)
            return
        if worker in (serving := self.dispatcher.workers):
            self.totals["restarts", reason] += 1
            self.dispatcher.use([fresh if each is worker else each for each in serving])
        else:  # a crash or a reload has replaced it meanwhile, so the successor is not needed
            worker = fresh
        self._stop_worker(worker, restart=True)
        ends: list[asyncio.Future[Any]] = [worker.exited, worker.finishing_jobs]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)

    async def _watch(self) -> None:
        """Find workers that have stopped answering."""
        while True:
            await asyncio.sleep(_TICK)
            for worker in self.workers:
                worker.check()
            for worker in self.dispatcher.workers:
                # Ticks are counted instead of time, so workers are not blamed when the boss was suspended.
                before, worker.silence = worker.silence, worker.silence + _TICK
                # If every worker is slow, moving connections between them would let none pick any up.
                if worker.unresponsive or (worker.overdue and self.dispatcher.has_free_worker):
                    worker.stall()
                if (timeout := worker.ready.worker_timeout) and before <= timeout < worker.silence:
                    self._spawn(self._replace_hung(worker))

    async def _replace_hung(self, worker: WorkerHandle) -> None:
        worker.stall()
        stack, timeout = await worker.stack(), worker.ready.worker_timeout
        logger.error("%s has been blocked for %gs (--worker-timeout) at:\n%s", worker, timeout, stack)
        if self.settings.worker_type == "process":
            self._replace(worker, "hung")
            worker.kill()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _wait_for_start(worker: WorkerHandle, timeout: float) -> None:
    """Wait until it is ready, or raise `StartupError`. A `timeout` of 0 means no limit."""
    slow = min(timeout / 2 or _SLOW_START, _SLOW_START)
    await asyncio.wait([worker.started], timeout=slow)
    if not worker.started.done():
        logger.warning("%s is still starting after %gs: its import or its lifespan is slow.", worker, slow)
        await asyncio.wait([worker.started], timeout=timeout - slow if timeout else None)
    if not worker.started.done():
        where = await _startup_stack(worker)
        raise StartupError(f"{worker} did not start in {timeout:g}s (--startup-timeout). It was at:\n{where}")
    if error := worker.started.result():
        raise error


async def _startup_stack(worker: WorkerHandle) -> str:
    """Where a slow worker has got to.

    A lifespan that is awaiting is on no thread's stack, but a worker that is told to stop reports it.
    A worker that is blocked cannot answer, and then its thread's stack is the one that matters.
    """
    worker.link.write(Drain(restart=False))
    await asyncio.wait([worker.started], timeout=_STACK_REPLY_TIME)
    answer = worker.started.result() if worker.started.done() else None
    return (str(answer) if answer else await worker.stack()).rstrip()
