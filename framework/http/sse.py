"""Server-sent events (the HTML standard, section 9.2)."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import KW_ONLY, dataclass
from typing import Any

from framework.channel.stream import FileRegion
from framework.http.responses import StreamingResponse
from framework.typed import encode_json

_LINE_BREAK = re.compile(rb"\r\n|\r|\n")
_NOT_ONE_LINE = re.compile(r"[\r\n\0]")
_COMMENT = b": keep-alive\n\n"
_READ_AHEAD = 16 * 1024  # bytes of events that may be queued, so that a burst is sent in one write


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
    if not isinstance(data, bytes | bytearray | memoryview):
        data = data.encode() if isinstance(data, str) else encode_json(data)
    return b"data: %b\n\n" % _LINE_BREAK.sub(b"\ndata: ", data)


class EventSourceResponse(StreamingResponse):
    """Sends each item of `content` as an event, and a comment every `keep_alive` seconds.

    An item is text, a value for JSON, a `ServerSentEvent`, or has a `server_sent_event()` that makes one.
    A draining worker cuts the response to a GET, which browsers then request again. With `finish=True` it
    waits for the stream instead, as for any other response.
    """

    media_type = "text/event-stream"
    cut_on_drain = True

    def __init__(
        self,
        content: AsyncIterable[Any] | Iterable[Any],
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        *,
        keep_alive: float | None = 15.0,
        finish: bool = False,
    ) -> None:
        if keep_alive is not None and keep_alive <= 0:
            raise ValueError(f"keep_alive is a positive number of seconds, or None, not {keep_alive}.")
        super().__init__(content, status_code, headers)
        self.headers.setdefault("cache-control", "no-store")
        self.headers.setdefault("x-accel-buffering", "no")  # otherwise nginx buffers the events
        self._keep_alive = keep_alive
        self.cut_on_drain = self.cut_on_drain and not finish

    def pieces(self, zero_copy: bool) -> AsyncGenerator[bytes | FileRegion, None]:
        events = super().pieces(zero_copy)
        return _with_comments(events, self._keep_alive) if self._keep_alive else events

    def _split(self, content: Iterable[Any]) -> Iterable[Any]:
        return content  # the base class reads a file in blocks, but here each line must become an event

    def _encode(self, piece: Any) -> bytes:
        if convert := getattr(piece, "server_sent_event", None):
            piece = convert()
        return piece.encode() if isinstance(piece, ServerSentEvent) else _data_lines(piece)


async def _with_comments(
    events: AsyncGenerator[bytes | FileRegion, None], seconds: float
) -> AsyncGenerator[bytes | FileRegion, None]:
    """Yields the events, and a keep-alive comment every `seconds`.

    The events are read in a task of their own. A timeout around each would cancel the user's generator.
    """
    loop, stopped = asyncio.get_running_loop(), False
    timer: asyncio.TimerHandle
    queue: asyncio.Queue[bytes | FileRegion | None] = asyncio.Queue()

    async def read() -> BaseException | None:
        """Returns any failure for the request's task to raise, as a `SystemExit` here would be lost."""
        ahead = 0
        try:
            async with aclosing(events):
                async for event in events:
                    if stopped:  # the generator swallowed its cancellation
                        break
                    queue.put_nowait(event)
                    if (ahead := ahead + len(event)) > _READ_AHEAD:
                        await queue.join()
                        ahead = 0
        except GeneratorExit:  # the loop has closed, and this task is being destroyed
            raise
        except BaseException as error:
            return None if stopped and isinstance(error, asyncio.CancelledError) else error
        finally:
            queue.put_nowait(None)
        return None

    def comment() -> None:
        nonlocal timer
        timer = loop.call_later(seconds, comment)
        if queue.empty():
            queue.put_nowait(_COMMENT)

    reader, timer = loop.create_task(read()), loop.call_later(seconds, comment)
    try:
        while (piece := await queue.get()) is not None:
            yield piece
            queue.task_done()
    finally:
        timer.cancel()
        stopped = reader.cancel()
        if failure := await reader:
            raise failure
