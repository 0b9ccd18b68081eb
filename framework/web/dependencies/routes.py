"""Serving a route that has dependencies, background tasks or a `Response` parameter."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from framework.http.errors import ClientDisconnect
from framework.http.request import Request
from framework.http.responses import EncodedResult, Response, StreamingResponse, check_status
from framework.web.binding.markers import DependencyOverrides, Overrides
from framework.web.binding.parameters import Arguments, both_need_the_body
from framework.web.binding.signatures import Signature, check_protocol
from framework.web.dependencies.graph import Graph, naming_dependency
from framework.web.dependencies.invoker import Invoker
from framework.web.route import WEBSOCKET, Route
from framework.web.tasks import BackgroundTasks
from framework.websocket.websocket import WebSocket


class ResponseParameter(Response):
    """What a `response: Response` parameter is given. It collects changes for the response that is sent."""

    def __init__(self) -> None:
        super().__init__()
        self.status_code = 0  # until somebody sets it

    def apply_to(self, response: Response) -> Response:
        """A response that the handler made itself keeps its status and headers, and gains any others."""
        if response is self:
            response = EncodedResult(self.body, media_type=self.media_type)
        response = response.copy()  # a handler may return one response to everybody
        if type(response) is EncodedResult:
            response.status_code = check_status(self.status_code or response.status_code)
            if "content-type" in self.headers:
                response.headers.pop("content-type", None)
        kept = set(response.headers) - {"set-cookie"}
        response.headers.raw += [field for field in self.headers.raw if field[0].decode() not in kept]
        return response


def graph_of(route: Route, overrides: Overrides | None = None) -> Graph:
    return Graph(route.handler, route.dependencies, partial(Signature, path_names=route.names), overrides)


class RouteInvoker:
    def __init__(self, route: Route, overrides: DependencyOverrides) -> None:
        self._handler = route.handler
        self._current = overrides.following(partial(_invoker, route))

    async def respond(self, request: Request, handler: Callable[..., Awaitable[Response]]) -> Response:
        invoker = self._current()
        changes = ResponseParameter() if Response in invoker.given else None
        given: dict[type, Any] = {Response: changes} if changes else {}
        if invoker.yields:
            handler = partial(_prepared, request, handler)
        try:
            response = await invoker.invoke(
                request.work, request, given, handler, keep_open=partial(_keep_open, request)
            )
        except BaseException:  # middleware may turn it into a response, and then the work would not know
            if tasks := given.get(BackgroundTasks):
                tasks.tasks.clear()
            raise
        return changes.apply_to(response) if changes else response

    async def serve(self, ws: WebSocket) -> None:
        """Dependencies open and close in the socket's own task, as its context and task groups require."""
        given: dict[type, object] = {WebSocket: ws, Response: ResponseParameter()}
        await self._current().invoke(ws.request.work, ws.request, given, self._handler)


async def _prepared(
    request: Request, handler: Callable[..., Awaitable[Response]], /, **values: object
) -> Response:
    """A file is opened before the commit, so a missing one rolls back and a small one is no stream at all."""
    response = await handler(**values)
    return await response.prepare(request) if isinstance(response, StreamingResponse) else response


def _keep_open(request: Request, response: Response) -> AsyncExitStack | None:
    """The responder closes the stack if the stream reaches its end. Any other outcome is a failure."""
    if not response.streamed:
        return None
    stack = request.stream_dependencies = request.stream_dependencies or AsyncExitStack()

    async def fail(kind: object, error: BaseException | None, traceback: object) -> None:
        failure = ClientDisconnect("The response was cut short before its end.") if error is None else error
        try:
            await stack.__aexit__(type(failure), failure, failure.__traceback__)
        except BaseException as raised:
            if raised is not failure:
                raise

    request.work.exits.push_async_exit(fail)
    return stack


def _invoker(route: Route, overrides: Overrides) -> Invoker[Request]:
    graph, is_websocket = graph_of(route, overrides), WEBSOCKET in route.methods
    for node in graph.nodes[:-1]:
        with naming_dependency(node.call):
            check_protocol(node.signature, is_websocket)
    receive = _body_receiver([node.signature for node in graph.nodes])
    return Invoker(graph, partial(Arguments, claimed=defaultdict(set)), receive, not is_websocket)


def _body_receiver(signatures: list[Signature]) -> Callable[[Request], Awaitable[object]] | None:
    """A route's functions share its body: all take form fields, or they take bytes and one JSON parameter."""
    forms = [each for signature in signatures for each in signature.at("form")]
    bodies = [each for signature in signatures for each in signature.at("body")]
    if forms and bodies:
        raise both_need_the_body(bodies[0], forms[0])
    if len(documents := list({each.name: each for each in bodies if not each.is_raw}.values())) > 1:
        raise both_need_the_body(documents[0], documents[1])
    return Request.form if forms else Request.body if bodies else None
