"""Writing one message to many channels."""

from collections.abc import Iterator
from typing import Any

from framework.channel.channel import Channel
from framework.channel.stream import StreamChannel

# Python code runs slower after a system call, which leaves the processor's caches cold, so sends are cheapest
# back to back. A large broadcast has enough sends to do that by itself. One to at most this many channels is
# queued instead, and goes out with all the other sends at the end of the turn.
_SMALL_BROADCAST = 4


class ChannelGroup:
    """A set of channels, from which each is removed when it closes.

    Call `add` and `discard` on the channel's own loop. Any thread may call `write` and `close`.
    """

    __slots__ = ("_channels",)

    def __init__(self) -> None:
        self._channels: dict[Channel, None] = {}

    def __len__(self) -> int:
        return len(self._channels)

    def __contains__(self, channel: object) -> bool:
        return channel in self._channels

    def __iter__(self) -> Iterator[Channel]:
        return iter(self._channels.copy())

    def add(self, channel: Channel) -> None:
        if not channel.closed and channel not in self:
            self._channels[channel] = None
            channel.leave_groups += (self.discard,)

    def discard(self, channel: Channel) -> None:
        self._channels.pop(channel, None)
        channel.leave_groups = tuple(leave for leave in channel.leave_groups if leave != self.discard)

    def write(self, message: Any, *, exclude: Channel | None = None) -> None:
        """Write `message` through each pipeline. An error in one pipeline does not affect the others."""
        for channel in self:
            if channel is not exclude:
                channel.call(_write, channel, message)

    def close(self) -> None:
        for channel in self:
            channel.close()


def write_encoded(
    channels: dict[StreamChannel, Any], data: bytes, now: float, exclude: Channel | None = None
) -> list[Channel]:
    """Send a message that is already encoded to many sockets, bypassing their pipelines.

    `channels` maps each channel to the handler that would have encoded the message as `data`. They must
    all be on the running loop. `now` is that loop's `now`, the time at which its present turn began.

    Returns the channels that were skipped, to which the caller must write the message in the usual way.
    A channel is skipped if it is closing or unwritable, or if that handler is no longer its only encoder.
    """
    skipped: list[Channel] = []
    send_now, queue, size, small = [], [], len(data), len(channels) <= _SMALL_BROADCAST
    for channel, encoder in channels.items():
        if channel is exclude:
            continue
        if channel.sole_encoder is not encoder or channel.closing or not channel.writable:
            skipped.append(channel)
        elif small or channel.last_write == now or channel.write_buffer.size:
            queue.append(channel)  # after a channel's first write in a turn, the rest share one send
        else:
            channel.last_write = now
            send_now.append(channel)
    unsent = iter(send_now)
    for channel in unsent:  # a separate loop, so that little code runs between the system calls
        try:
            sent = channel.socket.send(data)
        except OSError:  # the write buffer will get the same error, and handle it
            queue.append(channel)
            continue
        if sent < size:
            # Queueing the rest may make the channel unwritable, and its handlers may then write to the other
            # channels. That must not land in the middle of a message, so no more are sent to directly.
            queue += unsent
            channel.write_buffer.write(channel.pipeline.head, data[sent:])
    for channel in queue:
        channel.write_buffer.write(channel.pipeline.head, data)
    return skipped


def _write(channel: Channel, message: Any) -> None:
    try:
        channel.write(message)
    except Exception as error:
        channel.pipeline.head.fire_exception_caught(error)
