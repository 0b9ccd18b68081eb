"""The Python client: what users call, and the connections that carry it."""

import asyncio
import inspect
import logging
import random
import re
import secrets
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from typing import Any, Literal, Self

from msgspec import Raw
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus
from websockets.typing import Subprotocol

from framework.client.errors import CallError, is_temporary
from framework.client.ledger import Ledger
from framework.client.link import Link, Request
from framework.client.subscription import Event, Events, Subscription
from framework.gateway.wire import SUBPROTOCOL
from framework.typed import encode_json
from framework.websocket.messages import TOO_BIG

logger = logging.getLogger("framework.client")

_STABLE_AFTER = 5.0  # that a connection must last before the back-off starts afresh
_WINDOW = 32  # items that a stream may be ahead of its reader
_END = object()


class Client:
    """Use it in `async with`, which raises `CallError` if the first connection fails. Later ones are retried.

    `auth` has the connect handler's arguments, or is a function that gives them afresh for each connection.
    Attempts are up to `min_delay` seconds apart at first, and up to `max_delay` in the end. A connection
    that is silent for `patience` seconds is taken for dead. Other keywords go to `websockets.connect`.
    """

    def __init__(
        self,
        url: str,
        *,
        auth: Mapping[str, Any] | Callable[[], Any] | None = None,
        headers: Mapping[str, str] | None = None,
        min_delay: float = 0.25,
        max_delay: float = 10.0,
        max_held: int = 1000,
        patience: float = 25.0,
        **options: Any,
    ) -> None:
        self.state: Literal["connecting", "open", "reconnecting", "closed"] = "connecting"
        self.error: CallError | None = None  # why it is closed or reconnecting
        self.welcome: Any = None  # what the connect handler returned
        self.messages = Events()  # what the server sends to this user
        defaults = {"open_timeout": patience, "close_timeout": 1, "ping_interval": None, "max_size": None}
        options = defaults | {"additional_headers": headers} | options
        self._url = re.sub("^http", "ws", url)
        self._dial = partial(connect, self._url, subprotocols=[Subprotocol(SUBPROTOCOL)], **options)
        self._auth, self._patience, self._max_held = auth, patience, max_held
        self._min_delay, self._max_delay, self._delay = min_delay, max_delay, min_delay
        self._ledger = Ledger(max_delay)
        self._inbox: dict[str, str] = {}
        self._newest: Link | None = None  # any other is only finishing its requests
        self._links: set[Link] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()  # once it has first been open or closed

    async def __aenter__(self) -> Self:
        self._check_open(entering=True)
        self._start(0.0)
        try:
            await self._settled.wait()
            self._check_open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._close(None)
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def call(self, name: str, args: object = None) -> Any:
        """The handler's result. While there is no connection, the call waits for one."""
        answer: asyncio.Future[Any] = asyncio.Future()

        def settle(outcome: object) -> None:
            if not answer.done():
                answer.set_result(outcome)

        request = self._hold(Request(_call(name, args), settle, settle))
        try:
            outcome = await answer
        except asyncio.CancelledError:
            self._ledger.abandon(request)
            raise
        if isinstance(outcome, CallError):
            raise outcome
        return outcome

    async def stream(self, name: str, args: object = None) -> AsyncGenerator[Any]:
        """A stream's items. Closing the generator cancels the stream on the server."""
        items: asyncio.Queue[Any] = asyncio.Queue()  # bounded by the credit
        put, taken = items.put_nowait, 0
        request = self._hold(Request(_call(name, args) | {"credit": _WINDOW}, lambda _: put(_END), put, put))
        try:
            while (item := await items.get()) is not _END:
                if isinstance(item, CallError):
                    raise item
                if (taken := taken + 1) % (_WINDOW // 2) == 0:
                    request.tell(type="credit", count=_WINDOW // 2)
                yield item
        finally:
            self._ledger.abandon(request)

    async def subscribe(self, name: str, *, since: str | None = None, args: object = None) -> Subscription:
        """`since` is "now", "start" for all that the room's history holds, or an event's `cursor`."""
        self._check_open()
        name.encode()  # text that cannot be sent is the caller's error, and must not reach the connection
        subscription = self._ledger.subscribe(name, since or "now", _frozen(args))
        try:
            await subscription.wait_begun()
        except asyncio.CancelledError:
            await subscription.unsubscribe()
            raise
        return subscription

    def _hold(self, request: Request) -> Request:
        self._check_open()
        if len(self._ledger.held) >= self._max_held:
            raise CallError(429, f"{self._max_held} calls are waiting to be sent.")
        self._ledger.hold(request)
        return request

    def _check_open(self, entering: bool = False) -> None:
        if self.state == "closed":
            raise self.error or CallError(503, "The client is closed.")
        if entering == bool(self._tasks):
            raise RuntimeError("Use a client within one 'async with Client(...) as live:'.")

    # Connections

    def _start(self, delay: float) -> None:
        self._tasks.add(task := asyncio.create_task(self._connect(delay)))
        task.add_done_callback(self._tasks.discard)

    async def _connect(self, delay: float) -> None:
        await asyncio.sleep(delay)
        try:
            async with asyncio.timeout(self._patience):
                auth = self._auth() if callable(self._auth) else self._auth
                auth = _frozen(await auth if inspect.isawaitable(auth) else auth)
            link = self._newest = Link(await self._dial(), self._patience)
        except Exception as error:
            self._failed(self._explain(error))
            return
        self._links.add(link)
        hello = {"type": "hello", "auth": auth, **self._inbox}
        link.ask(Request(hello, partial(self._welcomed, link), self._close))
        began = asyncio.get_running_loop().time()
        try:
            await link.run(partial(self._receive, link))
        except Exception as error:
            logger.exception("The gateway at %s sent what this client does not understand", self._url)
            self._close(CallError(502, f"The server's message was not understood: {error!r}"))
        self._links.discard(link)
        self._ledger.take_back(link, link.open, may_have_run=True)
        if link.socket.close_code == TOO_BIG:
            self._close(CallError(413, "A message is larger than the server allows."))
        elif link is self._newest:
            if asyncio.get_running_loop().time() - began > _STABLE_AFTER:
                self._delay = self._min_delay
            self._failed(link.error)

    def _explain(self, error: Exception) -> CallError:
        """Once it has worked, a refused handshake is taken to come from a proxy in the middle of a deploy."""
        if isinstance(error, CallError):
            return error
        status, cause = 503, repr(error)
        if isinstance(error, InvalidStatus) and self.state == "connecting":
            status, cause = error.response.status_code, bytes(error.response.body).decode(errors="replace")
        explained = CallError(status, f"Cannot connect to {self._url}: {cause:.300}")
        explained.__cause__ = error
        return explained

    def _failed(self, error: CallError | None) -> None:
        """Retry after a random share of the delay, so that clients which left together return apart."""
        if error and (self.state == "connecting" or not is_temporary(error)):
            self._close(error)
        elif self.state != "closed":
            self.state = "connecting" if self.state == "connecting" else "reconnecting"
            self.error, self._newest = error, None
            self._ledger.drop_lapsed()
            self._start(random.uniform(0, self._delay))
            self._delay = min(self._delay * 2, self._max_delay)

    def _welcomed(self, link: Link, welcome: Mapping[str, Any]) -> None:
        link.max_calls, link.max_size = welcome["max_calls"], welcome["max_size"]
        self._inbox = {"user": welcome["user"], "since": welcome["cursor"]} if "user" in welcome else {}
        self.state, self.error, self.welcome = "open", None, welcome["data"]
        self._ledger.resume(link)
        self._settled.set()

    def _receive(self, link: Link, message: Mapping[str, Any]) -> None:
        match message["type"]:
            case _ if self.state == "closed":
                pass
            case "item":
                request = link.open[message["id"]]
                request.has_items = True
                if request.on_item:
                    request.on_item(message["data"])
            case "result":
                link.release(message["id"]).on_result(message["data"])
                self._ledger.pump()
            case "error":
                link.release(message["id"]).fail(CallError.of(message))
                self._ledger.pump()
            case "goodbye":
                link.error = CallError.of(message)
                if not is_temporary(link.error):
                    self._close(link.error)
            case _ if link is not self._newest:
                pass  # its successor resumes the rooms, and gets these events
            case "leaving":
                never_began = [id for id in link.open if id not in message["running"]]
                self._ledger.take_back(link, never_began, may_have_run=False)
                self._delay = self._min_delay
                self._failed(None)
            case "direct":
                self._inbox["since"] = cursor = message["cursor"]
                self.messages.put(
                    Event("gap" if "gap" in message else "message", message.get("data"), cursor)
                )
            case _ if "room" in message:
                self._ledger.deliver(link, message)

    def _close(self, error: CallError | None) -> None:
        if self.state == "closed":
            return
        self.state, self.error = "closed", error
        self._ledger.link = None
        for link in self._links:
            self._ledger.take_back(link, link.open, may_have_run=True)
        self._ledger.close(error)
        self.messages.end(error)
        self._settled.set()
        for task in self._tasks:
            task.cancel()


def _call(name: str, args: object) -> dict[str, Any]:
    return {
        "type": "call",
        "key": secrets.token_urlsafe(15),
        "name": Raw(encode_json(name)),
        "args": _frozen(args),
    }


def _frozen(args: object) -> Raw:
    """As they are now, whatever becomes of them while they wait to be sent."""
    return Raw(encode_json({} if args is None else args))
