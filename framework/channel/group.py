"""A set of channels that are written to, or closed, together."""

from collections.abc import Iterator
from typing import Any

from framework.channel.channel import Channel, ChannelHandler
from framework.channel.stream import StreamChannel

# A system call leaves the processor's caches cold. A large group's sends follow each other closely anyway,
# but those of a group up to this size are cheaper at the end of the turn, among everyone else's.
_FEW = 4


class ChannelGroup:
    """A channel leaves its groups as it closes. Add each on its own loop; any thread may write or close."""

    __slots__ = ("_direct", "_others")

    def __init__(self) -> None:
        # Sockets with one encoder, which `write_encoded` may go around for as long as it stays the only one.
        self._direct: dict[StreamChannel, ChannelHandler] = {}
        self._others: dict[Channel, None] = {}

    def __len__(self) -> int:
        return len(self._direct) + len(self._others)

    def __contains__(self, channel: object) -> bool:
        return channel in self._direct or channel in self._others

    def __iter__(self) -> Iterator[Channel]:
        return iter([*self._direct, *self._others])

    def add(self, channel: Channel) -> None:
        if channel.closed or channel in self:
            return
        channel.leave_groups = channel.leave_groups or []
        channel.leave_groups.append(self.discard)
        if isinstance(channel, StreamChannel) and channel.sole_encoder:
            self._direct[channel] = channel.sole_encoder
        else:
            self._others[channel] = None

    def discard(self, channel: Channel) -> None:
        if channel.leave_groups and channel in self:
            channel.leave_groups.remove(self.discard)
        self._others.pop(channel, None)
        if isinstance(channel, StreamChannel):
            self._direct.pop(channel, None)

    def write(self, message: Any, *, exclude: Channel | None = None) -> None:
        """Write `message` through each pipeline. A stage that fails on it costs only its own channel."""
        for channel in self:
            if channel is not exclude:
                channel.call(_write, channel, message)

    def close(self) -> None:
        for channel in self:
            channel.close()

    def write_encoded(self, data: bytes, now: float, exclude: Channel | None = None) -> list[Channel]:
        """Give the sockets `data`, which is what each one's encoder would make of a message.

        They must all be on the running loop, whose `now` this takes. In a large group a turn's first
        write goes to the socket at once, and the rest are gathered as usual. Returns the channels that were
        left out, since they have a backlog, or a pipeline that the message must pass through.
        """
        idle, busy, size, few = [], [], len(data), len(self._direct) <= _FEW
        left_out = [channel for channel in self._others if channel is not exclude] if self._others else []
        for channel, encoder in self._direct.items():
            if channel is exclude:
                continue
            if channel.sole_encoder is not encoder or channel.closing or not channel.writable:
                left_out.append(channel)
            elif few or channel.last_write == now or channel.outbox.size:
                busy.append((channel, data))
            else:
                channel.last_write = now
                idle.append(channel)
        for channel in idle:  # as little as possible runs between two system calls
            try:
                if (sent := channel.socket.send(data)) < size:
                    busy.append((channel, data[sent:]))
            except OSError:  # the outbox meets the same error, and deals with it
                busy.append((channel, data))
        for channel, rest in busy:
            channel.outbox.write(channel.pipeline.head, rest)
        return left_out


def _write(channel: Channel, message: Any) -> None:
    try:
        channel.write(message)
    except Exception as error:
        channel.pipeline.head.fire_exception_caught(error)
