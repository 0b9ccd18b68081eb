import asyncio
import random
import socket
import tempfile
import zlib
from typing import Annotated
from urllib.parse import urlsplit

import pytest

from framework import App, Form, HTTPException, Request, UploadFile
from framework.http.forms import FormReader
from tests.support.input import MULTIPART, URLENCODED, multipart, refusal
from tests.support.waiting import wait_for

LARGE = random.Random(0).randbytes(3 * 1024**2)
app = App()


async def summarise(form):
    return [
        [
            name,
            value if isinstance(value, str) else [value.filename, value.size, zlib.crc32(await value.read())],
        ]
        for name, value in form.multi_items()
    ]


def file(name, content):
    return [name, len(content), zlib.crc32(content)]


@app.post("/")
async def echo(request: Request):
    assert await request.form() is await request.form()
    return await summarise(await request.form())


@app.post("/crash")
async def crash(upload: UploadFile):
    raise RuntimeError


@app.post("/hook")
async def hook(sender: Annotated[str, Form()]):
    return sender


@pytest.fixture
def client(start):
    return start(app)


@pytest.fixture
def temporary_files(monkeypatch):
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: made.append(make()) or made[-1])
    return made


@pytest.mark.parametrize(
    ("body", "charset", "expected"),
    [
        (b"a=1+2&a=&b&&c=%26%3D;x", "", [["a", "1 2"], ["a", ""], ["b", ""], ["c", "&=;x"]]),
        ("\ufeff名=é \r\n".encode(), "", [["名", "é"]]),
        (b"a=100%", "; charset=UTF-8", [["a", "100%"]]),
        (b"a=%E9", "; charset=windows-1252", [["a", "é"]]),
        (b"a=%E9&_charset_=ISO-8859-1", "", [["a", "é"], ["_charset_", "ISO-8859-1"]]),
        (b"", "", []),
    ],
)
def test_urlencoded_fields(client, body, charset, expected):
    headers = {"content-type": URLENCODED["content-type"] + charset}
    assert client.post("/", content=body, headers=headers).json() == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ('filename="履歴書; v2.pdf"', "履歴書; v2.pdf"),
        ('filename="say %22hi%22.txt"', 'say "hi".txt'),
        ("filename=\"=?utf-8?B?w6kudHh0?=\"; filename*=utf-8''%C3%A9.txt", "é.txt"),
        ("filename=bare.txt", "bare.txt"),
        ('filename="C:\\Users\\me\\a.txt"', "a.txt"),
        ('filename="../../a.txt"', "a.txt"),
        ('filename=".\x00."', ""),
    ],
)
def test_a_filename_is_decoded_and_loses_its_directories(client, options, expected):
    body = multipart((f'name="f"; {options}', b"x"))
    assert client.post("/", content=body, headers=MULTIPART).json() == [["f", file(expected, b"x")]]


@pytest.mark.parametrize("option", ['boundary="==a b=="', "charset=utf-8;BOUNDARY===a b=="])
def test_a_boundary_is_read_however_it_is_written(client, option):
    body = multipart(("name=a\r\nContent-Type: text/plain; charset=ISO-8859-1", b"\xe9"), boundary=b"==a b==")
    headers = {"content-type": f"Multipart/Form-Data; {option}"}
    assert client.post("/", content=body, headers=headers).json() == [["a", "é"]]


def test_badly_encoded_text_matters_only_in_a_field_that_is_read(client):
    assert client.post("/hook", content=b"text=caf\xe9&\xe9=1&sender=a", headers=URLENCODED).text == "a"
    unknown = "name=html\r\nContent-Type: text/html; charset=x-unknown"
    body = multipart(("name=text", b"caf\xe9"), (unknown, b"a"), ("name=sender", b"a"))
    assert client.post("/hook", content=body, headers=MULTIPART).text == "a"
    assert "'sender'" in refusal(client.post("/hook", content=b"sender=\xe9", headers=URLENCODED), 400)


