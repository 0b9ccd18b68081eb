"""`ServerBootstrap` builds a server from a boss loop that accepts connections and workers that serve them.

As in Netty, an accepted connection is called a *child* of the listening channel.
"""

from __future__ import annotations

import inspect
import os
import socket
from collections.abc import Callable
from typing import Protocol, Self

from framework.channel.channel import (
    ChannelHandler,
    ChannelHandlerContext,
    ChannelPipeline,
    Initializer,
    logger,
)
from framework.channel.listening import ListeningChannel, listen_tcp, listen_unix
from framework.channel.stream import StreamChannel
from framework.loop import EventLoop, EventLoopGroup


class WorkerGroup(Protocol):
    """Takes over accepted connections. An `EventLoopGroup` is one, and so is the server's `Dispatcher`."""

    def register(self, channel: StreamChannel, /) -> None: ...


class ServerBootstrapAcceptor(ChannelHandler):
    """The last handler of a listening channel: registers each child with the workers."""

    def __init__(self, workers: WorkerGroup) -> None:
        self._workers = workers

    def channel_read(self, ctx: ChannelHandlerContext, message: StreamChannel) -> None:
        try:
            self._workers.register(message)
        except Exception as error:
            logger.warning("Closing %r, which no worker could take: %s", message, error)
            message.abort()


class ServerBootstrap:
    """`ServerBootstrap().group(boss, workers).child_handler(init).bind(host, port)`"""

    def __init__(self) -> None:
        self._groups: tuple[EventLoopGroup | EventLoop, WorkerGroup] | None = None
        self._handler: ChannelHandler | None = None
        self._child_initializer: Initializer | None = None

    def group(self, boss: EventLoopGroup | EventLoop, workers: WorkerGroup) -> Self:
        self._groups = boss, workers
        return self

    def handler(self, handler: ChannelHandler) -> Self:
        """A handler for the listening channel, which sees each child before the acceptor does."""
        self._handler = handler
        return self

    def child_handler(self, initializer: Initializer) -> Self:
        """A function that fills each new connection's pipeline. It runs on the connection's loop."""
        if not callable(initializer) or inspect.iscoroutinefunction(initializer):
            raise TypeError(f"child_handler takes a plain def that is given a pipeline, not {initializer!r}")
        self._child_initializer = initializer
        return self

    def bind(self, host: str, port: int) -> ListeningChannel:
        """Listen on a TCP port. With port 0, the channel's `address` tells which one was free."""
        return self._serve(lambda: listen_tcp(host, port))

    def bind_unix(self, path: str | os.PathLike[str]) -> ListeningChannel:
        return self._serve(lambda: listen_unix(os.fspath(path)))

    def _serve(self, listen: Callable[[], socket.socket]) -> ListeningChannel:
        if self._groups is None or self._child_initializer is None:
            raise ValueError("Call group(boss, workers) and child_handler(init) before binding.")
        (boss, workers), handler = self._groups, self._handler

        def initialize(pipeline: ChannelPipeline) -> None:
            if handler:
                pipeline.add_last("handler", handler)
            pipeline.add_last("acceptor", ServerBootstrapAcceptor(workers))

        channel = ListeningChannel(listen(), initialize, self._child_initializer)
        try:
            boss.register(channel)
        except BaseException:
            channel.abort()
            raise
        if channel.loop.is_running() and not channel.loop.in_event_loop():
            channel.loop.submit(lambda: None).result()  # wait until the loop has attached the channel
        return channel
