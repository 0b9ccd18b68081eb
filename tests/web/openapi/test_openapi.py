import enum
from dataclasses import dataclass, make_dataclass
from datetime import datetime
from typing import Annotated, Literal

import httpx
import msgspec
import pytest

from framework import (
    App,
    Cookie,
    EventSourceResponse,
    Form,
    Header,
    HTMLResponse,
    Query,
    RedirectResponse,
    Router,
    UploadFile,
    WebSocket,
)
from framework.testing import TestClient
from framework.web.openapi.description import describe
from framework.web.openapi.routes import add_docs

validator = pytest.importorskip("openapi_spec_validator")


class Order(enum.Enum):
    NEW = "new"
    OLD = "old"


@dataclass
class Post:
    at: datetime | None
    replies: list["Post"]


@dataclass
class Paging:
    page: int
    order: Order = Order.NEW


def described(app):
    api = describe(app.routes, app.title, app.version)
    validator.validate(api)
    return api


def operation(handler, path="/", **options):
    app = App()
    app.post(path, **options)(handler)
    (item,) = described(app)["paths"].values()
    return item["post"]


def test_parameters_are_listed_with_their_places_and_rules():
    def search(
        id: int,
        paging: Annotated[Paging, Query()],
        x_key: Annotated[str, Header(description="Yours.")],
        theme: Annotated[Order, Cookie()] = Order.OLD,
        size: Annotated[int | None, Query(le=9)] = None,
    ): ...

    order = {"$ref": "#/components/schemas/Order"}
    parameters = operation(search, "/{id}/{rest:path}")["parameters"]
    assert [(each["in"], each["name"], each["required"], each["schema"]) for each in parameters] == [
        ("path", "id", True, {"type": "integer"}),
        ("path", "rest", True, {"type": "string"}),
        ("query", "page", True, {"type": "integer"}),
        ("query", "order", False, order | {"default": "new"}),
        ("query", "size", False, {"type": "integer", "maximum": 9}),
        ("header", "x-key", True, {"type": "string", "description": "Yours."}),
        ("cookie", "theme", False, order | {"default": "old"}),
    ]


def test_a_docstring_gives_the_summary_and_the_description():
    def create():
        """Make one

        And keep it.
        """

    found = operation(create, tags=["Posts"])
    assert (found["summary"], found["description"], found["tags"]) == ("Make one", "And keep it.", ["Posts"])


def test_a_body_and_a_result_refer_to_one_component():
    app = App()

    @app.post("/", status_code=201)
    def create(post: Post) -> Post: ...

    api, content = described(app), {"application/json": {"schema": {"$ref": "#/components/schemas/Post"}}}
    assert api["paths"]["/"]["post"]["requestBody"] == {"required": True, "content": content}
    assert api["paths"]["/"]["post"]["responses"]["201"]["content"] == content
    at = api["components"]["schemas"]["Post"]["properties"]["at"]
    assert {"type": "string", "format": "date-time"} in at["anyOf"]


def test_a_form_is_multipart_only_if_it_has_files():
    def text(title: Annotated[str, Form()]): ...
    def files(title: Annotated[str, Form()], pages: list[UploadFile] | None = None): ...

    assert list(operation(text)["requestBody"]["content"]) == ["application/x-www-form-urlencoded"]
    assert operation(files)["requestBody"]["content"]["multipart/form-data"]["schema"]["required"] == [
        "title"
    ]


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        (str, {"200": ["text/plain"]}),
        (Literal["ok"], {"200": ["text/plain"]}),
        (bytes, {"200": ["application/octet-stream"]}),
        (Post | None, {"200": ["application/json"], "204": []}),
        (list[Post | Paging], {"200": ["application/json"]}),
        (HTMLResponse | RedirectResponse, {"200": ["text/html"], "307": []}),
        (EventSourceResponse, {"200": ["text/event-stream"]}),
    ],
)
def test_a_return_annotation_gives_the_responses(returns, expected):
    def handler() -> returns: ...

    responses = operation(handler)["responses"]
    assert {status: list(each.get("content", ())) for status, each in responses.items()} == expected | {
        "default": []
    }


def test_classes_of_one_name_keep_their_own_schemas():
    pydantic = pytest.importorskip("pydantic")
    model = pydantic.create_model("Item", c=(Order, ...))
    kinds = [make_dataclass("Item", [("a", int)]), msgspec.defstruct("Item", [("b", model)]), model]
    app = App()
    for index, kind in enumerate(kinds):

        def create(item: kind) -> kind: ...

        app.post(f"/{index}")(create)
    api = described(app)
    schemas = api["components"]["schemas"]
    references = [
        each["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
        for each in api["paths"].values()
    ]
    assert [list(schemas[each.rpartition("/")[2]]["properties"]) for each in references] == [
        ["a"],
        ["b"],
        ["c"],
    ]


def test_routers_and_websockets_are_described_and_hidden_routes_are_not(tmp_path):
    app, router = App(), Router()
    app.include_router(router, prefix="/{team}")
    app.static("/static", tmp_path)
    app.get("/hidden", include_in_schema=False)(lambda: None)
    router.route("/page", ["GET", "POST", "PROPFIND"])(lambda: None)

    @router.websocket("/page")
    async def live(ws: WebSocket, team: int): ...

    paths = described(app)["paths"]
    assert {path: list(item) for path, item in paths.items()} == {
        "/{team}/page": ["get", "post", "x-websocket"]
    }


@pytest.mark.parametrize(
    ("docs", "paths"), [(True, ["/openapi.json", "/docs"]), (None, ["/openapi.json"]), (False, [])]
)
def test_the_page_is_opt_in_and_routes_are_added_once(docs, paths):
    app = App()
    add_docs(app, docs)
    add_docs(app, docs)
    assert [route.path for route in app.routes] == paths


def test_an_app_keeps_its_own_docs_route():
    app = App()
    app.get("/docs")(lambda: "mine")
    add_docs(app, True)
    with TestClient(app) as client:
        assert client.get("/docs").text == "mine"
        assert list(client.get("/openapi.json").json()["paths"]) == ["/docs"]


def test_the_dev_server_turns_the_page_on(cli):
    url = cli("dev", "examples.json_api.main:app", "--port", 0).url
    assert httpx.get(f"{url}/docs", timeout=30).status_code == 200
    assert httpx.get(f"{url}/openapi.json", timeout=30).json()["info"]["title"] == "Notes"


def test_any_other_server_leaves_it_off():
    with TestClient(App()) as client:
        assert [client.get(path).status_code for path in ("/docs", "/openapi.json")] == [404, 200]
