import sys
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import pytest

from framework import App, Form, JSONResponse, Query
from tests.support.input import client_for, refusal

pydantic = pytest.importorskip("pydantic")


class User(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName", min_length=2)
    age: int | None = None


class Account(User):
    password: str


@dataclass
class Team:
    members: list[User]


def test_a_model_is_validated_and_its_subclass_limited(stack):
    async def create(account: Account) -> User:
        return account

    client = client_for(stack, create)
    assert client.post("/", json={"fullName": "Ann", "password": "x"}).json() == {
        "fullName": "Ann",
        "age": None,
    }
    detail = refusal(client.post("/", json={"fullName": "A"}))
    assert "$.fullName" in detail
    assert "$.password" in detail
    refusal(client.post("/", content="{", headers={"content-type": "application/json"}), 400)


def test_models_work_inside_other_classes(stack):
    async def grow(team: Team) -> Team:
        return Team([*team.members, Account(fullName="Bo", password="x"), SimpleNamespace(full_name="Cy")])

    client = client_for(stack, grow)
    members = client.post("/", json={"members": [{"fullName": "Ann"}]}).json()["members"]
    assert members == [{"fullName": name, "age": None} for name in ("Ann", "Bo", "Cy")]
    assert "members[0]" in refusal(client.post("/", json={"members": [{}]}))


def test_a_model_is_read_from_a_form(stack):
    async def create(user: Annotated[User, Form()]):
        return user

    assert client_for(stack, create).post("/", data={"fullName": "Ann", "age": ""}).json()["age"] is None


def test_pydantic_types_and_constraints_apply_to_a_query(stack):
    async def show(count: pydantic.PositiveInt, price: Annotated[Decimal, pydantic.Field(lt=5)]):
        return [count, price]

    client = client_for(stack, show)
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
Note = dataclasses.make_dataclass("Note", [("text", str)])
app = framework.App()
@app.post("/")
def create(note: Note, page: int = 1) -> list[Note]: ...
describe(app.routes, "", "")
sys.exit("pydantic" in sys.modules)
"""
    assert spawn(sys.executable, "-c", program).wait() == 0
