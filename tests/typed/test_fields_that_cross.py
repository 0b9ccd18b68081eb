"""A field is sent only if an annotation declares it, and is set only if a client may set it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import SimpleNamespace as Row
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
import pytest

from framework import App, Form, Query
from framework.typed import Adapter, decode_json, encode_json
from framework.typed.schemas import Schemas
from tests.support.input import refusal

pydantic = pytest.importorskip("pydantic")

Item = TypeVar("Item")


def sent(annotation, value):
    return json.loads(Adapter(annotation).write_json(value))


class Public:
    id: int


@pytest.mark.parametrize(
    "value", [Row(hash="x"), {"rows": [Row(hash="x")]}, (each for each in [Row(hash="x")])]
)
def test_an_object_that_nothing_describes_is_not_sent(value):
    with pytest.raises(TypeError, match=r"SimpleNamespace cannot be sent.*annotate the result"):
        sent(Any, value)


def test_the_dicts_of_database_rows_are_an_error_and_not_an_empty_list():
    orm = pytest.importorskip("sqlalchemy.orm")

    class Base(orm.DeclarativeBase):
        pass

    class User(Base):
        __tablename__ = "users"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    with pytest.raises(TypeError, match="annotate the result"):
        encode_json(row.__dict__ for row in [User(id=1)])


@pytest.mark.parametrize("annotation", [Public, list[Public], Public | None, dict[str, Public]])
def test_an_annotation_that_cannot_limit_its_result_is_refused(annotation):
    def handler() -> annotation: ...

    with pytest.raises(TypeError, match="Public is not a dataclass"):
        App().get("/")(handler)


@dataclass
class Guest:
    role: Literal["guest"]


@dataclass
class Staff:
    role: Literal["staff"]
    phone: str


class Card(pydantic.BaseModel):
    kind: Literal["card"]


class Bank(pydantic.BaseModel):
    kind: Literal["bank"]


@dataclass
class Cancel:
    id: int


@dataclass
class Refund:
    id: int
    amount: int


def test_a_result_goes_by_its_tag():
    assert sent(Staff | Guest, Row(role="guest", phone="1")) == {"role": "guest"}
    assert sent(Guest | Staff, Row(role="staff", phone="1")) == {"role": "staff", "phone": "1"}
    assert sent(Card | Bank, {"kind": "bank"}) == {"kind": "bank"}


def test_a_row_that_fits_two_members_is_an_error():
    with pytest.raises(TypeError, match="Cancel or Refund"):
        sent(Cancel | Refund, Row(id=1, amount=5))
    assert sent(Cancel | Refund, {"id": 1, "amount": 5}) == {"id": 1, "amount": 5}


CancelModel = pydantic.create_model("CancelModel", id=int)
RefundModel = pydantic.create_model("RefundModel", id=int, amount=int)


@pytest.mark.parametrize(("small", "large"), [(Cancel, Refund), (CancelModel, RefundModel)])
def test_invalid_input_is_not_read_as_a_smaller_member(small, large):
    read = Adapter(list[small | large]).read_json
    assert read('[{"id": 1}, {"id": 1, "amount": 5}]') == [small(id=1), large(id=1, amount=5)]
    with pytest.raises(msgspec.ValidationError, match=r"\$\[0\]\.amount"):
        read('[{"id": 1, "amount": "fifty"}]')


def test_input_goes_by_its_tag_whatever_else_it_has():
    assert decode_json('{"role": "guest", "phone": "1"}', Guest | Staff) == Guest("guest")
    with pytest.raises(msgspec.ValidationError, match=r"\$\.role"):
        decode_json('{"role": "root", "phone": "1"}', Guest | Staff)


@dataclass
class Login:
    user_id: Annotated[int, pydantic.Field(alias="userId")]
    password: Annotated[str, pydantic.Field(exclude=True)]


@dataclass
class Page(Generic[Item]):
    items: list[Item]


class Envelope(msgspec.Struct, frozen=True):
    items: list[Any]


def test_pydantics_rules_in_a_dataclass_hold_in_both_directions():
    login = decode_json('{"userId": 1, "password": "x"}', Login)
    assert sent(Login, login) == sent(Login, Row(user_id=1, password="x")) == {"userId": 1}


@pytest.mark.parametrize("wrap", [Page, Envelope, lambda items: {"items": iter(items)}])
def test_they_hold_without_an_annotation_too(wrap):
    assert json.loads(encode_json(wrap([Login(1, "x")]))) == {"items": [{"userId": 1}]}


def test_a_dict_that_was_assigned_to_a_models_field_is_limited():
    wallet = pydantic.create_model("Wallet", card=Card)(card=Card(kind="card"))
    wallet.card = {"kind": "card", "number": "4111"}
    assert sent(type(wallet), wallet) == {"card": {"kind": "card"}}


def test_a_generator_in_a_pydantic_type_is_sent_or_is_an_error_but_is_never_empty():
    assert sent(Page[Card], Page(Card(kind="card") for _ in "a")) == {"items": [{"kind": "card"}]}
    with pytest.raises(TypeError, match="Make a list of the generator"):
        sent(pydantic.create_model("Guests", all=list[Guest]), {"all": (Row(role="guest") for _ in "a")})


def test_a_models_own_iterator_is_sent_whole():
    model = pydantic.create_model("Cards", cards=Iterable[Card])
    assert sent(model, model(cards=[{"kind": "card"}])) == {"cards": [{"kind": "card"}]}


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_default_that_its_own_type_refuses_is_sent():
    model = pydantic.create_model("Loose", card=Card, size=(int, "auto"))
    for value in model(card={"kind": "card"}), model.model_construct(card=Row(kind="card")):
        assert sent(model, value) == {"card": {"kind": "card"}, "size": "auto"}


def test_a_result_does_not_run_validators_a_second_time():
    doubled = Annotated[int, pydantic.AfterValidator(lambda number: number * 2)]
    model = pydantic.create_model("Doubled", number=doubled)
    assert sent(Page[model], {"items": [model(number=1)]}) == {"items": [{"number": 2}]}


@dataclass
class Account:
    name: str
    is_admin: bool = field(default=False, init=False)


@dataclass
class RuledAccount(Account):
    name: Annotated[str, pydantic.Field(min_length=1)]


@pytest.mark.parametrize("kind", [Account, RuledAccount])
def test_only_the_server_sets_a_field_that_init_does_not_take(client_for, kind):
    async def from_body(account: kind):
        return [account.is_admin]

    async def from_query(account: Annotated[kind, Query()]):
        return [account.is_admin]

    async def from_form(account: Annotated[kind, Form()]):
        return [account.is_admin]

    given = {"name": "a", "is_admin": True}
    assert client_for(from_body).post("/", json=given).json() == [False]
    assert client_for(from_query).get("/", params=given).json() == [False]
    assert client_for(from_form).post("/", data=given).json() == [False]
    assert "name" in refusal(client_for(from_body).post("/", json={"is_admin": True}))
    assert sent(kind, Row(**given)) == given
    schemas = Schemas()
    assert [list(each["properties"]) for each in schemas.alternatives(schemas.of(kind))] == [["name"]]


class Secret(Card):
    number: str = "4111"


Bounded = TypeVar("Bounded", bound=Card)


class Wallet(pydantic.BaseModel, Generic[Bounded]):
    cards: list[Bounded]


class Computing(pydantic.BaseModel):
    @pydantic.computed_field
    def card(self) -> Card:
        return {"kind": "card", "number": "4111"}


def test_a_type_variables_bound_limits_a_model():
    assert sent(Wallet, Wallet(cards=[Secret(kind="card")])) == {"cards": [{"kind": "card"}]}


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_computed_field_that_is_not_its_declared_class_is_not_sent():
    with pytest.raises(ValueError, match="Expected `Card`"):
        sent(Computing, Computing())


class Open(pydantic.BaseModel, Generic[Item], extra="allow", arbitrary_types_allowed=True):
    """Each field is a place where Pydantic goes by the value's class, and not by an annotation."""

    anything: Any = None
    bare: dict | None = None
    variable: Item = None
    as_any: pydantic.SerializeAsAny[Login | None] = None
    instance: pydantic.InstanceOf[Page] | None = None
    unchecked: Annotated[Any, pydantic.PlainValidator(lambda value: value)] = None
    plain: Annotated[Any, pydantic.PlainSerializer(lambda value: value)] = None
    wrapped: Annotated[Any, pydantic.WrapSerializer(lambda value, write: write(value))] = None

    @pydantic.computed_field
    def computed(self) -> Any:
        return Login(2, "s3cret")


