"""Wrapping a user's handler as a function from a request to a response."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from framework.http.body import too_large
from framework.http.request import Request
from framework.http.responses import JSONResponse, Response
from framework.web.parameters import Arguments
from framework.web.routing import Endpoint, name_of, placeholders
from framework.websocket.handshake import check_handshake
from framework.websocket.service import WebSocketService
from framework.websocket.websocket import WebSocket, serve_websocket


def to_response(result: object, status_code: int | None) -> Response:
    if isinstance(result, str | bytes):
        return Response(result, status_code or 200)
    if isinstance(result, Response):
        return result
    if result is None:
        return Response(None, status_code or 204)
    return JSONResponse(result, status_code or 200)


def http_endpoint(handler: Callable[..., Any], path: str, status_code: int | None) -> Endpoint:
    arguments = Arguments(handler, placeholders(path), None)
    call = handler if inspect.iscoroutinefunction(handler) else partial(asyncio.to_thread, handler)

    async def endpoint(request: Request) -> Response:
        if request.head.length and request.head.length > request.body_limit:
            raise too_large(request.body_limit)
        return to_response(
            await (call(**arguments.read(request)) if arguments.needed else call()), status_code
        )

    return endpoint


def websocket_endpoint(handler: Callable[..., Awaitable[object]], path: str) -> Endpoint:
    if not inspect.iscoroutinefunction(handler):
        raise TypeError(f"{name_of(handler)} serves a WebSocket, so it must be an async def.")
    arguments = Arguments(handler, placeholders(path), WebSocket)
    name = cast(str, arguments.supplied_name)

    async def endpoint(request: Request) -> Response:
        check_handshake(request)
        request.app.origins.check(request, cast(WebSocketService, request.service).allow_loopback_origins)
        values = arguments.read(request)
        return await serve_websocket(request, lambda ws: handler(**values, **{name: ws}))

    return endpoint
