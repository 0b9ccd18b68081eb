"""A listening socket, whose inbound messages are the connections it accepts."""

from __future__ import annotations

import errno
import os
import socket
import stat
from contextlib import suppress
from typing import Any

from framework.channel.channel import Channel, ChannelHandler, ChannelHandlerContext, Initializer, logger
from framework.channel.polled import TURN_LIMIT, PolledChannel
from framework.channel.stream import StreamChannel
from framework.loop.poller import READ
from framework.throttle import ThrottledWarning

BACKLOG = 4096
_ACCEPT_PAUSE = 0.1  # seconds to wait after `accept` fails, as it does when descriptors run out


def listen_tcp(host: str, port: int) -> socket.socket:
    # A name such as localhost may have both an IPv4 and an IPv6 address. More clients try IPv4, so it wins.
    family, _, _, _, address = min(
        socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM), key=lambda found: found[0]
    )
    sock = socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted sockets inherit it
    return sock


def listen_unix(path: str) -> socket.socket:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.stat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)  # left behind by a server that was killed
    return socket.create_server(path, family=socket.AF_UNIX, backlog=BACKLOG)


class _Transport(ChannelHandler):
    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        raise TypeError("A listening channel cannot be written to.")

    def flush(self, ctx: ChannelHandlerContext) -> None:
        pass

    def close(self, ctx: ChannelHandlerContext) -> None:
        ctx.channel.abort()


class ListeningChannel(PolledChannel):
    """Each accepted connection enters the pipeline as a `StreamChannel` that has no loop yet."""

    __slots__ = ("address", "_child_initializer", "_family", "_warn", "_child")

    def __init__(self, sock: socket.socket, initializer: Initializer, child_initializer: Initializer) -> None:
        super().__init__(sock, initializer)
        self.address: Any = sock.getsockname()
        self._child_initializer = child_initializer
        self._family = sock.family
        self._warn = ThrottledWarning(logger, "Cannot accept connections for now: %s.%s")
        self._child: StreamChannel | None = None  # the connection that is passing through the pipeline

    def __repr__(self) -> str:
        return f"<ListeningChannel on {self.address}>"

    def accept(self) -> bool:
        """Accept one connection, even if reading is paused. Returns whether more may be waiting."""
        try:
            # `socket.accept` costs twice as much, because it converts the family and type to enums.
            fd, address = self.socket._accept()  # type: ignore[attr-defined]
        except BlockingIOError:
            return False
        except ConnectionError:
            return True  # the client gave up while it waited
        except OSError as error:
            self._back_off(error)
            return False
        sock = socket.socket(self._family, socket.SOCK_STREAM, 0, fd)
        self._child = StreamChannel(sock, self._child_initializer, address)
        self.pipeline.head.fire_channel_read(self._child)
        self._child = None
        return True

    def unhandled(self, message: object) -> None:
        if isinstance(message, Channel):
            message.abort()

    def failed(self, error: Exception) -> None:
        logger.error("%r failed to pass a connection on", self, exc_info=error)
        if self._child:
            self._child.abort()

    def _transport(self) -> ChannelHandler:
        return _Transport()

    def _ready(self, events: int) -> None:
        self.set_interest(READ, self.reading)
        for _ in range(TURN_LIMIT):
            if not (self.reading and self.accept()):
                return
        if self.reading:
            self.yield_turn()

    def _back_off(self, error: OSError) -> None:
        """Pause briefly. The connection is still in the kernel's queue, so an immediate retry would spin."""
        advice = " Raise the descriptor limit (ulimit -n)." if error.errno == errno.EMFILE else ""
        self._warn(error.strerror, advice)
        self.hold_input(error)
        self.loop.call_later(_ACCEPT_PAUSE, self.release_input, error)

    def _release(self, attached: bool) -> None:
        if self._family == socket.AF_UNIX:
            with suppress(OSError, ValueError):
                os.unlink(self.address)
        super()._release(attached)
