"""Stream channels on real sockets, with the test turning the loop."""

import random
import select
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.channel import ChannelEvent, ChannelHandler, StreamChannel
from framework.channel.stream import FileRegion
from framework.loop.group import dispose
from tests.support.handlers import Recorder
from tests.support.loops import spy, turn, turn_until


@pytest.fixture
def ends(stack):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = stack.enter_context(socket.create_connection(listener.getsockname(), 15))
        return stack.enter_context(listener.accept()[0]), client


@pytest.fixture
def client(ends):
    return ends[1]


@pytest.fixture
def recorder():
    return Recorder(half_open=True)


@pytest.fixture
def channel(ends, loop, recorder):
    channel = StreamChannel(ends[0], lambda pipeline: pipeline.add_last("recorder", recorder))
    loop.register(channel)
    turn(loop)
    yield channel
    channel.abort()


def read_to_end(loop, client):
    with ThreadPoolExecutor(1) as pool, client.makefile("rb") as file:
        return loop.run_until_complete(loop.run_in_executor(pool, file.read))


def arrive(channel, client, data, fin=False):
    client.sendall(data)
    if fin:
        client.shutdown(socket.SHUT_WR)
    assert select.select([channel.socket], [], [], 15)[0]


def assert_sleeps(loop):
    turn(loop, 3)
    assert loop.poller.poll(0) == []


def test_data_and_fin_in_one_edge_are_both_seen(loop, channel, client, recorder):
    arrive(channel, client, b"last words", fin=True)
    turn_until(loop, lambda: ChannelEvent.INPUT_SHUTDOWN in recorder.events)
    assert recorder.data == b"last words"


def test_a_half_closed_peer_costs_no_wake_ups_and_still_gets_its_answer(loop, channel, client, recorder):
    assert not channel.input_ended
    arrive(channel, client, b"", fin=True)
    turn_until(loop, lambda: channel.input_ended)
    assert_sleeps(loop)
    channel.write(b"answer")
    channel.close()
    assert read_to_end(loop, client) == b"answer"
    assert recorder.events.count(ChannelEvent.INPUT_SHUTDOWN) == 1


def test_input_that_came_during_a_pause_is_read_after_it(loop, channel, client, recorder):
    recorder.ctx.pause_reading()
    arrive(channel, client, b"held", fin=True)
    assert_sleeps(loop)
    assert recorder.messages == []
    recorder.ctx.resume_reading()
    turn_until(loop, lambda: ChannelEvent.INPUT_SHUTDOWN in recorder.events)
    assert recorder.data == b"held"


def test_a_pause_in_the_middle_of_an_edge_loses_nothing(loop, channel, client, recorder, monkeypatch):
    class Hesitant(ChannelHandler):
        def channel_read(self, ctx, message):
            ctx.pause_reading()
            ctx.resume_reading()
            ctx.fire_channel_read(message)

    monkeypatch.setattr("framework.channel.stream.READ_SIZE", 2)
    channel.pipeline.add_first("hesitant", Hesitant())
    arrive(channel, client, b"abcde")
    turn_until(loop, lambda: recorder.data == b"abcde")
    assert recorder.messages == [b"ab", b"cd", b"e"]


def test_a_channel_makes_at_most_16_reads_a_turn(loop, channel, client, recorder, monkeypatch):
    monkeypatch.setattr("framework.channel.stream.READ_SIZE", 1)
    monkeypatch.setattr("framework.channel.stream._SMALL_READ", 1)
    arrive(channel, client, bytes(40))
    counts = []
    for _ in range(3):
        turn(loop)
        counts.append(len(recorder.messages))
    assert counts == [16, 32, 40]


def test_partial_writes_and_file_regions_arrive_in_order(loop, channel, client, recorder, tmp_path):
    data = random.Random(0).randbytes(1_500_000)
    (tmp_path / "file").write_bytes(data)
    channel.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 * 1024)
    region = FileRegion((tmp_path / "file").open("rb"), 5, len(data) - 10)
    for piece in (data, *[b"tiny"] * 3000, region, b"end"):
        channel.write(piece)
    turn(loop)
    assert channel.pending_bytes
    channel.close()
    assert read_to_end(loop, client) == data + b"tiny" * 3000 + data[5:-5] + b"end"
    assert (recorder.events[:3], region.file.closed) == (["active", "full", "writable"], True)


