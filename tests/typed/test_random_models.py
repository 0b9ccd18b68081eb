"""Random annotations, served for real, and compared with the JSON that their generator knows to be right.

Every result carries `SECRET` in fields that its annotation leaves out. Every body tries to set the
`init=False` fields to `FORGED`. Each is also spoiled in one place, and must then be refused.
"""

import dataclasses
import json
import random
import typing
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import count
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import pytest

from framework import App
from framework.testing import TestClient
from framework.typed import Adapter

pydantic = pytest.importorskip("pydantic")
jsonschema = pytest.importorskip("jsonschema")
typing_extensions = pytest.importorskip("typing_extensions")

SECRET, FORGED = "s3cret", "f0rged"
SCALARS = [
    (int, 7, 7),
    (str, "é", "é"),
    (bool, True, True),
    (float, 1.5, 1.5),
    (date, date(2024, 2, 29), "2024-02-29"),
    (Decimal, Decimal("1.10"), "1.10"),
]


class Sample(NamedTuple):
    result: Any  # what a handler returns
    sent: Any  # the JSON that a client should get for it
    body: Any  # the JSON of a request, which should come back as `sent`


class Type(NamedTuple):
    annotation: Any
    sample: Callable[[], Sample]


class Row:
    """Like an ORM's row, it has its fields as attributes that are not in its `__dict__`."""

    def __init__(self, **values):
        self._values = values

    def __getattr__(self, name):
        if name not in self._values:
            raise AttributeError(name)
        return self._values[name]


class Generator:
    """`in_pydantic` is true inside a class that Pydantic reads, which cannot hold msgspec's own classes."""

    def __init__(self, seed):
        self.rng, self._numbers = random.Random(seed), count()

    def any_type(self, depth, in_pydantic):
        if depth == 0 or self.rng.random() < 0.2:
            annotation, value, sent = self.rng.choice(SCALARS)
            return Type(annotation, lambda: Sample(value, sent, sent))
        return self.rng.choice([self.record, self.record, self.union, self.container])(depth, in_pydantic)

    def container(self, depth, in_pydantic):
        item = self.rng.choice([self.record, self.union, self.any_type])(depth - 1, in_pydantic)
        annotation, wrap = self.rng.choice(
            [
                (list[item.annotation], list),
                (tuple[item.annotation, ...], list),
                (dict[str, item.annotation], lambda items: dict(zip("ab", items, strict=True))),
                (list[item.annotation | None], lambda items: [*items, None]),
            ]
        )

        def sample():
            result, sent, body = map(wrap, zip(item.sample(), item.sample(), strict=True))
            return Sample(annotation.__origin__(result), sent, body)

        return Type(annotation, sample)

    def union(self, depth, in_pydantic):
        """Its classes have tags, or the second differs from the first only by one more field."""
        style = self.rng.choice(["tags", "one tag", "keys", "dict"])
        if style == "tags":
            first, second = (self.record(depth, in_pydantic, tag) for tag in "ab")
            return Type(
                first.annotation | second.annotation, lambda: self.rng.choice([first, second]).sample()
            )
        shared = {"id": self.any_type(0, in_pydantic)}
        more = shared | {"amount": self.any_type(0, in_pydantic)}
        if style == "dict":
            record = self.record(depth, in_pydantic, fields=shared, kind="dataclass")
            return Type(record.annotation | dict[str, list[int]], record.sample)
        small = self.record(depth, in_pydantic, fields=shared, kind="dataclass")
        tag = "b" if style == "one tag" else None
        kind = self.rng.choice(["dataclass", "model"])
        large = self.record(depth, in_pydantic, tag, more, kind, is_instance=True)
        return Type(small.annotation | large.annotation, large.sample)

    def record(self, depth, in_pydantic, tag=None, fields=None, kind=None, is_instance=False):
        kinds = ["dataclass", "dataclass with rules", "model", "TypedDict"]
        kind = kind or self.rng.choice(kinds if in_pydantic else [*kinds, "Struct", "typing's TypedDict"])
        in_pydantic |= kind in ("model", "dataclass with rules")
        names = self.rng.sample("wxyz", self.rng.randint(1, 3))
        fields = fields or {name: self.any_type(max(depth - 1, 0), in_pydantic) for name in names}
        if tag:
            fields["kind"] = Type(Literal[tag], lambda: Sample(tag, tag, tag))
        cls, subclass = self._classes(kind, {name: each.annotation for name, each in fields.items()})

        def sample():
            parts = {name: each.sample() for name, each in fields.items()}
            values, sent, body = ({name: each[index] for name, each in parts.items()} for index in range(3))
            if kind.startswith("dataclass"):
                sent["role"], body["role"] = "user", FORGED
            make = self.rng.choice([cls, subclass] + ([] if is_instance else [dict, Row, SimpleNamespace]))
            secrets = {"password": SECRET} if make is not cls else {}
            if kind == "dataclass with rules":
                secrets["token"] = SECRET
            if kind == "model" and make in (cls, subclass):
                make = make.model_construct  # which leaves dicts and rows in the place of nested classes
            return Sample(make(**values, **secrets), sent, body | {"password": SECRET})

        return Type(cls, sample)

    def _classes(self, kind, hints):
        """A class, and a subclass of it that also has a password."""
        name, password = f"Class{next(self._numbers)}", [("password", str)]
        if kind == "model":
            cls = pydantic.create_model(name, **{key: (hint, ...) for key, hint in hints.items()})
            return cls, pydantic.create_model("Private", __base__=cls, password=(str, ...))
        if kind == "Struct":
            cls = msgspec.defstruct(name, hints.items())
            return cls, msgspec.defstruct("Private", password, bases=(cls,))
        if kind.endswith("TypedDict"):
            return (typing_extensions if kind == "TypedDict" else typing).TypedDict(name, hints), dict
        fields = [*hints.items(), ("role", str, dataclasses.field(default="user", init=False))]
        if kind == "dataclass with rules":
            fields.append(("token", Annotated[str, pydantic.Field(exclude=True)], ""))
        cls = dataclasses.make_dataclass(name, fields, kw_only=True)
        return cls, dataclasses.make_dataclass("Private", password, bases=(cls,), kw_only=True)


