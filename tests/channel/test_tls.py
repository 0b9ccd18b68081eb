import random
import socket
import ssl
from contextlib import suppress

import pytest

from framework.channel import ChannelEvent, ChannelHandler, EmbeddedChannel, ServerBootstrap, TlsHandler
from tests.support.handlers import Echo, Recorder, cut

trustme = pytest.importorskip("trustme")


@pytest.fixture(scope="module", params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def contexts(request):
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("localhost").configure_cert(server)
    authority.configure_trust(client)
    client.maximum_version = request.param
    server.set_alpn_protocols(["http/1.1"])
    client.set_alpn_protocols(["h2", "http/1.1"])
    return server, client


class Peer:
    """A TLS client of an embedded channel. What it sends is cut at random points."""

    def __init__(self, channel, context, seed):
        self.channel, self.rng = channel, random.Random(seed)
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_hostname="localhost")
        self.notified = False

    def exchange(self):
        self.channel.write_inbound(*cut(self.rng, self.outgoing.read()))
        self.channel.run_pending()
        self.incoming.write(self.channel.read_outbound())

    def shake_hands(self):
        """Our last flight may still be unsent, to travel with the first data."""
        for _ in range(4):
            with suppress(ssl.SSLWantReadError):
                return self.tls.do_handshake()
            self.exchange()
        raise AssertionError("The handshake did not finish")

    def receive(self):
        self.exchange()
        data = b""
        with suppress(ssl.SSLWantReadError):
            with suppress(ssl.SSLZeroReturnError):
                while piece := self.tls.read(1 << 16):
                    data += piece
            self.notified = True
        return data


@pytest.fixture
def connect(stack, contexts):
    def connect(*stages, seed=0, shake_hands=True):
        channel = stack.enter_context(EmbeddedChannel(TlsHandler(contexts[0], handshake_timeout=10), *stages))
        peer = Peer(channel, contexts[1], seed)
        if shake_hands:
            peer.shake_hands()
        return channel, peer

    return connect


@pytest.mark.parametrize("seed", range(10))
def test_data_survives_both_ways_however_it_is_cut(connect, seed):
    _, peer = connect(Echo(), seed=seed)
    for _ in range(4):
        sizes = peer.rng.choices([1, 100, 16383, 16384, 16385, 100_000], k=3)
        messages = [peer.rng.randbytes(size) for size in sizes]
        for message in messages:
            peer.tls.write(message)
        assert peer.receive() == b"".join(messages)


def test_later_handlers_become_active_after_the_handshake_with_alpn_agreed(connect):
    channel, peer = connect(recorder := Recorder(), shake_hands=False)
    assert recorder.events == []
    peer.shake_hands()
    peer.exchange()
    assert (recorder.events, channel.pending_timers) == (["active"], 0)
    assert channel.pipeline["0"].tls.selected_alpn_protocol() == "http/1.1"


@pytest.mark.parametrize("close", [False, True])
def test_what_is_written_before_the_handshake_is_sent_after_it(connect, close):
    channel, peer = connect(shake_hands=False)
    channel.write_outbound(b"early ", bytearray(b"bird"))
    if close:
        channel.close()
    peer.shake_hands()
    assert (peer.receive(), peer.notified) == (b"early bird", close)


def test_the_handshake_has_a_time_limit_in_all(connect):
    channel, _ = connect(shake_hands=False)
    channel.advance(9)
    channel.write_inbound(b"\x16\x03")
    assert not channel.closed
    channel.advance(1)
    assert (channel.closed, channel.pending_timers) == (True, 0)


def test_a_peer_that_leaves_during_the_handshake_is_closed_at_once(connect):
    channel, _ = connect(Recorder(half_open=True), shake_hands=False)
    channel.write_outbound(b"early")
    channel.shutdown_input()
    assert (channel.closed, channel.pending_timers) == (True, 0)


def test_close_sends_the_data_and_then_close_notify(connect):
    channel, peer = connect()
    peer.exchange()
    channel.write(b"bye")
    channel.close()
    channel.write(b"late")
    assert (peer.receive(), peer.notified) == (b"bye", True)


def test_close_notify_and_the_fin_behind_it_are_one_end_of_input(connect):
    channel, peer = connect(recorder := Recorder(half_open=True))
    peer.receive()
    peer.tls.write(b"question")
    with suppress(ssl.SSLWantReadError):
        peer.tls.unwrap()
    peer.exchange()
    assert (recorder.data, recorder.events) == (b"question", ["active", ChannelEvent.INPUT_SHUTDOWN])
    channel.shutdown_input()
    channel.write_outbound(b"answer")
    assert (peer.receive(), len(recorder.events)) == (b"answer", 2)


def test_plain_text_closes_the_connection_without_an_error(connect):
    channel, _ = connect(recorder := Recorder(), shake_hands=False)
    channel.write_inbound(b"GET / HTTP/1.1\r\n\r\n")
    channel.advance(1)
    assert (channel.closed, recorder.messages, recorder.errors) == (True, [], [])


def test_a_damaged_record_is_answered_with_an_alert(connect):
    channel, peer = connect(recorder := Recorder())
    peer.exchange()
    peer.tls.write(b"secret")
    record = peer.outgoing.read()
    channel.write_inbound(record[:-1] + bytes([record[-1] ^ 1]))
    with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
        peer.receive()
    assert (channel.closing, recorder.messages) == (True, [])


def test_back_pressure_reaches_through_in_both_directions(connect):
    channel, peer = connect(recorder := Recorder())
    peer.exchange()
    recorder.ctx.pause_reading()
    channel.limit_writes(0)
    channel.write_outbound(bytes(100_000))
    peer.tls.write(b"held")
    peer.exchange()
    assert (recorder.events[-1], recorder.data) == ("full", b"")
    recorder.ctx.resume_reading()
    channel.limit_writes(None)
    assert (recorder.events[-1], recorder.data, peer.receive()) == ("writable", b"held", bytes(100_000))


def test_a_handler_that_reacts_to_a_full_queue_cannot_split_a_message(connect):
    class Evict(ChannelHandler):
        def channel_writability_changed(self, ctx):
            ctx.write(b"too slow")
            ctx.close()

    channel, peer = connect(Evict())
    peer.exchange()
    channel.write_outbound(bytes(200_000))
    assert (peer.receive(), peer.notified) == (bytes(200_000) + b"too slow", True)


def test_a_real_client_is_served(make_group, contexts):
    def initialize(pipeline):
        pipeline.add_last("tls", TlsHandler(contexts[0]))
        pipeline.add_last("echo", Echo())

    group, data = make_group(), random.Random(0).randbytes(500_000)
    listener = ServerBootstrap().group(group, group).child_handler(initialize).bind("127.0.0.1", 0)
    plain = socket.create_connection(listener.address, 15)
    with contexts[1].wrap_socket(plain, server_hostname="localhost") as client, client.makefile("rb") as file:
        client.sendall(data)
        assert file.read(len(data)) == data
        client.unwrap()
