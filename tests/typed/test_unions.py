"""Which member of a union is read, and how much work a deep or wide body can cause."""

import json
from dataclasses import dataclass, make_dataclass
from typing import Annotated, Literal

import msgspec
import pytest

from framework.typed import Adapter, decode_json

pydantic = pytest.importorskip("pydantic")

Cancel = make_dataclass("Cancel", [("id", int), ("reason", str, ""), ("notify", bool, False)])
Refund = make_dataclass("Refund", [("action", Literal["refund"]), ("id", int), ("amount", int)])


@pytest.mark.parametrize("kind", [Refund | Cancel, Annotated[Refund | Cancel, pydantic.Field(title="x")]])
def test_a_tag_decides_against_a_member_that_has_none(kind):
    with pytest.raises(msgspec.ValidationError, match="amount"):
        decode_json('{"action": "refund", "id": 1, "reason": "x"}', kind)


def test_generated_aliases_count_as_keys():
    camel = pydantic.ConfigDict(alias_generator=pytest.importorskip("pydantic.alias_generators").to_camel)
    small = make_dataclass("Small", [("order_id", int)])
    large = make_dataclass("Large", [("order_id", int), ("refund_amount", int)])
    outer = pydantic.create_model("Outer", __config__=camel, change=small | large)
    with pytest.raises(msgspec.ValidationError, match="refundAmount"):
        decode_json('{"change": {"orderId": 1, "refundAmount": "x"}}', outer)
    small, large = map(pydantic.with_config(camel), (small, large))
    assert decode_json('{"orderId": 1, "refundAmount": 5}', small | large) == large(1, 5)


@dataclass
class Text:
    value: str


@dataclass
class Group:
    value: "list[Group | Text]"


def test_a_class_that_contains_itself_is_tried_last():
    assert decode_json('{"value": [{"value": "hi"}]}', Group | Text) == Group([Text("hi")])


def test_the_order_of_members_is_kept_from_one_call_to_the_next():
    first, second = (make_dataclass(name, [("n", int)]) for name in "AB")
    assert [type(decode_json('{"n": 1}', kind)) for kind in (first | second, second | first)] == [
        first,
        second,
    ]


visits = []


class Counted(pydantic.BaseModel):
    n: Annotated[int, pydantic.AfterValidator(visits.append)]


class And(Counted):
    op: Literal["and"]
    next: "And | Or | None"


class Or(Counted):
    op: Literal["or"]
    next: "And | Or | None"


class Left(Counted):
    next: "Left | Right | None"


class Right(Counted):
    next: "Left | Right | None"


class Folder(Counted):
    next: "Folder | dict[str, Folder] | None"


@pytest.mark.parametrize("kind", [And, Left, Folder])
def test_each_level_of_a_deep_pydantic_union_is_validated_once(kind):
    visits.clear()
    decode_json('{"op": "and", "n": 1, "next":' * 10 + "null" + "}" * 10, kind)
    assert len(visits) == 10


class Branch(pydantic.BaseModel):
    children: "list[Branch] | list[Branch | None]"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Branch, "every level"),
        (pydantic.create_model("User", admin=(bool, pydantic.Field(False, init=False))), "could set"),
    ],
)
def test_a_model_that_cannot_be_read_safely_is_refused(kind, message):
    with pytest.raises(TypeError, match=message):
        _ = Adapter(kind).read_json


def test_only_the_first_unknown_key_is_recorded():
    closed = pydantic.create_model("Closed", __config__={"extra": "forbid"}, n=(int, 0))
    assert decode_json('{"n": 1}', closed) == closed(n=1)
    with pytest.raises(msgspec.ValidationError, match=r"^Extra inputs are not permitted - at `\$\.a\.0`$"):
        decode_json(json.dumps({"a": dict.fromkeys(range(2000))}), dict[str, closed])


@pytest.mark.parametrize("sent", [{"n": 1}, dict.fromkeys(range(2000))])
def test_a_closed_dataclass_refuses_a_field_under_the_wrong_name(sent):
    plain = make_dataclass("Closed", [("n", int, pydantic.Field(0, alias="number"))])
    closed = pydantic.with_config({"extra": "forbid"})(plain)
    assert decode_json('{"number": 1}', closed).n == 1
    with pytest.raises(msgspec.ValidationError, match=r"^(Unexpected|Extra)"):
        decode_json(json.dumps(sent), closed)
