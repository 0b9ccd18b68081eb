"""The ordered handlers of one channel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from framework.channel.context import BYPASS, ChannelHandlerContext, logger
from framework.channel.handler import ChannelEvent, ChannelHandler

if TYPE_CHECKING:
    from framework.channel.channel import Channel


class _Tail(ChannelHandler):
    """Where inbound events end if no handler keeps them."""

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        pass

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        ctx.channel.unhandled(message)

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        pass

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.INPUT_SHUTDOWN:
            ctx.close()

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        ctx.channel.failed(error)

    def channel_inactive(self, ctx: ChannelHandlerContext) -> None:
        pass


_TAIL = _Tail()


class ChannelPipeline:
    """Named handlers between the socket (the head) and the application (the tail).

    It may be changed at any time, even by a handler in the middle of an event. A change made
    from another thread is queued to the channel's loop.
    """

    __slots__ = ("channel", "head", "tail", "_torn_down")

    def __init__(self, channel: Channel, transport: ChannelHandler) -> None:
        self.channel = channel
        self._torn_down = False
        self.head = head = ChannelHandlerContext(channel, "", transport)
        self.tail = tail = ChannelHandlerContext(channel, "", _TAIL)
        head._next = head._reader = tail
        tail._previous = tail._writer = head

    def __repr__(self) -> str:
        return f"<ChannelPipeline {self.names}>"

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> ChannelHandler:
        return self._find(name).handler

    @property
    def names(self) -> list[str]:
        return [ctx.name for ctx in self._contexts()]

    def get(self, name: str) -> ChannelHandler | None:
        for ctx in self._contexts():
            if ctx.name == name:
                return ctx.handler
        return None

    def writes_unaltered(self, name: str) -> bool:
        """Whether what the named handler writes goes straight to the socket."""
        return self._find(name)._writer is self.head

    def add_first(self, name: str, handler: ChannelHandler) -> None:
        self.channel.call(self._insert_after, self.head, name, handler)

    def add_last(self, name: str, handler: ChannelHandler) -> None:
        self.channel.call(lambda: self._insert_after(self.tail._previous, name, handler))

    def add_before(self, existing: str, name: str, handler: ChannelHandler) -> None:
        self.channel.call(lambda: self._insert_after(self._find(existing)._previous, name, handler))

    def add_after(self, existing: str, name: str, handler: ChannelHandler) -> None:
        self.channel.call(lambda: self._insert_after(self._find(existing), name, handler))

    def replace(self, name: str, handler: ChannelHandler) -> None:
        """Put `handler` in the named slot. What the old handler passes on as it leaves reaches the new."""
        self.channel.call(self._replace, name, handler)

    def remove(self, name: str) -> None:
        self.channel.call(lambda: self._remove(self._find(name)))

    def tear_down(self) -> None:
        """Let go of every handler. A context that someone still holds leads to the closed transport."""
        self._torn_down = True
        contexts = list(self._contexts())
        self._join(self.head, self.tail)
        for ctx in contexts:
            ctx._previous = ctx._writer = self.head
            ctx._next = ctx._reader = self.tail
            self._retire(ctx)

    def _contexts(self) -> Iterator[ChannelHandlerContext]:
        ctx = self.head._next
        while ctx is not self.tail:
            yield ctx
            ctx = ctx._next

    def _find(self, name: str) -> ChannelHandlerContext:
        for ctx in self._contexts():
            if ctx.name == name:
                return ctx
        raise KeyError(f"The pipeline has no handler named {name!r}. It has {self.names}.")

    def _new_context(self, name: str, handler: ChannelHandler) -> ChannelHandlerContext:
        if not isinstance(handler, ChannelHandler):
            raise TypeError(f"{name!r} must be an instance of a ChannelHandler subclass, not {handler!r}")
        return ChannelHandlerContext(self.channel, name, handler)

    def _insert_after(self, previous: ChannelHandlerContext, name: str, handler: ChannelHandler) -> None:
        if name in self:
            raise ValueError(f"The pipeline already has a handler named {name!r}. Choose another name.")
        ctx = self._new_context(name, handler)
        self._join(previous, ctx, previous._next)
        ctx._invoke("handler_added")
        if self._torn_down:  # nothing else would ever tell it to cancel its timers
            self.tear_down()

    def _replace(self, name: str, handler: ChannelHandler) -> None:
        old, new = self._find(name), self._new_context(name, handler)
        self._join(old._previous, new, old._next)
        old._next = old._reader = new
        new._invoke("handler_added")
        self._retire(old)

    def _remove(self, ctx: ChannelHandlerContext) -> None:
        self._join(ctx._previous, ctx._next)
        self._retire(ctx)

    def _retire(self, ctx: ChannelHandlerContext) -> None:
        """The context keeps its links, so an event that is passing through it still arrives."""
        handler, ctx.handler = ctx.handler, BYPASS
        self.channel.release_input(ctx)
        try:
            handler.handler_removed(ctx)
        except Exception:
            logger.exception("Handler %r of %r failed as it was removed", ctx.name, self.channel)

    def _join(self, left: ChannelHandlerContext, *rest: ChannelHandlerContext) -> None:
        """Make the contexts neighbours, and renew the direct links for reads and writes."""
        for right in rest:
            left._next, right._previous = right, left
            left = right
        head, tail = self.head, self.tail
        ctx = writer = head
        self.channel.encoders = 0
        while ctx is not tail:
            ctx = ctx._next
            ctx._writer = writer
            if "write" in ctx.handler.overrides:
                writer = ctx
                self.channel.encoders += 1
        reader = tail
        while ctx is not head:
            ctx = ctx._previous
            ctx._reader = reader
            if "channel_read" in ctx.handler.overrides:
                reader = ctx
