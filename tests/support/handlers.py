"""Small pipeline stages, and a way to cut input, for tests of channels."""

from itertools import pairwise

from framework.channel import ChannelEvent, ChannelHandler


class Recorder(ChannelHandler):
    """Keeps every message and error. It passes the end of input on unless `half_open`."""

    def __init__(self, half_open=False):
        self.events, self.messages, self.errors = [], [], []
        self.half_open = half_open

    @property
    def data(self):
        return b"".join(self.messages)

    def handler_added(self, ctx):
        self.ctx = ctx

    def handler_removed(self, ctx):
        self.events.append("removed")

    def channel_active(self, ctx):
        self.events.append("active")

    def channel_read(self, ctx, message):
        self.messages.append(message)

    def channel_writability_changed(self, ctx):
        self.events.append("writable" if ctx.channel.writable else "full")

    def user_event(self, ctx, event):
        if event is not ChannelEvent.READING_RESUMED:
            self.events.append(event)
        if not self.half_open:
            ctx.fire_user_event(event)

    def exception_caught(self, ctx, error):
        self.errors.append(error)

    def channel_inactive(self, ctx):
        self.events.append("inactive")


class Echo(ChannelHandler):
    def channel_read(self, ctx, message):
        ctx.write(message)


def cut(rng, data, most=8):
    """`data` in pieces, cut at random points."""
    points = sorted(rng.choices(range(len(data) + 1), k=rng.randint(0, most)))
    return [data[start:end] for start, end in pairwise([0, *points, len(data)])]
