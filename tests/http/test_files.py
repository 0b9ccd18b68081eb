"""FileResponse on real sockets, with sendfile and without it over TLS and HTTP/2."""

import os
import random
import socket
import ssl
from pathlib import Path

import httpx
import pytest
import trustme

from framework import App, FileResponse, Response
from framework.testing import TestClient
from tests.support.waiting import wait_for

SMALL, LARGE = 100, 700_000
PAST, FUTURE = "Sat, 01 Jan 2000 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "data.txt"
    path.write_bytes(random.Random(0).randbytes(LARGE))
    return path


@pytest.fixture
def app(file):
    app, shared = App(), FileResponse(file)
    app.route("/", ["GET", "POST"])(lambda: shared)

    @app.get("/download")
    async def download(name: str):
        return FileResponse(file, filename=name)

    return app


@pytest.fixture(params=["http", "http2"])
def client(request, app, serve, stack, tmp_path):
    settings, context = {}, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if request.param == "https":
        authority, settings = trustme.CA(), {"certfile": str(tmp_path / "server.pem")}
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(settings["certfile"])
        authority.configure_trust(context)
    http2 = request.param == "http2"
    url = serve(app, http2=http2, **settings).url
    # httpx resets no stream that it leaves, so it must close the connection instead.
    options = {"http1": False, "http2": True, "limits": httpx.Limits(max_keepalive_connections=0)}
    return stack.enter_context(httpx.Client(base_url=url, verify=context, **options if http2 else {}))


every_way = pytest.mark.parametrize("client", ["http", "https", "http2"], indirect=True)
needs_proc = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")


def is_open(file):
    return any(os.path.realpath(link) == str(file) for link in Path("/proc/self/fd").iterdir())


@every_way
@pytest.mark.parametrize("size", [0, SMALL, LARGE])
def test_a_file_arrives_whole(client, file, size):
    os.truncate(file, size)
    assert client.get("/").content == file.read_bytes()
    assert client.head("/").headers["content-length"] == str(size)


@every_way
@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_range_gives_those_bytes(client, file, size):
    os.truncate(file, size)
    rng, content = random.Random(size), file.read_bytes()
    for _ in range(4):
        first, last = sorted(rng.randrange(size) for _ in "ab")
        response = client.get("/", headers={"range": f"bytes={first}-{last}"})
        assert (response.status_code, response.content) == (206, content[first : last + 1])
        assert response.headers["content-range"] == f"bytes {first}-{last}/{size}"


def test_a_range_past_the_end_is_a_416(client):
    response = client.get("/", headers={"range": f"bytes={LARGE}-"})
    assert (response.status_code, response.headers["content-range"]) == (416, f"bytes */{LARGE}")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"if-none-match": '"other", W/{etag}'}, 304),
        ({"if-none-match": "*"}, 304),
        ({"if-none-match": '"other"', "if-modified-since": FUTURE}, 200),
        ({"if-modified-since": "{date}"}, 304),
        ({"if-modified-since": "Fri Jan  1 00:00:00 2100"}, 304),
        ({"if-modified-since": PAST}, 200),
        ({"if-modified-since": "yesterday"}, 200),
        ({"if-match": "{etag}", "if-unmodified-since": PAST}, 200),
        ({"if-match": "W/{etag}"}, 412),
        ({"if-unmodified-since": PAST}, 412),
        ({"if-unmodified-since": "{date}"}, 200),
        ({"range": "bytes=1-", "if-range": "{etag}"}, 206),
        ({"range": "bytes=1-", "if-range": "{date}"}, 206),
        ({"range": "bytes=1-", "if-range": "W/{etag}"}, 200),
        ({"range": "bytes=1-", "if-range": FUTURE}, 200),
        ({"range": "bytes=1-", "if-none-match": "{etag}"}, 304),
    ],
)
def test_conditions(client, headers, status):
    known = client.head("/").headers
    filled = {
        name: text.format(etag=known["etag"], date=known["last-modified"]) for name, text in headers.items()
    }
    assert client.get("/", headers=filled).status_code == status


def test_a_changed_file_is_sent_again(client, file):
    etag = client.head("/").headers["etag"]
    file.write_text("new")
    assert client.get("/", headers={"if-none-match": etag}).text == "new"


