import os

import pytest

from framework import HTTPException, Router


@pytest.fixture
def public(tmp_path):
    shown = ["index.html", "a.css", "docs/index.html", "bare/file", ".well-known/security.txt", "日本語"]
    for name in [*shown, ".env", ".git/config", "../secret", "../public-not/secret"]:
        path = tmp_path / "public" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "public"


@pytest.fixture
def client(app, start, public):
    app.static("/static", public)
    return start(app)


@pytest.mark.parametrize(
    ("path", "name"),
    [("", "index.html"), ("docs/", "docs/index.html"), (".well-known/security.txt",) * 2, ("日本語",) * 2],
)
def test_files_and_index_pages_are_served(client, path, name):
    assert client.get(f"/static/{path}").text == name


def test_browsers_are_told_the_type_and_to_revalidate(client):
    headers = client.get("/static/a.css").headers
    assert (headers["content-type"], headers["cache-control"]) == ("text/css; charset=utf-8", "no-cache")


@pytest.mark.parametrize("path", ["/static", "/static/docs"])
def test_a_directory_is_redirected_to_its_slash(client, path):
    assert client.get(f"{path}?q", follow_redirects=True).url == f"http://testserver{path}/?q"


@pytest.mark.parametrize(
    "path",
    [
        *[
            "../secret",
            "%2e%2e/secret",
            "..%2fsecret",
            "docs/../../secret",
            "..\\secret",
            "./a.css",
            "/a.css",
        ],
        *[".env", "%2eenv", ".git/config", "a.css%00", "%ff", "x" * 5000, "a.css/", "bare", "bare/", "none"],
    ],
    ids=lambda path: path[:20],
)
def test_anything_else_is_a_404(client, path):
    assert client.get("/", extensions={"target": f"/static/{path}".encode()}).status_code == 404


def test_an_absolute_path_is_a_404(client, public):
    assert client.get(f"/static/{public}/a.css").status_code == 404


@pytest.mark.parametrize(
    ("target", "status"), [("a.css", 200), ("../secret", 404), ("../public-not/secret", 404), ("link", 404)]
)
def test_a_link_is_followed_only_within_the_directory(client, public, target, status):
    (public / "link").symlink_to(target)
    assert client.get("/static/link").status_code == status


def test_an_index_page_may_not_lead_out_either(client, public):
    (public / "bare/index.html").symlink_to("../../secret")
    assert client.get("/static/bare/").status_code == 404


def test_a_named_pipe_is_not_waited_for(client, public):
    os.mkfifo(public / "pipe")
    assert client.get("/static/pipe").status_code == 404


def test_the_directory_may_be_a_link_that_a_deploy_moves(app, start, public):
    (current := public.parent / "current").symlink_to(public)
    app.static("/", current)
    client = start(app)
    assert client.get("/").text == "index.html"
    current.unlink()
    current.symlink_to(public / "docs")
    assert client.get("/").text == "docs/index.html"


def test_only_get_and_head_are_allowed(client):
    assert client.put("/static/a.css").headers["allow"] == "GET, HEAD"


def test_a_routers_middleware_guards_its_files(app, start, public):
    async def guard(request, call_next):
        raise HTTPException(401)

    router = Router(middleware=[guard])
    router.static("/files", public)
    app.include_router(router, prefix="/private")
    assert start(app).get(app.url_for("static", path="a.css")).status_code == 401


def test_a_missing_directory_is_reported_at_once(app, tmp_path):
    with pytest.raises(ValueError, match=r"no directory .*absent"):
        app.static("/static", tmp_path / "absent")


def test_a_directory_may_be_built_later(app, start, tmp_path):
    app.static("/", tmp_path / "dist", fallback="index.html", check_dir=False)
    client = start(app)
    assert client.get("/tickets/7").status_code == 404
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/index.html").write_text("built")
    assert client.get("/tickets/7").text == "built"


def test_a_fallback_stands_in_for_missing_pages_alone(app, start, public):
    app.static("/", public, fallback="index.html", cache_control="max-age=600")
    app.get("/api/ping")(lambda: "pong")
    client = start(app)
    for path in ("/tickets/7", "/tickets/", "/bare", "/a.css/below"):
        response = client.get(path)
        assert (response.text, response.headers["cache-control"]) == ("index.html", "no-cache")
    assert client.get("/users/ann.lee", headers={"accept": "text/html,*/*"}).text == "index.html"
    assert [client.get(path).text for path in ("/a.css", "/docs/", "/api/ping")] == [
        "a.css",
        "docs/index.html",
        "pong",
    ]
    assert {client.get(path).status_code for path in ("/missing.js", "/.env", "/%2e%2e/secret")} == {404}
    assert client.post("/tickets/7").status_code == 405


@pytest.mark.parametrize("fallback", ["missing.html", "../secret", "docs", ""])
def test_a_fallback_must_be_a_file_of_the_directory(app, public, fallback):
    with pytest.raises(ValueError, match="fallback"):
        app.static("/", public, fallback=fallback)
