import random

import pytest

from framework.channel import ChannelHandler, EmbeddedChannel, group
from framework.channel.stream import FileRegion
from tests.support.handlers import Recorder
from tests.support.loops import spy, turn

KIB = 1024


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def channel(stack, recorder):
    return stack.enter_context(EmbeddedChannel(recorder))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(random.Random(0).randbytes(50_000))
    return tmp_path / "file"


@pytest.mark.parametrize("seed", range(15))
def test_the_peer_gets_what_was_written_however_little_the_socket_takes(channel, path, seed):
    rng, content = random.Random(seed), path.read_bytes()
    written, received, files = bytearray(), bytearray(), []
    channel.limit_writes(0)
    for _ in range(150):
        size = rng.choice([0, 1, 7, 100, rng.randrange(40_000)])
        offset = rng.randrange(10_000)
        match rng.randrange(6):
            case 0:
                files.append(path.open("rb"))
                channel.write(FileRegion(files[-1], offset, size))
                written += content[offset : offset + size]
            case 1 | 2 | 3:
                channel.write(rng.choice([bytes, bytearray, memoryview])(content[offset : offset + size]))
                written += content[offset : offset + size]
            case 4:
                channel.limit_writes(size * 3)
            case 5:
                channel.flush()
        received += channel.read_outbound()
        assert channel.pending_bytes == len(written) - len(received)
        assert channel.pending_bytes <= 64 * KIB if channel.writable else channel.pending_bytes > 32 * KIB
    channel.close()
    channel.limit_writes(None)
    channel.advance(1)
    assert received + channel.read_outbound() == written
    assert all(file.closed for file in files)
    assert (channel.closed, channel.pending_timers) == (True, 0)


def test_the_writes_of_one_turn_leave_in_one_system_call(channel, monkeypatch):
    sends = spy(monkeypatch, channel.socket, "send")
    for piece in (b"a", b"b", b"c"):
        channel.write(piece)
    assert sends == []
    turn(channel.loop)
    assert sends == [(b"abc",)]


def write_encoded(channel, data):
    return group.write_encoded({channel: channel.sole_encoder}, data, channel.loop.now)


class Encoder(ChannelHandler):
    def write(self, ctx, message):
        ctx.write(message)


@pytest.mark.parametrize("seed", range(10))
def test_writing_past_the_pipeline_keeps_the_order_however_little_the_socket_takes(stack, seed):
    rng, channel = random.Random(seed), stack.enter_context(EmbeddedChannel(Encoder()))
    written = bytearray()
    for _ in range(200):
        data = rng.randbytes(rng.choice([1, 100, 30_000]))
        match rng.randrange(5):
            case 0:
                channel.limit_writes(rng.choice([0, 50, 100_000]))
            case 1:
                channel.advance(0.001)
            case choice:
                if choice == 2 or write_encoded(channel, data):
                    channel.write(data)
                written += data
    channel.limit_writes(None)
    assert channel.read_outbound() == written


@pytest.mark.parametrize(("few", "expected"), [(0, [b"a", b"bc"]), (1, [b"abc"])], ids=["large", "small"])
def test_in_a_large_group_a_turns_first_write_is_sent_at_once(stack, monkeypatch, few, expected):
    monkeypatch.setattr("framework.channel.group._SMALL_BROADCAST", few)
    channel = stack.enter_context(EmbeddedChannel(Encoder()))
    channel.advance(1)
    sends = spy(monkeypatch, channel.socket, "send")
    assert [write_encoded(channel, piece) for piece in (b"a", b"b", b"c")] == [[], [], []]
    assert [data for (data,) in sends] == expected[:-1]
    turn(channel.loop)
    assert [data for (data,) in sends] == expected


def test_flush_sends_at_once(channel):
    channel.write(b"now")
    channel.flush()
    assert channel.read_outbound() == b"now"


def test_a_buffer_may_be_changed_once_it_is_written(channel):
    channel.write(buffer := bytearray(b"old"))
    buffer[:] = b"new"
    channel.run_pending()
    assert channel.read_outbound() == b"old"


def test_a_channel_makes_at_most_16_writes_a_turn(channel, monkeypatch):
    calls = spy(monkeypatch, channel.socket, "sendmsg")
    for _ in range(40 * KIB):
        channel.write(b"x")
    turn(channel.loop)
    assert len(calls) == 16
    channel.run_pending()
    assert len(channel.read_outbound()) == 40 * KIB


