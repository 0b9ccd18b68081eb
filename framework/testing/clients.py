"""The test clients: httpx's two clients, with every request sent to a `Harness` that runs the app."""

import asyncio
import atexit
import base64
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, Self

import httpx

from framework.asgi.types import AsgiApp
from framework.testing.harness import Harness, wait_briefly
from framework.testing.websocket import AsyncWebSocketSession, WebSocketRefused, WebSocketSession
from framework.web.app import App

if TYPE_CHECKING:
    from framework.testing.gateway import GatewayClient

_SET_BY_HANDSHAKE = ("host", "connection")  # headers that the gateway's client writes itself
_CLIENT_DEFAULTS: dict[str, Any] = {
    "base_url": "http://testserver",
    "follow_redirects": True,
    "timeout": 10.0,
    **dict.fromkeys(["auth", "cookies", "event_hooks", "headers", "params"]),
}


class _Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Wraps httpx's transport of this `kind`. Closing it stops the server only if it is the `owner`."""

    def __init__(self, harness: Harness, kind: type[Any], owner: bool) -> None:
        self._harness = harness
        self._stop = harness.stop if owner else harness.check
        self._kind = kind
        self._pools: dict[tuple[int, bool], Any] = {}

    def _transport_for(self, request: httpx.Request) -> Any:
        """Each reload begins a new pool of connections, since those from before lead to the old workers."""
        # httpx can open a WebSocket only over HTTP/1.1.
        http2 = self._harness.settings.http2 and "upgrade" not in request.headers
        if (key := (self._harness.reloads, http2)) not in self._pools:
            # httpx does not reset an HTTP/2 stream that it abandons, so a handler learns that its client has
            # left only when the connection closes. We therefore keep no such connection alive.
            limits = httpx.Limits(max_keepalive_connections=0 if http2 else None)
            pool = self._kind(verify=False, trust_env=False, limits=limits, http1=not http2, http2=http2)
            self._pools.setdefault(key, pool)
        return self._pools[key]

    def handle_request(self, request: httpx.Request) -> Any:
        return self._transport_for(request).handle_request(self._harness.redirect_here(request))

    def handle_async_request(self, request: httpx.Request) -> Any:
        return self._transport_for(request).handle_async_request(self._harness.redirect_here(request))

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
        self._stop()

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()
        await asyncio.to_thread(self._stop)


class _Client:
    """What the two test clients have in common."""

    __test__ = False  # or pytest would collect it, for its name

    _transport_kind: type[Any]
    build_request: Callable[..., httpx.Request]

    def __init__(self, app: App | AsgiApp, *, raise_server_exceptions: bool = True, **options: Any) -> None:
        own = {name: options.pop(name, default) for name, default in _CLIENT_DEFAULTS.items()}
        secure = httpx.URL(own["base_url"]).scheme == "https"
        self._bind(app, Harness(app, options, secure, raise_server_exceptions), own, owner=True)

    def another(self, **options: Any) -> Self:
        """A second user of the same server and rooms, with no cookies, headers or auth but those given."""
        if unknown := sorted(options.keys() - _CLIENT_DEFAULTS.keys()):
            raise TypeError(f"{unknown[0]} cannot differ between two clients of one server.")
        client = object.__new__(type(self))
        client._bind(self.app, self._harness, self._shared | options, owner=False)
        return client

    def _bind(self, app: App | AsgiApp, harness: Harness, options: dict[str, Any], owner: bool) -> None:
        self.app: Any = app
        self._harness = harness
        self._shared = options | dict.fromkeys(["auth", "cookies", "headers", "params"])
        transport = {"transport": _Transport(harness, self._transport_kind, owner)}
        super().__init__(**options | transport)

    def gateway(self, path: str, **options: Any) -> "GatewayClient":
        """A `framework.client.Client` for `async with`. It sends this client's headers and cookies."""
        from framework.testing.gateway import GatewayClient

        self._harness.start()
        request = self.build_request("GET", path, headers=options.pop("headers", None))
        headers = {name: value for name, value in request.headers.items() if name not in _SET_BY_HANDSHAKE}
        options |= {"host": "127.0.0.1", "port": self._harness.port, "proxy": None}
        return GatewayClient(str(request.url.copy_with(scheme="ws")), headers=headers, **options)


class TestClient(_Client, httpx.Client):
    """An `httpx.Client` whose requests go to `app`. Leaving its `with` block shuts the app down.

    The keywords are httpx's `base_url`, `headers`, `cookies`, `params`, `auth`, `timeout`, `event_hooks`
    and `follow_redirects`, and the server's settings. An exception in a handler is raised in the test,
    unless `raise_server_exceptions` is false.
    """

    _transport_kind = httpx.HTTPTransport

    def __enter__(self) -> Self:
        self._harness.start()
        return super().__enter__()

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        if not self._harness.port and not self.is_closed:  # used without `with`
            self._harness.start()
            atexit.register(self._harness.stop)
            atexit.register(self.close)
        with self._harness.checked():
            return super().send(request, **options)

    def reload(self) -> None:
        """Replace the workers as a deploy does. The app's code is not imported again."""
        self._harness.reload()

    @contextmanager
    def websocket_connect(
        self, url: str, subprotocols: Iterable[str] = (), **options: Any
    ) -> Iterator[WebSocketSession]:
        """Open a WebSocket, or raise `WebSocketRefused`. The options are `get`'s, such as `headers`."""
        others = self._harness.handlers()
        with self.stream(**_handshake(url, subprotocols, options)) as response:
            if response.status_code != 101:
                response.read()
                raise WebSocketRefused(response)
            handlers = self._harness.handlers() - others
            session = WebSocketSession(AsyncWebSocketSession(response, self._harness.check))
            yield session
            session.close()
        wait_briefly(handlers)
        self._harness.check()


class AsyncTestClient(_Client, httpx.AsyncClient):
    """`TestClient` for asyncio tests, in an `async with` block. The app still has a loop of its own."""

    _transport_kind = httpx.AsyncHTTPTransport

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._harness.start)
        return await super().__aenter__()

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        if not self._harness.port:
            raise RuntimeError("The app is not running. Write 'async with AsyncTestClient(app) as client:'.")
        with self._harness.checked():
            return await super().send(request, **options)

    async def reload(self) -> None:
        """Replace the workers as a deploy does. The app's code is not imported again."""
        await asyncio.to_thread(self._harness.reload)

    @asynccontextmanager
    async def websocket_connect(
        self, url: str, subprotocols: Iterable[str] = (), **options: Any
    ) -> AsyncIterator[AsyncWebSocketSession]:
        others = self._harness.handlers()
        async with self.stream(**_handshake(url, subprotocols, options)) as response:
            if response.status_code != 101:
                await response.aread()
                raise WebSocketRefused(response)
            handlers = self._harness.handlers() - others
            session = AsyncWebSocketSession(response, self._harness.check)
            yield session
            await session.close()
        await asyncio.to_thread(wait_briefly, handlers)
        self._harness.check()


def _handshake(url: str, subprotocols: Iterable[str], options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of httpx's `stream` for an opening handshake."""
    headers = httpx.Headers({"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"})
    headers["sec-websocket-key"] = base64.b64encode(os.urandom(16)).decode()
    if offer := subprotocols if isinstance(subprotocols, str) else ", ".join(subprotocols):
        headers["sec-websocket-protocol"] = offer
    headers.update(options.get("headers"))
    if url.startswith(("ws://", "wss://")):  # the cookie jar knows only http and https
        url = "http" + url[2:]
    return {"follow_redirects": False, **options, "method": "GET", "url": url, "headers": headers}
