"""Running users' code: `work.py` says how, and `scheduler.py` and `abandoned.py` say when."""

from framework.runner.work import MAX_JOBS, BackgroundWork, Observer, Runner, Work, is_cancellation

__all__ = ["MAX_JOBS", "BackgroundWork", "Observer", "Runner", "Work", "is_cancellation"]
