"""One pass through the whole server with independent clients."""

import httpx
import pytest
from websockets.sync.client import connect


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_http_and_websocket(cli, poller, codecs, worker_type):
    flags = ["--poller", poller, "--codecs", codecs, "--worker-type", worker_type]
    server = cli("run", "benchmarks.app:app", "--port", 0, *flags)
    assert httpx.get(f"{server.url}/users/7?q=é").json() == {"id": 7, "q": "é"}
    with connect(f"{server.ws_url}/echo") as ws:
        ws.send("hello" * 100)
        assert ws.recv(5) == "hello" * 100