def test_a_queue_that_has_drained_costs_no_wake_ups(loop, channel, client):
    channel.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 * 1024)
    channel.write(bytes(1_000_000))
    turn(loop)
    assert channel.pending_bytes
    with ThreadPoolExecutor(1) as pool, client.makefile("rb") as file:
        loop.run_until_complete(loop.run_in_executor(pool, file.read, 1_000_000))
    assert_sleeps(loop)
    assert len(loop._timers) == 0


def test_a_peer_that_never_reads_is_dropped(loop, channel):
    channel.write_timeout = 0.02
    channel.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    channel.write(bytes(8_000_000))
    loop.run_until_complete(channel.wait_writable())
    assert (channel.closed, len(loop._timers)) == (True, 0)


def test_a_close_with_unread_input_does_not_reset_the_peer(loop, channel, client, recorder):
    recorder.ctx.pause_reading()
    arrive(channel, client, b"unwanted")
    channel.write(b"refused")
    channel.close()
    client.sendall(b"more")
    assert (client.recv(99), client.recv(99)) == (b"refused", b"")
    client.shutdown(socket.SHUT_WR)  # fails on a connection that was reset
    turn_until(loop, lambda: channel.closed)


def test_a_reset_closes_the_channel_and_leaves_nothing(loop, channel, client, recorder, caplog):
    fd = channel.socket.fileno()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    turn_until(loop, lambda: "removed" in recorder.events)
    assert (channel.socket.fileno(), loop.connections, len(loop._timers), caplog.text) == (-1, 0, 0, "")
    assert fd not in loop.poller.watchers


def test_a_channel_unregisters_before_closing_so_a_duplicate_cannot_haunt_it(loop, channel, client):
    with channel.socket.dup() as duplicate:
        channel.abort()
        client.sendall(b"x")
        assert select.select([duplicate], [], [], 15)[0]
        start = loop.time()
        assert (loop.poller.poll(0.01), loop.time() - start >= 0.009) == ([], True)


def test_text_that_reaches_the_socket_is_refused_with_advice(channel):
    with pytest.raises(TypeError, match=r"A str reached the socket.*Encode it"):
        channel.write("text")


def test_calls_from_another_thread_run_on_the_loop_in_order(loop, channel, client, recorder):
    threads = set()

    class Witness(ChannelHandler):
        def handler_added(self, ctx):
            threads.add(threading.current_thread())

        def write(self, ctx, message):
            self.handler_added(ctx)
            ctx.write(message.upper())

    def elsewhere():
        channel.write(b"a")
        channel.pipeline.add_first("witness", Witness())
        recorder.ctx.write(b"b")
        recorder.ctx.fire_channel_read(b"in")
        recorder.ctx.flush()
        channel.write(b"c")
        channel.close()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(elsewhere).result()
    assert (channel.pending_bytes, channel.closing) == (0, False)
    assert read_to_end(loop, client) == b"aBC"
    assert threads == {threading.current_thread()}


def test_a_channel_can_be_used_as_soon_as_it_is_registered(ends, loop, client):
    channel = StreamChannel(ends[0], lambda pipeline: None)
    loop.register(channel)
    channel.write(b"first")
    channel.flush()
    channel.close()
    assert read_to_end(loop, client) == b"first"


def test_a_channel_closed_before_it_is_attached_never_comes_to_life(ends, loop, caplog):
    channel = StreamChannel(ends[0], lambda pipeline: pytest.fail("initialized"))
    loop.call_soon(channel.close)
    loop.register(channel)
    turn(loop)
    assert (channel.closed, loop.connections, caplog.text) == (True, 0, "")


def test_a_full_queue_cannot_refuse_a_close(ends, make_loop):
    loop, channel = make_loop(max_pending_tasks=1), StreamChannel(ends[0], lambda pipeline: None)
    loop.register(channel)
    channel.abort()
    turn(loop)
    assert channel.closed


def test_closing_after_the_loop_has_ended_does_nothing(loop, channel, monkeypatch):
    dispose(loop)
    calls = spy(monkeypatch, loop, "call_soon_threadsafe")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (channel.close(), channel.abort())).result()
    assert (channel.closed, calls) == (True, [])
