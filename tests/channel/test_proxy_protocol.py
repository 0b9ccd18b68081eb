import ipaddress
import random

import pytest

from framework.channel import EmbeddedChannel, ProxyProtocolDecoder
from framework.channel.proxy_protocol import parse_header
from tests.support.handlers import Recorder, cut

PROXY = ("127.0.0.1", 50000)


def v2(command, family, body):
    return b"\r\n\r\n\0\r\nQUIT\n" + bytes([command, family]) + len(body).to_bytes(2) + body


def addresses(client, server):
    return b"".join(ipaddress.ip_address(host).packed for host in (client, server)) + b"\x10\x92\x01\xbb"


VALID = [
    (b"PROXY TCP4 192.0.2.1 192.0.2.2 4242 443\r\n", ("192.0.2.1", 4242)),
    (b"PROXY TCP6 2001:DB8::1 ::1 65535 443\r\n", ("2001:db8::1", 65535)),
    (b"PROXY UNKNOWN\r\n", PROXY),
    (b"PROXY UNKNOWN ".ljust(105, b"f") + b"\r\n", PROXY),
    (v2(0x21, 0x11, addresses("192.0.2.1", "192.0.2.2")), ("192.0.2.1", 4242)),
    (v2(0x21, 0x21, addresses("2001:db8::1", "::1") + b"\x04\0\x02\0\0"), ("2001:db8::1", 4242)),
    (v2(0x20, 0x11, addresses("192.0.2.1", "192.0.2.2")), PROXY),
    (v2(0x21, 0x31, bytes(216)), PROXY),
]


@pytest.mark.parametrize(("header", "client"), VALID)
def test_the_header_names_the_client_and_the_rest_passes_however_it_is_cut(header, client):
    for seed in range(10):
        with EmbeddedChannel(ProxyProtocolDecoder(), recorder := Recorder()) as channel:
            channel.write_inbound(*cut(random.Random(seed), header + b"PROXY again\r\n"))
            assert (channel.remote_address, recorder.data) == (client, b"PROXY again\r\n")
            assert channel.pipeline.names == ["1"]


def test_later_handlers_become_active_once_the_client_is_known():
    with EmbeddedChannel(ProxyProtocolDecoder(), recorder := Recorder()) as channel:
        assert recorder.events == []
        channel.write_inbound(VALID[0][0])
        assert recorder.events == ["active"]


@pytest.mark.parametrize(
    "header",
    [
        b"G",
        b"PROXY TCP4 192.0.2.256 192.0.2.2 1 2\r\n",
        b"PROXY TCP4 ::1 ::1 1 2\r\n",
        b"PROXY TCP4 192.0.2.1 192.0.2.2 65536 2\r\n",
        b"PROXY TCP4 192.0.2.1\r\n",
        b"PROXY UNKNOWN ".ljust(107, b"f"),
        v2(0x22, 0x11, bytes(12)),
        v2(0x11, 0x11, bytes(12)),
        v2(0x21, 0x21, bytes(35)),
    ],
)
def test_a_bad_header_closes_the_connection_and_says_why(header, caplog):
    with EmbeddedChannel(ProxyProtocolDecoder(), recorder := Recorder()) as channel:
        channel.write_inbound(header)
        assert (channel.closed, recorder.messages) == (True, [])
    assert "Does the proxy send the PROXY protocol?" in caplog.text


def test_a_health_check_that_sends_nothing_closes_quietly(caplog):
    with EmbeddedChannel(ProxyProtocolDecoder()) as channel:
        channel.shutdown_input()
        assert (channel.closed, caplog.text) == (True, "")


@pytest.mark.parametrize("seed", range(5))
def test_the_verdict_on_a_damaged_header_does_not_change_with_more_input(seed):
    def verdict(data):
        try:
            return parse_header(data)
        except ValueError:
            return "refused"

    rng = random.Random(seed)
    for _ in range(100):
        data = bytearray(rng.choice(VALID)[0] + rng.randbytes(20))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        verdicts = [verdict(data[:size]) for size in range(len(data) + 1)]
        waiting = verdicts.count(None)
        assert verdicts[waiting:] == verdicts[-1:] * (len(verdicts) - waiting)
        if isinstance(verdicts[-1], tuple):
            assert verdicts[-1][0] == waiting
