"""Wrapping a user's handler as a function from a request to a response."""

import inspect
from collections.abc import Awaitable, Callable
from types import NoneType
from typing import TYPE_CHECKING, Any, TypeVar

from framework.http.errors import too_large
from framework.http.request import Request
from framework.http.responses import EncodedResult, Response
from framework.typed import Adapter
from framework.web.binding.markers import DependencyOverrides
from framework.web.binding.parameters import Arguments
from framework.web.binding.signatures import Signature, check_protocol
from framework.web.functions import in_handler_thread, is_async, name_of, waiting_work
from framework.web.route import WEBSOCKET, Endpoint, Route, naming_route
from framework.web.tasks import BackgroundTasks
from framework.websocket.handshake import check_handshake
from framework.websocket.websocket import WebSocket, serve_websocket

if TYPE_CHECKING:
    from framework.web.dependencies.routes import RouteInvoker

Result = TypeVar("Result")

_NOT_JSON = (str, bytes, Response, NoneType)


def http_endpoint(route: Route, overrides: DependencyOverrides) -> Endpoint:
    handler, status_code = route.handler, route.status_code
    status = status_code or 200

    def render(result: object) -> Response:
        if type(result) is not dict and isinstance(result, _NOT_JSON):
            if result is None:
                return EncodedResult(None, status_code or 204)
            return result if isinstance(result, Response) else EncodedResult(result, status)
        try:
            return EncodedResult(write_json(result), status, None, "application/json")
        except TypeError as error:
            error.add_note(f"It is in what {name_of(handler)} returned.")  # which is no longer on the stack
            raise

    with naming_route(route):
        signature = _signature(route)
        write_json = Adapter(signature.json_result).write_json
        call = encoding_result(handler, render)
        invoker = _invoker(route, signature, overrides)
        arguments = Arguments(signature)
    read, needed, read_body = arguments.read, arguments.needed, arguments.read_body
    on_loop = is_async(handler)

    async def endpoint(request: Request) -> Response:
        if request.head.length and request.head.length > request.body_limit:
            raise too_large(request.body_limit)
        if invoker:
            return await invoker.respond(request, call)
        values = read(request) if needed else {}
        if read_body:
            await read_body(request, values)
        return render(await handler(**values)) if on_loop else await call(**values)

    def threaded_endpoint(request: Request) -> Awaitable[Response]:
        waiting_work.set(request.work)
        return endpoint(request)

    return endpoint if on_loop or invoker else threaded_endpoint


def websocket_endpoint(route: Route, overrides: DependencyOverrides) -> Endpoint:
    handler = route.handler
    with naming_route(route):
        signature = _signature(route)
        if not (is_async(handler) or is_async(signature.function)):
            raise TypeError("a WebSocket's handler must be an async def")
        names = [name for name, cls in signature.given.items() if cls is WebSocket]
        if len(names) != 1:
            raise TypeError("it needs one parameter annotated as WebSocket")
        if Response in signature.given.values():
            raise TypeError("a WebSocket's handler sends no Response, so it cannot take one")
        invoker = _invoker(route, signature, overrides)
        arguments = Arguments(signature)

    async def endpoint(request: Request) -> Response:
        check_handshake(request)
        if invoker:
            return await serve_websocket(request, invoker.serve)
        values = arguments.read(request)
        return await serve_websocket(request, lambda ws: handler(**values, **{names[0]: ws}))

    return endpoint


def _signature(route: Route) -> Signature:
    signature = Signature(route.handler, route.names)
    if isinstance(signature.function, type):
        raise TypeError("a handler is a function, or an object with a __call__ method")
    check_protocol(signature, WEBSOCKET in route.methods)
    return signature


def _invoker(route: Route, signature: Signature, overrides: DependencyOverrides) -> "RouteInvoker | None":
    """`None` for a route that needs only its own arguments, and so pays nothing for dependencies."""
    takes_more = not {BackgroundTasks, Response}.isdisjoint(signature.given.values())
    if not (route.dependencies or signature.dependencies or takes_more):
        return None
    from framework.web.dependencies.routes import RouteInvoker

    return RouteInvoker(route, overrides)


def encoding_result(
    handler: Callable[..., Any], encode: Callable[[Any], Result]
) -> Callable[..., Awaitable[Result]]:
    """A coroutine function that calls `handler` and encodes its result.

    A plain `def` runs in a thread, and so does the encoding, since reading a row's attribute may be a query.
    """
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("it is a generator. Return one in a StreamingResponse or EventSourceResponse")

    async def on_loop(**values: Any) -> Result:
        return encode(await handler(**values))

    @in_handler_thread
    def run(values: dict[str, Any]) -> object:
        result = handler(**values)
        return result if inspect.isawaitable(result) else encode(result)

    async def in_thread(**values: Any) -> Result:
        result = await run(values=values)
        # A plain decorator around an `async def` returns a coroutine, which is still to run.
        return encode(await result) if inspect.isawaitable(result) else result

    return on_loop if is_async(handler) else in_thread
