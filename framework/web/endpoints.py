"""Wrapping a user's handler as a function from a request to a response."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from framework.http.errors import too_large
from framework.http.request import Request
from framework.http.responses import JSONResponse, Response
from framework.web.binding.output import Limit, limiter
from framework.web.binding.parameters import Arguments
from framework.web.binding.signatures import Signature
from framework.web.route import Endpoint, name_of, placeholders
from framework.web.threads import awaitable, is_async
from framework.websocket.handshake import check_handshake
from framework.websocket.websocket import serve_websocket


def to_response(result: object, status_code: int | None) -> Response:
    if isinstance(result, (str, bytes)):
        return Response(result, status_code or 200)
    if isinstance(result, Response):
        return result
    if result is None:
        return Response(None, status_code or 204)
    return JSONResponse(result, status_code or 200)


def http_endpoint(handler: Callable[..., Any], path: str, status_code: int | None) -> Endpoint:
    with _blaming(handler, path):
        signature = Signature(handler, placeholders(path))
        if signature.websockets:
            raise TypeError("it takes a WebSocket, so register it with @app.websocket")
        arguments = Arguments(signature)
        call = _as_async(handler, limiter(signature.returns))
    read, needed, need_body = arguments.read, arguments.needed, arguments.need_body
    status = status_code or 200

    async def endpoint(request: Request) -> Response:
        if request.head.length and request.head.length > request.body_limit:
            raise too_large(request.body_limit)
        if needed:
            values = read(request)
            if need_body:
                await arguments.read_body(request, values)
            result = await call(**values)
        else:
            result = await call()
        try:
            if type(result) is str:  # the two commonest results skip a call
                return Response(result, status)
            return JSONResponse(result, status) if type(result) is dict else to_response(result, status_code)
        except TypeError as error:
            error.add_note(f"It is in what {name_of(handler)} returned.")  # which is no longer on the stack
            raise

    return endpoint


def websocket_endpoint(handler: Callable[..., Awaitable[object]], path: str) -> Endpoint:
    with _blaming(handler, path):
        signature = Signature(handler, placeholders(path))
        if not (is_async(handler) or is_async(signature.function)):
            raise TypeError("a WebSocket's handler must be an async def")
        if len(signature.websockets) != 1:
            raise TypeError("it needs one parameter annotated as WebSocket")
        if bodies := signature.at("body") + signature.at("form"):
            raise TypeError(f"a WebSocket has no body for {bodies[0].name!r}. Use ws.receive_json(type)")
        arguments = Arguments(signature)
    (name,) = signature.websockets

    async def endpoint(request: Request) -> Response:
        check_handshake(request)
        values = arguments.read(request)
        return await serve_websocket(request, lambda ws: handler(**values, **{name: ws}))

    return endpoint


def _as_async(handler: Callable[..., Any], limit: Limit | None) -> Callable[..., Awaitable[object]]:
    """A plain `def` runs in a thread, and so does the limiting of its result, which may query a database."""
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("it is a generator. Return one in a StreamingResponse or EventSourceResponse")

    def finish(result: object) -> object:
        return limit(result) if limit and not (result is None or isinstance(result, Response)) else result

    async def on_loop(**values: Any) -> object:
        return finish(await handler(**values))

    @awaitable
    def run(values: dict[str, Any]) -> object:
        result = handler(**values)
        return result if inspect.isawaitable(result) else finish(result)

    async def in_thread(**values: Any) -> object:
        result = await run(values)
        return finish(await result) if inspect.isawaitable(result) else result  # from a plain decorator

    if is_async(handler):
        return on_loop if limit else handler
    return in_thread


@contextmanager
def _blaming(handler: Callable[..., Any], path: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, NameError) as error:
        raise TypeError(f"{name_of(handler)} cannot serve {path}: {error}.") from None
