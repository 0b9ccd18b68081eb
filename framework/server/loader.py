"""Importing the user's application."""

import importlib
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from importlib import machinery
from operator import attrgetter

from framework.application import Application
from framework.asgi.types import takes_arguments
from framework.server.errors import StartupError
from framework.server.logs import claim_root_logger
from framework.server.settings import Settings
from framework.web.app import App

importing = ContextVar("importing", default=False)  # true while the app's module is being imported


def import_app(target: object, settings: Settings) -> Callable[[], Application]:
    """Import what `target` names as `module:attribute`. If `target` is not a string, it is that thing itself.

    The result is a function that gives the app. Each worker calls it on its running loop, so a `--factory`
    may start tasks. A wrong name raises `StartupError`. Errors in the app's own code are not caught.
    """
    for name, value in settings.file_variables().items():
        os.environ.setdefault(name, value)
    token = importing.set(True)
    try:
        found = _import(target) if isinstance(target, str) else target
    finally:
        importing.reset(token)
    if not settings.factory:
        app = _as_application(found, target)
        return lambda: app
    if not takes_arguments(found, 0):
        raise StartupError(f"With --factory, {target!r} must be a function that takes no arguments.")
    return lambda: _as_application(found(), target)


def _as_application(app: object, target: object) -> Application:
    if isinstance(app, Application) and not isinstance(app, type):
        claim_root_logger()  # an ASGI application keeps it, as on uvicorn, and may configure it later
        return app
    from framework.asgi.application import AsgiApplication

    if takes_arguments(app, 3):
        return AsgiApplication(app)
    if takes_arguments(app, 2):
        advice = "If it is a WSGI application, wrap it in asgiref's WsgiToAsgi."
    elif takes_arguments(app, 0):
        advice = "If it makes the app, add --factory."
    else:
        advice = "Name an App, or what is called with (scope, receive, send)."
    name = target.rpartition(":")[2] if isinstance(target, str) else target
    raise StartupError(f"{name!r} is not an App or an ASGI application but a {type(app).__name__}. {advice}")


def _import(target: str) -> object:
    module_name, _, attribute = target.partition(":")
    module_name, attribute = (
        module_name.removesuffix(".py").removeprefix("./").replace("/", "."),
        attribute or "app",
    )
    if not all(part.isidentifier() for part in module_name.replace("-", "_").split(".")):
        raise StartupError(f"{target!r} does not name an app. Write module:attribute, such as main:app.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise StartupError(f"There is no module {module_name!r} in {os.getcwd()} or on the path.") from None
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        others = [f"{module_name}:{name}" for name, value in vars(module).items() if isinstance(value, App)]
        advice = f"Did you mean {others[0]}?" if others else f"Add '{attribute} = framework.App()' to it."
        raise StartupError(f"In module {module_name!r}, {attribute!r} does not exist. {advice}") from None


class _FreshLoader(machinery.SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        if str(path).endswith(".pyc"):
            edited, cached = os.path.getmtime(self.path), os.path.getmtime(path)
            if cached < edited < int(cached) + 1:
                raise FileNotFoundError(path)
        return super().get_data(path)


def distrust_stale_bytecode() -> None:
    """Make imports ignore a .pyc file if its source was edited later within the same second.

    A .pyc records its source's size, and its time in whole seconds. Python would therefore miss a quick edit
    that keeps the size, and a reload would run the old code.
    """
    loaders = [
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_FreshLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ]
    sys.path_hooks.insert(-1, machinery.FileFinder.path_hook(*loaders))  # the last is Python's own
    sys.path_importer_cache.clear()
