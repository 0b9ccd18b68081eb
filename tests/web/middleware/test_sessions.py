import random
import time

import pytest

from framework import App, Request, WebSocket
from framework.web.middleware.sessions import SessionMiddleware
from tests.support.app_fixtures import http1_only

pytest.importorskip("itsdangerous")

SECRET, NEWER = "an old secret, long enough", "a new secret, long enough"


@pytest.fixture
def site(start):
    def make(secret=SECRET, base_url="http://testserver", **options):
        app = App()
        app.middleware(SessionMiddleware(secret, **options))

        @app.get("/")
        async def show(request: Request):
            return request.session

        @app.post("/add")
        async def add(request: Request, item: str):
            request.session.setdefault("cart", []).append(item)

        @app.post("/clear")
        async def clear(request: Request):
            request.session.clear()

        @app.websocket("/")
        async def socket(ws: WebSocket):
            await ws.send_json(ws.request.session)

        return start(app, base_url=base_url)

    return make


def signed_in(client):
    return client.post("/add?item=tea").cookies["session"]


def read(client, cookie, name="session"):
    return client.get("/", headers={"cookie": f"{name}={cookie}".encode()})


def test_nested_changes_are_kept_and_reach_websockets(site):
    client = site()
    client.post("/add?item=tea")
    client.post("/add?item=茶")
    with client.websocket_connect("/") as ws:
        assert ws.receive_json() == client.get("/").json() == {"cart": ["tea", "茶"]}


def test_an_unchanged_session_is_not_written_but_caches_are_told(site):
    client = site()
    signed_in(client)
    headers = client.get("/").headers
    assert (headers.get("set-cookie"), headers["vary"]) == (None, "cookie")


def test_clearing_deletes_the_cookie(site):
    client = site()
    signed_in(client)
    client.post("/clear")
    assert not client.cookies


@pytest.mark.parametrize(("scheme", "flags"), [("http", "Lax; HttpOnly"), ("https", "Lax; Secure; HttpOnly")])
def test_the_cookie_is_kept_from_scripts_and_from_plain_http(site, scheme, flags):
    assert site(base_url=f"{scheme}://testserver").post("/add?item=tea").headers["set-cookie"].endswith(flags)


def test_the_cookie_is_secure_behind_a_tls_proxy_that_is_not_trusted(site):
    response = site().post("/add?item=tea", headers={"x-forwarded-proto": "https"})
    assert "Secure" in response.headers["set-cookie"]


@http1_only
def test_a_damaged_cookie_never_gives_other_content_or_an_error(site):
    client, rng = site(), random.Random(1)
    cookie = signed_in(client)
    for _ in range(80):
        at = rng.randrange(len(cookie) - 2)  # the last character has bits that base64 ignores
        damaged = cookie[:at] + rng.choice(["", ".", "é", '"', "A", "2", "\\777"]) + cookie[at + 1 :]
        assert read(client, damaged).json() == ({"cart": ["tea"]} if damaged == cookie else {})


def test_the_first_secret_signs_and_the_others_are_accepted(site):
    old, both, new = site(), site([NEWER, SECRET]), site(NEWER)
    cookie = signed_in(old)
    assert read(new, cookie).json() == {}
    assert (
        read(both, cookie).json() == read(new, signed_in(site([NEWER, SECRET]))).json() == {"cart": ["tea"]}
    )


def test_a_value_is_no_good_under_another_cookies_name(site):
    assert read(site(cookie="admin"), signed_in(site()), "admin").json() == {}


@pytest.mark.parametrize(
    ("age", "alive", "renewed"), [(-60, True, False), (600, True, True), (1100, False, False)]
)
def test_a_session_is_renewed_at_half_its_age_and_ends_at_all_of_it(site, monkeypatch, age, alive, renewed):
    client = site(max_age=1000)
    with monkeypatch.context() as patch:
        patch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda self: int(time.time()) - age)
        cookie = signed_in(client)
    response = read(client, cookie)
    assert (bool(response.json()), "set-cookie" in response.headers) == (alive, renewed)


def test_a_cookie_of_the_first_format_stays_readable(site):
    cookie = "1.eyJjYXJ0IjpbInRlYSJdfQ.ZVPxAA.X3PFi2OCAFufJhjiL9TcFtVNQxm_Lqj497OCq5nkaf0"
    assert read(site(max_age=10**10), cookie).json() == {"cart": ["tea"]}


def test_a_session_too_large_for_a_browser_is_reported(site, caplog):
    assert site().post("/add", params={"item": "x" * 4000}).status_code == 500
    assert "browsers keep at most 4096" in caplog.text


@pytest.mark.parametrize("secret", ["short", None, [], [SECRET, ""]])
def test_a_weak_secret_is_refused(secret):
    with pytest.raises(ValueError, match="at least 16"):
        SessionMiddleware(secret)
