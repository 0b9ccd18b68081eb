import threading

import pytest

from framework import EventSourceResponse, Response, StreamingResponse
from framework.web.middleware.compression import GZipMiddleware

TEXT = "All work and no play. " * 100


@pytest.fixture
def client(app, start):
    app.middleware(GZipMiddleware())
    return start(app, headers={"accept-encoding": "gzip"})


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("kind", ["text/html", "application/json", "image/svg+xml; charset=utf-8"])
def test_text_is_compressed(app, client, kind, repeats):
    app.get("/")(lambda: Response(TEXT * repeats, headers={"vary": "Cookie"}, media_type=kind))
    response = client.get("/")
    assert (response.text, response.headers["vary"]) == (TEXT * repeats, "Cookie, accept-encoding")
    assert int(response.headers["content-length"]) < len(TEXT) * repeats / 10


@pytest.mark.parametrize(
    ("offer", "encoding"),
    [
        ("br, GZip ; q=0.5", "gzip"),
        ("*", "gzip"),
        ("gzip;q=0.001", "gzip"),
        ("gzip; Q=0.0, *", None),
        ("*;q=0", None),
        ("gzip;\tq=0", None),
        ("br", None),
        ("", None),
    ],
)
def test_the_clients_offer_decides(app, client, offer, encoding):
    app.get("/")(lambda: TEXT)
    headers = client.get("/", headers={"accept-encoding": offer}).headers
    assert (headers.get("content-encoding"), headers["vary"]) == (encoding, "accept-encoding")


@pytest.mark.parametrize(
    "response",
    [
        Response("short"),
        Response(TEXT, media_type="image/png"),
        Response(TEXT, headers={"content-encoding": "identity"}),
        Response(TEXT, headers={"cache-control": "public, no-transform"}),
        EventSourceResponse([TEXT]),
    ],
)
def test_what_would_not_gain_or_must_not_change_is_left_alone(app, client, response):
    app.get("/")(lambda: response)
    answer = client.get("/")
    assert (answer.status_code, answer.headers.get("content-encoding", "identity")) == (200, "identity")


def test_a_stream_is_not_held_back(app, client):
    received = threading.Event()

    def lines():
        yield "first\n"
        yield f"{received.wait(10)}\n"

    app.get("/")(lambda: StreamingResponse(lines(), media_type="application/x-ndjson"))
    with client.stream("GET", "/") as response:
        arriving = response.iter_lines()
        assert (response.headers["content-encoding"], next(arriving)) == ("gzip", "first")
        received.set()
        assert list(arriving) == ["True"]


@pytest.mark.parametrize("repeats", [1, 300])
def test_a_file_is_compressed_and_revalidated_but_a_range_is_not(app, client, tmp_path, repeats):
    (tmp_path / "app.js").write_text(TEXT * repeats)
    app.static("/", tmp_path)
    whole = client.get("/app.js")
    assert (whole.text, whole.headers["content-encoding"]) == (TEXT * repeats, "gzip")
    etag = whole.headers["etag"]
    assert etag.startswith("W/")
    again = client.get("/app.js", headers={"if-none-match": etag})
    assert (again.status_code, again.headers["etag"], again.headers["vary"]) == (304, etag, "accept-encoding")
    part = client.get("/app.js", headers={"range": "bytes=1-"})
    assert (part.status_code, part.headers.get("content-encoding")) == (206, None)
