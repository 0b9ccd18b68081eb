"""A field has the annotation of the class that declared it, with that class's type arguments filled in."""

import json
import sys
import typing
from dataclasses import dataclass, make_dataclass
from typing import Annotated, Any, Generic, NotRequired, Required, TypeVar

import msgspec
import pytest

from framework.typed import Adapter

attrs, pydantic, extensions = map(pytest.importorskip, ["attrs", "pydantic", "typing_extensions"])

T, U = TypeVar("T"), TypeVar("U")


@dataclass
class User:
    name: str


class UserModel(pydantic.BaseModel):
    name: str


ACCOUNTS = {
    User: make_dataclass("Account", ["password"], bases=(User,))("Ann", "secret"),
    UserModel: pydantic.create_model("Account", __base__=UserModel, password=(str, "secret"))(name="Ann"),
}


def assert_limited(annotation):
    result = {"data": [{"name": "Ann", "password": "secret"}]}
    assert json.loads(Adapter(annotation).write_json(result)) == {"data": [{"name": "Ann"}]}


@pytest.mark.parametrize("user", [User, UserModel])
@pytest.mark.parametrize("kind", ["dataclass", "attrs", "Struct", "TypedDict"])
def test_an_inherited_or_redeclared_field_is_limited(kind, user):
    root = {"Struct": [msgspec.Struct], "TypedDict": [extensions.TypedDict]}.get(kind, [])
    record = {"dataclass": dataclass, "attrs": attrs.define(slots=False)}.get(kind, lambda cls: cls)

    @record
    class Base(*root):
        data: Any

    @record
    class Page(Base, Generic[T]):
        data: list[T]

    class Renamed(Page[U], Generic[T, U]): ...

    class Users(Renamed[Any, user]): ...

    class Deeper(Users): ...

    class Sibling(Base): ...

    class Mixed(Sibling, Page[user]): ...

    class Bare(Page): ...

    class Diamond(Renamed[Any, U], Bare, Generic[U]): ...

    for annotation in (Page[user], Renamed[Any, user], Users, Deeper, Mixed, Diamond[user]):
        assert_limited(annotation)
        assert b"secret" not in Adapter(annotation).write_json(annotation(data=[ACCOUNTS[user]]))


def test_a_field_that_is_declared_again_in_the_same_words_is_the_subclass_s():
    @dataclass
    class Base(Generic[T]):
        data: list[T]

    @dataclass
    class Page(Base[Any], Generic[T]):
        data: list[T]

    assert_limited(Page[User])


def test_a_typed_dict_that_may_have_declared_a_field_again_is_refused():
    class Base(extensions.TypedDict, Generic[T]):
        data: list[T]

    class Page(Base[Any], Generic[T]):
        data: list[T]

    class Renamed(Base[Any], Generic[U]):
        data: list[U]

    class Inherited(Base[User], Generic[T]):
        more: NotRequired[T]

    assert_limited(Renamed[User])
    assert_limited(Inherited[int])
    with pytest.raises(TypeError, match="a TypeVar that Base does not use"):
        assert_limited(Page[User])


def test_a_generic_model_gets_its_argument_from_the_class_around_it():
    class Named(pydantic.BaseModel, Generic[U]):
        name: U

    class Page(msgspec.Struct, Generic[T]):
        data: list[Named[T]] | None

    result = {"data": [{"name": ACCOUNTS[User]}]}
    assert Adapter(Page[User]).write_json(result) == b'{"data":[{"name":{"name":"Ann"}}]}'


def test_a_base_s_argument_that_pydantic_would_ignore_is_refused():
    @dataclass
    class Page(Generic[T]):
        data: list[T]

    class Users(Page[User]): ...

    @pydantic.dataclasses.dataclass
    class Checked(Page[User]): ...

    @pydantic.dataclasses.dataclass
    class Declared(Page[User]):
        data: list[User]

    assert_limited(Declared)
    for annotation in (Checked, pydantic.create_model("Outer", users=Users)):
        with pytest.raises(TypeError, match="Declare the inherited fields again"):
            assert_limited(annotation)


def test_local_names_that_only_pydantic_resolves_do_not_hide_a_base_s_argument():
    class Local(pydantic.BaseModel): ...

    @dataclass
    class Page(Generic[T]):
        data: list[T]

    @dataclass
    class Users(Page[User]):
        local: "Local"

    @dataclass
    class Holder:
        users: "Users"

    @dataclass
    class Plain:
        local: "Local"

    class Direct(pydantic.BaseModel):
        users: Users

    class Nested(pydantic.BaseModel):
        holder: Holder

    class Safe(pydantic.BaseModel):
        plain: Plain

    assert Adapter(Safe).write_json(Safe(plain=Plain(Local()))) == b'{"plain":{"local":{}}}'
    for annotation in (Direct, Nested):
        with pytest.raises(TypeError, match="arguments of Users's bases"):
            assert_limited(annotation)


def test_a_typed_dict_that_has_forgotten_its_bases_is_refused():
    class Page(typing.TypedDict, Generic[T]):
        data: list[T]

    class Users(Page[User]): ...

    class Deeper(Users): ...

    assert_limited(Users)
    if sys.version_info >= (3, 12):
        assert_limited(Deeper)
    else:
        with pytest.raises(TypeError, match="typing_extensions"):
            assert_limited(Deeper)


def test_a_quoted_qualifier_is_seen_inside_annotated():
    class Optional(typing.TypedDict):
        a: "Annotated[NotRequired[int], msgspec.Meta(gt=0)]"

    class Both(Optional, total=False):
        b: "Annotated[Required[int], msgspec.Meta(gt=0)]"

    assert [field.required for field in Adapter(Both).shape.fields] == [False, True]
    assert Adapter(Both).read_json('{"b": 1.0}') == {"b": 1}
