"""TLS, through the whole server."""

from contextlib import closing

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from framework.server.errors import StartupError
from tests.server import specimen
from tests.server.support import Peer, connect, read_response, read_to_end, send_get


@pytest.fixture
def trust(certify):
    return certify()


@pytest.fixture
def start(serve, project, trust):
    files = {"certfile": project / "cert.pem", "keyfile": project / "key.pem"}
    return lambda **settings: serve(specimen.app, **files | settings)


@pytest.fixture
def secure(trust, stack):
    def connect_securely(server):
        sock = connect(server.listener.address[1])
        return stack.enter_context(
            trust.wrap_socket(sock, server_hostname="localhost", suppress_ragged_eofs=False)
        )

    return connect_securely


def test_https(start, trust):
    server = start()
    assert httpx.get(f"{server.url}/who", verify=trust).json()["url"] == f"{server.url}/who"
    assert server.url.startswith("https://")


def test_wss(start, secure):
    with closing(Peer(secure(start()))) as peer:
        assert peer.hello["url"] == "wss://localhost/ws"
        assert peer.echoes()


def test_alpn_chooses_http_1_1(start, secure, trust):
    trust.set_alpn_protocols(["h2", "http/1.1"])
    assert secure(start()).selected_alpn_protocol() == "http/1.1"


def test_a_close_comes_with_close_notify(start, secure):
    sock = secure(start())
    sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert read_to_end(sock).endswith(b"one")  # a bare FIN would raise SSLEOFError


def test_an_unfinished_handshake_times_out(start):
    with connect(start(header_timeout=0.1).listener.address[1]) as sock:
        sock.sendall(b"\x16\x03\x01\x02\x00")
        assert read_to_end(sock) == b""


def test_plain_http_is_turned_away_and_harms_nobody(start, secure):
    server = start()
    with send_get(connect(server.listener.address[1])) as sock:
        assert b"one" not in read_to_end(sock)
    assert read_response(send_get(secure(server))) == (200, "one")


def test_a_client_that_does_not_read_holds_the_stream_back(run_in_threads, trust):
    server = run_in_threads("--certfile", "cert.pem", "--keyfile", "key.pem", "--write-timeout", 0.2)
    with trust.wrap_socket(connect(server.port), server_hostname="localhost") as sock:
        send_get(sock, "/flood")
        assert int(server.expect(r"flood ended after (\d+)")[1]) < 64 << 20


def test_the_key_may_be_in_the_certfile(start, secure, project):
    (project / "both.pem").write_text((project / "key.pem").read_text() + (project / "cert.pem").read_text())
    assert read_response(send_get(secure(start(certfile=project / "both.pem", keyfile=None))))[0] == 200


def test_a_wrong_path_is_reported_at_start_up(run_in_threads):
    server = run_in_threads("--certfile", "missing.pem")
    assert server.wait() == 1
    assert server.output == "Error: --certfile: missing.pem does not exist or cannot be read.\n"


def test_another_certificates_key_is_reported(start, project, certify):
    (project / "key.pem").rename(project / "old.pem")
    certify()
    with pytest.raises(StartupError, match=r"old\.pem does not belong to"):
        start(keyfile=project / "old.pem")


def test_a_missing_key_is_reported(start):
    with pytest.raises(StartupError, match="--keyfile its PEM private key"):
        start(keyfile=None)


def test_an_encrypted_key_is_reported_instead_of_prompted_for(start, project):
    key = serialization.load_pem_private_key((project / "key.pem").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (project / "key.pem").write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"pw")))
    with pytest.raises(StartupError, match="is encrypted"):
        start()
