import errno
import os
import resource
import select
import socket
import threading

import pytest

from framework.channel import ChannelHandler, ServerBootstrap
from tests.support.handlers import Echo, Recorder
from tests.support.loops import open_descriptors, turn, turn_until
from tests.support.waiting import wait_for


def echo(pipeline):
    pipeline.add_last("echo", Echo())


def answer(client, question=b"hello"):
    client.sendall(question)
    return client.recv(99)


@pytest.fixture
def workers(make_group):
    return make_group(2, name="worker")


@pytest.fixture
def bootstrap(make_group, workers):
    return ServerBootstrap().group(make_group(name="boss"), workers).child_handler(echo)


@pytest.fixture
def connect(stack):
    def connect(listener):
        client = stack.enter_context(socket.socket(listener.socket.family))
        client.settimeout(15)
        client.connect(listener.address)
        return client

    return connect


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])
def test_tcp_is_served(bootstrap, connect, host):
    try:
        listener = bootstrap.bind(host, 0)
    except OSError:
        if host != "::1":
            raise
        pytest.skip("This machine has no IPv6")
    assert answer(connect(listener)) == b"hello"


def test_a_unix_socket_is_served_and_removed_at_the_end(bootstrap, connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("s")
    listener = bootstrap.bind_unix("s")
    assert answer(connect(listener)) == b"hello"
    listener.close()
    wait_for(lambda: listener.closed and os.listdir() == [])


def test_a_unix_path_that_is_in_use_or_is_a_file_is_left_alone(bootstrap, connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listener = bootstrap.bind_unix("s")
    (tmp_path / "file").write_text("precious")
    for path in ("s", "file"):
        with pytest.raises(OSError, match="in use"):
            bootstrap.bind_unix(path)
    assert (answer(connect(listener)), (tmp_path / "file").read_text()) == (b"hello", "precious")


def test_the_boss_accepts_and_each_child_lives_on_one_worker(bootstrap, connect):
    accepted_on = set()

    class Watch(ChannelHandler):
        def channel_read(self, ctx, child):
            accepted_on.add(threading.current_thread().name)
            ctx.fire_channel_read(child)

    class Name(ChannelHandler):
        def channel_read(self, ctx, message):
            ctx.write(threading.current_thread().name.encode())

    bootstrap.handler(Watch()).child_handler(lambda pipeline: pipeline.add_last("name", Name()))
    listener = bootstrap.bind("127.0.0.1", 0)
    clients = [connect(listener) for _ in range(4)]
    assert [answer(client) for client in clients * 2] == [b"worker-0", b"worker-1"] * 4
    assert (accepted_on, listener.pipeline.names) == ({"boss-0"}, ["handler", "acceptor"])


def test_a_child_knows_its_peer_and_sends_without_delay(bootstrap, connect, workers):
    client = connect(bootstrap.bind("127.0.0.1", 0))
    answer(client)
    (child,) = (channel for loop in workers for channel in loop.channels)
    assert child.remote_address == client.getsockname()
    assert child.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_an_error_at_the_tail_is_logged_and_closes_that_channel_only(bootstrap, connect, caplog):
    class Divide(ChannelHandler):
        def channel_read(self, ctx, message):
            ctx.write(b"%d" % (6 // int(message)))

    listener = bootstrap.child_handler(lambda pipeline: pipeline.add_last("d", Divide())).bind("127.0.0.1", 0)
    bad, _, good = (connect(listener) for _ in range(3))
    assert (answer(bad, b"0"), answer(good, b"2")) == (b"", b"3")
    assert "ZeroDivisionError" in caplog.text


def test_a_child_whose_initializer_fails_is_closed(bootstrap, connect, caplog):
    listener = bootstrap.child_handler(lambda pipeline: 1 / 0).bind("127.0.0.1", 0)
    assert connect(listener).recv(1) == b""
    assert "Could not set up" in caplog.text


def test_a_child_that_cannot_be_registered_is_closed(bootstrap, connect, workers, caplog):
    listener = bootstrap.bind("127.0.0.1", 0)
    workers.shutdown_gracefully()
    assert connect(listener).recv(1) == b""
    assert "no worker could take" in caplog.text


def test_a_failing_listener_handler_costs_that_child_only(bootstrap, connect):
    kept = []

    class FailOnce(ChannelHandler):
        def channel_read(self, ctx, child):
            kept.append(child)
            if len(kept) == 1:
                raise ValueError
            ctx.fire_channel_read(child)

    listener = bootstrap.handler(FailOnce()).bind("127.0.0.1", 0)
    assert (connect(listener).recv(1), answer(connect(listener))) == (b"", b"hello")


def test_a_listener_makes_at_most_16_accepts_a_turn(loop, connect):
    recorder = Recorder()
    listener = ServerBootstrap().group(loop, loop).child_handler(echo).handler(recorder).bind("127.0.0.1", 0)
    turn(loop)
    for _ in range(40):
        connect(listener)
    counts = [0]
    while counts[-1] < 40 and len(counts) < 10_000:
        turn(loop)
        counts.append(len(recorder.messages))
    for child in recorder.messages:
        child.abort()
    assert counts[-1] == 40
    assert max(map(int.__sub__, counts[1:], counts)) == 16


def test_running_out_of_descriptors_pauses_accepting_and_never_spins(loop, connect, caplog):
    listener = ServerBootstrap().group(loop, loop).child_handler(echo).bind("127.0.0.1", 0)
    client, limits = connect(listener), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        turn_until(loop, lambda: caplog.records)
        turn(loop, 2)
        ready = loop.poller.poll(0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert ready == []
    turn_until(loop, lambda: loop.connections == 2)
    (record,) = caplog.records
    assert os.strerror(errno.EMFILE) in record.message
    assert "ulimit -n" in record.message
    client.sendall(b"served")
    turn_until(loop, lambda: select.select([client], [], [], 0)[0])
    assert client.recv(9) == b"served"


def test_connections_that_come_and_go_leave_no_descriptor_or_timer(bootstrap, workers):
    listener = bootstrap.bind("127.0.0.1", 0)
    before = len(open_descriptors())
    for number in range(40):
        with socket.create_connection(listener.address, 15) as client:
            answer(client)
            client.sendall(b"unread" * (number % 2))
    wait_for(lambda: not any(loop.connections for loop in workers))
    assert len(open_descriptors()) <= before
    assert [loop.submit(len, loop._timers).result(10) for loop in workers] == [0, 0]


def test_shutdown_sends_what_is_queued_before_closing(bootstrap, connect, workers):
    listener = bootstrap.child_handler(lambda pipeline: pipeline.channel.write(bytes(8_000_000))).bind(
        "127.0.0.1", 0
    )
    with connect(listener).makefile("rb") as file:
        file.peek(1)
        workers.shutdown_gracefully(timeout=30)
        assert len(file.read()) == 8_000_000


def test_mistakes_are_reported_before_anything_is_bound(bootstrap, tmp_path):
    async def initialize(pipeline):
        pass

    with pytest.raises(ValueError, match="child_handler"):
        ServerBootstrap().bind_unix(tmp_path / "s")
    with pytest.raises(TypeError, match="plain def"):
        bootstrap.child_handler(initialize)
    assert list(tmp_path.iterdir()) == []
