"""Declaring routes, grouping them, and building their URLs."""

import enum

import pytest

from framework import App, Router
from tests.support.app_fixtures import one_protocol  # noqa: F401


async def index():
    return "index"


async def user(id: int):
    return {"id": id}


def test_prefixes_nest_and_may_have_parameters(app, start):
    outer, inner = Router(), Router()

    @inner.get("/{id}")
    async def member(team: str, id: int):
        return [team, id]

    outer.include_router(inner, prefix="/members/")
    app.include_router(outer, prefix="/teams/{team}")
    assert start(app).get("/teams/red/members/7").json() == ["red", 7]


def test_an_empty_path_is_the_prefix_itself(app, start):
    router = Router()
    router.get("")(index)
    app.include_router(router, prefix="/users")
    app.include_router(router)
    client = start(app)
    assert client.get("/users").text == client.get("/").text == "index"


def test_a_route_added_after_inclusion_is_served(app, start):
    router = Router()
    app.include_router(router, prefix="/api")
    router.get("/late")(index)
    assert start(app).get("/api/late").text == "index"


def test_options_survive_inclusion(app):
    router = Router()
    router.post("/", name="make", status_code=201, tags=["a"], include_in_schema=False)(index)
    app.include_router(router, prefix="/api")
    (route,) = app.routes
    assert (route.path, route.name, route.status_code) == ("/api/", "make", 201)
    assert (route.tags, route.include_in_schema) == (("a",), False)


def test_a_duplicate_names_both_handlers(app):
    app.get("/users/{id}")(user)

    async def rival(name: str): ...

    with pytest.raises(ValueError, match=r"rival\(\) cannot serve GET /users/\{name\}: user\(\) already"):
        app.get("/users/{name}")(rival)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda app: app.get(index), "needs a path"),
        (lambda app: app.route("/", []), "methods of /"),
        (lambda app: app.route("/", "GET, POST"), "methods of /"),
        (lambda app: app.get("/", status_code=42), "status_code of /"),
        (lambda app: app.post("/", max_body_size=-1), "max_body_size of /"),
        (lambda app: app.post("/", max_body_size=True), "max_body_size of /"),
        (lambda app: app.post("/", max_body_size=float("nan")), "max_body_size of /"),
        (lambda app: app.include_router(Router(), prefix="api"), "starts with a slash"),
        (lambda app: app.include_router(App()), "An App cannot be included"),
        (lambda app: app.include_router(pytest), "takes a Router"),
    ],
)
def test_a_mistake_is_explained_at_registration(app, mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(app)


def test_routers_cannot_form_a_circle():
    one, two = Router(), Router()
    one.include_router(two)
    with pytest.raises(ValueError, match="cannot include itself"):
        two.include_router(one)


def test_url_for_fills_the_path_and_makes_a_query_of_the_rest(app):
    router = Router()
    router.get("/{id}")(user)
    app.include_router(router, prefix="/users")
    assert app.url_for("user", id="a/é", tag=["x y", "z"], page=None) == "/users/a%2F%C3%A9?tag=x+y&tag=z"


def test_url_for_chooses_among_a_handlers_paths_by_the_values(app):
    @app.get("/posts")
    @app.get("/posts/{page}")
    async def posts(page: int = 1): ...

    assert (app.url_for("posts"), app.url_for("posts", page=2)) == ("/posts", "/posts/2")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("nobody", {}, "No route is called 'nobody'"),
        ("user", {}, "needs a value for id"),
        ("user", {"id": ".."}, "would lead elsewhere"),
        ("user", {"id": ""}, "would lead elsewhere"),
        ("index", {}, "/a and /b are both called"),
    ],
)
def test_url_for_explains_what_it_cannot_build(app, name, values, message):
    app.get("/users/{id}")(user)
    app.get("/a")(index)
    app.get("/b", name="index")(lambda: None)
    with pytest.raises((LookupError, ValueError), match=message):
        app.url_for(name, **values)


def test_url_for_never_names_another_host(app, tmp_path):
    app.static("/", tmp_path)
    with pytest.raises(ValueError, match="would lead elsewhere"):
        app.url_for("static", path="/example.com")


def test_a_colon_inside_a_segment_is_plain_text(app, start):
    app.get("/users:search")(index)
    assert start(app).get("/users:search").text == "index"


@pytest.mark.parametrize(("option", "value"), [("status_code", "201"), ("max_body_size", "10MB")])
def test_text_for_a_numeric_option_is_refused_by_name(app, option, value):
    with pytest.raises(ValueError, match=f"{option} of /users .* not '{value}'"):
        app.post("/users", **{option: value})


def test_a_router_has_a_prefix_and_tags_of_its_own(app, start):
    outer, inner = Router(prefix="/teams/{team}/", tags=["Teams"]), Router(prefix="/users", tags="Users")
    inner.get("/{id}", tags=["Users", "One"])(user)
    outer.include_router(inner, tags=["Nested"])
    app.include_router(outer, prefix="/v1")
    assert start(app).get("/v1/teams/red/users/7").json() == {"id": 7}
    operation = app.openapi()["paths"]["/v1/teams/{team}/users/{id}"]["get"]
    assert operation["tags"] == ["Teams", "Nested", "Users", "One"]


def test_a_built_url_gives_an_enum_back(app, start):
    Colour = enum.Enum("Colour", {"RED": "red"})

    @app.get("/{colour}")
    async def show(colour: Colour, others: list[Colour]):
        return [colour, *others]

    assert start(app).get(app.url_for("show", colour=Colour.RED, others=[Colour.RED])).json() == ["red"] * 2