def spoiled(body, rng):
    """The body with an object in the place of one single value, which no member of any union accepts."""
    if type(body) is list:
        return [spoiled(body[0], rng), *body[1:]]
    if type(body) is not dict:
        return {"spoiled": True}
    key = rng.choice(sorted(body.keys() - {"role", "password", "kind"}))
    return body | {key: spoiled(body[key], rng)}


def add_routes(app, path, annotation, samples):
    @app.get(path)
    async def result(index: int) -> annotation:
        return samples[index].result

    @app.post(path)
    async def echo(body: annotation) -> annotation:
        return body


def check_schema(api, content, value):
    schema = content["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(schema | {"components": api["components"]}).validate(value)


def check_seed(seed, types=12):
    generator, app, cases = Generator(seed), App(), {}
    for number in range(types):
        chosen = generator.rng.choice([generator.record, generator.union])(generator.rng.randint(1, 3), False)
        cases[f"/{number}"] = samples = [chosen.sample() for _ in range(4)]
        add_routes(app, f"/{number}", chosen.annotation, samples)
    api = app.openapi()
    assert "password" not in json.dumps(api)
    with TestClient(app) as client:
        for path, samples in cases.items():
            operation = api["paths"][path]["post"]
            for index, sample in enumerate(samples):
                for response in (
                    client.get(path, params={"index": index}),
                    client.post(path, json=sample.body),
                ):
                    assert SECRET not in response.text
                    assert FORGED not in response.text
                    assert response.json() == sample.sent
                assert client.post(path, json=spoiled(sample.body, generator.rng)).status_code == 422
                check_schema(api, operation["responses"]["200"], sample.sent)
                check_schema(api, operation["requestBody"], sample.body)


@pytest.mark.parametrize("seed", range(5))
def test_an_object_in_the_place_of_a_single_value_is_not_sent(seed):
    generator, sent = Generator(seed), []
    for _ in range(20):
        chosen = generator.record(2, False)
        result = spoiled(chosen.sample().sent, generator.rng)
        with suppress(TypeError, ValueError):
            sent.append(Adapter(chosen.annotation).write_json(result))
    assert not [each for each in sent if b"spoiled" in each]


@pytest.mark.parametrize("seed", range(3))
def test_only_declared_fields_cross_and_they_fit_the_schema(seed):
    check_seed(seed)
