"""The request that a handler receives. Everything in it is parsed when it is first asked for."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from functools import cached_property, partial
from http import HTTPMethod
from types import SimpleNamespace
from typing import Any

from framework.channel import Channel
from framework.http.bodies import read_json_body
from framework.http.cookies import parse_cookies
from framework.http.exchange import Body, Exchange
from framework.http.forwarded import configured_root_path
from framework.http.mappings import Headers, MultiDict
from framework.http.uploads import UploadFile
from framework.http.url import URL, Address, decode_path, parse_query
from framework.runner import Work
from framework.typed import decode_json

_STANDARD_METHODS = frozenset(HTTPMethod.__members__)


class State(SimpleNamespace):
    """Values that belong to one request, starting with those that the lifespan yielded."""

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __contains__(self, name: str) -> bool:
        return name in self.__dict__


class Request:
    __slots__ = ("exchange", "head", "work", "app", "route", "path_params", "__dict__", "__weakref__")

    # Set by routing.
    app: Any
    route: Any
    path_params: dict[str, Any]

    failed_handlers: tuple[object, ...] = ()  # exception handlers that have raised for this request
    stream_dependencies: AsyncExitStack | None = None  # those that stay open until a streamed response ends
    asgi_scope: dict[str, Any] | None = None  # keys that an observer adds to an ASGI application's scope
    asgi_route: Callable[[], str | None] | None = None  # gives the route that such an application has chosen

    _content: bytes | None = None
    _form: MultiDict[str | UploadFile] | None = None
    _streamed = False

    def __init__(self, exchange: Exchange, work: Work) -> None:
        self.exchange = exchange
        self.head = exchange.head
        self.work = work
        self.route = None

    def __repr__(self) -> str:
        return f"<Request {self.head.summary}>"

    @property
    def channel(self) -> Channel:
        return self.exchange.channel

    @property
    def started(self) -> float:
        """When the request's head arrived, in the time of `loop.time()`."""
        return self.exchange.started

    @property
    def method(self) -> str:
        return self.head.method

    @property
    def standard_method(self) -> str | None:
        """The method, if it is a standard one. Metrics use this, so that a client cannot invent labels."""
        return self.head.method if self.head.method in _STANDARD_METHODS else None

    @property
    def route_path(self) -> str | None:
        """The route's pattern, such as `/users/{id}`. Under a mount, it includes the mounted app's own."""
        own: str | None = self.route and self.route.path
        if self.asgi_route and (inner := self.asgi_route()):
            return (own or "").removesuffix("/{path:path}") + inner
        return own

    @cached_property
    def path(self) -> str:
        """The decoded path that routing matched, which is what a guard should read. See `decode_path`."""
        return decode_path(self.head.target.partition("?")[0])

    @property
    def raw_path(self) -> bytes:
        """The path as it was sent, with its percent escapes."""
        return self.head.target.partition("?")[0].encode()

    @property
    def root_path(self) -> str:
        """The prefix that a proxy has stripped from `path`. `str(url)` and `url_for` put it back."""
        return self.exchange.source.root_path

    @property
    def url(self) -> URL:
        _, secure, host, root_path = self.exchange.source
        raw_path, _, query = self.head.target.partition("?")
        scheme = ("ws" if self.head.offers_websocket else "http") + ("s" if secure else "")
        return URL(scheme, host or "localhost", self.path, query, root_path + raw_path)

    @property
    def client(self) -> Address:
        """The peer, or the client that a trusted proxy names. On a Unix socket the host is empty."""
        return self.exchange.source.client

    @property
    def headers(self) -> Headers:
        return self.head.headers

    @cached_property
    def query_params(self) -> MultiDict[str]:
        return MultiDict(parse_query(self.head.target.partition("?")[2]))

    @cached_property
    def cookies(self) -> dict[str, str]:
        return parse_cookies(self.headers.getlist("cookie"))

    @cached_property
    def state(self) -> State:
        return State(**self.work.runner.state)

    @cached_property
    def session(self) -> dict[str, Any]:
        """Set by the session middleware."""
        raise RuntimeError("request.session needs `app.middleware(SessionMiddleware(secret_key))`.")

    @property
    def body_limit(self) -> int:
        own: int | None = self.route and self.route.max_body_size
        return self.exchange.config.limits.max_body_size if own is None else own

    def claim_body(self) -> Body | None:
        """The body, for one reader. It can be claimed again only if `body()` has read and kept it."""
        if self._content is not None:
            return _BufferedBody(self._content)
        if self._streamed:
            raise RuntimeError("The body has already been streamed. Use body() to read it twice.")
        if self.exchange.body:
            self._streamed = True
        return self.exchange.body

    async def stream(self) -> AsyncGenerator[bytes, None]:
        """The body, piece by piece. The client is slowed to the pace at which it is read."""
        body = self.claim_body()
        while body and (data := await body.read(self.body_limit)):
            yield data

    async def body(self) -> bytes:
        if self._content is None:
            body = self.claim_body()
            content = await body.read(self.body_limit) if body else b""
            if body and not body.complete:
                gathered = bytearray(content)
                while data := await body.read(self.body_limit):
                    gathered += data
                content = bytes(gathered)
            self._content = content
        return self._content

    async def json(self, kind: Any = Any) -> Any:
        """The body as a `kind`. Answers 415 for a wrong type, 400 for bad JSON, 422 if it does not fit."""
        return read_json_body(self.head, await self.body(), partial(decode_json, kind=kind))

    async def form(
        self, *, max_fields: int = 1000, max_files: int = 100, max_text_size: int = 1024**2
    ) -> MultiDict[str | UploadFile]:
        """The fields and files of a form. `max_text_size` is for all that is not a file, in bytes."""
        if self._form is None:
            from framework.http.forms import FormReader

            reader = FormReader(max_fields, max_files, max_text_size)
            self.work.exits.callback(reader.close)
            async with aclosing(self.stream()) as body:
                self._form = await reader.read(self.headers.get("content-type", ""), body)
        return self._form

    def url_for(self, name: str, /, **values: object) -> str:
        """What `app.url_for` gives, after the `http://` or `https://` and the host of this request."""
        url, path = self.url, self.app.url_for(name, **values).removeprefix(configured_root_path.get())
        return f"{url.scheme.replace('ws', 'http')}://{url.netloc}{self.root_path}{path}"


class _BufferedBody:
    complete = True

    def __init__(self, content: bytes) -> None:
        self._content = content

    async def read(self, limit: int) -> bytes:
        content, self._content = self._content, b""
        return content
