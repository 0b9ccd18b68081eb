import pytest

from framework import App, HTMLResponse
from framework.web.middleware.cors import CORSMiddleware
from tests.support.app_fixtures import one_protocol  # noqa: F401

SITE = "https://site.example"
ALLOW = "access-control-allow-origin"


@pytest.fixture
def client(app, start):
    app.put("/")(lambda: "stored")

    def configure(*origins, **options):
        app.middleware(CORSMiddleware(origins, **options))
        return start(app)

    return configure


def preflight(client, origin=SITE, method="PUT", headers="Content-Type,X-Token"):
    asked = {"access-control-request-method": method, "access-control-request-headers": headers}
    return client.options("/", headers={"origin": origin, **asked})


@pytest.mark.parametrize("path", ["/", "/missing"])
def test_a_listed_origin_may_read_answers_and_refusals(client, path):
    headers = client("HTTPS://Site.example:443/").put(path, headers={"origin": SITE}).headers
    assert (headers[ALLOW], headers["vary"]) == (SITE, "origin")
    assert "access-control-allow-credentials" not in headers


@pytest.mark.parametrize("origin", [None, "null", "http://site.example", SITE + ".other.example"])
def test_other_origins_get_no_grant(client, origin):
    headers = client(SITE).put("/", headers={"origin": origin} if origin else {}).headers
    assert (headers.get(ALLOW), headers["vary"]) == (None, "origin")


def test_a_public_answer_is_the_same_for_everyone(client):
    headers = client("*").put("/").headers
    assert (headers[ALLOW], headers.get("vary")) == ("*", None)


def test_a_preflight_is_granted_what_it_asks(client):
    response = preflight(client(SITE, allow_methods=["put"], allow_headers=["content-type", "x-TOKEN"]))
    assert (response.status_code, response.headers["access-control-allow-methods"]) == (204, "PUT")
    assert response.headers["access-control-allow-headers"] == "Content-Type, X-Token"


@pytest.mark.parametrize(
    ("asked", "option"),
    [({"origin": "null"}, "allow_origins"), ({"method": "DELETE"}, "allow_methods"), ({}, "allow_headers")],
)
def test_a_refused_preflight_names_the_option(client, asked, option):
    response = preflight(client(SITE, allow_methods="PUT", allow_headers="content-type"), **asked)
    assert (response.status_code, response.headers.get(ALLOW)) == (403, None)
    assert option in response.text


def test_a_plain_options_request_reaches_the_routes(client):
    assert client(SITE).options("/", headers={"origin": SITE}).status_code == 405


def test_credentials_for_everyone_are_refused():
    with pytest.raises(ValueError, match="any site"):
        CORSMiddleware("*", allow_credentials=True)


def test_a_browser_calls_across_origins_only_from_the_listed_one(app, serve, browser):
    site = App()
    site.get("/")(lambda: HTMLResponse("<p>A page"))
    listed, other = serve(site), serve(site)
    app.middleware(CORSMiddleware(listed.url, allow_credentials=True, expose_headers=["x-total"]))
    app.put("/")(lambda: HTMLResponse("", headers={"x-total": "7"}))
    call = """url => fetch(url, {method: "PUT", credentials: "include", headers: {"x-token": "t"}})
        .then(response => response.headers.get("x-total"), () => "blocked")"""
    api, page, results = serve(app), browser.new_page(), []
    for server in (listed, other):
        page.goto(server.url)
        results.append(page.evaluate(call, api.url))
    assert results == ["7", "blocked"]


def test_methods_and_headers_may_be_listed_as_in_a_header(app, start):
    app.middleware(CORSMiddleware(SITE, allow_methods="GET, PUT", allow_headers=["X-A, X-B"]))
    asked = {"access-control-request-method": "PUT", "access-control-request-headers": "x-b"}
    assert start(app).options("/", headers={"origin": SITE, **asked}).status_code == 204
