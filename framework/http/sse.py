"""Server-sent events (the HTML standard, section 9.2)."""

from __future__ import annotations

import re
from asyncio import TimerHandle
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from framework.channel import Channel
from framework.channel.outbox import FileRegion
from framework.http.json import encode_json
from framework.http.messages import BodyChunk
from framework.http.responses import Response, StreamingResponse

if TYPE_CHECKING:
    from framework.http.request import Request

_LINE_BREAK = re.compile(rb"\r\n|\r|\n")
_NOT_ONE_LINE = re.compile(r"[\r\n\0]")
_COMMENT = b": keep-alive\n\n"


@dataclass(frozen=True, slots=True)
class ServerSentEvent:
    """`data` is text, or anything else as JSON; browsers fire no event without it. `retry` is in ms."""

    data: Any = None
    _: KW_ONLY
    event: str | None = None
    id: str | int | None = None
    retry: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("event", self.event), ("id", self.id)):
            if _NOT_ONE_LINE.search(str(value)):
                raise ValueError(f"An event's {name} is one line of text, unlike {value!r}.")
        if self.retry is not None and (type(self.retry) is not int or self.retry < 0):
            raise ValueError(f"An event's retry is a whole number of milliseconds, not {self.retry!r}.")

    def encode(self) -> bytes:
        fields = (("event", self.event), ("id", self.id), ("retry", self.retry))
        head = "".join([f"{name}: {value}\n" for name, value in fields if value is not None]).encode()
        return head + (b"\n" if self.data is None else _data_lines(self.data))


def _data_lines(data: Any) -> bytes:
    if not isinstance(data, bytes):
        data = data.encode() if isinstance(data, str) else encode_json(data)
    return b"data: %b\n\n" % _LINE_BREAK.sub(b"\ndata: ", data)


class EventSourceResponse(StreamingResponse):
    """Sends each item of `content` as an event, and a comment every `keep_alive` seconds.

    An item is text, a value for JSON, a `ServerSentEvent`, or has a `server_sent_event()` that makes one.
    """

    media_type = "text/event-stream"
    endless = True
    _channel: Channel | None = None

    def __init__(
        self,
        content: AsyncIterable[Any] | Iterable[Any],
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        *,
        keep_alive: float | None = 15.0,
    ) -> None:
        if keep_alive is not None and keep_alive <= 0:
            raise ValueError(f"keep_alive is a positive number of seconds, or None, not {keep_alive}.")
        super().__init__(content, status_code, headers)
        self.headers.setdefault("cache-control", "no-store")
        self.headers.setdefault("x-accel-buffering", "no")  # or nginx holds events back
        self._keep_alive = keep_alive

    async def prepare(self, request: Request) -> Response:
        self._channel = request.channel
        return self

    async def pieces(self, zero_copy: bool) -> AsyncGenerator[bytes | FileRegion, None]:
        # A timer writes the comments past the generator, whose await is thus never disturbed. They cannot
        # split an event, as each event is one piece.
        channel, seconds = self._channel, self._keep_alive or 0
        timer: TimerHandle | None = None

        def comment(channel: Channel) -> None:
            nonlocal timer
            timer = channel.loop.call_later(seconds, comment, channel)
            if not channel.pending_bytes and not channel.closing:
                channel.write(BodyChunk(_COMMENT))

        if channel and seconds:
            timer = channel.loop.call_later(seconds, comment, channel)
        try:
            async with aclosing(super().pieces(zero_copy)) as events:
                async for event in events:
                    yield event
        finally:
            if timer:
                timer.cancel()

    def _encode(self, piece: Any) -> bytes:
        if convert := getattr(piece, "server_sent_event", None):
            piece = convert()
        return piece.encode() if isinstance(piece, ServerSentEvent) else _data_lines(piece)
