"""The request that a handler receives. Everything in it is parsed when it is first asked for."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import msgspec

from framework.channel import Channel
from framework.http.cookies import parse_cookies
from framework.http.errors import HTTPException
from framework.http.forwarded import Source
from framework.http.http1.body import RequestBody
from framework.http.json import decode_json
from framework.http.mappings import Headers, MultiDict
from framework.http.media import decode_text, parse_options
from framework.http.messages import RequestHead
from framework.http.uploads import UploadFile
from framework.http.url import URL, Address, parse_query

if TYPE_CHECKING:
    from framework.http.service import HttpService


class State(SimpleNamespace):
    """Values that belong to one request, starting with those that the lifespan yielded."""

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __contains__(self, name: str) -> bool:
        return name in self.__dict__


class Request:
    __slots__ = (
        "head", "channel", "service", "started", "app", "route", "path_params", "_body", "_cleanups",
        "__dict__", "__weakref__",
    )  # fmt: skip

    # Set by routing.
    app: Any
    route: Any
    path_params: dict[str, Any]

    _content: bytes | None = None
    _form: MultiDict[str | UploadFile] | None = None
    _streamed = False

    def __init__(
        self, head: RequestHead, body: RequestBody | None, channel: Channel, service: HttpService
    ) -> None:
        self.head = head
        self.channel = channel
        self.service = service
        self.started = channel.last_read
        self.route = None
        self._body = body
        self._cleanups: tuple[Callable[[], object], ...] = ()

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.head.target}>"

    @property
    def method(self) -> str:
        return self.head.method

    @property
    def path(self) -> str:
        """As it was sent, with its percent escapes."""
        return self.head.target.partition("?")[0]

    @property
    def url(self) -> URL:
        _, secure, host = self._source
        path, _, query = self.head.target.partition("?")
        scheme = ("ws" if self.head.offers_websocket else "http") + ("s" if secure else "")
        return URL(scheme, host or "localhost", path, query)

    @property
    def client(self) -> Address:
        """The peer, or the client that a trusted proxy names. On a Unix socket the host is empty."""
        return self._source.client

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
        return State(**self.service.state)

    @cached_property
    def session(self) -> dict[str, Any]:
        """Set by the session middleware."""
        raise RuntimeError("request.session needs `app.middleware(SessionMiddleware(secret_key))`.")

    @property
    def body_limit(self) -> int:
        own: int | None = self.route and self.route.max_body_size
        return self.service.limits.max_body_size if own is None else own

    async def stream(self) -> AsyncGenerator[bytes, None]:
        """The body, piece by piece. The client is slowed to the pace at which it is read."""
        if self._content:
            yield self._content
        elif self._body and self._content is None:
            if self._streamed:
                raise RuntimeError("The body has already been streamed. Use body() to read it twice.")
            self._streamed = True
            while data := await self._body.read(self.body_limit):
                yield data

    async def body(self) -> bytes:
        if self._content is None:
            content = bytearray()
            async for data in self.stream():
                content += data
            self._content = bytes(content)
        return self._content

    async def json(self, kind: Any = Any) -> Any:
        """The body as a `kind`. Answers 400 if it is not JSON, and 422 if it does not fit."""
        body = await self.body()
        charset = parse_options(self.headers.get("content-type", ""))[1].get("charset", "utf-8")
        data = body if charset.lower() in ("utf-8", "utf8") else decode_text(body, charset, "The body")
        try:
            return decode_json(data, kind)
        except msgspec.ValidationError as error:
            raise HTTPException(422, f"The body is invalid: {error}") from None
        except msgspec.DecodeError as error:
            cause = error if body else "it is empty"
            raise HTTPException(400, f"The body is not valid JSON: {cause}") from None

    async def form(
        self, *, max_fields: int = 1000, max_files: int = 100, max_text_size: int = 1024**2
    ) -> MultiDict[str | UploadFile]:
        """The fields and files of a form. `max_text_size` is for all that is not a file, in bytes."""
        if self._form is None:
            from framework.http.forms import FormReader

            reader = FormReader(max_fields, max_files, max_text_size)
            self.add_cleanup(reader.close)
            async with aclosing(self.stream()) as body:
                self._form = await reader.read(self.headers.get("content-type", ""), body)
        return self._form

    def url_for(self, name: str, /, **values: object) -> str:
        """What `app.url_for` gives, after the `http://` or `https://` and the host of this request."""
        url = self.url
        return f"{url.scheme.replace('ws', 'http')}://{url.netloc}{self.app.url_for(name, **values)}"

    def add_cleanup(self, callback: Callable[[], object]) -> None:
        """Have `callback` called once the response has been written, or the request has failed."""
        self._cleanups += (callback,)

    @property
    def _source(self) -> Source:
        address, service = self.channel.remote_address, self.service
        client = Address(*address[:2]) if isinstance(address, tuple) else Address("", 0)
        direct = Source(client, service.secure, self.head.host)
        return service.proxies.resolve(direct, self.headers) if service.proxies else direct
