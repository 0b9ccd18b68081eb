import signal
import socket
import sys

from examples.line_server import initialize
from framework.channel import EmbeddedChannel


def test_it_answers_lines_and_stops_on_ctrl_c(spawn):
    server = spawn(sys.executable, "-m", "examples.line_server", 0)
    with socket.create_connection(("127.0.0.1", server.port), 15) as client, client.makefile("rb") as file:
        client.sendall("one\r\nçava\n".encode())
        assert (file.readline(), file.readline()) == (b"ONE\n", "ÇAVA\n".encode())
        server.signal(signal.SIGINT)
        assert file.read() == b""
    assert server.wait() == 0


def test_a_long_line_is_refused_with_the_reason():
    with EmbeddedChannel(initialize) as channel:
        channel.write_inbound(b"x" * 1025)
        assert b"limit of 1024 bytes" in channel.read_outbound()
        assert channel.closing


def test_a_client_that_does_not_read_is_not_read_from():
    with EmbeddedChannel(initialize) as channel:
        channel.limit_writes(0)
        channel.write_inbound(*[b"x" * 999 + b"\n"] * 100)
        assert channel.unread_bytes > 0
        channel.limit_writes(None)
        assert len(channel.read_outbound()) == 100_000
