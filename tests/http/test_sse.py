import asyncio
import io
import random
import re
import threading
from contextlib import aclosing
from itertools import islice

import httpx
import pytest

from framework import App, EventSourceResponse, HTMLResponse, Request, ServerSentEvent, StreamingResponse
from framework.testing import TestClient


class Cursored:
    def server_sent_event(self):
        return ServerSentEvent("from a room", id="7")


def streaming(make, **options):
    app = App()
    app.get("/")(lambda: EventSourceResponse(make(), **options))
    return app


def test_each_kind_of_item_is_one_event(protocol):
    items = ["text", "", {"a": "\n"}, None, ServerSentEvent([1], event="e", id=0, retry=5), Cursored()]
    with TestClient(streaming(lambda: items)) as client:
        response = client.get("/")
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert response.text.split("\n\n") == [
        *["data: text", "data: ", 'data: {"a":"\\n"}', "data: null"],
        *["event: e\nid: 0\nretry: 5\ndata: [1]", "id: 7\ndata: from a room", ""],
    ]


def test_no_text_can_forge_a_field_or_end_its_event():
    rng = random.Random(0)
    for _ in range(1000):
        text = "".join(rng.choices(["\r", "\n", "id: 1", " ", ":", "\u2028"], k=rng.randrange(8)))
        *lines, blank, rest = re.split(r"\r\n|\r|\n", ServerSentEvent(text).encode().decode())
        assert (blank, rest) == ("", "")
        assert lines == [f"data: {line}" for line in re.split(r"\r\n|\r|\n", text)]


@pytest.mark.parametrize("field", [{"event": "a\nb"}, {"id": "a\r"}, {"id": "\0"}, {"retry": "1\ndata: x"}])
def test_the_other_fields_are_checked(field):
    with pytest.raises(ValueError, match=f"An event's {next(iter(field))}"):
        ServerSentEvent("data", **field)


def test_comments_flow_while_the_generator_waits_undisturbed(protocol):
    released = threading.Event()

    async def events():
        yield await asyncio.to_thread(released.wait, 10)

    with TestClient(streaming(events, keep_alive=0.01)) as client, client.stream("GET", "/") as response:
        lines = filter(None, response.iter_lines())
        assert [next(lines), next(lines)] == [": keep-alive"] * 2
        released.set()
        assert [line for line in lines if line[0] != ":"] == ["data: true"]


@pytest.mark.parametrize("ender", ["client", "server"])
def test_a_waiting_generator_is_ended_when_either_side_leaves(serve, ender):
    ended = threading.Event()

    async def events():
        try:
            yield "first"
            await asyncio.Future()
        finally:
            ended.set()

    server = serve(streaming(events), drain_timeout=30)
    with httpx.stream("GET", server.url) as response:
        lines = response.iter_lines()
        assert next(lines) == "data: first"
        if ender == "server":
            server.stop()
            with pytest.raises(httpx.RemoteProtocolError):
                list(lines)
    assert ended.wait(10)


def test_a_browser_reads_events_and_resumes_from_the_last_id(serve, browser):
    app = App()
    app.get("/")(lambda: HTMLResponse("<p>A page"))

    @app.get("/events")
    async def events(request: Request):
        number = int(request.headers.get("last-event-id", 0)) + 1
        return EventSourceResponse(
            [ServerSentEvent(f" é\n\nid: {number}0", event="tick", id=number, retry=1)]
        )

    page = browser.new_page()
    page.goto(serve(app).url)
    seen = page.evaluate("""() => new Promise(resolve => {
        const source = new EventSource("/events"), seen = [];
        source.addEventListener("tick", event => {
            if (seen.push([event.lastEventId, event.data]) == 2) { source.close(); resolve(seen); }
        });
    })""")
    assert seen == [["1", " é\n\nid: 10"], ["2", " é\n\nid: 20"]]


def test_a_plain_generator_that_is_stuck_does_not_hold_up_a_shutdown(serve):
    stuck, released, closed = threading.Event(), threading.Event(), threading.Event()

    def events():
        try:
            stuck.set()
            yield released.wait(20)
        finally:
            closed.set()

    generator = events()
    server = serve(streaming(lambda: generator), drain_timeout=30)
    with httpx.stream("GET", server.url, timeout=10) as response:
        assert stuck.wait(10)
        server.stop()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    released.set()
    assert closed.wait(10)


def test_comments_pass_through_middleware_that_transforms_the_body(protocol):
    async def events():
        yield "first"
        await asyncio.Future()

    app = streaming(events, keep_alive=0.01)

    @app.middleware
    async def shout(request, call_next):
        pieces = (await call_next(request)).pieces(zero_copy=False)

        async def shouted():
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece.upper()

        return StreamingResponse(shouted())

    with TestClient(app) as client, client.stream("GET", "/") as response:
        assert set(islice(filter(None, response.iter_lines()), 20)) == {"DATA: FIRST", ": KEEP-ALIVE"}


def test_each_line_of_a_file_is_an_event(protocol):
    with TestClient(streaming(lambda: io.StringIO("a\nb"))) as client:
        assert client.get("/").text == "data: a\ndata: \n\ndata: b\n\n"
