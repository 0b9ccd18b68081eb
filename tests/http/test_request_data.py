"""What a `Request` parses: its URL, query, cookies and JSON."""

import asyncio
import random
import tracemalloc
from urllib.parse import parse_qsl, unquote_to_bytes

import pytest

from framework import Request
from framework.http.cookies import parse_cookies
from framework.http.forms import FormReader
from framework.http.url import parse_query, unescape
from tests.support.input import URLENCODED, refusal


def test_a_query_is_read_as_the_standard_library_reads_it():
    rng = random.Random(1)
    for _ in range(2000):
        query = "".join(rng.choices(["a", "é", "=", "&", ";", "+", "%", "%26", "%C3%A9", "%ff"], k=8))
        assert parse_query(query) == parse_qsl(query, keep_blank_values=True)


def test_an_odd_cookie_does_not_hide_its_neighbours():
    rng = random.Random(2)
    for _ in range(2000):
        odd = "".join(rng.choices(['"', "\\", "=", "{", ":", ",", " ", "é", "\\07", "x", ";"], k=6))
        cookies = parse_cookies([f"a=1; {odd}; b=2"])
        assert (cookies["a"], cookies["b"]) == ("1", "2")


def test_the_first_of_two_cookies_wins_and_quotes_are_removed():
    assert parse_cookies(['a="x\\073 y";b=', "a=2"]) == {"a": "x; y", "b": ""}


def test_json_takes_a_type(client_for):
    async def total(request: Request):
        return sum(await request.json(list[int]))

    client = client_for(total)
    assert client.post("/", json=[1, 2]).json() == 3
    assert "$[1]" in refusal(client.post("/", json=[1, "2"]))
    assert "empty" in refusal(client.post("/"), 400)


def test_url_for_is_absolute(client_for):
    async def link(request: Request):
        return request.url_for("link", name="a b", page=2)

    assert client_for(link, "/{name}").get("/x").text == "http://testserver/a%20b?page=2"


def test_a_session_without_its_middleware_says_what_to_add(client_for):
    async def show(request: Request):
        return request.session

    with pytest.raises(RuntimeError, match="SessionMiddleware"):
        client_for(show).get("/")


def test_long_text_is_unescaped_as_the_standard_library_does_it():
    rng = random.Random(3)
    for _ in range(50):
        data = b"".join(rng.choices([b"%", b"4", b"1", b"%41", b"\\", b"\\x", b"\xff", b"\n", b"g"], k=9000))
        assert unescape(data) == unquote_to_bytes(data)


@pytest.mark.parametrize("piece", [b"%", b"%41", b"&", b"\\%"])
def test_a_form_of_escapes_takes_a_small_multiple_of_its_size(piece):
    async def body():
        yield b"a=" + piece * (200_000 // len(piece))

    tracemalloc.start()  # which counts bytes allocated, so the figure is the same on any machine
    try:
        asyncio.run(FormReader(10, 10, 10**6).read(URLENCODED["content-type"], body()))
        assert tracemalloc.get_traced_memory()[1] < 10 * 200_000
    finally:
        tracemalloc.stop()


def test_json_is_not_read_from_a_plain_text_post_of_another_site(client_for):
    async def handler(request: Request):
        return await request.json()

    client, plain = client_for(handler), {"content-type": "text/plain"}
    assert client.post("/", content="[1]", headers=plain).json() == [1]
    assert (
        client.post("/", content="[1]", headers=plain | {"origin": "https://other.test"}).status_code == 415
    )
