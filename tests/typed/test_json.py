"""Typed values from JSON and back, beyond what is compared with FastAPI."""

import asyncio
import io
import json
import random
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import msgspec
import pytest

from framework import App, HTTPException, Response, WebSocket
from framework.testing import TestClient
from framework.typed import decode_json, encode_json

Item = TypeVar("Item")


@dataclass
class Said:
    text: str
    loud: bool = False


@dataclass
class Moved:
    x: int
    y: int = 0


@dataclass
class Box(Generic[Item]):
    item: Item


@dataclass
class Tree:
    size: int = 1
    children: list["Tree"] = field(default_factory=list)


class Pair(NamedTuple):
    said: Said
    at: time


class Holding(TypedDict):
    said: Said


class Priced(msgspec.Struct, tag=True):
    price: Decimal
    said: Said | None = None


class Timed(msgspec.Struct, tag=True):
    price: int
    took: timedelta


def test_a_socket_receives_one_of_two_dataclasses():
    app = App()

    @app.websocket("/")
    async def show(ws: WebSocket):
        for _ in range(2):
            await ws.send(repr(await ws.receive_json(Said | Moved)))

    with TestClient(app) as client, client.websocket_connect("/") as ws:
        ws.send('{"x": 1.0}')
        ws.send('{"text": "hi"}')
        assert [ws.receive(), ws.receive()] == [repr(Moved(1)), repr(Said("hi"))]


def test_what_fits_no_class_of_a_union_is_told_why():
    with pytest.raises(msgspec.ValidationError, match=r"^Expected `int`, got `str` - at `\$\[0\]\.x`$"):
        decode_json('[{"x": "a"}]', list[Said | Moved])
    with pytest.raises(msgspec.ValidationError, match=r"as Said: .*`text`; as Moved: .*`x`"):
        decode_json("{}", Said | Moved)


SAID, FULL = {"text": "a"}, {"text": "a", "loud": False}


@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        (Said, SAID, FULL),
        (dict[str, list[Said | None]], {"a": [SAID, None]}, {"a": [FULL, None]}),
        (Box[Said], {"item": SAID}, {"item": FULL}),
        (Holding, {"said": SAID}, {"said": FULL}),
        (Pair, [SAID, "10:30"], [FULL, "10:30:00"]),
        (Priced, {"price": 1, "said": SAID}, {"type": "Priced", "price": "1", "said": FULL}),
        (Tree, {"children": [{}]}, {"size": 1, "children": [{"size": 1, "children": []}]}),
    ],
)
def test_a_default_that_was_left_out_is_there_when_the_value_is_sent_on(kind, sent, expected):
    assert json.loads(encode_json(decode_json(json.dumps(sent), kind))) == expected


def test_respelling_one_value_changes_no_other():
    text = (
        '[{"type": "Priced", "price": 0.10000000000000000001}, {"type": "Timed", "price": 2.0, "took": 1.5}]'
    )
    expected = [Priced(Decimal("0.10000000000000000001")), Timed(2, timedelta(seconds=1.5))]
    assert decode_json(text, list[Priced | Timed]) == expected


@pytest.mark.parametrize("text", ['"NaN"', '"-inf"', '"\\u004eaN"', '" n_an "', '"sNaN12"'])
def test_a_decimal_is_finite(text):
    with pytest.raises(msgspec.ValidationError, match=r"decimal.*\$\.price"):
        decode_json(f'{{"price": {text}}}', Priced)


def test_a_strict_model_takes_a_date_inside_a_dataclass_and_stays_strict():
    pydantic = pytest.importorskip("pydantic")

    class Strict(pydantic.BaseModel, strict=True):
        day: date
        n: int = 0

    @dataclass
    class Outer:
        inner: Strict

    assert decode_json('{"inner": {"day": "2024-01-02"}}', Outer).inner.day == date(2024, 1, 2)
    with pytest.raises(msgspec.ValidationError, match=r"\$\.inner\.n"):
        decode_json('{"inner": {"day": "2024-01-02", "n": "1"}}', Outer)


