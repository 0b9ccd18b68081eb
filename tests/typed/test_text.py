"""Unions and validators in a query."""

from datetime import date, datetime, timedelta
from typing import Annotated

import pytest

from framework import Query


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (float | datetime, "1.5", 1.5),
        (float | datetime, "2024-01-02T10:30", datetime(2024, 1, 2, 10, 30)),
        (bool | date, "true", True),
        (int | timedelta, "5", 5),
        (bool | str, "y", "y"),
    ],
)
def test_text_is_read_as_the_member_that_it_spells(client_for, kind, text, expected):
    async def show(x: kind):
        return [repr(x)]

    assert client_for(show).get(f"/?x={text}").json() == [repr(expected)]


def test_a_validator_may_make_a_class_from_text(client_for):
    pydantic = pytest.importorskip("pydantic")
    point = pydantic.create_model("Point", x=int)
    parsed = Annotated[point, pydantic.BeforeValidator(lambda text: {"x": text})]
    search = pydantic.create_model("Search", near=parsed, far=parsed | None, via=list[pydantic.Json[point]])

    async def show(query: Annotated[search, Query()]):
        return [query.near.x, query.far.x, query.via[0].x]

    assert client_for(show).get('/?near=1&far=2&via={"x":3}').json() == [1, 2, 3]
