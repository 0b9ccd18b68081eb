"""Behind a real nginx. Clients come from 127.0.0.2, so that they differ from the proxy."""

import json
import re
import socket
import sys
from contextlib import closing
from pathlib import Path

import pytest

from framework import App, JSONResponse, Request
from tests.server import specimen
from tests.server.support import TIMEOUT, Peer, connect, read_response, read_to_end, send_get
from tests.support.command import ROOT
from tests.support.programs import free_port, require
from tests.support.waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8 on loopback")

CLIENT = "127.0.0.2"
STREAM_MODULE = Path("/usr/lib/nginx/modules/ngx_stream_module.so")
TEMP_PATHS = "".join(
    f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)


@pytest.fixture
def nginx(spawn, stack, tmp_path):
    """`nginx(config)` listens on the config's `PORT`, and gives a function that connects a client."""

    def start(config):
        port = free_port()
        path = tmp_path / "nginx.conf"
        preamble = "daemon off; master_process off; pid nginx.pid; error_log stderr notice;"
        path.write_text(f"{preamble} {config.replace('PORT', f'127.0.0.1:{port}')} events {{}}")
        process = spawn(require("nginx"), "-p", tmp_path, "-c", path, "-e", "stderr")
        wait_for(lambda: (tmp_path / "nginx.pid").exists() or process.process.poll())
        return lambda: stack.enter_context(
            socket.create_connection(("127.0.0.1", port), TIMEOUT, (CLIENT, 0))
        )

    return start


def documented_proxy(upstream):
    """The configuration in the deployment page, aimed at `upstream`."""
    config = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    config = config.replace("listen 80", "listen PORT").replace("127.0.0.1:8000", upstream)
    return f"http {{ access_log off; {TEMP_PATHS} {config} }}"


def who(sock, headers=""):
    sock.sendall(f"GET /who HTTP/1.1\r\nHost: shop.test:81\r\n{headers}\r\n".encode())
    return json.loads(read_response(sock)[1])


def port_of(server):
    return server.listener.address[1]


@pytest.mark.parametrize(("trusted", "client"), [(None, "127.0.0.1"), ("10.0.0.0/8, 127.0.0.1", CLIENT)])
def test_forwarded_headers_count_only_from_a_trusted_proxy(serve, nginx, trusted, client):
    through = nginx(documented_proxy(f"127.0.0.1:{port_of(serve(specimen.app, trusted_proxy=trusted))}"))
    assert who(through()) == {"client": client, "url": "http://shop.test:81/who"}
    with closing(Peer(through(), extra_headers=[(b"origin", b"http://localhost")])) as peer:
        assert peer.hello["client"] == client
        assert peer.echoes()


def test_a_client_cannot_forge_its_own_forwarding(serve, nginx):
    through = nginx(documented_proxy(f"127.0.0.1:{port_of(serve(specimen.app, trusted_proxy='127.0.0.1'))}"))
    forged = "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\nX-Forwarded-Host: other.test\r\n"
    assert who(through(), forged) == {"client": CLIENT, "url": "http://shop.test:81/who"}


def test_a_proxy_on_a_unix_socket_can_be_trusted(serve, nginx, tmp_path):
    serve(specimen.app, uds=tmp_path / "s", trusted_proxy="unix")
    assert who(nginx(documented_proxy(f"unix:{tmp_path / 's'}"))())["client"] == CLIENT


@pytest.mark.parametrize("secure", [False, True])
def test_proxy_protocol_v1_from_nginx(run_in_threads, nginx, certify, stack, secure):
    if not STREAM_MODULE.exists():
        require("libnginx-mod-stream")
    trust = certify()
    server = run_in_threads("--proxy-protocol", *["--certfile", "cert.pem", "--keyfile", "key.pem"] * secure)
    through = nginx(
        f"load_module {STREAM_MODULE};"
        f"stream {{ server {{ listen PORT; proxy_pass 127.0.0.1:{server.port}; proxy_protocol on; }} }}"
    )

    def client():
        sock = through()
        return stack.enter_context(trust.wrap_socket(sock, server_hostname="localhost")) if secure else sock

    assert who(client())["client"] == CLIENT
    with closing(Peer(client())) as peer:
        assert peer.hello["client"] == CLIENT
        assert peer.echoes()


