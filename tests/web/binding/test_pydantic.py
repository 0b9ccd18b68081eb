import json
import sys
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Literal

import msgspec
import pytest

from framework import App, Depends, Form, JSONResponse, Query
from tests.support.input import refusal

pydantic = pytest.importorskip("pydantic")


class User(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName", min_length=2)
    age: int | None = None


class Account(User):
    password: str


@dataclass
class Team:
    members: list[User]


def test_a_model_is_validated_and_its_subclass_limited(client_for):
    async def create(account: Account) -> User:
        return account

    client = client_for(create)
    assert client.post("/", json={"fullName": "Ann", "password": "x"}).json() == {
        "fullName": "Ann",
        "age": None,
    }
    detail = refusal(client.post("/", json={"fullName": "A"}))
    assert "$.fullName" in detail
    assert "$.password" in detail
    refusal(client.post("/", content="{", headers={"content-type": "application/json"}), 400)


def test_models_work_inside_other_classes(client_for):
    async def grow(team: Team) -> Team:
        return Team([*team.members, Account(fullName="Bo", password="x"), SimpleNamespace(full_name="Cy")])

    client = client_for(grow)
    members = client.post("/", json={"members": [{"fullName": "Ann"}]}).json()["members"]
    assert members == [{"fullName": name, "age": None} for name in ("Ann", "Bo", "Cy")]
    assert "members[0]" in refusal(client.post("/", json={"members": [{}]}))


def test_a_model_is_read_from_a_form(client_for):
    async def create(user: Annotated[User, Form()]):
        return user

    assert client_for(create).post("/", data={"fullName": "Ann", "age": ""}).json()["age"] is None


def test_pydantic_types_and_constraints_apply_to_a_query(client_for):
    async def show(count: pydantic.PositiveInt, price: Annotated[Decimal, pydantic.Field(lt=5)]):
        return [count, price]

    client = client_for(show)
    assert client.get("/?count=1&price=1.10").json() == [1, "1.10"]
    assert "greater than 0" in refusal(client.get("/?count=0&price=1"))
    assert "less than 5" in refusal(client.get("/?count=1&price=5"))


def test_constraints_that_pydantic_would_ignore_are_refused():
    async def show(count: Annotated[pydantic.PositiveInt, Query(le=5)]): ...

    with pytest.raises(TypeError, match="Field"):
        App().get("/")(show)


def test_a_model_can_be_sent_wherever_json_is():
    assert JSONResponse({"a": [User(fullName="Ann")]}).body == b'{"a":[{"fullName":"Ann","age":null}]}'


def test_pydantic_is_not_imported_for_programs_without_it(spawn):
    program = """
import dataclasses, sys, framework
from framework.web.openapi.description import describe
from tests.support.app_fixtures import one_protocol  # noqa: F401
Note = dataclasses.make_dataclass("Note", [("text", str)])
app = framework.App()
@app.post("/")
def create(note: Note, page: int = 1) -> list[Note]: ...
describe(app.routes, "", "")
sys.exit("pydantic" in sys.modules)
"""
    assert spawn(sys.executable, "-c", program).wait() == 0


class Strict(pydantic.BaseModel, strict=True, extra="forbid"):
    day: date
    n: int = 0
    size: Literal[10, 20] = 10


def test_a_strict_model_takes_the_text_of_its_types_and_nothing_looser(client_for):
    async def show(given: Annotated[Strict, Query()]):
        return given

    client = client_for(show)
    assert client.get("/?day=2024-01-02&n=3&size=20").json() == {"day": "2024-01-02", "n": 3, "size": 20}
    assert "'n' is invalid" in refusal(client.get("/?day=2024-01-02&n=3.0"))
    assert "'day' is invalid" in refusal(client.get("/?day=0"))
    assert refusal(client.get("/?limt=5")) == (
        "The query parameter 'day' is required. "
        "The query parameter 'limt' is invalid: Extra inputs are not permitted."
    )


class Forbidding(pydantic.BaseModel, extra="forbid"):
    limit: int = 10
    since: datetime | None = None


class ForbiddingStruct(msgspec.Struct, forbid_unknown_fields=True):
    limit: int = 10
    since: datetime | None = None


@pytest.mark.parametrize("kind", [Forbidding, ForbiddingStruct])
def test_a_name_is_unknown_only_if_no_parameter_of_the_route_takes_it(client_for, kind):
    def paging(page: int = 1): ...

    async def show(given: Annotated[kind | None, Query()] = None, q: str = "", _=Depends(paging)):
        return given

    client = client_for(show)
    assert client.get("/?q=a&page=2").status_code == 204
    assert client.get("/?q=a&page=2&limit=&since=2024-01-02T10:30+02:00").json() == {
        "limit": 10,
        "since": "2024-01-02T10:30:00+02:00",
    }
    assert "limt" in refusal(client.get("/?limt=5"))


def test_what_a_model_refuses_as_a_dependency_is_a_422(client_for):
    class Span(pydantic.BaseModel):
        low: int
        high: int = pydantic.Field(5, le=9)

        @pydantic.model_validator(mode="after")
        def ordered(self):
            assert self.low <= self.high, "low is above high"
            return self

    async def show(span: Annotated[Span, Depends()]):
        return span

    client = client_for(show)
    assert client.get("/?low=1").json() == {"low": 1, "high": 5}
    assert "'high'" in refusal(client.get("/?low=1&high=10"))
    assert "low is above high" in refusal(client.get("/?low=6"))


def test_a_pydantic_that_is_too_old_is_refused_at_registration(monkeypatch):
    async def show() -> User: ...

    monkeypatch.setattr(pydantic, "VERSION", "2.12.5")
    with pytest.raises(TypeError, match=r"2\.13 or later"):
        App().get("/")(show)


@pytest.mark.parametrize("strict", [False, True])
def test_a_model_that_is_a_dependency_validates_once(client_for, strict):
    class Search(pydantic.BaseModel, strict=strict):
        doubled: Annotated[int, pydantic.AfterValidator(lambda number: number * 2)] = 0
        ids: pydantic.Json[list[int]] = None
        text: pydantic.Base64Str = ""
        size: int = pydantic.Field(5, alias="page-size")

    async def show(search: Annotated[Search, Depends()]):
        return dict(search)

    client = client_for(show)
    seen = client.get("/?doubled=2&ids=[1]&text=aGk=&size=7").json()
    assert seen == {"doubled": 4, "ids": [1], "text": "hi", "size": 7}
    assert refusal(client.get("/?doubled=x")).startswith("The query parameter 'doubled' is invalid")


def test_a_model_inside_a_form_may_parse_its_own_json(client_for):
    class Point(pydantic.BaseModel):
        x: int

        @pydantic.model_validator(mode="before")
        @classmethod
        def parse(cls, given):
            return json.loads(given) if isinstance(given, str) else given

    class Pin(pydantic.BaseModel):
        at: Point

    async def create(pin: Annotated[Pin, Form()]):
        return pin

    assert client_for(create).post("/", data={"at": '{"x": 1}'}).json() == {"at": {"x": 1}}
