"""A thread that warns when code blocks the worker's event loop, and says which line it is on."""

import inspect
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType

from framework.loop import EventLoop
from framework.server.errors import is_framework_or_stdlib, is_library
from framework.server.logs import logger
from framework.web.route import Route

_LIMIT = 0.2
_INTERVAL = 0.05
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd")


class Watchdog(threading.Thread):
    """Keeps queueing a callback on the loop, and logs the loop's stack if one has not run within `_LIMIT`."""

    def __init__(self, loop: EventLoop, routes: Iterable[Route]) -> None:
        super().__init__(name="watchdog", daemon=True)
        self._loop = loop
        self._handlers = {getattr(inspect.unwrap(route.handler), "__code__", None) for route in routes}
        self._on_interrupt = signal.getsignal(signal.SIGINT)

    def run(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while True:
                answered = threading.Event()
                self._loop.call_soon_threadsafe(self._answer, answered)
                if not answered.wait(_LIMIT):
                    self._report(sys._current_frames()[self._loop.thread_id])
                    answered.wait()
                time.sleep(_INTERVAL)

    def _answer(self, answered: threading.Event) -> None:
        answered.set()
        # pdb leaves its own SIGINT handler in place after `continue`. Ctrl-C would then enter the debugger
        # instead of stopping the server, so ours is put back.
        if type(getattr(signal.getsignal(signal.SIGINT), "__self__", None)).__module__.startswith(_DEBUGGERS):
            signal.signal(signal.SIGINT, self._on_interrupt)

    def _report(self, innermost: FrameType) -> None:
        # The outermost frame is the worker's `python -c` command, which would pass for the user's code.
        stack = [frame for frame, _ in traceback.walk_stack(innermost)][:-1]
        frames = [frame for frame in stack if not is_framework_or_stdlib(frame.f_code.co_filename)]
        if not frames or any(frame.f_globals.get("__name__", "").startswith(_DEBUGGERS) for frame in stack):
            return
        culprit = next((frame for frame in frames if frame.f_code in self._handlers), frames[-1])
        place = next((frame for frame in frames if not is_library(frame.f_code.co_filename)), frames[0])
        logger.warning(
            "%s() has blocked the event loop for %gs, and every other connection is waiting. "
            "Await an async call instead, use asyncio.to_thread, or make the handler a plain def.\n%s",
            culprit.f_code.co_qualname,
            _LIMIT,
            traceback.format_stack(place, 1)[0].rstrip(),
        )
