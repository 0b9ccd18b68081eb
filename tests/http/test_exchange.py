"""An application knows only the `Exchange`, so one with no socket and no HTTP/1 can serve it."""

import io
import tempfile

import pytest

from framework import App, GZipMiddleware, Request, Response, StreamingResponse
from framework.channel import EmbeddedChannel
from framework.http.config import ConnectionConfig
from framework.http.exchange import OVER, Exchange
from framework.http.head import Head
from framework.http.responder import Responder
from framework.runner import Runner
from framework.testing import TestClient


class Upload:
    complete = True

    def __init__(self, data):
        self.data = data

    async def read(self, limit):
        data, self.data = self.data, b""
        return data


class Recording(Exchange):
    def __init__(self, channel, method, target, body):
        head = Head(method, target, "2", "example.test", [], len(body))
        super().__init__(head, Upload(body), channel, ConnectionConfig())
        self.sent = []

    def _send(self, response):
        self.sent += [response.status_code] if response.streamed else [response.status_code, response.body]

    def _send_piece(self, piece):
        self.sent.append(piece)

    def _send_end(self):
        self.sent.append("end")

    def _cut_short(self):
        self.sent.append("cut")

    check_upgrade = acceptance = None


async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 201})
    await send({"type": "http.response.body", "body": scope["http_version"].encode()})


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize(
    ("method", "target", "sent"),
    [
        ("POST", "/echo/7", [200, b"7 hello http://example.test/echo/7"]),
        ("GET", "/stream?broken=false", [200, b"a", "end"]),
        ("GET", "/stream?broken=true", [200, b"a", "cut"]),
        ("GET", "/nowhere", [404, b'{"detail":"Not Found"}']),
        ("GET", "/asgi", [201, b"2", "end"]),
    ],
)
def test_another_exchange_serves_routes_streams_and_mounts(method, target, sent, middleware):
    app = App()
    app.mount("/asgi", asgi)
    if middleware:
        app.middleware(GZipMiddleware())

    @app.post("/echo/{number}")
    async def echo(request: Request, number: int):
        return f"{number} {(await request.body()).decode()} {request.url}"

    @app.get("/stream")
    async def stream(broken: bool):
        async def pieces():
            yield "a"
            assert not broken

        return StreamingResponse(pieces())

    async def serve():
        async with app.running(runner := Runner(channel.loop)):
            Responder(runner, app.respond).serve(exchange)
            await exchange.wait_over()

    with EmbeddedChannel() as channel:
        exchange = Recording(channel, method, target, b"hello")
        channel.loop.submit(serve)
        channel.run_pending()
        assert (exchange.sent, exchange.stage, channel.read_outbound()) == (sent, OVER, b"")


@pytest.mark.parametrize("headers", [None, {"x-a": "1"}, {"content-type": "text/old"}])
@pytest.mark.parametrize(("media_type", "sent"), [("text/csv", "text/csv; charset=utf-8"), (None, None)])
def test_the_media_type_can_be_changed_after_the_headers_were_touched(headers, media_type, sent):
    app = App()

    @app.get("/")
    def index():
        response = Response("a,b", headers=headers)
        response.set_cookie("a", "b")
        response.media_type = media_type
        return response

    with TestClient(app) as client:
        assert client.get("/").headers.get("content-type") == sent


def on_disk(data):
    file = tempfile.NamedTemporaryFile()  # noqa: SIM115
    file.write(data), file.seek(0)
    return file


@pytest.mark.parametrize("make", [io.BytesIO, lambda data: io.StringIO(data.decode()), on_disk])
def test_a_file_is_streamed_in_blocks_and_closed(make):
    app, data, counted = App(), b"line\n" * 200_000, []
    file = make(data)

    @app.get("/")
    async def index():
        counted.extend([piece async for piece in StreamingResponse(file).pieces(zero_copy=False)])

    with TestClient(app) as client:
        client.get("/")
    assert (b"".join(counted), len(counted), file.closed) == (data, 4, True)
