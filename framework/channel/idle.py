"""Noticing that a connection has gone quiet."""

from asyncio import TimerHandle

from framework.channel.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext


class IdleHandler(ChannelHandler):
    """Sends `ChannelEvent.IDLE` after each `timeout` seconds in which no byte arrived or was sent.

    With `count_writes=False`, only arriving bytes count. Traffic costs nothing here: the channel
    notes the times, and one timer looks at them when it could be due.
    """

    __slots__ = ("_timeout", "_count_writes", "_timer")

    def __init__(self, timeout: float, *, count_writes: bool = True) -> None:
        if timeout <= 0:
            raise ValueError(f"timeout must be above 0, not {timeout}")
        self._timeout = timeout
        self._count_writes = count_writes

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._timer: TimerHandle = ctx.loop.call_later(self._timeout, self._check, ctx)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._timer.cancel()

    def _check(self, ctx: ChannelHandlerContext) -> None:
        channel = ctx.channel
        last = max(channel.last_read, channel.last_write) if self._count_writes else channel.last_read
        if last + self._timeout > ctx.loop.time():
            self._timer = ctx.loop.call_at(last + self._timeout, self._check, ctx)
        else:
            self.handler_added(ctx)
            ctx.fire_user_event(ChannelEvent.IDLE)
