import time

import httpx

from examples.pipeline_stage import Throttle, app
from framework.channel import EmbeddedChannel


def test_the_next_read_waits_for_the_time_that_the_last_was_worth():
    with EmbeddedChannel(Throttle(bytes_per_second=2)) as channel:
        channel.write_inbound(b"four", b"more")
        channel.advance(1.9)
        assert channel.inbound == [b"four"]
        channel.advance(0.2)
        assert channel.inbound == [b"four", b"more"]


def test_an_upload_arrives_whole_and_no_faster_than_the_limit(serve):
    with httpx.Client(base_url=serve(app).url, timeout=30) as client:
        started = time.monotonic()
        assert client.post("/upload", content=bytes(200_000)).json() == {"received": 200_000}
        assert time.monotonic() - started > 0.1
