"""Serving a request or a socket with dependencies and background tasks. Other routes never come here."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from framework.http.request import Request
from framework.http.responses import Response
from framework.web.binding.graph import Graph, Overrides, blaming_dependency, following_overrides
from framework.web.binding.markers import Overridable
from framework.web.binding.parameters import Arguments, both_need_the_body, is_raw
from framework.web.binding.resolver import NO_EXITS, Exits, Resolver
from framework.web.binding.signatures import Signature, check_protocol
from framework.web.binding.tasks import BackgroundTasks, run_after
from framework.web.route import WEBSOCKET, Route
from framework.websocket.websocket import WebSocket


def graph_of(route: Route, overrides: Overrides | None = None) -> Graph:
    return Graph(route.handler, route.dependencies, partial(Signature, path_names=route.names), overrides)


class Injection:
    def __init__(self, route: Route, app: Overridable) -> None:
        self._handler = route.handler
        self._resolver = following_overrides(app, partial(_resolver, route))

    async def respond(
        self, request: Request, call: Callable[..., Awaitable[object]], render: Callable[[object], Response]
    ) -> Response:
        """The result is rendered while the dependencies are open, since that may load a row's attributes.

        They close before a whole response is sent, so that a failed commit can still be a 500. Only those of
        a stream move to the work's exits.
        """
        resolver, kept = self._resolver(), None
        tasks = BackgroundTasks() if BackgroundTasks in resolver.given else None
        given: dict[type, object] = {BackgroundTasks: tasks} if tasks else {}
        if resolver.needs_exits:
            async with AsyncExitStack() as lasting:
                async with AsyncExitStack() as brief:
                    values = await resolver.arguments(request, given, Exits(brief, lasting))
                    response = render(await call(**values))
                kept = lasting.pop_all() if response.streamed else None
        else:
            response = render(await call(**await resolver.arguments(request, given, NO_EXITS)))
        if tasks:
            run_after(request.work, tasks)
        if kept:
            request.work.exits.push_async_exit(kept)
        return response

    async def serve(self, ws: WebSocket) -> None:
        """Dependencies open and close in the socket's own task, as its context and task groups require."""
        resolver = self._resolver()
        given: dict[type, object] = {WebSocket: ws}
        if BackgroundTasks in resolver.given:
            given[BackgroundTasks] = tasks = BackgroundTasks()
            run_after(ws.request.work, tasks)
        async with AsyncExitStack() as exits:
            await self._handler(**await resolver.arguments(ws.request, given, Exits(exits, exits)))


def _resolver(route: Route, overrides: Overrides) -> Resolver[Request]:
    graph = graph_of(route, overrides)
    for node in graph.nodes[:-1]:
        with blaming_dependency(node.call):
            check_protocol(node.signature, WEBSOCKET in route.methods)
    receive = _receiver([node.signature for node in graph.nodes])
    return Resolver(graph, partial(Arguments, claimed=defaultdict(set)), receive)


def _receiver(signatures: list[Signature]) -> Callable[[Request], Awaitable[object]] | None:
    """How the body is received. Functions share it: all as a form, or as bytes and one JSON parameter."""
    forms = [each for signature in signatures for each in signature.at("form")]
    bodies = [each for signature in signatures for each in signature.at("body")]
    if forms and bodies:
        raise both_need_the_body(bodies[0], forms[0])
    if len(documents := list({each.name: each for each in bodies if not is_raw(each)}.values())) > 1:
        raise both_need_the_body(documents[0], documents[1])
    return Request.form if forms else Request.body if bodies else None
