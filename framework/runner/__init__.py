"""Running users' code: `work.py` says how, and `scheduler.py` and `abandoned.py` say when."""

from framework.overload import QUEUE_TIMEOUT
from framework.runner.work import BackgroundWork, Observer, Runner, Work, is_cancellation
from framework.threads import HANDLER_THREADS

Job = BackgroundWork  # until web/tasks.py uses the new name

__all__ = [
    "HANDLER_THREADS", "QUEUE_TIMEOUT", "BackgroundWork", "Job", "Observer",
    "Runner", "Work", "is_cancellation",
]  # fmt: skip
