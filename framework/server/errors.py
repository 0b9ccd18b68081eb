"""`StartupError`, and tracebacks that are trimmed to the user's own code."""

import os
from itertools import dropwhile
from traceback import TracebackException

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_IMPORTLIB = "<frozen importlib"


class StartupError(Exception):
    """The server cannot start. The message is for the person who ran it, and says what to do."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details  # under `framework dev`, the traceback as HTML if the app's code raised


def describe_failure(error: BaseException) -> str:
    """One line for a mistake we understand, and the traceback for an error in the user's code."""
    if isinstance(error, StartupError):
        return str(error)
    return "The app failed to start.\n" + "".join(users_traceback(error).format()).rstrip()


def users_traceback(error: BaseException) -> TracebackException:
    """The traceback of `error`, trimmed to what concerns the user.

    The frames before the user's first, our frames after the user's last, and those of `importlib` are left
    out. If no frame is the user's, the bug is ours and all are kept. A `SyntaxError` is the exception: it
    names its own file and line.
    """
    summary = TracebackException.from_exception(error)
    frames = list(dropwhile(lambda frame: is_framework_or_stdlib(frame.filename), summary.stack))
    while frames and frames[-1].filename.startswith((_PACKAGE, _IMPORTLIB)):
        frames.pop()
    if frames or isinstance(error, SyntaxError):
        summary.stack[:] = [frame for frame in frames if not frame.filename.startswith(_IMPORTLIB)]
    return summary


def is_framework_or_stdlib(filename: str) -> bool:
    """Whether a file is ours or the standard library's."""
    standard = filename.startswith(_STANDARD_LIBRARY) and "-packages" not in filename
    return standard or filename.startswith((_PACKAGE, "<frozen "))


def is_library(filename: str) -> bool:
    """Whether a file is ours, the standard library's or an installed package's, rather than the user's."""
    return is_framework_or_stdlib(filename) or "-packages" + os.sep in filename
