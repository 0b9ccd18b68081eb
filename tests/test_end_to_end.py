"""One pass through the whole server with independent clients."""

import httpx
from websockets.sync.client import connect


def test_http_and_websocket(cli, poller, codecs):
    # This choice gives each kind of worker both pollers and both pairs of codecs.
    worker_type = "process" if (poller == "selector") == (codecs == "fast") else "thread"
    flags = ["--poller", poller, "--codecs", codecs, "--worker-type", worker_type]
    server = cli("run", "benchmarks.app:app", "--port", 0, *flags)
    assert httpx.get(f"{server.url}/users/7?q=é", verify=False).json() == {"id": 7, "q": "é"}
    with connect(f"{server.ws_url}/echo") as ws:
        ws.send("hello" * 100)
        assert ws.recv(20) == "hello" * 100
