from contextlib import ExitStack

import pytest

from framework.channel import Channel, ChannelGroup, ChannelHandler, EmbeddedChannel, IdleHandler
from framework.channel.channel import ChannelEvent, ChannelState
from framework.channel.group import write_encoded


class Upper(ChannelHandler):
    def write(self, ctx, message):
        ctx.write(message.upper())


class Broken(ChannelHandler):
    def write(self, ctx, message):
        raise ValueError("broken")


def group_of(*channels):
    group = ChannelGroup()
    for channel in channels:
        group.add(channel)
    return group


def sent(*channels):
    for channel in channels:
        channel.run_pending()
    return [channel.read_outbound() for channel in channels]


def test_a_write_passes_each_pipeline_but_the_excluded_one():
    with EmbeddedChannel() as plain, EmbeddedChannel(Upper()) as loud, EmbeddedChannel() as sender:
        group_of(plain, loud, loud, sender).write(b"hi", exclude=sender)
        assert sent(plain, loud, sender) == [b"hi", b"HI", b""]


def test_a_stage_that_fails_costs_only_its_own_channel():
    with EmbeddedChannel(Broken()) as broken, EmbeddedChannel(Upper()) as loud:
        group_of(broken, loud).write(b"hi")
        assert sent(loud) == [b"HI"]
        with pytest.raises(ValueError, match="broken"):
            broken.run_pending()


def test_a_channel_leaves_its_groups_as_it_closes_and_cannot_come_back():
    with EmbeddedChannel() as channel:
        groups = [group_of(channel), group_of(channel)]
        channel.reset()
        groups[0].add(channel)
        assert ([list(group) for group in groups], channel.leave_groups) == ([[], []], ())


def test_closing_a_group_closes_its_members():
    with EmbeddedChannel() as member, EmbeddedChannel() as former:
        group = group_of(member, former)
        group.discard(former)
        group.close()
        assert (member.state, former.state) == (ChannelState.LINGERING, ChannelState.OPEN)


def test_encoded_bytes_skip_only_the_encoder_that_the_channel_joined_with():
    with EmbeddedChannel(Upper()) as same, EmbeddedChannel(Upper()) as changed:
        encoders = {channel: channel.sole_encoder for channel in (same, changed)}
        changed.pipeline.replace("0", Upper())
        assert write_encoded(encoders, b"as is", same.loop.now) == [changed]
        assert sent(same, changed) == [b"as is", b""]


def test_a_handler_cannot_write_into_the_middle_of_another_channels_message():
    class Telling(ChannelHandler):
        def channel_writability_changed(self, ctx):
            if not ctx.channel.writable:
                other.write(b"!")

    with ExitStack() as exits:
        stages = [[Telling()], [], [], [], []]
        slow, other, *_ = channels = [exits.enter_context(EmbeddedChannel(*each)) for each in stages]
        slow.high_water_mark = slow.low_water_mark = 1
        slow.limit_writes(2), other.limit_writes(2)
        assert write_encoded(dict.fromkeys(channels), b"message", slow.loop.now + 1) == []
        slow.limit_writes(None), other.limit_writes(None)
        assert sent(*channels) == [b"message", b"!message", *[b"message"] * 3]


class Stream(Channel):
    """A channel with no socket, which sends through its parent."""

    class Transport(ChannelHandler):
        def write(self, ctx, message):
            ctx.channel.parent.write(b"[%b]" % message)

        def close(self, ctx):
            ctx.channel.abort()

    def _transport(self):
        return self.Transport()

    def _open(self):
        pass

    def _read_on(self):
        pass

    def _release(self, attached):
        self.parent.write(b"[end]")


def test_a_channel_needs_no_socket():
    class CloseWhenIdle(ChannelHandler):
        def user_event(self, ctx, event):
            assert event is ChannelEvent.IDLE
            ctx.close()

    def initialize(pipeline):
        for name, stage in {"idle": IdleHandler(5), "upper": Upper(), "close": CloseWhenIdle()}.items():
            pipeline.add_last(name, stage)

    with EmbeddedChannel() as parent:
        parent.loop.register(stream := Stream(initialize, parent=parent))
        group = group_of(stream)
        group.write(b"hi")
        parent.advance(5)
        assert (parent.read_outbound(), len(group), parent.closing) == (b"[HI][end]", 0, False)
