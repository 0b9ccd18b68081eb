"""A result is sent as the JSON that FastAPI would send."""

import enum
import re
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path, PureWindowsPath
from types import MappingProxyType
from typing import Annotated, Any
from uuid import UUID

import pydantic
import pydantic_core
import pytest

from tests.support.twins import differences

numpy = pytest.importorskip("numpy")
sqlalchemy = pytest.importorskip("sqlalchemy")
orm = pytest.importorskip("sqlalchemy.orm")


class Kind(enum.Enum):
    TEXT = "text"
    PAIR = (1, 2)
    PLACE = Path("a")


class Text(str):
    pass


class Day(date):
    pass


@dataclass
class Record:
    where: Path
    _hidden: int = 1


class Model(pydantic.BaseModel):
    full_name: str = pydantic.Field("a", serialization_alias="fullName")
    secret: pydantic.SecretStr = pydantic.SecretStr("x")
    left_out: int = pydantic.Field(1, exclude=True)
    price: Decimal = Decimal("1.10")
    at: datetime = datetime(2024, 1, 1, tzinfo=UTC)

    @pydantic.computed_field
    def shout(self) -> str:
        return self.full_name.upper()


class Base(orm.DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "rows"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


def mappings():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        rows = connection.execute(sqlalchemy.text("select 1 as a, 'x' as b")).mappings().all()
    engine.dispose()
    return rows


VALUES = {
    "scalars": lambda: [None, True, 1, 10**30, 1.5, 1e100, "é\n\u2028", Text("a"), UUID(int=1)],
    "moments": lambda: [date(2024, 1, 2), Day(2024, 1, 2), time(1, 2), datetime(2024, 1, 2, 3, 4, 5, 600)],
    "offsets": lambda: datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=-2, minutes=-30))),
    "enums": lambda: [Kind.TEXT, Kind.PAIR, enum.IntFlag("Mode", "R W")(3)],
    "paths": lambda: [Path("a/b"), PureWindowsPath("c:/a")],
    "addresses": lambda: [ip_address("::1"), ip_network("10.0.0.0/8"), ip_interface("10.0.0.1/8")],
    "a pattern": lambda: re.compile("a+"),
    "series": lambda: [(1,), {1}, frozenset([1]), deque([1]), (n for n in [1]), namedtuple("P", "x")(1)],
    "mappings": lambda: [OrderedDict(a=1), defaultdict(int, a=1), Counter("aa"), MappingProxyType({"a": 1})],
    "other mappings": lambda: [ChainMap({"a": 1}), UserDict(a=1), {"a": 1}.items()],
    "keys": lambda: [{1: 0, 1.5: 0, None: 0, False: 0, UUID(int=1): 0, date(2024, 1, 2): 0, Kind.TEXT: 0}],
    "other keys": lambda: {Path("a"): 0, Text("b"): 0, ip_address("::1"): 0},
    "a dataclass": lambda: Record(Path("a")),
    "models": lambda: [Model(), pydantic.RootModel[list[int]]([1])],
    "Pydantic's types": lambda: [
        pydantic.AnyUrl("https://example.com"),
        pydantic.SecretStr("x"),
        pydantic_core.Url("https://example.com"),
    ],
    "NumPy": lambda: [numpy.float64(1.5), numpy.str_("a")],
    "mappings of SQLAlchemy": mappings,
}


def returning(make, annotation=None):
    async def handler():
        return make()

    if annotation:
        handler.__annotations__["return"] = annotation
    return lambda api: handler


def test_a_result_with_no_annotation():
    routes = {f"/{name}": returning(lambda make=make: {"value": make()}) for name, make in VALUES.items()}
    assert differences(routes, [{"url": path} for path in routes]) == []


class Public(pydantic.BaseModel):
    id: int


class Private(Public):
    password: str = "x"


@dataclass
class Priced:
    price: Annotated[Decimal, pydantic.PlainSerializer(float)]
    file: Path


@dataclass
class Counted:
    views: int = field(default=2, init=False)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (dict[str, Any], {"a": [Decimal("1.10"), datetime(2024, 1, 1, tzinfo=UTC), timedelta(days=1)]}),
        (Model, Model()),
        (Public, Private(id=1)),
        (Public, {"id": "1", "password": "x"}),
        (Public, Row(id=1)),
        (list[Public], [Row(id=1), Private(id=2)]),
        (dict[str, Public | None], {"a": Private(id=1), "b": None}),
        (Priced, Priced(Decimal("1.5"), Path("a"))),
        (Counted, Counted()),
        (list[Path], [Path("a")]),
    ],
)
def test_a_result_with_an_annotation(annotation, value):
    assert differences(returning(lambda: value, annotation), [{}]) == []
