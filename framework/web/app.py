"""`App`: the routes, with their middleware, mounts, rooms, lifespan and background tasks."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from framework.application import PipelineHook
from framework.asgi.types import AsgiApp
from framework.http.errors import HTTPException
from framework.http.forwarded import configured_root_path
from framework.http.request import Request
from framework.http.responses import RedirectResponse, Response
from framework.http.url import decode_path
from framework.rooms.backplane import HISTORY_SIZE, Backplane
from framework.rooms.limits import INTERNAL_PREFIX, check_public_name
from framework.rooms.options import RoomOptions
from framework.rooms.registry import RoomRegistry, redis_backplane
from framework.rooms.room import Room
from framework.runner import Observer, Runner
from framework.web.background import ReadinessCheck, WorkerTask, running_in_background
from framework.web.binding.markers import Dependency, DependencyOverrides
from framework.web.endpoints import http_endpoint
from framework.web.functions import name_of
from framework.web.middleware.layers import Layers, check_arguments, check_observer
from framework.web.openapi.routes import add_docs
from framework.web.origins import OriginPolicy
from framework.web.route import ANY, WEBSOCKET, Endpoint, Middleware, Route, is_safe_subpath
from framework.web.route_table import RouteTable
from framework.web.router import Handler, Router, as_guards, as_prefix, check_body_size

if TYPE_CHECKING:
    from framework.asgi.mount import Mount
    from framework.gateway.gateway import Gateway
    from framework.inspector.report import Listing, RoomInfo
    from framework.jobs.function import JobFunction, Jobs

AnyPipelineHook = TypeVar("AnyPipelineHook", bound=PipelineHook)
AnyObserver = TypeVar("AnyObserver", bound=Callable[..., AsyncIterator[object]])
AnyMiddleware = TypeVar("AnyMiddleware", bound=Middleware)


class App(Router):
    """`lifespan(app)` is an async context manager, entered once on each worker loop.

    `allow_origins` lists the other sites whose pages may open WebSockets here.
    `rooms` gives options to the rooms whose names match, as in `{"chat:*": RoomOptions(history=100)}`.
    `title` and `version` head `/openapi.json`. `docs=True` adds `/docs`, and `False` removes both.
    `dependencies` are called before the handler of everything that the app serves, which includes
    `/openapi.json`, `/docs` and mounted applications.
    """

    def __init__(
        self,
        *,
        title: str = "API",
        version: str = "0.1.0",
        docs: bool | None = None,
        lifespan: Callable[["App"], Any] | None = None,
        allow_origins: Iterable[str] = (),
        rooms: Mapping[str, RoomOptions] | None = None,
        dependencies: Iterable[Dependency] = (),
    ) -> None:
        super().__init__(dependencies=dependencies)
        self.overrides = DependencyOverrides()
        self._description: dict[str, Any] | None = None
        self.title, self.version, self.docs = title, version, docs
        self.origins = OriginPolicy(allow_origins)
        self.rooms = RoomRegistry(rooms or {})
        self.gateways: list[Gateway] = []
        self.jobs: Jobs | None = None
        # Each `Database` adds a function that stores or deletes the timer of a job that is to start later.
        self.timer_stores: list[Callable[[Any], Awaitable[None]]] = []
        self._background: list[WorkerTask] = []
        self._checks: list[ReadinessCheck] = []
        self._observers: list[Observer] = []
        # Parts such as a `Database`, which each worker starts before the lifespan and stops after it.
        self.services: list[Callable[[Runner], AbstractAsyncContextManager[object]]] = []
        self.pipeline_hooks: list[PipelineHook] = []
        # The server uses these values for settings that the user has not given. An `App` changes no default.
        self.setting_defaults: Mapping[str, object] = {}
        if lifespan and (inspect.iscoroutinefunction(lifespan) or inspect.isgeneratorfunction(lifespan)):
            raise TypeError(f"The lifespan {name_of(lifespan)} must be an async def with a yield in it.")
        if lifespan:
            check_arguments(lifespan, "app")
        self._lifespan = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
        self._table = RouteTable()
        self._named: dict[str, list[Route]] = {}
        self._layers = Layers()
        self._bare_endpoints: dict[Route, Endpoint] = {}  # without middleware, which may be added later
        self._fallback: Endpoint = self._unmatched
        # By the application's id, so that one that is mounted at two paths has its lifespan run once.
        self._mounts: dict[int, Mount] = {}

    @property
    def dependency_overrides(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        """For tests: each function here is called in place of the dependency that is its key."""
        return self.overrides.current

    @dependency_overrides.setter
    def dependency_overrides(self, overrides: dict[Callable[..., Any], Callable[..., Any]]) -> None:
        self.overrides.current = overrides

    def middleware(self, function: AnyMiddleware) -> AnyMiddleware:
        """Run `await function(request, call_next)` around every request. The first added is outermost."""
        self._layers.add_middleware(function)
        self._rewrap()
        return function

    def observe(self, observer: AnyObserver) -> AnyObserver:
        """Run the async generator `observer(work)` around each request, socket, call and background task.

        A crash is raised at its `yield`. The first added is outermost.
        """
        self._observers.append(check_observer(observer))
        return observer

    def exception_handler(self, kind: type[Exception] | int) -> Callable[[Handler], Handler]:
        """Answer with `handler(request, error)` for a class of exception, or an `HTTPException`'s status."""
        if not (isinstance(kind, int) or (isinstance(kind, type) and issubclass(kind, Exception))):
            raise TypeError(
                f"exception_handler takes a class of exception or a status code, not {kind!r}. "
                "Write it like @app.exception_handler(404)."
            )

        def register(handler: Handler) -> Handler:
            self._layers.add_exception_handler(kind, handler)
            self._rewrap()
            return handler

        return register

    def mount(self, path: str, asgi_app: AsgiApp, *, max_body_size: int | None = None) -> None:
        """Give an ASGI application the requests under `path` that no route of this app serves."""
        from framework.asgi.mount import Mount

        if "{" in (root := as_prefix(path)):
            raise ValueError(f"The path of a mount has no parameters, unlike {path!r}.")
        check_body_size(path, max_body_size)
        mount = self._mounts.setdefault(id(asgi_app), Mount(asgi_app))

        # With `piped`, the application's answer comes back as a `Response`, which dependencies and middleware
        # need. Without it, the answer is written straight to the client.
        async def guarded(request: Request) -> Response:
            return await mount(request, root, piped=True)

        def make_endpoint(route: Route, overrides: DependencyOverrides) -> Endpoint:
            if route.dependencies:
                return http_endpoint(replace(route, handler=guarded), overrides)
            return lambda request: mount(request, root, piped=not self._layers.empty)

        for pattern in filter(None, (root + "/{path:path}", root)):
            route = Route(pattern, (ANY,), mount, make_endpoint, include_in_schema=False)
            route.max_body_size = max_body_size
            self.add_route(route)

    def url_for(self, name: str, /, **values: object) -> str:
        """The path of the route called `name`. Values that are not in its path become the query."""
        if not (named := self._named.get(name)):
            raise LookupError(f"No route is called {name!r}. A route has its handler's name, or its name=.")
        fitting = [route for route in named if values.keys() >= set(route.names)]
        if not fitting:
            missing = ", ".join(each for each in named[0].names if each not in values)
            raise LookupError(f"The URL of {name!r}, {named[0].path}, needs a value for {missing}.")
        best = max(fitting, key=lambda route: len(route.names))
        for route in fitting:
            if route.handler != best.handler and route.path != best.path:
                raise LookupError(f"{best.path} and {route.path} are both called {name!r}. Give one a name=.")
        return configured_root_path.get() + best.url(values)

    def openapi(self) -> dict[str, Any]:
        """What `/openapi.json` serves. It is kept until a route is added, so changes to it are served too."""
        from framework.web.openapi.description import describe

        gateways = [gateway.describe for gateway in self.gateways]
        self._description = self._description or describe(self.routes, self.title, self.version, gateways)
        return self._description

    def pipeline(self, hook: AnyPipelineHook) -> AnyPipelineHook:
        """Call `hook` with each new connection's pipeline, once the built-in stages are in it."""
        if inspect.iscoroutinefunction(hook):
            raise TypeError("A pipeline hook runs before the first byte is read, so it must be a plain def.")
        self.pipeline_hooks.append(hook)
        return hook

    @overload
    def background(self, function: Handler, /) -> Handler: ...

    @overload
    def background(self, /, *, singleton: bool = False) -> Callable[[Handler], Handler]: ...

    def background(self, function: Any = None, /, *, singleton: bool = False) -> Any:
        """Run a coroutine function while each worker serves, and again if it fails.

        A `singleton` runs on only one worker among all hosts, and moves if that worker goes.
        """

        def register(function: Handler) -> Handler:
            self._background.append(WorkerTask(function, singleton, self._background))
            return function

        return register if function is None else register(function)

    @overload
    def job(self, function: Callable[..., Any], /) -> "JobFunction": ...

    @overload
    def job(
        self,
        /,
        *,
        name: str = ...,
        resume: bool = ...,
        attempts: int = ...,
        keep: float = ...,
        max_size: int = ...,
        dependencies: Iterable[Dependency] = ...,
    ) -> Callable[[Callable[..., Any]], "JobFunction"]: ...

    def job(
        self,
        function: Any = None,
        /,
        *,
        name: str = "",
        resume: bool = False,
        attempts: int = 5,
        keep: float = 3600.0,
        max_size: int = 4 * 1024**2,
        dependencies: Iterable[Dependency] = (),
    ) -> Any:
        """Make a job of an async function or generator: work that belongs to a room, and to no socket.

        With `resume`, a job whose worker is lost goes on at another, in up to `attempts` runs in all.
        The items that it yields may add up to `max_size` bytes of JSON, and are kept for `keep` seconds
        after its end.
        """
        from framework.jobs.function import Jobs

        jobs = self.jobs = self.jobs or Jobs(self.overrides, self.rooms, self.timer_stores)

        def register(function: Callable[..., Any]) -> "JobFunction":
            return jobs.add(function, name, resume, attempts, keep, max_size, as_guards(dependencies))

        return register if function is None else register(function)

    def gateway(self, path: str, *, max_calls: int = 100, max_subscriptions: int = 100) -> "Gateway":
        """Serve typed calls and subscriptions on one WebSocket, and their client at `{path}/client.js`.

        The limits are for each socket: its unanswered calls and streams, and its rooms.
        """
        from framework.gateway.gateway import Gateway

        self.gateways.append(Gateway(self, self._layers.translate, path, max_calls, max_subscriptions))
        return self.gateways[-1]

    def readiness(self, check: Handler) -> Handler:
        """Have `/ready` fail while `check()`, or `check(state)`, raises or returns `False`."""
        self._checks.append(ReadinessCheck(check))
        return check

    def room(self, name: str) -> Room:
        return Room(check_public_name(name), self.rooms)

    async def rooms_in_use(self, *, limit: int = 1000) -> "Listing[RoomInfo]":
        """The rooms that have a subscriber on any worker or host, the largest first, and at most `limit`."""
        from framework.inspector.asking import list_all
        from framework.inspector.report import Query

        return await list_all(self.rooms, Query(sections=("rooms",), limit=limit))

    def connect_rooms(
        self, url: str, *, history_size: int = HISTORY_SIZE
    ) -> AbstractAsyncContextManager[None]:
        """For scripts: within this block, rooms are those of the servers with `--backplane url`."""
        return self.rooms.connected(redis_backplane(url, history_size))

    @asynccontextmanager
    async def running(
        self, runner: Runner | None = None, backplane: Backplane | None = None
    ) -> AsyncIterator[Mapping[str, Any]]:
        """Entered by each worker around its serving. Gives what `request.state` starts with."""
        add_docs(self, self.docs)
        runner = runner or Runner(asyncio.get_running_loop())
        runner.observers = self._observers
        runner.checks = [check.on(runner) for check in self._checks]
        async with AsyncExitStack() as stack:
            if backplane:
                await stack.enter_async_context(self.rooms.connected(backplane))
                from framework.inspector.worker import Inspector

                await stack.enter_async_context(Inspector(self.rooms.here(), runner).running())
                feeds = self.rooms.here().feeds
                runner.add_gauge(
                    "rooms",
                    "Rooms that have a subscriber on the worker.",
                    # The gateway keeps each user's inbox in a room with a reserved name. Those are left out.
                    lambda: sum(not name.startswith(INTERNAL_PREFIX) for name in feeds),
                )
                runner.add_gauge(
                    "room_members",
                    "Subscriptions to rooms: a socket in two rooms counts twice.",
                    lambda: sum(len(feed.memberships) for feed in feeds.values()),
                )
                runner.add_gauge(
                    "backplane_up", "Whether the worker can reach the backplane.", lambda: backplane.available
                )
            for service in self.services:
                await stack.enter_async_context(service(runner))
            state = await stack.enter_async_context(self._lifespan(self)) if self._lifespan else None
            if state is not None and not isinstance(state, Mapping):
                raise TypeError(f"A lifespan yields a dict or nothing, not a {type(state).__name__}.")
            for mount in self._mounts.values():
                await stack.enter_async_context(mount.running())
            runner.begin(state or {})
            # At shutdown the background tasks are stopped first, and only then are the jobs waited for. So a
            # singleton task can move to another worker while this one is still finishing its jobs.
            if self.jobs and backplane:
                await stack.enter_async_context(self.jobs.running(runner))
            async with running_in_background(self._background, self.rooms, runner):
                yield runner.state

    def respond(self, request: Request) -> Awaitable[Response]:
        """Find the request's route, and call it through the middleware."""
        request.app = self
        head = request.head
        path = head.target.partition("?")[0] if "?" in head.target else head.target
        if "%" in path:  # otherwise this is `request.path` already
            path = request.path
        found = self._table.match(WEBSOCKET, path) if head.offers_websocket else None
        if found is None and (found := self._table.match(head.method, path)) is None:
            request.path_params = {}
            return self._fallback(request)
        route, request.path_params = found
        # A `{name:path}` parameter gives its handler `a/b` for `a%2Fb` too. So the request is routed again as
        # `a/b`, which may have a more specific route with dependencies of its own.
        if "%2F" in path and (restored := route.restore_slashes(path)) != path:
            request.path = restored
            return self.respond(request)
        request.route = route
        return route.endpoint(request)

    def _register(self, route: Route) -> None:
        route.path = route.path or "/"
        endpoint = route.make_endpoint(route, self.overrides)
        if WEBSOCKET in route.methods or ANY in route.methods:
            endpoint = partial(self._check_origin, endpoint)
        route.endpoint = self._layers.wrap(endpoint, route.middleware)
        self._table.add(route)
        self._bare_endpoints[route] = endpoint
        self._named.setdefault(route.name, []).append(route)
        if route.include_in_schema:
            self._description = None
        super()._register(route)

    def _check_origin(self, endpoint: Endpoint, request: Request) -> Awaitable[Response]:
        if request.head.offers_websocket:
            self.origins.check(request)
        return endpoint(request)

    def _join(self, parent: Router, additions: object) -> None:
        raise TypeError(
            "An App cannot be included, as its lifespan and middleware would be lost. Use Router."
        )

    def _rewrap(self) -> None:
        """Put the current middleware and exception handlers around every endpoint."""
        self._fallback = self._layers.wrap(self._unmatched)
        for route, endpoint in self._bare_endpoints.items():
            route.endpoint = self._layers.wrap(endpoint, route.middleware)

    async def _unmatched(self, request: Request) -> Response:
        """The answer when no route fits: 426, 405, a redirect that adds or drops a final slash, or 404."""
        path = request.path
        methods = self._table.methods(path)
        if WEBSOCKET in methods and (request.method == "GET" or len(methods) == 1):
            raise HTTPException(426, "This path serves WebSockets only.", {"upgrade": "websocket"})
        if methods:
            raise HTTPException(405, headers={"allow": ", ".join(sorted(methods - {WEBSOCKET}))})
        raw_path, mark, query = request.head.target.partition("?")
        other = raw_path.removesuffix("/") if raw_path.endswith("/") else raw_path + "/"
        # A browser would take a location that starts with `//` or `/\` for another host.
        if self._table.methods(decode_path(other)) and not other.startswith(("//", "/\\")):
            return RedirectResponse(request.root_path + other + mark + query, 308)
        # Not even a `{name:path}` parameter matches such a path, so the 404 says what is wrong with it.
        if not is_safe_subpath(path[1:]):
            raise HTTPException(
                404, "The path has a '.', '..' or empty segment, a control character, or invalid UTF-8."
            )
        raise HTTPException(404)
