import json
import sys
from collections.abc import Awaitable, ItemsView, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from types import SimpleNamespace
from typing import Annotated, Final, Generic, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import msgspec
import pytest

from framework import JSONResponse
from framework.typed import Adapter

Item = TypeVar("Item")


@dataclass
class User:
    name: str


@dataclass
class Account(User):
    password: str = "secret"


class UserDict(TypedDict):
    name: str
    age: NotRequired[int]


@dataclass
class Page(Generic[Item]):
    items: list[Item]


class UserPage(Page[User]):
    pass


@dataclass
class Tree:
    owner: User | None
    children: list["Tree"] = field(default_factory=list)


class ById(dict[int, Item], Generic[Item]):
    pass


class Pair(NamedTuple):
    user: User
    rank: int


class Event(msgspec.Struct, tag=True, rename="camel", omit_defaults=True):
    sent_by: User
    seen: bool = False


ANN, PUBLIC = Account("Ann"), {"name": "Ann"}


def sent(annotation, value):
    return json.loads(Adapter(annotation).write_json(value))


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (User, ANN, PUBLIC),
        (User, {"name": "Ann", "password": "x"}, PUBLIC),
        (User, SimpleNamespace(name="Ann", password="x"), PUBLIC),
        (Account, User("Ann"), {"name": "Ann", "password": "secret"}),
        (UserDict, {"name": "Ann", "password": "x"}, PUBLIC),
        (Annotated[User, "note"] | None, ANN, PUBLIC),
        (NewType("Owner", User), ANN, PUBLIC),
        (Awaitable[User], ANN, PUBLIC),
        (TypeVar("Someone", bound=User), ANN, PUBLIC),
        (list[User | None], [ANN, None], [PUBLIC, None]),
        (tuple[User, ...], (ANN, ANN), [PUBLIC, PUBLIC]),
        (tuple[int, User], (1, ANN), [1, PUBLIC]),
        (Mapping[str, Sequence[User]], {"a": [ANN]}, {"a": [PUBLIC]}),
        (dict[str, User | str | date], {"a": ANN, "b": date(2024, 1, 2)}, {"a": PUBLIC, "b": "2024-01-02"}),
        (Page[User], Page([ANN]), {"items": [PUBLIC]}),
        (Page[Page[User]], Page([Page([ANN])]), {"items": [{"items": [PUBLIC]}]}),
        (UserPage, UserPage([ANN]), {"items": [PUBLIC]}),
        (Tree, Tree(None, [Tree(ANN)]), {"owner": None, "children": [{"owner": PUBLIC, "children": []}]}),
        (Pair, Pair(ANN, 1), [PUBLIC, 1]),
        (Event, Event(ANN), {"type": "Event", "sentBy": PUBLIC}),
        (Tree | User, ANN, PUBLIC),
        (Tree | UserDict, {"name": "Ann", "password": "x"}, PUBLIC),
        (User | Account, ANN, {"name": "Ann", "password": "secret"}),
        (User | list[User], (ANN,), [PUBLIC]),
        (list[User] | list[Tree], [Tree(ANN)], [{"owner": PUBLIC, "children": []}]),
        (list[str] | list[User], [ANN], [PUBLIC]),
        (User | dict[str, str], {"name": "Ann", "password": "x"}, PUBLIC),
        (dict[str, User] | Tree, {"owner": None}, {"owner": None, "children": []}),
        (list[str] | Sequence[User], [ANN], [PUBLIC]),
        (list[str] | tuple[User, ...], [ANN], [PUBLIC]),
        (ById[User], {1: ANN}, {"1": PUBLIC}),
        (ItemsView[str, User], {"a": ANN}.items(), {"a": PUBLIC}),
        (User | dict[str, str], {"error": "none"}, {"error": "none"}),
    ],
)
def test_only_declared_fields_are_sent(annotation, value, expected):
    assert sent(annotation, value) == expected


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (list["User"], [ANN], "without quotes"),
        (list[str], [ANN], "single value"),
        (User, SimpleNamespace(name=ANN), "single value"),
        (User, User(ANN), "single value"),
        (msgspec.defstruct("Row", [("a", int, msgspec.UNSET), ("b", int, 2)], array_like=True), {}, "unset"),
    ],
)
def test_what_cannot_be_limited_is_an_error(annotation, value, message):
    with pytest.raises(TypeError, match=message):
        sent(annotation, value)


def test_an_iterator_is_limited_like_a_list():
    assert sent(Iterator[User], iter([ANN])) == [PUBLIC]


def test_post_init_does_not_run_again():
    @dataclass
    class Shout:
        user: User
        text: str

        def __post_init__(self):
            self.text += "!"

    assert sent(Shout, Shout(ANN, "hi")) == {"user": PUBLIC, "text": "hi!"}


def test_a_missing_field_is_named():
    with pytest.raises(TypeError, match=r"User.*dict.*'name'"):
        sent(User, {})


def test_handlers_of_both_kinds_are_limited_and_responses_are_not(client_for):
    def plain() -> User:
        return ANN

    async def either(whole: bool = False) -> User | None:
        return JSONResponse(ANN) if whole else ANN

    assert client_for(plain).get("/").json() == PUBLIC
    client = client_for(either)
    assert client.get("/").json() == PUBLIC
    assert "password" in client.get("/?whole=1").json()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_type_aliases_are_followed():
    names = {"User": User}
    exec("type Nested = User | list[Nested]\ntype Many[T] = list[T]", names)
    assert sent(names["Nested"], [ANN, [ANN]]) == [PUBLIC, [PUBLIC]]
    assert sent(names["Many"][User], [ANN]) == [PUBLIC]


def test_a_final_field_is_limited_too():
    @dataclass
    class Name:
        name: str

    @dataclass
    class Page:
        author: Final[Name]

    assert sent(Page, {"author": {"name": "a", "password": "b"}}) == {"author": {"name": "a"}}
