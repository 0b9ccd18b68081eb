"""The bodies that the docs page prefills are accepted by their own routes."""

import dataclasses
import datetime
import decimal
import enum
import ipaddress
import random
import uuid
from typing import Annotated, Literal

import msgspec
import pydantic
from pydantic import Field

from framework import App
from tests.support.docs_page import choose, expect, send

PATTERNS = [
    r"^[A-Z]{3}-\d{4}$", r"^[a-z0-9]+(?:-[a-z0-9]+)*$", r"^\+?[1-9]\d{7,14}$", r"^#(?:[0-9a-f]{3}){1,2}$",
    r"^[^@\s]+@[^@\s]+\.[a-z]{2,}$", r"^(red|green)$", r"\.png$", r"^[а-я]+$", r"^(?P<year>\d{4})/\w+?$",
    r"(?i)^ab[x-z]$", r"^\p{Lu}\p{Ll}+$",
]  # fmt: skip


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(gt=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Tree(pydantic.BaseModel):
    parent: "Tree | None"
    children: list["Tree"]


class Riddle(msgspec.Struct):
    answer: Annotated[str, msgspec.Meta(pattern=r"^(a|b)\1(?<!a)$")]


COMMON = [
    datetime.datetime, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, bytes,
    Colour, tuple[int, str], list[None],
]  # fmt: skip
PYDANTIC = [
    *COMMON, pydantic.HttpUrl, pydantic.UUID1, pydantic.UUID4, pydantic.Base64Bytes, pydantic.IPvAnyAddress,
    ipaddress.IPv6Address, ipaddress.IPv4Network, pydantic.NegativeInt, pydantic.NegativeFloat, Tree,
    Annotated[decimal.Decimal, Field(gt=0, max_digits=4, decimal_places=2)],
    Annotated[int | None, Field(gt=3)],
    Annotated[Cat | Dog, Field(discriminator="kind")],
    Annotated[dict[str, Cat], Field(min_length=2)],
    Annotated[set[Colour], Field(min_length=2)],
    Annotated[str, Field(pattern=r"^[a-z]+\d*$", min_length=12, max_length=12)],
    *(Annotated[str, Field(pattern=pattern)] for pattern in PATTERNS),
]  # fmt: skip
PASSWORD = Annotated[str, msgspec.Meta(pattern=r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{8,}$")]


def constrained(rng, constrain):
    """A type with random constraints that some value meets."""
    low, length = rng.randint(-50, 50), rng.randint(0, 12)

    def bounds(width):
        sides = [(rng.choice(["gt", "ge"]), low), (rng.choice(["lt", "le"]), low + width)]
        return dict(rng.sample(sides, rng.randint(1, 2)))

    lengths = {"min_length": length, "max_length": length + rng.randint(0, 2)}
    return rng.choice(
        [
            Annotated[int, constrain(**bounds(2))],
            Annotated[int, constrain(**bounds(20), multiple_of=rng.randint(2, 9))],
            Annotated[float, constrain(**bounds(0.5))],
            Annotated[float, constrain(**bounds(1), multiple_of=0.25)],
            Annotated[str, constrain(**lengths)],
            Annotated[list[Annotated[int, constrain(**bounds(2))]], constrain(**lengths)],
            Annotated[set[rng.choice([int, str, uuid.UUID, datetime.date])], constrain(**lengths)],
        ]
    )


def test_prefilled_bodies_meet_their_constraints(open_docs):
    rng, app = random.Random(1), App(docs=True)

    def fields(kinds, constrain):
        return {
            f"f{at}": kind for at, kind in enumerate(kinds + [constrained(rng, constrain) for _ in range(30)])
        }

    model = pydantic.create_model("Model", **fields(PYDANTIC, Field))
    record = dataclasses.make_dataclass("Record", fields([*COMMON, PASSWORD], msgspec.Meta).items())

    @app.post("/model")
    async def take_model(body: model) -> str:
        return "accepted"

    @app.post("/record")
    async def take_record(body: record) -> str:
        return "accepted"

    @app.post("/riddle")
    async def take_riddle(body: Riddle) -> None: ...

    page = open_docs(app)
    for path in ("/model", "/record"):
        choose(page, path)
        assert send(page).filter(has_text="e").text_content() == "accepted"
        expect(page.locator(".notice")).to_have_count(0)
    choose(page, "/riddle")
    expect(page.locator(".notice")).to_contain_text("Write your own value to match ^(a|b)")