def test_an_empty_file_is_kept_and_an_unused_input_is_not(client):
    body = multipart(('name="a"; filename=""', b""), ('name="b"; filename="empty"', b""))
    assert client.post("/", content=body, headers=MULTIPART).json() == [["b", file("empty", b"")]]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"{}", {"content-type": "application/json"}, 415, "not application/json"),
        (b"a=1", {}, 415, "no Content-Type"),
        (b"name=%E9", URLENCODED, 400, "'name' is not valid UTF-8"),
        (b"a&" * 1001, URLENCODED, 413, "1000 fields"),
        (b"a" * (1024**2 + 1), URLENCODED, 413, "1048576 bytes"),
        (multipart(), {"content-type": "multipart/form-data"}, 400, "no boundary"),
        (multipart(("name=a", b"x"))[:-9], MULTIPART, 400, "Unexpected end"),
        (multipart(*[("name=a", b"")] * 1001), MULTIPART, 413, "1000 fields"),
        (multipart(*[("name=a; filename=a", b"")] * 101), MULTIPART, 413, "100 files"),
        (multipart(*[("name=a", b"x" * 600_000)] * 2), MULTIPART, 413, "1048576 bytes"),
        (multipart(("name=" + "a" * 5000, b"")), MULTIPART, 413, "header length"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_form_is_refused_with_the_cause(client, body, headers, status, cause):
    assert cause in refusal(client.post("/", content=body, headers=headers), status)


def test_a_form_at_its_limits_is_read(client):
    body = multipart(*[("name=a", b"")] * 1000, *[("name=b; filename=b", b"")] * 100)
    assert len(client.post("/", content=body, headers=MULTIPART).json()) == 1100


def test_only_what_outgrows_memory_goes_to_disk(client, temporary_files):
    contents = [b"small", LARGE[:700_000], LARGE[:700_000], LARGE]
    response = client.post("/", files=[("f", ("a", each)) for each in contents])
    assert response.json() == [["f", file("a", each)] for each in contents]
    assert len(temporary_files) == 2
    wait_for(lambda: all(each.closed for each in temporary_files))


@pytest.mark.parametrize(("path", "cut", "status"), [("/crash", None, 500), ("/", -9, 400)])
def test_files_are_removed_after_a_failure(client, temporary_files, path, cut, status):
    body = multipart(("name=upload; filename=a", LARGE))[:cut]
    assert client.post(path, content=body, headers=MULTIPART).status_code == status
    wait_for(lambda: temporary_files[0].closed)


def test_files_are_removed_when_the_client_vanishes(serve, temporary_files):
    body = multipart(("name=upload; filename=a", LARGE))
    head = f"POST / HTTP/1.0\r\nContent-Type: {MULTIPART['content-type']}\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", urlsplit(serve(app).url).port)) as connection:
        connection.sendall(head.encode() + b"\r\n\r\n" + body[:-1000])
        wait_for(lambda: temporary_files)
    wait_for(lambda: temporary_files[0].closed)


async def read_in_pieces(body, rng):
    async def pieces():
        start = 0
        while start < len(body):
            yield body[start : (start := start + rng.randint(1, 40))]

    reader = FormReader(100, 100, 10_000)
    try:
        return await summarise(await reader.read(MULTIPART["content-type"], pieces()))
    finally:
        reader.close()


def random_form(rng):
    pieces = [b"\r\n", b"--", b"\r\n--cu!", "é".encode(), b"\r", b'"', b"text"]
    contents = [b"".join(rng.choices(pieces, k=rng.randint(0, 8))) for _ in range(rng.randint(0, 5))]
    parts = [(rng.choice(['name="a"', 'name="a"; filename="f"']), content) for content in contents]
    expected = [["a", file("f", data) if "filename" in head else data.decode()] for head, data in parts]
    return multipart(*parts), expected


def test_any_form_survives_any_splitting():
    rng = random.Random(1)
    for _ in range(200):
        body, expected = random_form(rng)
        assert asyncio.run(read_in_pieces(body, rng)) == expected


def test_a_damaged_form_is_read_or_refused():
    rng, refusals = random.Random(2), set()
    for _ in range(200):
        body = bytearray(random_form(rng)[0])
        body[rng.randrange(len(body))] = rng.choice(b'\x00\xff\r\n";:- ')
        try:
            asyncio.run(read_in_pieces(bytes(body), rng))
        except HTTPException as error:
            refusals.add(error.status_code)
    assert refusals == {400}


def test_a_file_input_that_was_left_empty_counts_as_a_field_and_not_as_a_file():
    async def read(*parts):
        async def body():
            yield multipart(*parts)

        return list(await FormReader(2, 1, 100).read(MULTIPART["content-type"], body()))

    empty, nameless = ('name="b"; filename=""', b""), ('name="c"; filename=""', b"data")
    assert asyncio.run(read(empty, ('name="a"; filename="a"', b"1"), empty)) == ["a"]
    with pytest.raises(HTTPException, match="2 fields"):
        asyncio.run(read(empty, empty, empty))
    with pytest.raises(HTTPException, match="1 files"):
        asyncio.run(read(nameless, nameless))
