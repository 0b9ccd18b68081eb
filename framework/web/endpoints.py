"""Wrapping a user's handler as a function from a request to a response."""

import inspect
from collections.abc import Awaitable, Callable
from types import NoneType
from typing import TYPE_CHECKING, Any

from framework.http.errors import too_large
from framework.http.request import Request
from framework.http.responses import JSONResponse, Response
from framework.typed.annotations import split
from framework.typed.output import Limit, limiter
from framework.web.binding.foreign import refuse_foreign
from framework.web.binding.markers import Overridable
from framework.web.binding.parameters import Arguments
from framework.web.binding.signatures import Signature, check_protocol
from framework.web.binding.tasks import BackgroundTasks
from framework.web.route import WEBSOCKET, Endpoint, Route, blaming
from framework.web.threads import awaitable, in_turn, is_async, name_of, waiting_exchange
from framework.websocket.handshake import check_handshake
from framework.websocket.websocket import WebSocket, serve_websocket

if TYPE_CHECKING:
    from framework.web.injection import Injection

_NOT_JSON = (str, bytes, Response, NoneType)


def http_endpoint(route: Route, app: Overridable) -> Endpoint:
    handler, status_code = route.handler, route.status_code
    with blaming(route):
        signature = _signature(route)
        call = as_async(handler, limiter(signature.returns))
        injection = _injection(route, signature, app)
        arguments = Arguments(signature)
    read, needed, read_body = arguments.read, arguments.needed, arguments.read_body
    status = status_code or 200

    def render(result: object) -> Response:
        if type(result) is not dict and isinstance(result, _NOT_JSON):
            if result is None:
                return Response(None, status_code or 204)
            return result if isinstance(result, Response) else Response(result, status)
        try:
            return JSONResponse(result, status)
        except TypeError as error:
            error.add_note(f"It is in what {name_of(handler)} returned.")  # which is no longer on the stack
            raise

    async def endpoint(request: Request) -> Response:
        if request.head.length and request.head.length > request.body_limit:
            raise too_large(request.body_limit)
        if injection:
            return await injection.respond(request, call, render)
        if read_body:
            values = read(request) if needed else {}
            await read_body(request, values)
            result = await call(**values)
        else:
            result = await (call(**read(request)) if needed else call())
        return Response(result, status) if type(result) is str else render(result)

    def threaded_endpoint(request: Request) -> Awaitable[Response]:
        waiting_exchange.set(request.exchange)
        return endpoint(request)

    return endpoint if is_async(handler) and not injection else threaded_endpoint


def websocket_endpoint(route: Route, app: Overridable) -> Endpoint:
    handler = route.handler
    with blaming(route):
        signature = _signature(route)
        if not (is_async(handler) or is_async(signature.function)):
            raise TypeError("a WebSocket's handler must be an async def")
        names = [name for name, cls in signature.given.items() if cls is WebSocket]
        if len(names) != 1:
            raise TypeError("it needs one parameter annotated as WebSocket")
        injection = _injection(route, signature, app)
        arguments = Arguments(signature)

    async def endpoint(request: Request) -> Response:
        check_handshake(request)
        if injection:
            return await serve_websocket(request, injection.serve)
        values = arguments.read(request)
        return await serve_websocket(request, lambda ws: handler(**values, **{names[0]: ws}))

    return endpoint


def _signature(route: Route) -> Signature:
    signature = Signature(route.handler, route.names)
    if isinstance(signature.function, type):
        raise TypeError("a handler is a function, or an object with a __call__ method")
    refuse_foreign(split(signature.returns)[0])
    check_protocol(signature, WEBSOCKET in route.methods)
    return signature


def _injection(route: Route, signature: Signature, app: Overridable) -> "Injection | None":
    if not (route.dependencies or signature.dependencies or BackgroundTasks in signature.given.values()):
        return None
    from framework.web.injection import Injection

    return Injection(route, app)


def as_async(handler: Callable[..., Any], limit: Limit | None) -> Callable[..., Awaitable[object]]:
    """A plain `def` runs in a thread, and so does the limiting of its result, which may query a database."""
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("it is a generator. Return one in a StreamingResponse or EventSourceResponse")

    def finish(result: object) -> object:
        return limit(result) if limit and not (result is None or isinstance(result, Response)) else result

    async def on_loop(**values: Any) -> object:
        return finish(await handler(**values))

    @in_turn
    @awaitable
    def run(values: dict[str, Any]) -> object:
        result = handler(**values)
        return result if inspect.isawaitable(result) else finish(result)

    async def in_thread(**values: Any) -> object:
        result = await run(values=values)
        return finish(await result) if inspect.isawaitable(result) else result  # from a plain decorator

    if is_async(handler):
        return on_loop if limit else handler
    return in_thread
