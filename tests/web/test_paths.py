"""However a path is spelled, it reaches nothing that a guard on its prefix would have refused."""

import random
from collections import Counter
from contextlib import closing

import fastapi
import hpack
import pytest
from hyperframe.frame import Frame, HeadersFrame
from starlette.staticfiles import StaticFiles

from framework import App, Depends, FileResponse, HTTPException, Request, WebSocket
from tests.server.support import connect
from tests.support import http2
from tests.support.wire import Peer, handshake, request

PAGES = [
    "/admin/users",
    "/admin/users/7",
    "/équipe/list",
    "/static/private/key.txt",
    "/files/private/key.txt",
    "/old/admin/users",
    "/old/admin/one",
    "/old/assets/private/key.txt",
]
SOCKETS = ["/admin/live", "/old/admin/live"]
PREFIXES = (
    "/admin/",
    "/équipe/",
    "/static/private/",
    "/files/private/",
    "/old/admin/u",
    "/old/admin/live",
    "/old/assets/private/",
)


def is_private(path):
    return path.startswith(PREFIXES) or path == "/old/admin/one"


def make_app(folder, guard):
    """Everything that this app can answer with a 200 or a 101 is private."""
    (folder / "private").mkdir()
    (folder / "x").mkdir()
    (folder / "private/key.txt").write_text("secret")

    def check(request, path):
        if "x-key" not in request.headers and (guard == "everything" or is_private(path)):
            raise HTTPException(401)

    async def dependency(request: Request):
        check(request, request.path)

    async def middleware(request, call_next):
        check(request, request.url.path)
        return await call_next(request)

    async def mounted(scope, receive, send):
        path = (
            scope["path"].removeprefix(scope.get("root_path", "").removesuffix("/old"))
            if "path" in scope
            else ""
        )
        if guard == "scope" and is_private(path) and b"x-key" not in dict(scope["headers"]):
            scope = scope | {"path": "/nowhere"}
        await old(scope, receive, send)

    async def live(ws: WebSocket):
        await ws.accept()

    async def old_live(ws: fastapi.WebSocket):
        await ws.accept()

    guards = [Depends(dependency)] if guard in ("dependency", "everything") else []
    app, old = App(docs=True, dependencies=guards), fastapi.FastAPI(redirect_slashes=False)
    if guard == "middleware":
        app.middleware(middleware)
    for path in ("/admin/users", "/équipe/list"):
        app.get(path)(lambda: "secret")
    app.get("/admin/users/{id}")(lambda id: "secret")
    app.get("/files/{rest:path}")(lambda rest: FileResponse(f"{folder}/{rest}"))
    app.websocket("/admin/live")(live)
    app.static("/static", folder)
    app.mount("/old", mounted)
    for path in ("/admin/users", "/admin/one"):
        old.get(path)(lambda: "secret")
    old.websocket("/admin/live")(old_live)
    old.mount("/assets", StaticFiles(directory=folder))
    return app


def spell(rng, path):
    detours = [
        "//",
        "/./",
        "/%2e/",
        "/x/../",
        "/x/%2E%2e/",
        "/x%2f..%2F",
        "/%2F",
        "%252F",
        "\\",
        "/%ff/../",
        ";/",
    ]
    spelled = ""
    for character in path:
        escaped = "".join(rng.choice(["%{:02x}", "%{:02X}"]).format(byte) for byte in character.encode())
        if character == "/" and rng.random() < 0.15:
            spelled += rng.choice(detours)
        else:
            spelled += rng.choices([character, escaped, escaped.replace("%", "%25")], [85, 14.5, 0.5])[0]
    ending = rng.choice([""] * 12 + ["/", "/.", "%0A", "%00", "#x", "?a=/b", "%3F", "%c0%af"])
    return "/" + spelled.removeprefix("/") + ending


def ask_http1(port, target, socket, key):
    with connect(port) as sock, closing(sock.makefile("rb")) as reader:
        sock.sendall((handshake if socket else request)(target, *["x-key: 1"] * key))
        return int(reader.readline().split()[1])


def ask_absolute(port, target, socket, key):
    return ask_http1(port, f"http://test{target}", socket, key)


def ask_http2(port, target, socket, key):
    fields = (http2.socket_fields if socket else http2.fields)(target, *[("x-key", "1")] * key)
    with connect(port) as sock, closing(sock.makefile("rb")) as reader:
        sock.sendall(http2.greeting() + http2.head(1, fields, end=not socket))
        while True:
            frame, size = Frame.parse_frame_header(memoryview(reader.read(9)))
            frame.parse_body(memoryview(reader.read(size)))
            if isinstance(frame, HeadersFrame):
                return int(dict(hpack.Decoder().decode(frame.data))[":status"])


@pytest.mark.parametrize(
    ("guard", "settings"),
    [
        ("middleware", {}),
        ("middleware", {"root_path": "/desk", "codecs": "fast"}),
        ("dependency", {"codecs": "fast"}),
        ("scope", {"root_path": "/desk"}),
        ("everything", {}),
    ],
    ids=str,
)
def test_no_spelling_of_a_path_gets_past_a_guard(serve, tmp_path, guard, settings):
    port = serve(make_app(tmp_path, guard), http2=True, **settings).listener.address[1]
    rng, reached = random.Random(f"{guard}{settings}"), Counter()
    paths = [path for path in PAGES + SOCKETS if guard != "scope" or path.startswith("/old")]
    paths += ["/docs", "/openapi.json"] * (guard == "everything")
    for path in paths:
        for _ in range(30):
            ask, target = rng.choice([ask_http1, ask_absolute, ask_http2]), spell(rng, path)
            status = ask(port, target, path in SOCKETS, key=False)
            assert 300 <= status < 500, (ask.__name__, target)
            if reached[path] < 3:
                reached[path] += ask(port, target, path in SOCKETS, key=True) < 300
    # The guard is what stopped them: with the key, some of the same spellings get through.
    assert min(reached[path] for path in paths) >= 3, reached


@pytest.mark.parametrize(
    ("target", "route", "path", "values"),
    [
        ("/%75sers/caf%C3%A9", "/users/{name}", "/users/café", {"name": "café"}),
        ("/users/a%2fb", "/users/{name}", "/users/a%2Fb", {"name": "a/b"}),
        ("/users/a%252Fb", "/users/{name}", "/users/a%252Fb", {"name": "a%2Fb"}),
        ("/users/100%25", "/users/{name}", "/users/100%", {"name": "100%"}),
        ("/files/a%2Fb", "/files/{rest:path}", "/files/a/b", {"rest": "a/b"}),
        ("/files/own%2Fb", "/files/own/{name}", "/files/own/b", {"name": "b"}),
        ("/files/https://a/", "/files/{rest:path}", "/files/https://a/", {"rest": "https://a/"}),
        *[(each, None, None, {}) for each in ("/users/..", "/users/..%2Fa", "/users/%ff", "/files//etc")],
    ],
)
def test_a_guard_reads_the_path_that_was_routed(target, route, path, values):
    app, seen = App(), []
    for pattern in ("/users/{name}", "/files/{rest:path}", "/files/own/{name}"):
        app.get(pattern)(lambda: None)

    @app.middleware
    async def look(request, call_next):
        seen.append(request)
        raise HTTPException(401)

    with Peer(app, root_path="/desk") as peer:
        assert peer.ask(request(f"{target}?q=1")).status == 401
        [asked] = seen
        assert (asked.route_path, asked.path_params) == (route, values)
        assert asked.path == asked.url.path == (path or asked.path)
        assert asked.raw_path == target.encode()
        assert str(asked.url) == f"http://test/desk{target}?q=1"
