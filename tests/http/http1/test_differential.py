"""Both HTTP codecs read a stream as the same requests, wherever it is cut."""

import random

import pytest

from framework.http.config import ConnectionConfig
from framework.http.errors import HTTPException
from tests.support.differential import PAIRS, REFUSED, cut, read_requests
from tests.support.wire import chunks, request

FIELDS = [
    ("accept", "*/*"),
    ("x-empty", ""),
    ("cookie", 'a=1;  b="2"\t3'),
    ("x-name", "Zoë"),
    ("connection", "keep-alive"),
    ("connection", "upgrade"),
    ("upgrade", "h2c"),
    ("expect", "100-continue"),
    ("proxy-connection", "close"),
]
DAMAGE = [b"", b"\r", b"\n", b"\r\n", b" ", b"\t", b":", b";", b",", b"0", b"\0", b"\x7f", b"\xff"]
DAMAGE += [b"\r\ncontent-length: 3", b"\r\ntransfer-encoding: chunked", b"\r\n\r\n"]


def valid_request(rng):
    """Its bytes, and what they mean."""
    method, target = rng.choice(["GET", "POST", "PUT", "OPTIONS"]), rng.choice(["/", "/a/b?c=d&e", "//%zz#f"])
    fields = rng.sample(FIELDS, rng.randrange(4))
    pieces = [rng.choice([b"a", b"\r\n\r\n", b"0\r\n\r\n", request(), rng.randbytes(5000)]) for _ in range(2)]
    body = wire = b"".join(pieces)
    match rng.randrange(3):
        case 0:
            body = wire = b""
        case 1:
            fields.append(("content-length", str(len(body))))
        case 2:
            fields.append(("transfer-encoding", "chunked"))
            wire = chunks(*pieces)[:-5] + rng.choice(
                [b"0\r\n\r\n", b"00;a=b\r\n\r\n", b"0\r\nx-sum: 1\r\n\r\n"]
            )
    space = rng.choice(["", " ", " \t"])
    lines = [
        f"{rng.choice([name, name.title()])}:{space}{value}{rng.choice(['', ' '])}" for name, value in fields
    ]
    data = rng.choice([b"", b"\r\n"]) + request(target, *lines, method=method) + wire
    return data, (
        method,
        target,
        "1.1",
        [(k.encode(), v.encode()) for k, v in [("host", "test"), *fields]],
        body,
    )


def damaged_stream(rng):
    data = bytearray(b"".join(valid_request(rng)[0] for _ in range(3)))
    syntax = [i for i, byte in enumerate(data) if byte in b"\r\n: "]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice(syntax) + rng.randint(0, 1)
        data[at : at + rng.randint(0, 1)] = rng.choice(DAMAGE)
    return bytes(data)


@pytest.mark.parametrize("seed", range(2))
def test_valid_streams_give_the_requests_that_were_written(seed):
    rng = random.Random(seed)
    for _ in range(30):
        data, expected = zip(*(valid_request(rng) for _ in range(4)), strict=True)
        for pair in PAIRS:
            assert read_requests(pair, cut(rng, b"".join(data))) == list(expected)


@pytest.mark.parametrize("seed", range(2))
def test_damaged_streams_give_the_same_requests_and_refusals(seed):
    rng = random.Random(seed)
    for _ in range(100):
        data = damaged_stream(rng)
        one, other = (read_requests(pair, cut(rng, data)) for pair in PAIRS)
        assert one == other, data


@pytest.mark.parametrize(
    "data",
    [
        request(method="BREW"),
        request("/", "content-length: 1", "content-length: 1") + b"a",
        request("/", "content-length: 1, 1") + b"a",
        request("/", "transfer-encoding: chunked\t") + chunks(),
    ],
)
def test_what_only_llhttp_refuses_is_served_by_both(data):
    one, other = (read_requests(pair, [data, request()]) for pair in PAIRS)
    assert one == other and len(one) == 2 and REFUSED not in one


@pytest.mark.parametrize("data", [request("/", "content-length: " + "0" * 5000), b"GET / RTSP/1.0\r\n\r\n"])
def test_what_only_h11_refuses_is_refused_by_both(data):
    for pair in PAIRS:
        with pytest.raises(HTTPException, match="Malformed request"):
            pair.http(ConnectionConfig()).parse_head(data)
