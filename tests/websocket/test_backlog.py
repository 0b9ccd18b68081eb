"""What counts towards --ws-max-backlog."""

from framework.channel import EmbeddedChannel
from framework.http.limits import Limits
from framework.websocket import Broadcast
from framework.websocket.connection import WebSocketConnection
from framework.websocket.handshake import frame_codec


def test_a_large_send_does_not_count_but_pushes_behind_it_do():
    connection = WebSocketConnection(Limits(ws_max_backlog=100_000))
    with EmbeddedChannel(frame_codec("standard")(1000, None), connection) as channel:
        channel.limit_writes(0)
        channel.write_outbound(bytes(1_000_000))
        connection.push(Broadcast("tiny"))
        assert connection.outcome is None
        for _ in range(10):
            connection.push(Broadcast(bytes(10_000)))
        assert connection.outcome.code == 1013
