import random

import pytest

from framework.channel import ChannelEvent, ChannelHandler, EmbeddedChannel, LineDecoder, LineTooLong
from tests.support.handlers import Recorder, cut
from tests.support.loops import turn


@pytest.mark.parametrize("seed", range(60))
def test_lines_are_those_of_split_however_input_is_cut_or_paused(seed):
    rng = random.Random(seed)
    data, limit = bytes(rng.choices(b"ab\r\n\n", k=rng.randrange(400))), rng.randint(5, 20)
    lines = [line.removesuffix(b"\r") for line in data.split(b"\n")]
    too_long = [index for index, line in enumerate(lines) if len(line) > limit]

    class Fitful(Recorder):
        def channel_read(self, ctx, message):
            assert ctx.channel.reading
            assert ChannelEvent.INPUT_SHUTDOWN not in self.events
            super().channel_read(ctx, message)
            if rng.random() < 0.2:
                ctx.pause_reading()
                ctx.loop.call_later(1, ctx.resume_reading)

    recorder = Fitful()
    with EmbeddedChannel(LineDecoder(limit), recorder) as channel:
        channel.write_inbound(*cut(rng, data, 40))
        channel.shutdown_input()
        channel.advance(1000)
        assert recorder.messages == lines[: too_long[0] if too_long else -1]
        assert [type(error) for error in recorder.errors] == [LineTooLong] * bool(too_long)
        assert recorder.events.count(ChannelEvent.INPUT_SHUTDOWN) == 1


def test_the_limit_is_inclusive_and_does_not_count_the_ending():
    with EmbeddedChannel(LineDecoder(3)) as channel:
        channel.write_inbound(b"abc\r", b"\nabc\n")
        assert channel.inbound == [b"abc", b"abc"]
        with pytest.raises(LineTooLong, match="3 bytes"):
            channel.write_inbound(b"abcd")
        assert channel.closing


def test_an_end_of_input_that_waited_behind_bad_input_is_still_passed_on():
    recorder = Recorder()
    with EmbeddedChannel(LineDecoder(3), recorder) as channel:
        recorder.ctx.pause_reading()
        channel.pipeline.head.fire_channel_read(b"ok\ntoo long")
        channel.pipeline.head.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)
        assert not channel.closing
        recorder.ctx.resume_reading()
        channel.run_pending()
        assert (recorder.messages, len(recorder.errors), channel.closing) == ([b"ok"], 1, True)


@pytest.mark.parametrize("seed", range(10))
def test_a_replaced_decoder_hands_its_unread_bytes_to_its_successor(seed):
    successor = Recorder()

    class Switch(ChannelHandler):
        def channel_read(self, ctx, message):
            if message == b"switch":
                ctx.pipeline.replace("0", successor)
            ctx.fire_channel_read(message)

    with EmbeddedChannel(LineDecoder(10), Switch()) as channel:
        channel.write_inbound(*cut(random.Random(seed), b"one\nswitch\nraw\nbytes", 3))
        assert (channel.inbound, successor.data) == ([b"one", b"switch"], b"raw\nbytes")


def test_a_flood_of_tiny_messages_is_spread_over_turns():
    with EmbeddedChannel(LineDecoder(10)) as channel:
        channel.pipeline.head.fire_channel_read(b"\n" * 1000)
        turn(channel.loop)
        assert len(channel.inbound) == 64
        channel.run_pending()
        assert len(channel.inbound) == 1000
