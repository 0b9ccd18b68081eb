"""Refusing FastAPI's markers and classes. Ignored, a `Depends(guard)` of theirs would never run its guard."""

import inspect
from collections.abc import Iterable

_OURS = {
    *("BackgroundTasks", "Body", "Cookie", "Depends", "Form", "Header"),
    *("Path", "Query", "Request", "Response", "UploadFile", "WebSocket"),
}
_INSTEAD = {
    "APIRouter": "Use `from framework import Router`, or mount the FastAPI app that includes it",
    "FastAPI": "Serve it with app.mount(path, it)",
    "File": "Annotate the parameter as UploadFile, with `from framework import UploadFile`",
    "HTTPConnection": "Use `from framework import Request`, which a WebSocket route is given too",
    "OAuth2PasswordRequestForm": "Take a class of your own, with `from framework import Form`",
    "Security": "Use `from framework import Depends`",
    "SecurityBase": "Use `from framework import Bearer`, or its Header, Cookie or Query for an API key",
}


def refuse_foreign(values: Iterable[object]) -> None:
    """Raises `TypeError` for a function, class, subclass or instance from FastAPI or Starlette."""
    for value in values:
        cls = value if isinstance(value, type) else type(value)
        lineage = [value] if inspect.isfunction(value) else cls.__mro__
        if theirs := [each.__name__ for each in lineage if _is_theirs(each)]:
            advice = next(filter(None, map(_advice, theirs)), "Import Depends and the markers from framework")
            raise TypeError(f"{theirs[0]} is FastAPI's, and does not work here. {advice}")


def _is_theirs(definition: object) -> bool:
    return str(definition.__module__).partition(".")[0] in ("fastapi", "starlette")


def _advice(name: str) -> str | None:
    return f"Use `from framework import {name}`" if name in _OURS else _INSTEAD.get(name)
