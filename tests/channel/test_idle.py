import pytest

from framework.channel import ChannelEvent, EmbeddedChannel, IdleHandler
from tests.support.handlers import Recorder


def test_idle_is_sent_after_each_quiet_period():
    with EmbeddedChannel(IdleHandler(10), recorder := Recorder()) as channel:
        channel.advance(29)
        assert recorder.events.count(ChannelEvent.IDLE) == 2


@pytest.mark.parametrize(
    ("traffic", "count_writes", "due"),
    [("write_inbound", False, 16), ("write_outbound", True, 16), ("write_outbound", False, 10)],
)
def test_traffic_that_counts_starts_the_period_again(traffic, count_writes, due):
    with EmbeddedChannel(IdleHandler(10, count_writes=count_writes), recorder := Recorder()) as channel:
        channel.advance(6)
        getattr(channel, traffic)(b"x")
        channel.advance(due - 6.5)
        assert ChannelEvent.IDLE not in recorder.events
        channel.advance(0.5)
        assert ChannelEvent.IDLE in recorder.events


def test_the_timer_goes_with_the_channel():
    with EmbeddedChannel(IdleHandler(10)) as channel:
        channel.advance(15)
        channel.reset()
        assert channel.pending_timers == 0
