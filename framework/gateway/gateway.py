"""Declaring a gateway's handlers, and reaching its users."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from msgspec import UNSET, Raw, UnsetType

from framework.gateway import operations
from framework.gateway.following import follow
from framework.gateway.handlers import Handler
from framework.gateway.inbox import DirectMessage, digest_secret
from framework.gateway.patterns import RoomPattern
from framework.gateway.registry import CallRoute, HandlerRegistry, RoomRoute
from framework.gateway.session import Session
from framework.gateway.wire import FOLLOW, SUBPROTOCOL
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.responses import Response
from framework.inspector.asking import list_all
from framework.inspector.report import DEFAULT_LIMIT, Listing, PeerInfo, Query
from framework.javascript import gateway_client
from framework.rooms.backplane import KEY_LIFE
from framework.rooms.limits import INTERNAL_PREFIX
from framework.rooms.options import HandlerRule, RoomOptions
from framework.rooms.room import Room
from framework.typed import Adapter, encode_json
from framework.web.app import App
from framework.web.binding.markers import Dependency, DependencyOverrides
from framework.web.functions import is_async, name_of
from framework.web.route import WEBSOCKET, Endpoint, Route, placeholders
from framework.web.router import as_guards
from framework.websocket.handshake import check_handshake
from framework.websocket.websocket import WebSocket, open_connection, serve_websocket

if TYPE_CHECKING:
    from framework.jobs.function import JobFunction
    from framework.typed.schemas import Schemas

Function = TypeVar("Function", bound=Callable[..., Any])

_INBOX_OPTIONS = RoomOptions(history=1000, ttl=KEY_LIFE, announce=False)


class Gateway:
    """`app.gateway(path)` makes one."""

    def __init__(
        self,
        app: App,
        translate: Callable[[Request, Exception], Awaitable[Exception]],
        path: str,
        max_calls: int,
        max_subscriptions: int,
    ) -> None:
        if placeholders(path):
            raise ValueError(f"A gateway's path has no parameters, unlike {path!r}. Send them as auth.")
        for name, limit in ("max_calls", max_calls), ("max_subscriptions", max_subscriptions):
            if not isinstance(limit, int) or limit < 1:
                raise ValueError(f"{name} is a number, 1 or more, not {limit!r}.")
        self._app = app
        self._guards: tuple[Dependency, ...] = ()  # from App(dependencies=)
        self.handlers = HandlerRegistry(
            path=path,
            max_calls=max_calls,
            max_subscriptions=max_subscriptions,
            app=app,
            translate=translate,
            connect=Handler(_admit_anyone, "connect", (), app.overrides),
            follow=CallRoute(Handler(follow, FOLLOW, (), app.overrides), False, True, None, resumable=True),
        )
        app.rooms.rules.patterns = {f"{INTERNAL_PREFIX}*": _INBOX_OPTIONS} | app.rooms.rules.patterns
        app.add_route(
            Route(path, (WEBSOCKET,), self._serve, self._endpoint, "gateway", include_in_schema=False)
        )
        script = f"{path.rstrip('/')}/client.js"
        app.add_route(
            Route(script, ("GET",), _script, lambda *_: _script, "client.js", include_in_schema=False)
        )

    def connect(self, function: Function) -> Function:
        """Run `function` on every connection, with the client's `auth` as its arguments.

        An `HTTPException` refuses the client, which is told why.
        """
        if (other := self.handlers.connect.function) is not _admit_anyone:
            raise ValueError(f"{name_of(other)} already handles this gateway's connections.")
        self.handlers.connect = _single(Handler(function, "connect", self._guards, self._app.overrides))
        return function

    def room(
        self,
        pattern: str,
        *,
        events: Any = Any,
        job: "JobFunction | None" = None,
        dependencies: Iterable[Dependency] = (),
        history: int | UnsetType = UNSET,
        ttl: float | UnsetType = UNSET,
        leave_grace: float | UnsetType = UNSET,
        announce: bool | UnsetType = UNSET,
    ) -> Callable[[Function], Function]:
        """Decide who may subscribe to the rooms that match. The handler joins, and returns the room's state.

        `events` is the type of what is published there. It limits each message as an annotation limits a
        result. `job` is the `@app.job` that runs in these rooms, and gives the clients the type of its items.
        The other options are those of `RoomOptions`, and come before any from `App(rooms=)`.
        """
        options = RoomOptions(history=history, ttl=ttl, leave_grace=leave_grace, announce=announce)
        try:
            write_event = None if events is Any else Adapter(events).write_json
        except TypeError as error:
            raise TypeError(f"events= cannot describe the messages of {pattern!r}: {error}.") from None
        parsed, rooms = RoomPattern(pattern), self.handlers.rooms

        def register(function: Function) -> Function:
            for other in rooms:
                if other.pattern.shape == parsed.shape:
                    raise ValueError(f"{name_of(other.handler.function)} already handles {pattern!r}.")
            handler = _single(
                Handler(function, pattern, as_guards(dependencies), self._app.overrides, parsed.names)
            )
            if not is_async(function):
                raise TypeError(f"{name_of(function)} has to await room.join, so it must be an async def.")
            rooms.append(RoomRoute(handler, parsed, events, job))
            rooms.sort(key=lambda route: route.pattern.rank)
            self._app.rooms.add_handler(HandlerRule(parsed.regex, parsed.rank, options), write_event)
            return function

        return register

    @overload
    def call(self, function: Function, /) -> Function: ...

    @overload
    def call(
        self,
        name: str = ...,
        /,
        *,
        idempotent: bool = ...,
        concurrent: bool = ...,
        rate: tuple[int, float] | None = ...,
        dependencies: Iterable[Dependency] = ...,
    ) -> Callable[[Function], Function]: ...

    def call(
        self,
        name: Any = "",
        /,
        *,
        idempotent: bool = False,
        concurrent: bool = False,
        rate: tuple[int, float] | None = None,
        dependencies: Iterable[Dependency] = (),
    ) -> Any:
        """Let clients call a function by its name, or by `name`. An async generator is a stream.

        An `idempotent` one runs again, with the same `call.id`, if a connection broke before its answer.
        A `concurrent` one does not wait for the socket's other calls. `rate` is (calls, seconds) per user.
        """
        match rate:
            case (int(count), int(seconds) | float(seconds)) if count > 0 and seconds > 0:
                pass
            case _ if rate is not None:
                raise ValueError(f"rate is (calls, seconds), as in (10, 60), not {rate!r}.")

        def register(function: Function) -> Function:
            called = name if name and isinstance(name, str) else getattr(function, "__name__", None)
            if not called:
                raise TypeError(f'{function!r} has no name. Give it one, as in live.call("name").')
            if called.startswith("$"):
                raise ValueError(f"Names that begin with $ are the gateway's own. Rename {called!r}.")
            if other := self.handlers.calls.get(called):
                raise ValueError(f"{name_of(other.handler.function)} already handles the call {called!r}.")
            handler = Handler(
                function, called, as_guards(dependencies), self._app.overrides, idempotent=idempotent
            )
            self.handlers.calls[called] = CallRoute(
                handler, idempotent, concurrent or handler.is_stream, rate
            )
            return function

        return register if isinstance(name, str) else register(name)

    async def send(self, user_id: Any, data: Any, *, key: str | None = None, now: bool = False) -> None:
        """Send a JSON value to every socket of one user, on any host. The options are `room.publish`'s."""
        await self._inbox(user_id).publish(DirectMessage(1, Raw(encode_json(data))), key=key, now=now)

    async def disconnect(
        self,
        user_id: Any,
        reason: str = "You have been disconnected.",
        *,
        session: Any = None,
        now: bool = False,
    ) -> None:
        """Close every socket of one user, or with `session` only those that were identified with it.

        The clients get a 403 with `reason`, and do not reconnect.
        """
        message = DirectMessage(1, disconnect=str(reason), session=digest_secret(session))
        effect = self._inbox(user_id).prepare_publish(message)
        effect.revokes = True
        await effect.hold_or_apply(now)

    async def peers(self, user: Any = None, *, limit: int = DEFAULT_LIMIT) -> Listing[PeerInfo]:
        """This gateway's open sockets on every worker and host, or only those of one user.

        The list has at most `limit` of them, and its `truncated` says whether there are more.
        """
        query = Query(None if user is None else str(user), None, self.handlers.path, ("peers",), limit)
        return await list_all(self._app.rooms, query)

    def describe(self, schemas: "Schemas") -> object:
        from framework.gateway.schema.description import describe

        return describe(self.handlers, schemas)

    def _inbox(self, user_id: Any) -> Room:
        if user_id is None:
            raise TypeError("None is the id of no user. Call peer.identify in the connect handler.")
        return Room(self.handlers.inbox_name(user_id), self._app.rooms)

    def _endpoint(self, route: Route, overrides: DependencyOverrides) -> Endpoint:
        """The app's dependencies run with the connect handler, so an idle socket holds none of them open."""
        self._guards = route.dependencies
        self.handlers.connect = Handler(_admit_anyone, "connect", self._guards, overrides)

        def endpoint(request: Request) -> Awaitable[Response]:
            check_handshake(request)
            if SUBPROTOCOL not in request.headers.split("sec-websocket-protocol"):
                raise HTTPException(400, f"This is a gateway. Offer the subprotocol {SUBPROTOCOL}.")
            return serve_websocket(request, self._serve)

        return endpoint

    async def _serve(self, ws: WebSocket) -> None:
        await ws.accept(SUBPROTOCOL)
        if not (connection := await open_connection(ws)).outcome:
            session = Session(ws.request, connection, self.handlers, operations.prepare)
            connection.channel.pipeline.add_before("handler", "gateway", session.protocol)
            await ws.wait_closed()


async def _admit_anyone() -> None:
    pass


async def _script(request: Request) -> Response:
    return Response(gateway_client(), media_type="text/javascript", headers={"cache-control": "no-cache"})


def _single(handler: Handler) -> Handler:
    if handler.is_stream:
        raise TypeError(f"{name_of(handler.function)} is a generator, and only a call can be a stream.")
    return handler
