"""When a worker that is serving well is due to be replaced."""

from framework.server.boss.handle import WorkerHandle
from framework.server.logs import logger
from framework.server.settings import Settings
from framework.throttle import ThrottledWarning

_warn_of_low_limit = ThrottledWarning(
    logger, "%s took %d bytes just to start, so it cannot keep to --max-worker-memory. Raise the limit."
)


def why_replace(worker: WorkerHandle, settings: Settings) -> str | None:
    if settings.max_worker_age and worker.loop.time() - worker.born > settings.max_worker_age:
        return "age"
    if settings.max_worker_memory and worker.memory > settings.max_worker_memory:
        if worker.first_memory <= settings.max_worker_memory:
            return "memory"
        _warn_of_low_limit(worker, worker.first_memory)  # its successor would be no better
    return None
