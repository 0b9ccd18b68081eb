"""Every type, in every place, takes and refuses the values that it does in FastAPI."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Literal, NewType
from uuid import UUID

import pydantic
import pytest
from pydantic import AfterValidator, BeforeValidator, Field

from tests.support.twins import differences, showing


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


@dataclass
class Cat:
    lives: int


@dataclass
class Dog:
    name: str
    tricks: int = 0


AN_ID = "12345678-1234-5678-1234-567812345678"
MOMENTS = ["2024-02-29", "2023-02-29", "2024-02-29T10:30", "2024-02-29 10:30:15.5", "2024-02-29t10:30z"]
MOMENTS += [
    "2024-02-29T00:00:00Z",
    "2024-02-29T10:30:00+02:00",
    "2024-02-29T10:30-0230",
    "10:30",
    "25:00",
    "junk",
]

TEXTS = [
    (str, ["a", "é", " a ", "null", "1"]),
    (int, ["0", "-7", "+7", "007", "1e3", "1.5", "x", "0x1", "٣", "9" * 30]),
    (float, ["1", "-.5", "1.", "1e3", "1,5", "x"]),
    (bool, ["true", "False", "1", "0", "on", "OFF", "yes", "no", "y", "n", "t", "f", "2", "x"]),
    (Decimal, ["1.10", "-1e3", "NaN", "inf", "x"]),
    (UUID, [AN_ID, AN_ID.replace("-", ""), AN_ID[:-1], f"{{{AN_ID}}}", f"urn:uuid:{AN_ID}"]),
    (date, MOMENTS),
    (datetime, MOMENTS),
    (time, [*MOMENTS, "10:30:15", "10:30Z", "10:30:15.25+01:00"]),
    (timedelta, ["P1D", "PT1.5S", "-PT2H", "P1W", "01:30:00", "junk"]),
    (Colour, ["red", "RED", "blue"]),
    (Level, ["2", "3", "HIGH"]),
    (Literal["a", "b"], ["a", "c"]),
    (int | Literal["all"], ["3", "all", "x"]),
    (int | None, ["3", "null"]),
    (int | float, ["3", "3.5", "x"]),
    (NewType("Number", int), ["3", "x"]),
    (Path, ["a.txt"]),
    (IPv4Address, ["10.0.0.1", "10.0.0", "x"]),
    (Any, ["a", "1"]),
    (pydantic.PositiveInt, ["1", "0", "1.0", "1_0"]),
    (pydantic.SecretStr, ["a"]),
    (pydantic.AwareDatetime, MOMENTS),
    (pydantic.PastDate, ["2020-01-01", "2999-01-01"]),
    (pydantic.ByteSize, ["1KiB", "1000", "x"]),
    (pydantic.UUID4, [AN_ID, "12345678-1234-4678-9234-567812345678"]),
    (Annotated[str, Field(pattern="^a", max_length=2)], ["a", "b", "aaa"]),
    (Annotated[str, pydantic.StringConstraints(to_upper=True)], ["a"]),
    (Annotated[Decimal, Field(max_digits=3)], ["1.25", "1.255"]),
    (Annotated[int, AfterValidator(abs)], ["-1", "x"]),
    (Annotated[int, BeforeValidator(lambda text: text.removeprefix("#"))], ["#1", "1", "x"]),
]


def name(value):
    return getattr(value, "__name__", "")


@pytest.mark.parametrize(("kind", "texts"), TEXTS, ids=name)
def test_text_in_a_query_a_path_a_form_and_a_header(kind, texts):
    def at(marker):
        return showing(lambda api: Annotated[kind, getattr(api, marker)()])

    routes = {f"/in/{each}": at(each) for each in ("Query", "Form", "Header")} | {"/{value}": at("Path")}
    requests = [{"url": "/in/Query"}]
    for text in texts:
        requests.append({"url": "/in/Query", "params": {"value": text}})
        requests.append({"url": "/in/Form", "data": {"value": text}})
        requests.append({"url": f"/{text.replace('#', '%23')}"})
        if text.isascii() and text == text.strip():
            requests.append({"url": "/in/Header", "headers": {"value": text}})
    assert differences(routes, requests) == []


@pytest.mark.parametrize(
    "kind",
    [list[int], set[int], frozenset[int], tuple[int, ...], tuple[int, str], Sequence[int], list[str] | None],
    ids=name,
)
def test_a_repeated_name(kind):
    queries = ["value=1", "value=1&value=2", "value=2&value=2&value=2", "value=1,2", "value=x&value=1", "x=1"]
    declare = showing(lambda api: Annotated[kind, api.Query()])
    assert differences(declare, [{"url": f"/?{each}"} for each in queries]) == []


@pytest.mark.parametrize(
    ("kind", "rules", "texts"),
    [
        (int, {"ge": 1, "lt": 5}, ["0", "1", "4", "5"]),
        (float, {"gt": 0, "multiple_of": 0.5}, ["0", "1.5", "1.2"]),
        (str | None, {"min_length": 2, "max_length": 3}, ["a", "éé", "aaaa"]),
        (str, {"pattern": "b+"}, ["abc", "ac"]),
        (list[str], {"max_length": 1}, [["a"], ["a", "b"]]),
    ],
    ids=name,
)
def test_the_constraints_of_a_marker(kind, rules, texts):
    declare = showing(lambda api: Annotated[kind, api.Query(alias="v", **rules)])
    assert differences(declare, [{"params": {"v": each}} for each in texts]) == []


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (int, [3, 3.0, -0.0, 1e3, 3.5, None, [3], 10**30]),
        (float, [3, 3.5, None]),
        (str, ["a", 1, None]),
        (Decimal, ["1.10", 1, 1.5, "NaN", "-Infinity", "sNaN", "x"]),
        (datetime, MOMENTS),
        (date, MOMENTS),
        (time, MOMENTS),
        (timedelta, ["PT1S", 90, 1.5, -2, "01:30:00", "x"]),
        (Level, [2, 2.0, 3]),
        (Path, ["a/b", 1]),
        (IPv6Network, ["::/0", "x"]),
        (list[int], [[1, 2.0], [1.5], {}]),
        (tuple[int, date], [[1.0, "2024-01-01"], [1]]),
        (dict[int, datetime], [{"1": "2024-01-01T10:30"}, {"x": "2024-01-01"}]),
        (Cat | None, [{"lives": 9.0}, None, {}]),
        (dict[str, list[Dog]], [{"a": [{"name": "Rex"}]}]),
        (pydantic.PositiveInt, [1, 0]),
        (pydantic.HttpUrl, ["https://example.com", "x"]),
        (Annotated[str, Field(min_length=2)], ["ab", "a"]),
    ],
    ids=name,
)
def test_a_field_of_a_dataclass_in_a_body(kind, values):
    holder = make_dataclass("Holder", [("x", kind)])
    assert differences(showing(lambda api: holder), [{"json": {"x": each}} for each in values]) == []


@pytest.mark.parametrize(
    ("kind", "bodies"),
    [
        (Cat | Dog, [{"lives": 9}, {"name": "Rex"}, {"lives": 1, "name": "a", "tricks": 2}, {}, []]),
        (list[Cat], [[{"lives": 9}], [], {}]),
        (dict[str, int], [{"a": 1}, {"a": None}, []]),
        (pydantic.RootModel[dict[str, int]], [{"a": 1}, []]),
    ],
    ids=name,
)
def test_a_whole_body(kind, bodies):
    assert differences(showing(lambda api: kind), [{"json": each} for each in bodies] + [{}]) == []


def test_a_name_that_is_taken_both_singly_and_as_a_list():
    def declare(api):
        def handler(x: int, every: Annotated[list[int], api.Query(alias="x")]):
            return [x, every]

        return handler

    assert differences(declare, [{"url": "/?x=1&x=2"}, {"url": "/?x=1"}, {"url": "/?x=a"}]) == []
