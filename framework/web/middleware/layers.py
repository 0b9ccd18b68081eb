"""Middleware and exception handlers, composed around each endpoint when they are registered."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.request import Request
from framework.http.responses import JSONResponse, Response, StreamingResponse, error_response
from framework.web.functions import call_any, is_async, name_of
from framework.web.route import Endpoint, Middleware


class Layers:
    """An app's middleware and exception handlers. If it has neither, endpoints are not wrapped at all."""

    def __init__(self) -> None:
        self._middleware: list[Middleware] = []
        self._handlers: dict[type[Exception] | int, Callable[..., Any]] = {}

    @property
    def empty(self) -> bool:
        return not (self._middleware or self._handlers)

    def add_middleware(self, function: Middleware) -> None:
        self._middleware.append(check_middleware(function))

    def add_exception_handler(self, kind: type[Exception] | int, handler: Callable[..., Any]) -> None:
        if other := self._handlers.get(kind):
            raise ValueError(f"{name_of(other)} already handles {getattr(kind, '__name__', kind)}.")
        check_arguments(handler, "request", "error")
        self._handlers[kind] = handler

    def wrap(self, endpoint: Endpoint, inner: Sequence[Middleware] = ()) -> Endpoint:
        """`inner` is the middleware of the endpoint's routers."""
        if self.empty and not inner:
            return endpoint
        endpoint = partial(self._call, endpoint, ())
        for function in reversed([*self._middleware, *inner]):
            endpoint = partial(self._call, function, (endpoint,))
        return endpoint

    async def _call(
        self, function: Callable[..., Awaitable[object]], rest: tuple[Endpoint, ...], request: Request
    ) -> Response:
        """Calls a middleware or an endpoint, and turns an error into a response if a handler takes it."""
        try:
            return await _finish(await function(request, *rest), function, request)
        except Exception as error:
            handler, catch_all = self._handler_for(error)
            # A handler that has failed is not given its own error by each layer further out.
            if handler and handler not in request.failed_handlers:
                if catch_all:  # a handler for `Exception` or 500 answers a crash, which is still reported
                    request.work.report(error)
                return await _handle(handler, request, error)
            if isinstance(error, HTTPException):
                return error_response(error)
            raise

    async def translate(self, request: Request, error: Exception) -> Exception:
        """Turns an exception handler's response to `error` into an `HTTPException`, for a gateway's call."""
        handler, catch_all = self._handler_for(error)
        if not handler or catch_all or isinstance(error, HTTPException):
            return error
        response = await _finish(await call_any(handler, request, error), handler, request)
        detail = (
            response.content if isinstance(response, JSONResponse) else response.body.decode(errors="replace")
        )
        if isinstance(detail, Mapping):
            detail = detail.get("detail", detail)
        return HTTPException(response.status_code, detail, response.headers)

    def _handler_for(self, error: Exception) -> tuple[Callable[..., Any] | None, bool]:
        """The handler, and whether it is only the catch-all."""
        handlers = self._handlers
        if isinstance(error, ClientDisconnect):
            return handlers.get(ClientDisconnect), False
        if isinstance(error, HTTPException) and error.status_code in handlers:
            return handlers[error.status_code], False
        for kind in type(error).__mro__:
            if kind in handlers and kind is not Exception:
                return handlers[kind], False
        if isinstance(error, HTTPException):
            return None, False
        return handlers.get(Exception) or handlers.get(500), True


async def _handle(handler: Callable[..., Any], request: Request, error: Exception) -> Response:
    try:
        response = await _finish(await call_any(handler, request, error), handler, request)
    except HTTPException as translation:
        return error_response(translation)
    except Exception:
        request.failed_handlers += (handler,)
        raise
    if isinstance(error, HTTPException) and error.status_code == response.status_code:
        for name, value in (error.headers or {}).items():  # such as the Allow that a 405 must have
            response.headers.setdefault(name, value)
    return response


async def _finish(result: object, function: Callable[..., Any], request: Request) -> Response:
    """Checks that `result` is a response, and returns a copy that is ready for middleware to change.

    A handler may return the same object for every request. Without the copy, a cookie that middleware set for
    one user would be sent to the others.
    """
    if not isinstance(result, Response):
        what = "a coroutine: an await is missing" if inspect.iscoroutine(result) else f"{result!r:.60}"
        raise TypeError(f"{name_of(function)} must return a Response, not {what}.")
    response = result.copy()
    return await response.prepare(request) if isinstance(response, StreamingResponse) else response


def vary(response: Response, name: str) -> None:
    """Tell caches that the response depends on the request header `name`."""
    if not response.headers.has_token("vary", name):
        response.headers["vary"] = ", ".join([*response.headers.split("vary"), name])


def check_middleware(function: Middleware) -> Middleware:
    if isinstance(function, type):
        raise TypeError(f"Middleware is a function or an instance: write {function.__name__}(...).")
    if not callable(function):
        raise TypeError(
            f"Middleware is a function, not {function!r}. Write @app.middleware with no argument."
        )
    if not is_async(function):
        raise TypeError(f"{name_of(function)} is middleware, so it must be an async def.")
    check_arguments(function, "request", "call_next")
    return function


def check_observer(function: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(function, type):
        raise TypeError(f"An observer is a function or an instance: write {function.__name__}().")
    if not (callable(function) and any(map(inspect.isasyncgenfunction, (function, type(function).__call__)))):
        raise TypeError(f"The observer {name_of(function)} must be an async def with a yield in it.")
    check_arguments(function, "work")
    return function


def check_arguments(function: Callable[..., Any], *names: str) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise TypeError(f"{name_of(function)} must take ({', '.join(names)}).") from None