def test_proxy_protocol_v2_through_nginx(serve, nginx):
    """nginx cannot write version 2, so it passes on the header of a balancer in front of it."""
    if not STREAM_MODULE.exists():
        require("libnginx-mod-stream")
    port = port_of(serve(specimen.app, proxy_protocol=True))
    through = nginx(
        f"load_module {STREAM_MODULE}; stream {{ server {{ listen PORT; proxy_pass 127.0.0.1:{port}; }} }}"
    )
    addresses = socket.inet_aton("192.0.2.7") + socket.inet_aton("192.0.2.1") + bytes([0x30, 0x39, 0, 80])
    sock = through()
    sock.sendall(b"\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c" + addresses)
    with closing(Peer(sock)) as peer:
        assert peer.hello["client"] == "192.0.2.7"
        assert peer.echoes()


def test_a_missing_proxy_header_closes_the_connection_and_says_why(serve, caplog):
    with send_get(connect(port_of(serve(specimen.app, proxy_protocol=True)))) as sock:
        assert read_to_end(sock) == b""
    assert "Does the proxy send the PROXY protocol?" in caplog.text


def test_a_connection_that_never_sends_its_proxy_header_times_out(serve):
    with connect(port_of(serve(specimen.app, proxy_protocol=True, header_timeout=0.1))) as sock:
        sock.sendall(b"PROXY TCP4 ")
        assert b"200" not in read_to_end(sock)


def test_the_documented_proxy_passes_large_cookies_and_old_clients(serve, nginx):
    app = App()

    @app.get("/who")
    async def set_cookie(request: Request):
        return JSONResponse(str(request.url), headers={"set-cookie": "session=" + "x" * 4088})

    through = nginx(documented_proxy(f"127.0.0.1:{port_of(serve(app, trusted_proxy='127.0.0.1'))}"))
    assert who(through(), "X-Forwarded-Prefix: /forged\r\n") == "http://shop.test:81/who"
    (old := through()).sendall(b"GET /who HTTP/1.0\r\n\r\n")
    assert read_response(old)[0] == 200


GUARDED = """
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.middleware("http")
async def guard(request: Request, call_next):
    if request.url.path.startswith("/admin"):
        return Response(status_code=401)
    if request.url.path == "/local" and request.client.host != "127.0.0.1":
        return Response(status_code=403)
    return await call_next(request)


@app.get("/admin/users")
@app.get("/local")
async def private():
    return "private"


@app.get("/who")
async def who(request: Request):
    return [str(request.url), str(request.url_for("who")), request.scope["root_path"], request.client.host]
"""
FORGERIES = [
    "",
    "X-Forwarded-Prefix: /x",
    "X-Forwarded-Prefix: /admin",
    "X-Forwarded-Host: other.test",
    "X-Forwarded-Host: other.test/x?",
    "X-Forwarded-Port: 1\r\nX-Forwarded-Server: other.test\r\nX-Forwarded-Ssl: on\r\nX-Forwarded-Uri: /x",
    "X-Forwarded-Proto: https",
    "X-Forwarded-Proto: https, http",
    "X-Forwarded-Proto: https\r\nX-Forwarded-Proto: http",
    "X-Forwarded-Proto: x://a/b?",
    "X-Forwarded-For: 192.0.2.1:4711, 127.0.0.1",
    "X-Forwarded-For: 127.0.0.1, unknown",
    "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\nX-Forwarded-Host: a\r\nX-Forwarded-Prefix: /x",
]


def test_behind_a_plain_proxy_pass_a_guarded_fastapi_app_answers_as_on_uvicorn(cli, spawn, nginx, tmp_path):
    (tmp_path / "guarded.py").write_text(GUARDED)
    ours = cli("run", "guarded:app", "--port", 0, cwd=tmp_path)
    theirs = spawn(sys.executable, "-m", "uvicorn", "guarded:app", "--port", 0, cwd=tmp_path)
    ports = {"ours": ours.port, "theirs": theirs.expect(r"running on \S+:(\d+)")[1]}
    servers = "".join(
        f"upstream {name} {{ server 127.0.0.1:{port}; }}"
        f"server {{ listen PORT; server_name {name}; location / {{ proxy_pass http://{name}; }} }}"
        for name, port in ports.items()
    )
    through = nginx(f"http {{ access_log off; {TEMP_PATHS} {servers} }}")

    def ask(server, path, headers):
        with through() as sock:
            sock.sendall(f"GET {path} HTTP/1.1\r\nHost: {server}\r\n{headers}\r\n\r\n".encode())
            status, text = read_response(sock)
        return status, text.replace(f"//{server}/", "//app/")

    for headers in FORGERIES:
        for path in ("/admin/users", "/%61dmin/users", "/x/admin/users", "/local", "/who"):
            assert ask("ours", path, headers) == ask("theirs", path, headers), (path, headers)
        assert ask("ours", "/admin/users", headers)[0] == 401
        assert ask("ours", "/who", headers)[0] == 200
