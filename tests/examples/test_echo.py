from examples.echo import app
from framework.testing import TestClient


def test_text_and_bytes_come_back_as_they_were_sent():
    with TestClient(app) as client, client.websocket_connect("/echo") as ws:
        for message in ("héllo", b"\x00\xff"):
            ws.send(message)
            assert ws.receive() == message
