"""Where we differ from FastAPI on purpose. Each case is real, and the docs list it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Literal

import pydantic
import pytest

from tests.support.command import ROOT
from tests.support.twins import answers, fastapi, showing

PAGE = (ROOT / "docs/from-fastapi.md").read_text()


@dataclass
class Person:
    age: int


@dataclass
class Pet:
    name: str


@dataclass
class Counted:
    views: int = field(default=2, init=False)


class Strict(pydantic.BaseModel, strict=True):
    n: int


class Forbidding(pydantic.BaseModel, extra="forbid"):
    n: int = 0


def query(kind):
    return showing(lambda api: Annotated[kind, api.Query()])


def returning(value):
    return lambda api: lambda: value


def beside_a_model(api):
    def handler(model: Annotated[Forbidding, api.Query()], page: int):
        return ["ok"]

    return handler


def swallowing(api):
    async def careless():
        try:
            yield
        except api.HTTPException:
            pass

    async def handler(_: Annotated[None, api.Depends(careless)]):
        raise api.HTTPException(404)

    return handler


def failing_commit(api):
    async def transaction():
        yield
        raise api.HTTPException(409)

    async def handler(_: Annotated[None, api.Depends(transaction)]):
        return ["ok"]

    return handler


@pytest.mark.parametrize(
    ("words", "declare", "request_", "theirs", "ours"),
    [
        ("`?page=`", query(int | None), {"url": "/?value="}, 422, ["None"]),
        ("`?q=`", query(str | None), {"url": "/?value="}, ["''"], ["None"]),
        (
            "blank form field",
            showing(lambda api: Annotated[str, api.Form()]),
            {"data": {"value": ""}},
            422,
            ["''"],
        ),
        ("`1.0`, `1_000`", query(int), {"url": "/?value=1.0"}, ["1"], 422),
        ("`nan`", query(float), {"url": "/?value=nan"}, ["nan"], 422),
        ("Unix time", query(datetime), {"url": "/?value=0"}, ["datetime 1970-01-01T00:00:00+00:00"], 422),
        ("`Literal[1, 2]`", query(Literal[1, 2]), {"url": "/?value=1"}, 422, ["1"]),
        ("strict model", query(Strict), {"url": "/?n=1"}, 422, ["Strict {'n': '1'}"]),
        ("another parameter", beside_a_model, {"url": "/?page=1"}, 422, ["ok"]),
        (
            "`Accept: a, b`",
            showing(lambda api: Annotated[list[str], api.Header()]),
            {"headers": {"value": "a, b"}},
            ["[\"'a, b'\"]"],
            ["[\"'a'\", \"'b'\"]"],
        ),
        ('`{"age": "3"}`', showing(lambda api: Person), {"json": {"age": "3"}}, ["Person {'age': '3'}"], 422),
        (
            "not JSON",
            showing(lambda api: Person),
            {"content": "{", "headers": {"content-type": "application/json"}},
            422,
            400,
        ),
        ("no marker", showing(lambda api: list[int]), {"json": [1]}, ["['1']"], 422),
        ("`None`", returning(None), {}, None, ""),
        ("`Decimal`", returning([Decimal("1.10")]), {}, [1.1], ["1.10"]),
        ("`timedelta`", returning([timedelta(minutes=1)]), {}, [60.0], ["PT60S"]),
        (
            "`+00:00`",
            returning([datetime(2024, 1, 1, tzinfo=UTC)]),
            {},
            ["2024-01-01T00:00:00+00:00"],
            ["2024-01-01T00:00:00Z"],
        ),
        ("Base64", returning([b"hi"]), {}, ["hi"], ["aGk="]),
        ("`init=False`", returning(Counted()), {}, {"views": 2}, {}),
        ("plain object", returning(SimpleNamespace(a=1)), {}, {"a": 1}, 500),
        ("NaN", returning([float("nan")]), {}, 500, [None]),
        ("does not raise it again", swallowing, {}, 500, 404),
        ("after `yield`", failing_commit, {}, ["ok"], 409),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_different_answer(words, declare, request_, theirs, ours):
    (pair,) = answers(declare, [request_])
    assert [status if status >= 400 else body for status, body in pair] == [theirs, ours]
    assert words in PAGE


def test_fastapis_own_encoder_gives_its_spellings():
    from fastapi.encoders import jsonable_encoder

    values = [Decimal("1.10"), timedelta(minutes=1), datetime(2024, 1, 1, tzinfo=UTC), b"hi"]
    theirs = answers(returning(values), [{}])[0][0]
    ours = answers(returning(jsonable_encoder(values)), [{}])[0][1]
    assert ours == theirs


def two_bodies(api):
    def handler(person: Person, pet: Pet): ...

    return handler


def marker_as_default(api):
    def handler(q: str = api.Query()): ...

    return handler


@pytest.mark.parametrize(
    ("words", "declare", "advice"),
    [
        ("Two body parameters", two_bodies, "one class"),
        ("`q: str = Query(", marker_as_default, "Annotated"),
        ("Constraints on a `Decimal`", showing(lambda api: Annotated[Decimal, api.Query(gt=0)]), "Field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_declaration_that_only_fastapi_takes(words, declare, advice):
    fastapi.FastAPI().post("/")(declare(fastapi))
    with pytest.raises(TypeError, match=advice):
        answers(declare, [])
    assert words in PAGE
