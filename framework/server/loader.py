"""Importing the user's application."""

import importlib
import os
import sys
from contextvars import ContextVar
from importlib import machinery
from itertools import dropwhile
from traceback import TracebackException

from framework.server.errors import StartupError
from framework.web.app import App

importing = ContextVar("importing", default=False)

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_IMPORTLIB = "<frozen importlib"


def load_app(target: str) -> App:
    """Import `module:attribute`. A wrong name is a `StartupError`; the module's own errors pass through."""
    module_name, _, attribute = target.partition(":")
    module_name, attribute = (
        module_name.removesuffix(".py").removeprefix("./").replace("/", "."),
        attribute or "app",
    )
    if not all(part.isidentifier() for part in module_name.replace("-", "_").split(".")):
        raise StartupError(f"{target!r} does not name an app. Write module:attribute, such as main:app.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    token = importing.set(True)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise StartupError(f"There is no module {module_name!r} in {os.getcwd()} or on the path.") from None
    finally:
        importing.reset(token)
    if isinstance(app := getattr(module, attribute, None), App):
        return app
    problem = "is not an App" if hasattr(module, attribute) else "does not exist"
    others = [f"{module_name}:{name}" for name, value in vars(module).items() if isinstance(value, App)]
    advice = f"Did you mean {others[0]}?" if others else f"Add '{attribute} = framework.App()' to it."
    raise StartupError(f"In module {module_name!r}, {attribute!r} {problem}. {advice}")


def describe_failure(error: BaseException) -> str:
    """One line for a mistake we understand, and the traceback for an error in the user's code."""
    if isinstance(error, StartupError):
        return str(error)
    return "The app failed to start.\n" + "".join(users_traceback(error).format()).rstrip()


def users_traceback(error: BaseException) -> TracebackException:
    """Without the frames that led to the user's code, those of imports, and ours after the user's last.

    If no frame is the user's, the fault is ours and all are kept. A `SyntaxError` needs none.
    """
    summary = TracebackException.from_exception(error)
    frames = list(dropwhile(lambda frame: is_machinery(frame.filename), summary.stack))
    while frames and frames[-1].filename.startswith((_PACKAGE, _IMPORTLIB)):
        frames.pop()
    if frames or isinstance(error, SyntaxError):
        summary.stack[:] = [frame for frame in frames if not frame.filename.startswith(_IMPORTLIB)]
    return summary


def is_machinery(filename: str) -> bool:
    """Whether a file is ours or the standard library's."""
    standard = filename.startswith(_STANDARD_LIBRARY) and "-packages" not in filename
    return standard or filename.startswith((_PACKAGE, "<frozen "))


def is_library(filename: str) -> bool:
    return is_machinery(filename) or "-packages" + os.sep in filename


class _FreshLoader(machinery.SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        if str(path).endswith(".pyc"):
            edited, cached = os.path.getmtime(self.path), os.path.getmtime(path)
            if cached < edited < int(cached) + 1:
                raise FileNotFoundError(path)
        return super().get_data(path)


def distrust_stale_bytecode() -> None:
    """A .pyc records its source's time in whole seconds, so it hides an edit of the same size and second."""
    loaders = [
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_FreshLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ]
    sys.path_hooks.insert(-1, machinery.FileFinder.path_hook(*loaders))  # the last is Python's own
    sys.path_importer_cache.clear()
