import json

import httpx
from websockets.sync.client import connect


def test_the_same_ticks_reach_a_websocket_and_an_event_stream(cli):
    server = cli("run", "examples.ticker:app", "--port", 0, "--workers", 2)
    with httpx.stream("GET", f"{server.url}/events") as response:
        data = (line[6:] for line in response.iter_lines() if line.startswith("data: "))
        assert next(data) == "null"
        with connect(f"{server.ws_url}/prices") as ws:
            tick = ws.recv(10)
        assert 50 < json.loads(tick)["price"] < 200
        assert tick in data
