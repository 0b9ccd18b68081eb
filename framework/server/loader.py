"""Importing the user's application."""

import importlib
import os
import sys
import traceback
from contextvars import ContextVar

from framework.server.errors import StartupError
from framework.web.app import App

importing = ContextVar("importing", default=False)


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
    return "The app failed to start.\n" + "".join(traceback.format_exception(error)).rstrip()