@pytest.mark.parametrize("annotation", [Open, list[Open], Any])
@pytest.mark.parametrize("name", [*Open.model_fields, "extra"])
def test_a_dataclass_keeps_its_rules_where_a_model_does_not_describe_it(annotation, name):
    login = Login(1, "s3cret")
    given = {"bare": {"a": [login]}, "instance": Page([login]), "anything": iter([Open(extra=(login,))])}
    model = Open(**{name: given.get(name, login)})
    text = Adapter(annotation).write_json([model] if annotation == list[Open] else model)
    assert b'{"userId":1}' in text
    assert b"s3cret" not in text


def test_they_hold_in_a_container_of_another_type_than_was_declared():
    model = pydantic.create_model("Loose", items=list[Any])
    assert sent(model, model.model_construct(items=(Login(1, "x"),))) == {"items": [{"userId": 1}]}


def test_they_hold_in_an_attrs_class():
    holder = pytest.importorskip("attrs").make_class("Holder", ["login"])
    assert sent(Any, holder(Login(1, "x"))) == {"login": {"userId": 1}}


def test_a_model_does_not_guess_which_member_of_a_union_a_row_is():
    order = pydantic.create_model("Order", change=CancelModel | RefundModel)
    assert sent(order, Row(change=Row(id=1))) == {"change": {"id": 1}}
    with pytest.raises(TypeError, match="CancelModel or RefundModel"):
        sent(order, Row(change=Row(id=1, amount=5)))


@pytest.mark.parametrize("wrap", [list, lambda cards: {"cards": cards}])
def test_a_root_model_limits_what_is_given_in_its_place(wrap):
    cards = pydantic.RootModel[list[Card]]
    value = wrap([Secret(kind="card")])
    annotation = cards if type(value) is list else pydantic.create_model("Hand", cards=cards)
    assert sent(annotation, value) == wrap([{"kind": "card"}])


def test_a_models_own_spellings_hold_for_what_it_does_not_describe():
    model = pydantic.create_model("Blob", __config__={"ser_json_bytes": "hex"}, data=Any)
    assert sent(model, model(data=[b"a"])) == sent(Any, model(data=[b"a"])) == {"data": ["61"]}