def test_any_json_is_read_or_refused_as_any_type():
    rng = random.Random(0)
    scalars = [
        *["1", "1.0", "-0.0", "1e400", "1e-400", "2e18", "1.5", "null", "true"],
        "9" * 30,
        "1e" + "9" * 30,
    ]
    texts = [
        "",
        "NaN",
        "10:30",
        "99:59",
        "2024-01-01",
        "9999-12-31T23:59-23:59",
        "P999999999W",
        "Priced",
        "Timed",
    ]
    scalars += map(json.dumps, texts)
    kinds = [int, Decimal, datetime, date, time, timedelta, Literal[1], int | str, Tree, Pair, Priced | Timed]
    kinds += [Said | Moved | None, *(list[each] for each in kinds), dict[date, int], tuple[int, time]]

    def value(depth):
        parts = [value(depth - 1) for _ in range(rng.randrange(3))] if depth else []
        fields = [f'"{rng.choice(["type", "price", "took", "size", "children", "x"])}": {v}' for v in parts]
        return rng.choice([rng.choice(scalars), f"[{','.join(parts)}]", f"{{{','.join(fields)}}}"])

    read = 0
    for _ in range(4000):
        try:
            decode_json(value(2), rng.choice(kinds))
            read += 1
        except msgspec.DecodeError:
            pass
    assert 200 < read < 3800


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (HTTPException(404), "Raise it"),
        (io.BytesIO(), "StreamingResponse"),
        (Response(), "Make a dict"),
        (Said, "Make a dict"),
        (asyncio, "Make a dict"),
        (object(), "Make a dict"),
    ],
)
def test_what_can_only_be_there_by_mistake_is_not_sent(value, advice):
    with pytest.raises(TypeError, match=advice):
        encode_json({"value": value})


def test_a_key_that_json_cannot_hold_is_named():
    with pytest.raises(TypeError, match="tuple cannot be a key"):
        encode_json({(1, 2): 3})


@pytest.mark.parametrize("kind", [str, Said, Any])
@pytest.mark.parametrize("text", [b'"ok\\ud83d"', b'"\\ud83d\\ude00 \\\\ud83d \\ude00"', '"ok\ud83d"'])
def test_half_of_an_emoji_is_named(kind, text):
    with pytest.raises(msgspec.DecodeError, match="half of a surrogate pair"):
        decode_json(text, kind)


def test_a_list_of_models_is_refused_at_its_first_bad_item():
    pydantic = pytest.importorskip("pydantic")
    seen = []
    item = pydantic.create_model("Item", n=Annotated[int, pydantic.BeforeValidator(seen.append)])
    order = pydantic.create_model("Order", items=list[item])
    with pytest.raises(msgspec.ValidationError, match=r"\$\[0\]\.items\[0\]\.n`$"):
        decode_json(json.dumps([{"items": [{"n": 1}] * 3}] * 3), list[order])
    assert seen == [1]


def test_a_decimal_and_a_float_in_one_class_each_get_their_own_type():
    mixed = make_dataclass("Mixed", [("exact", Decimal), ("rough", float), ("other", Any, None)])
    read = decode_json('{"exact": 0.10000000000000000001, "rough": 0.1, "other": [0.1]}', mixed)
    assert repr(read) == repr(mixed(Decimal("0.10000000000000000001"), 0.1, [0.1]))


@dataclass
class Left:
    next: "Left | Right | None"


@dataclass
class Right:
    next: "Left | Right | None"


def test_a_deep_union_of_like_classes_is_not_tried_in_every_combination():
    with pytest.raises(msgspec.ValidationError):
        decode_json('{"next":' * 60 + "1" + "}" * 60, Left | Right)


def test_a_named_tuple_takes_no_extra_items():
    with pytest.raises(msgspec.ValidationError, match="length"):
        decode_json('[{"text": "a"}, "10:30", 3]', Pair)


def test_raw_json_keeps_its_numbers_beside_a_decimal():
    mixed = make_dataclass("Mixed", [("exact", Decimal), ("raw", msgspec.Raw)])
    assert bytes(decode_json('{"exact": 1, "raw": [1.5]}', mixed).raw) == b"[1.5]"


def test_a_union_of_tagged_structs_needs_the_tag():
    with pytest.raises(msgspec.ValidationError, match=r"missing required field `type` - at `\$\[0\]`"):
        decode_json('[{"price": 1}]', list[Priced | Timed])


def test_a_class_whose_constructor_has_other_names_is_read_or_refused():
    attrs = pytest.importorskip("attrs")
    aliased = attrs.make_class("Aliased", {"x": attrs.field(type=int, alias="y")})
    own = make_dataclass("Own", [("x", int)], init=False, namespace={"__init__": lambda self, raw: None})
    assert decode_json('{"x": 1.0}', aliased).x == decode_json('{"x": 1}', own).x == 1
    for kind in (aliased, own):
        with pytest.raises(msgspec.ValidationError, match="Expected `int`"):
            decode_json('{"x": "no"}', kind)


@pytest.mark.parametrize("number", [int, float])
def test_a_number_is_no_duration_in_a_union_that_takes_numbers(number):
    read = decode_json('[5, 5.0, "00:01"]', list[timedelta | number])
    assert read == [5, 5, timedelta(minutes=1)]
