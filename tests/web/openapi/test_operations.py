"""Dependencies and credentials in the description, and what OpenAPI forbids."""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from framework import App, Bearer, Depends, Form, Header, UploadFile

validator = pytest.importorskip("openapi_spec_validator")


@dataclass
class Note:
    text: str


@dataclass
class Sent:
    x_count: int
    where: Path = Path("a")


def described(app):
    validator.validate(app.openapi())
    return app.openapi()


def listed(operation):
    return [(each["in"], each["name"], each["required"]) for each in operation.get("parameters", ())]


def test_the_parameters_of_dependencies_are_listed_once():
    def tenant(x_tenant: Annotated[str, Header()]): ...
    def paging(note: Note, limit: int, page: int = 1): ...

    app = App(dependencies=[Depends(tenant)])

    @app.post("/")
    def create(sent: Annotated[Sent, Header()], limit: int = 5, _=Depends(paging)): ...

    operation = described(app)["paths"]["/"]["post"]
    assert listed(operation) == [
        ("query", "limit", True),
        ("query", "page", False),
        ("header", "x-tenant", True),
        ("header", "x-count", True),
        ("header", "where", False),
    ]
    assert list(operation["requestBody"]["content"]) == ["application/json"]


def test_a_bearer_token_is_a_security_scheme(app):
    def user(token: Annotated[str, Bearer(description="From /login.")]): ...

    app.get("/needed", dependencies=[Depends(user)])(lambda: None)
    app.get("/open")(lambda: None)

    @app.get("/optional")
    def optional(token: Annotated[str | None, Bearer()] = None): ...

    api = described(app)
    scheme = {"type": "http", "scheme": "bearer", "description": "From /login."}
    assert api["components"]["securitySchemes"] == {"bearer": scheme}
    security = [each["get"].get("security") for each in api["paths"].values()]
    assert security == [[{"bearer": []}], None, [{"bearer": []}, {}]]
    needed = api["paths"]["/needed"]["get"]
    assert (listed(needed), list(needed["responses"])) == ([], ["200", "401", "default"])


def test_headers_that_openapi_describes_otherwise_are_not_parameters(app):
    @app.get("/")
    def show(authorization: Annotated[str, Header()], kind: Annotated[str, Header(alias="Accept")]): ...

    api = described(app)
    assert (listed(api["paths"]["/"]["get"]), api["paths"]["/"]["get"]["security"]) == (
        [],
        [{"authorization": []}],
    )
    assert api["components"]["securitySchemes"]["authorization"]["name"] == "Authorization"


def test_paths_that_differ_only_in_their_names_are_one(app):
    @app.get("/u/{rest:path}")
    def anything(rest: str): ...

    @app.get("/u/{id}")
    def show(id: int): ...

    @app.delete("/u/{user_id}")
    def remove(user_id: int): ...

    ((path, item),) = described(app)["paths"].items()
    assert (path, [each["operationId"] for each in item.values()]) == ("/u/{rest}", ["show", "remove"])
    assert item["delete"]["parameters"] == [
        {"name": "rest", "in": "path", "required": True, "schema": {"type": "integer"}}
    ]


@pytest.mark.parametrize("status", [204, 205, 304])
def test_a_status_without_a_body_has_no_content(app, status):
    app.delete("/", status_code=status)(lambda: None)
    assert "content" not in described(app)["paths"]["/"]["delete"]["responses"][str(status)]


def test_a_model_with_a_file_is_a_multipart_form(app):
    model = pytest.importorskip("pydantic").create_model("Post", cover=(UploadFile | None, None))

    @app.post("/")
    def create(post: Annotated[model, Form()]): ...

    assert list(described(app)["paths"]["/"]["post"]["requestBody"]["content"]) == ["multipart/form-data"]


def test_the_description_follows_new_routes_and_is_served_as_the_app_changed_it(app, start):
    assert app.openapi()["paths"] == {}
    app.get("/")(lambda: None)
    app.openapi()["info"]["x-logo"] = "logo.png"
    served = start(app).get("/openapi.json").json()
    assert (list(served["paths"]), served["info"]["x-logo"]) == (["/"], "logo.png")


def test_a_tag_may_be_a_member_of_an_enum(app):
    app.get("/", tags=[enum.Enum("Tag", {"ITEMS": "items"}).ITEMS, "shop"])(lambda: None)
    assert app.openapi()["paths"]["/"]["get"]["tags"] == ["items", "shop"]
