"""The base class of every pipeline stage, and the events that channels themselves send."""

from __future__ import annotations

import inspect
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from framework.channel.context import ChannelHandlerContext


class ChannelEvent(Enum):
    """Delivered through `user_event`."""

    INPUT_SHUTDOWN = auto()  # the peer will send no more; unless a handler keeps this, the channel closes
    READING_RESUMED = auto()  # the last handler that had paused reading has let go
    IDLE = auto()  # from `IdleHandler`


class ChannelHandler:
    """One stage of a pipeline. Override the events you care about; the rest go around the handler.

    Methods are synchronous and run on the channel's loop. What an inbound method raises goes to
    `exception_caught`, starting at the same handler. What an outbound method raises goes to its caller.
    """

    __slots__ = ()

    overrides: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.overrides = frozenset(name for name in _METHODS if getattr(cls, name) is not _METHODS[name])
        for name in cls.overrides:
            if inspect.iscoroutinefunction(getattr(cls, name)):
                raise TypeError(
                    f"{cls.__name__}.{name} must be a plain def. To await, use ctx.loop.create_task() in it."
                )

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        """The handler is now in the pipeline."""

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        """The handler was removed or replaced, or its channel has closed. Cancel timers here."""

    # Inbound: from the socket towards the application

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_active()

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        ctx.fire_channel_read(message)

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_writability_changed()

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        ctx.fire_user_event(event)

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        ctx.fire_exception_caught(error)

    def channel_inactive(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_inactive()

    # Outbound: from the application towards the socket

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        ctx.write(message)

    def flush(self, ctx: ChannelHandlerContext) -> None:
        ctx.flush()

    def close(self, ctx: ChannelHandlerContext) -> None:
        ctx.close()


_METHODS = {name: value for name, value in vars(ChannelHandler).items() if name[0] != "_" and callable(value)}
