"""Behind a proxy that strips a prefix."""

import fastapi
import pytest

from framework import App, Request
from framework.server.errors import StartupError
from framework.testing import TestClient

TRUST = {"trusted_proxy": "127.0.0.1", "trusted_header": ["X-Forwarded-Prefix"]}

app, inner = App(), fastapi.FastAPI()
app.mount("/inner", inner)


@app.get("/tickets")
def tickets(request: Request):
    return [str(request.url), request.url_for("tickets"), request.url.path]


@app.get("/path")
async def path():
    return app.url_for("tickets")


@inner.get("/where")
async def where(request: fastapi.Request):
    return [str(request.url_for("where")), request.scope["root_path"]]


@pytest.mark.parametrize(
    ("options", "root"),
    [
        ({"root_path": "/desk/"}, "/desk"),
        ({**TRUST, "headers": {"x-forwarded-prefix": "/desk"}}, "/desk"),
        ({"trusted_proxy": "127.0.0.1", "headers": {"x-forwarded-prefix": "/desk"}}, ""),
        ({"headers": {"x-forwarded-prefix": "/desk"}}, ""),
        ({**TRUST, "headers": {"x-forwarded-prefix": "//other.test"}}, ""),
        (
            {**TRUST, "headers": {"x-forwarded-prefix": "/a"}, "root_path": "/desk"},
            "/desk",
        ),
    ],
)
def test_the_prefix_is_kept_in_what_is_sent_back(options, root):
    with TestClient(app, follow_redirects=False, **options) as client:
        url = f"http://testserver{root}"
        assert client.get("/tickets/?a=1").headers["location"] == f"{root}/tickets?a=1"
        assert client.get("/tickets").json() == [f"{url}/tickets", f"{url}/tickets", "/tickets"]
        assert client.get("/inner/where").json() == [f"{url}/inner/where", f"{root}/inner"]
        assert client.get("/openapi.json").json().get("servers") == ([{"url": root}] if root else None)
        assert client.get("/path").text == ("/desk/tickets" if "root_path" in options else "/tickets")


def test_a_root_path_that_is_no_path_is_refused():
    with pytest.raises(StartupError, match="such as /desk"):
        TestClient(app, root_path="desk")
