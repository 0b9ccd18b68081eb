"""Waiting for new workers to be ready, and saying where one is if it takes too long."""

import asyncio
from collections.abc import Sequence

from framework.server.boss.handle import WorkerHandle
from framework.server.errors import StartupError
from framework.server.ipc.link import Overdue
from framework.server.logs import logger

_WARNING_TIME = 15.0
_ANSWER_TIME = 0.5


async def wait_for_start(workers: Sequence[WorkerHandle], timeout: float) -> None:
    """Raises the `StartupError` of the first that fails. A `timeout` of 0 is none."""
    warning_time = min(timeout / 2 or _WARNING_TIME, _WARNING_TIME)
    if not (slow := await _slow_after(workers, warning_time)):
        return
    logger.warning("%s is still starting after %gs: its import or its lifespan is slow.", slow, warning_time)
    if slow := await _slow_after(workers, timeout - warning_time if timeout else None):
        where = await _whereabouts(slow)
        raise StartupError(
            f"{slow} did not start within {timeout:g}s (--startup-timeout). It was at:\n{where}"
        )


async def _slow_after(workers: Sequence[WorkerHandle], seconds: float | None) -> WorkerHandle | None:
    try:
        for started in asyncio.as_completed([worker.started for worker in workers], timeout=seconds):
            if error := await started:
                raise error
    except TimeoutError:
        pass
    return next((worker for worker in workers if not worker.started.done() or worker.started.result()), None)


async def _whereabouts(worker: WorkerHandle) -> str:
    """A lifespan that waits is on no thread's stack, so the worker is asked. A blocked one cannot answer."""
    worker.send(Overdue())
    await asyncio.wait([worker.started], timeout=_ANSWER_TIME)
    answer = worker.started.result() if worker.started.done() else None
    return (str(answer) if answer else await worker.stack()).rstrip()