def test_writability_switches_above_the_high_mark_and_back_at_the_low(channel, recorder):
    channel.limit_writes(0)
    channel.write_outbound(bytes(64 * KIB))
    assert channel.writable
    channel.write_outbound(b"x")
    channel.limit_writes(32 * KIB)
    assert recorder.events == ["active", "full"]
    channel.limit_writes(1)
    assert recorder.events == ["active", "full", "writable"]


@pytest.mark.parametrize("ending", [lambda channel: channel.limit_writes(None), EmbeddedChannel.reset])
def test_wait_writable_ends_when_there_is_room_or_the_channel_closes(channel, ending):
    channel.limit_writes(0)
    channel.write(bytes(100 * KIB))
    impatient, patient = (channel.loop.create_task(channel.wait_writable()) for _ in range(2))
    channel.run_pending()
    impatient.cancel()
    channel.run_pending()
    assert not patient.done()
    ending(channel)
    assert patient.result() is None


@pytest.mark.parametrize("closing", [False, True])
def test_a_peer_that_takes_nothing_is_dropped_at_the_write_timeout(channel, closing):
    channel.limit_writes(0)
    channel.write_outbound(b"stuck")
    if closing:
        channel.close()
    channel.advance(29.9)
    assert not channel.closed
    channel.advance(0.2)
    assert (channel.closed, channel.pending_timers) == (True, 0)


def test_a_slow_peer_is_kept_while_it_makes_progress(channel):
    channel.limit_writes(0)
    channel.write_outbound(b"slow")
    for _ in range(4):
        channel.advance(29)
        channel.limit_writes(1)
    assert (channel.read_outbound(), channel.closed, channel.pending_timers) == (b"slow", False, 0)


def test_a_stall_that_ends_and_restarts_inside_its_check_keeps_one_timer():
    class Refill(ChannelHandler):
        def channel_writability_changed(self, ctx):
            if ctx.channel.writable:
                ctx.write(b"more")
                ctx.flush()

    with EmbeddedChannel(Refill()) as channel:
        channel.limit_writes(0)
        channel.write_outbound(bytes(100 * KIB))
        channel.advance(1)
        channel.socket.room = 100 * KIB  # room that the kernel has not announced
        channel.advance(30)
        assert (channel.pending_bytes, channel.pending_timers) == (4, 1)


def test_writes_after_close_are_dropped_and_their_files_closed(channel, path):
    channel.write(b"last")
    channel.close()
    channel.write_outbound(b"late", region := FileRegion(path.open("rb"), 0, 10))
    assert (channel.read_outbound(), region.file.closed) == (b"last", True)


def test_abort_drops_the_queue_and_closes_its_files(channel, path):
    channel.write(region := FileRegion(path.open("rb"), 0, 10))
    channel.abort()
    channel.run_pending()
    assert (channel.read_outbound(), channel.pending_bytes, region.file.closed) == (b"", 0, True)


@pytest.mark.parametrize("mishap", ["shrank", "closed"])
def test_a_file_that_cannot_be_sent_in_full_closes_the_channel(channel, path, mishap):
    channel.write(region := FileRegion(path.open("rb"), 0, 50_000))
    region.file.close() if mishap == "closed" else path.write_bytes(b"short")
    channel.run_pending()
    assert channel.closed


def test_a_close_lingers_until_the_peer_is_silent(channel, recorder):
    channel.close()
    channel.advance(0.4)
    channel.write_inbound(b"still talking")
    channel.advance(0.4)
    assert not channel.closed
    channel.advance(0.2)
    assert (channel.closed, recorder.messages) == (True, [])


def test_a_peer_that_never_stops_cannot_prolong_the_linger(channel):
    channel.close()
    for _ in range(20):
        assert not channel.closed
        channel.write_inbound(b"x")
        channel.advance(0.25)
    assert channel.closed


def test_the_peers_close_ends_the_linger(channel):
    channel.close()
    channel.shutdown_input()
    assert (channel.closed, channel.pending_timers) == (True, 0)


def test_without_linger_a_close_is_immediate(channel):
    channel.linger = False
    channel.write(b"bye")
    channel.close()
    assert (channel.closed, channel.read_outbound()) == (True, b"bye")