def test_conditions_and_ranges_are_for_reading_alone(client):
    assert client.post("/", headers={"if-none-match": "*", "range": "bytes=1-"}).status_code == 200


def test_an_error_page_keeps_its_status(app, client, file):
    app.exception_handler(404)(lambda request, error: FileResponse(file, 404))
    response = client.get("/none", headers={"if-none-match": "*", "range": "bytes=1-"})
    assert (response.status_code, response.content) == (404, file.read_bytes())


def test_a_missing_file_or_a_directory_is_a_404(client, file):
    file.unlink()
    assert client.get("/").status_code == 404
    file.mkdir()
    assert client.get("/").status_code == 404


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("my report.pdf", 'filename="my report.pdf"'),
        ("отчёт.pdf", "filename=\"_____.pdf\"; filename*=UTF-8''%D0%BE%D1%82%D1%87%D1%91%D1%82.pdf"),
        ('/"\r\n.pdf', "filename=\"____.pdf\"; filename*=UTF-8''%2F%22%0D%0A.pdf"),
    ],
)
def test_a_download_has_its_name_and_that_names_type(client, name, parameters):
    headers = client.head("/download", params={"name": name}).headers
    assert headers["content-disposition"] == f"attachment; {parameters}"
    assert headers["content-type"] == "application/pdf"


@every_way
def test_a_file_that_shrinks_breaks_the_download_visibly(client, file):
    os.truncate(file, 2**28)
    with client.stream("GET", "/") as response:
        os.truncate(file, 0)
        with pytest.raises(httpx.TransportError) as failure:
            response.read()
    assert not isinstance(failure.value, httpx.TimeoutException)


@needs_proc
@every_way
def test_the_file_is_closed_when_the_client_leaves(client, file):
    os.truncate(file, 2**28)
    with client.stream("GET", "/"):
        assert is_open(file)
    wait_for(lambda: not is_open(file))


@needs_proc
def test_the_file_is_closed_when_it_is_never_sent(app, client, file):
    kept = []

    @app.middleware
    async def replace(request, call_next):
        kept.append(await call_next(request))
        return Response("instead")

    assert client.get("/").text == "instead"
    wait_for(lambda: not is_open(file))


def test_pipelined_files_arrive_in_order(client, file):
    request = b"GET / HTTP/1.1\r\nhost: a\r\nrange: bytes=%d-%d\r\n%b\r\n"
    with socket.create_connection((client.base_url.host, client.base_url.port), 10) as sock:
        sock.sendall(request % (0, 99, b"") + request % (100, 199, b"connection: close\r\n"))
        with sock.makefile("rb") as stream:
            received, content = stream.read(), file.read_bytes()
    assert content[:100] + b"HTTP/1.1 206" in received
    assert received.endswith(content[100:200])


def test_a_name_from_a_client_cannot_leave_the_current_directory(file, monkeypatch):
    (folder := file.parent / "current").mkdir()
    monkeypatch.chdir(folder)
    app = App()
    app.get("/")(lambda name: FileResponse(f"./{name}"))
    with TestClient(app) as client:
        assert client.get("/", params={"name": f"../{file.name}"}).status_code == 404


@pytest.mark.parametrize("name", ["a.tgz", "a.svgz", "a.tar.gz"])
def test_a_compressed_file_does_not_get_the_type_of_its_content(name):
    assert FileResponse(name).media_type == "application/octet-stream"


@pytest.mark.parametrize("name", ["../data.txt", "sub/../../data.txt", "{outside}", "link"])
def test_a_name_from_a_client_cannot_leave_its_directory(file, name):
    (folder := file.parent / "uploads").mkdir()
    (folder / "sub").mkdir()
    (folder / "own.txt").write_text("own")
    (folder / "link").symlink_to(file)
    app = App()
    app.get("/confined")(lambda name: FileResponse(name, directory=folder))
    app.get("/joined")(lambda name: FileResponse(f"{folder}/{name}"))
    with TestClient(app) as client:
        for path in ("/confined", "/joined")[: 1 if name == "link" else 2]:
            assert client.get(path, params={"name": "own.txt"}).text == "own"
            assert client.get(path, params={"name": name.format(outside=file)}).status_code == 404
