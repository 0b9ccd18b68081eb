"""What a Pydantic model declares about its input holds as it does in FastAPI, in every place."""

from datetime import date
from typing import Annotated, Literal
from urllib.parse import parse_qs

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from tests.support.input import URLENCODED
from tests.support.twins import differences, showing


class Forbidding(BaseModel, extra="forbid"):
    limit: int = Field(10, le=100)
    tags: list[str] = []


class Allowing(BaseModel, extra="allow"):
    limit: int = 10


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")
    page_size: int
    sort_by: list[str] = []


class Aliased(BaseModel):
    q: str = Field("", validation_alias=AliasChoices("q", "query", "s"))
    ids: list[int] = Field([], validation_alias=AliasChoices("id", "ids"))
    since: date | None = Field(None, alias="from")


class Picking(BaseModel):
    first: str = Field(validation_alias=AliasPath("names", 0))


class Tidy(BaseModel, str_strip_whitespace=True, str_to_lower=True, str_max_length=5):
    name: str


class Reading(BaseModel):
    price: int = 0
    tags: Annotated[list[str], BeforeValidator(lambda given: ",".join(given).split(","))] = []
    day: date | None = None

    @field_validator("price", mode="before")
    @classmethod
    def without_currency(cls, value):
        return value.removeprefix("$") or 1

    @field_validator("day", mode="wrap")
    @classmethod
    def named_day(cls, value, handler):
        return date(2000, 1, 1) if value == "y2k" else handler(value)


class Point(BaseModel):
    x: int
    y: int


class Rewriting(BaseModel):
    at: Point

    @model_validator(mode="before")
    @classmethod
    def gather(cls, given):
        return {"at": given}


class Range(BaseModel):
    low: int = 0
    high: int = Field(default_factory=lambda values: values["low"] + 10)

    @model_validator(mode="after")
    def ordered(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


class Embedded(BaseModel):
    point: Json[Point]
    extra: dict[str, int] = {}


class Loose(BaseModel):
    either: int | str = 0
    ratio: float = Field(0, allow_inf_nan=False)
    raw: bytes = b""
    checked: int = Field("5", validate_default=True)


CASES = {
    Forbidding: ["limit=5", "limt=5", "limit=101", "tags=a&tags=b", "tags=a", "limit=1&limit=2", "limt="],
    Allowing: ["limit=1&a=b", "a=1&a=2"],
    Camel: ["pageSize=1", "page_size=1&sort_by=a", "pageSize=1&sortBy=a&sortBy=b", "sortBy=a", "PageSize=1"],
    Aliased: ["q=a", "query=a", "s=a&q=b", "id=1", "ids=1&ids=2", "from=2024-01-01", "since=2024-01-01"],
    Picking: ["names=a&names=b", "first=a"],
    Tidy: ["name=+ANN+", "name=Annabel"],
    Reading: ["price=$5", "price=", "price=x", "tags=a,b&tags=c", "day=y2k", "day=2024-01-01", "day=x"],
    Rewriting: ["x=1&y=2", "x=1"],
    Range: ["low=5", "low=5&high=1"],
    Embedded: ['point={"x":1,"y":2}', "point={", 'point={"x":1,"y":2}&extra=1'],
    Loose: ["either=1", "ratio=nan", "ratio=1_0", "raw=a"],
}


@pytest.mark.parametrize("model", CASES, ids=lambda model: model.__name__)
def test_a_model_in_a_query_a_form_and_a_body(model):
    routes = {
        "/query": showing(lambda api: Annotated[model, api.Query()]),
        "/form": showing(lambda api: Annotated[model, api.Form()]),
        "/body": showing(lambda api: model),
    }
    requests = []
    for text in CASES[model]:
        document = {key: values if len(values) > 1 else values[0] for key, values in parse_qs(text).items()}
        requests.append({"url": f"/query?{text}"})
        requests.append({"url": "/form", "content": text, "headers": URLENCODED})
        requests.append({"url": "/body", "json": document})
    assert differences(routes, requests) == []


class Sent(BaseModel):
    x_count: int
    x_tags: list[str] = []
    agent: str = Field("", alias="X-Agent")


def test_a_model_of_headers():
    sent = [[("x-count", "1")], [("X-Count", "1"), ("x-tags", "a"), ("x-tags", "b"), ("x-agent", "c")]]
    requests = [{"headers": each} for each in [*sent, [("x-count", "x")], [("x_count", "1")], []]]
    assert differences(showing(lambda api: Annotated[Sent, api.Header()]), requests) == []


def test_a_model_of_cookies():
    requests = [{"headers": {"cookie": each}} for each in ("x=1; y=2; z=3", "x=1", "x=1; y=a")]
    assert differences(showing(lambda api: Annotated[Point, api.Cookie()]), requests) == []


def test_a_model_with_files():
    def annotate(api):
        class Post(BaseModel, extra="forbid"):
            title: str
            cover: api.UploadFile
            pages: list[api.UploadFile] = []
            back: api.UploadFile | None = None

        return Annotated[Post, api.Form()]

    cover, page = ("cover", ("c.png", b"1")), ("pages", ("p", b"2"))
    files = [[cover], [cover, page], [cover, page, page], [page], [cover, ("x", ("x", b""))]]
    requests = [{"data": {"title": "T"}, "files": each} for each in files]
    requests += [{"data": {"title": "T", "cover": "text"}}, {"files": [cover, ("title", ("t", b""))]}]
    assert differences(showing(annotate), requests) == []


class Card(BaseModel):
    method: Literal["card"]
    number: int


class Invoice(BaseModel):
    method: Literal["invoice"]
    lines: list[str]
    number: list[int] = []


def test_one_of_several_models_in_a_form():
    forms = [{"method": "card", "number": 1}, {"method": "invoice", "lines": "a"}, {"method": "card"}]
    forms.append({"method": "invoice", "lines": "a", "number": [1, 2]})
    declare = showing(lambda api: Annotated[Card | Invoice, api.Form()])
    assert differences(declare, [{"data": each} for each in forms]) == []


def test_a_blank_that_is_one_of_the_choices():
    class Sorting(BaseModel):
        by: Literal["", "name"] = "name"

    assert differences(showing(lambda api: Annotated[Sorting, api.Query()]), [{"url": "/?by="}]) == []


def test_a_model_as_a_dependency():
    declare = showing(lambda api: Annotated[Point, api.Depends()])
    assert differences(declare, [{"url": f"/?{each}"} for each in ("x=1&y=2", "x=1", "x=a&y=1")]) == []
