"""No secret is written down, whatever it is called and however badly its URL is spelled."""

import random

import pytest

from framework import App, Request
from framework.redaction import redact_target, redact_url
from framework.server.settings import Settings
from framework.testing import TestClient


@pytest.mark.parametrize(
    ("target", "written"),
    [
        ("/a", "/a"),
        ("/a?jwt=x&page=2", "/a?jwt=REDACTED&page=REDACTED"),
        ("/a?user%5Bpin%5D=1;b=2", "/a?user%5Bpin%5D=REDACTED"),
        ("/a?c2VjcmV0&c2VjcmV0cw==&c2VjcmU=", "/a?REDACTED&REDACTED&REDACTED"),
        ('/a?{"pin":"1=2"}', "/a?REDACTED"),
        ("/a#access_token=x?y=z", "/a"),
    ],
)
def test_a_target_keeps_its_path_and_the_names_in_its_query(target, written):
    assert redact_target(target) == written


@pytest.mark.parametrize(
    ("url", "written"),
    [
        ("redis://host:6379/0", "redis://host:6379/0"),
        ("redis://:secret#x@host/0", "redis://REDACTED@host/0"),
        ("redis+sentinel://ann:a/b@c@[::1]:1,two/name/0", "redis+sentinel://REDACTED@[::1]:1,two/name/0"),
        ("unix:///run/redis.sock?password=a&b=c", "unix:///run/redis.sock?REDACTED"),
        ("sqlite+aiosqlite:///app.db", "sqlite+aiosqlite:///app.db"),
        ("postgresql://host/db?password=a@b", "postgresql://REDACTED"),
        ("postgresql://ann:secret/db", "postgresql://REDACTED"),
        ("host=db password=secret", "REDACTED"),
    ],
)
def test_the_url_of_a_service_keeps_where_it_leads(url, written):
    assert redact_url(url) == written


@pytest.mark.parametrize(
    "form",
    ["redis://:{}@host/0", "redis://ann:{}@host:1/0?db=1", "redis://host/0?password={}", "ann:{}@host"],
)
def test_no_part_of_an_unescaped_password_is_kept(form):
    rng = random.Random(form)
    for _ in range(2000):
        password = "".join(rng.choices([*"QQQ77#/?@:&=%[], \n", "://"], k=rng.randint(1, 8)))
        assert not {"Q", "7"} & set(redact_url(form.format(password))), password


def test_a_request_and_its_parts_show_no_secret():
    app = App()

    @app.post("/")
    async def show(request: Request):
        parts = [request, request.head, request.url, request.headers, request.query_params]
        return f"{[*parts, await request.form()]} {request.headers} {request}"

    with TestClient(app) as client:
        shown = client.post("/?q=hunter2", data={"f": "hunter2"}, headers={"x-h": "hunter2"}).text
    assert "hunter2" not in shown
    assert all(name in shown for name in ("POST /?q=REDACTED", "'f'", "'x-h'", "testserver"))


def test_the_settings_show_no_password():
    assert "hunter2" not in repr(Settings(backplane="redis://:hunter2@host"))
