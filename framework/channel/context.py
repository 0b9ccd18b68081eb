"""A handler's place in a pipeline, through which it passes events on."""

from __future__ import annotations

import logging
from threading import get_ident
from typing import TYPE_CHECKING, Any

from framework.channel.handler import ChannelHandler

if TYPE_CHECKING:
    from framework.channel.channel import Channel
    from framework.channel.pipeline import ChannelPipeline

logger = logging.getLogger("framework.channel")

BYPASS = ChannelHandler()  # stands in for a handler that has left the pipeline


class ChannelHandlerContext:
    """`fire_*` methods reach the next handler towards the tail; the others, towards the head.

    Any thread may call them: a call from outside the channel's loop is queued to it.
    """

    __slots__ = ("name", "handler", "channel", "loop", "_previous", "_next", "_reader", "_writer")

    _previous: ChannelHandlerContext
    _next: ChannelHandlerContext
    # Reads and writes are the hot path, so the pipeline keeps direct links to the handlers that take them.
    _reader: ChannelHandlerContext
    _writer: ChannelHandlerContext

    def __init__(self, channel: Channel, name: str, handler: ChannelHandler) -> None:
        self.name = name
        self.handler = handler
        self.channel = channel
        self.loop = channel.loop

    @property
    def pipeline(self) -> ChannelPipeline:
        return self.channel.pipeline

    def fire_channel_read(self, message: Any) -> None:
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self.fire_channel_read, message)
            return
        target = self._reader
        try:
            target.handler.channel_read(target, message)
        except Exception as error:
            target._invoke("exception_caught", error)

    def fire_channel_active(self) -> None:
        self._inbound("channel_active")

    def fire_channel_writability_changed(self) -> None:
        self._inbound("channel_writability_changed")

    def fire_user_event(self, event: object) -> None:
        self._inbound("user_event", event)

    def fire_exception_caught(self, error: Exception) -> None:
        self._inbound("exception_caught", error)

    def fire_channel_inactive(self) -> None:
        self._inbound("channel_inactive")

    def write(self, message: Any) -> None:
        """Queue a message. All that a channel queues in one turn of its loop is sent together."""
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self.write, message)
            return
        target = self._writer
        target.handler.write(target, message)

    def flush(self) -> None:
        """Send what is queued now, instead of at the end of the turn."""
        self._outbound("flush")

    def close(self) -> None:
        """Send what is queued, then close."""
        self._outbound("close")

    def pause_reading(self) -> None:
        """Stop input until this handler resumes it or is removed. Several handlers may pause at once."""
        self.channel.call(self._pause)

    def resume_reading(self) -> None:
        self.channel.call(self.channel.release_input, self)

    def _pause(self) -> None:
        if self.handler is not BYPASS:
            self.channel.hold_input(self)

    def _inbound(self, event: str, *args: object) -> None:
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self._inbound, event, *args)
            return
        target = self._next
        while event not in target.handler.overrides:
            target = target._next
        target._invoke(event, *args)

    def _outbound(self, operation: str) -> None:
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self._outbound, operation)
            return
        target = self._previous
        while operation not in target.handler.overrides:
            target = target._previous
        getattr(target.handler, operation)(target)

    def _invoke(self, event: str, *args: object) -> None:
        try:
            getattr(self.handler, event)(self, *args)
        except Exception as error:
            if event != "exception_caught":
                self._invoke("exception_caught", error)
            else:
                logger.exception("Handler %r failed on an error; closing %r", self.name, self.channel)
                self.channel.abort()
