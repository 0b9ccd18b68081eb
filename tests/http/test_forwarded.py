"""Who a request is from, by the `X-Forwarded-*` headers of trusted proxies alone."""

import json

import pytest

from framework import App, Request
from framework.server.errors import StartupError
from framework.server.settings import Settings
from tests.support.wire import Peer, request

app = App()


@app.get("/")
async def source(request: Request):
    return [request.client.host, str(request.url)]


def ask(*lines, trusted="127.0.0.1, 10.0.0.0/8", address=("127.0.0.1", 1), header=None):
    with Peer(app, trusted_proxy=trusted, trusted_header=header) as peer:
        peer.remote_address = address
        return json.loads(peer.ask(request("/", *lines)).body)


CLAIMS = (
    "X-Forwarded-For: 192.0.2.1",
    "X-Forwarded-Proto: HTTPS",
    "X-Forwarded-Host: example.com",
    "X-Forwarded-Prefix: /desk",
)
BOTH = "X-Forwarded-Host, x-forwarded-prefix"


@pytest.mark.parametrize("trusted", [None, "10.0.0.0/8", "unix"])
def test_a_strangers_claims_are_ignored(trusted):
    assert ask(*CLAIMS, trusted=trusted, header=trusted and BOTH) == ["127.0.0.1", "http://test/"]


@pytest.mark.parametrize(
    ("trusted", "address"),
    [("127.0.0.1", ("127.0.0.1", 1)), ("127.0.0.1", ("::ffff:127.0.0.1", 1, 0, 0)), ("UNIX", "")],
)
def test_a_trusted_proxy_is_believed(trusted, address):
    assert ask(*CLAIMS, trusted=trusted, address=address) == ["192.0.2.1", "https://test/"]


@pytest.mark.parametrize(
    ("header", "url"),
    [("X-Forwarded-Host", "example.com/"), ("X-Forwarded-Prefix", "test/desk/"), (BOTH, "example.com/desk/")],
)
def test_host_and_prefix_count_only_if_they_are_named(header, url):
    assert ask(*CLAIMS, header=header)[1] == f"https://{url}"


@pytest.mark.parametrize(
    ("hops", "url"), [("192.0.2.1", "http://near/"), ("192.0.2.1, 10.0.0.2", "https://far/")]
)
def test_no_more_entries_are_believed_than_there_were_proxies(hops, url):
    lines = ["x-forwarded-host: forged", "x-forwarded-host: far, near", "x-forwarded-proto: https, http"]
    assert ask(f"x-forwarded-for: {hops}", *lines, header=BOTH)[1] == url


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trusted_proxy": "::1", "trusted_header": "Forwarded"}, "not 'forwarded'"),
        ({"trusted_header": "X-Forwarded-Host"}, "needs --trusted-proxy"),
    ],
)
def test_a_trusted_header_that_would_do_nothing_is_refused(settings, message):
    with pytest.raises(StartupError, match=message):
        Settings(**settings).trusted_proxies()


@pytest.mark.parametrize(
    ("lines", "client"),
    [
        (["198.51.100.1, 192.0.2.1, 10.0.0.2"], "192.0.2.1"),
        (["198.51.100.1", "192.0.2.1"], "192.0.2.1"),
        (["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
        (["192.0.2.1:4711"], "192.0.2.1"),
        (["[2001:DB8::1]:4711"], "2001:db8::1"),
        (["fe80::1%<script>"], "fe80::1"),
        (["192.0.2.1, <no address>"], "unknown"),
        ([" , "], "127.0.0.1"),
    ],
)
def test_the_client_is_the_nearest_stranger(lines, client):
    assert ask(*(f"x-forwarded-for: {line}" for line in lines))[0] == client


@pytest.mark.parametrize(
    "line", ["x-forwarded-proto: gopher", "x-forwarded-host: a/b", "x-forwarded-host: a:99999"]
)
def test_a_malformed_claim_is_ignored(line):
    assert ask(line, header=BOTH)[1] == "http://test/"
