"""Markers that say where an argument comes from, as in `token: Annotated[str, Header()]`."""

from typing import Any, ClassVar, TypedDict, Unpack, cast

import msgspec


class Constraints(TypedDict, total=False):
    gt: float
    ge: float
    lt: float
    le: float
    multiple_of: float
    min_length: int
    max_length: int
    pattern: str


class Marker:
    """`alias` is the name that clients use. The constraints are those of `msgspec.Meta`."""

    place: ClassVar[str]
    noun: ClassVar[str]

    def __init__(
        self, *default: object, alias: str = "", description: str = "", **constraints: Unpack[Constraints]
    ) -> None:
        name = type(self).__name__
        if default or "default" in constraints:
            raise TypeError(f"{name}() takes no default. Write `name: Annotated[type, {name}()] = default`.")
        if unknown := constraints.keys() - Constraints.__optional_keys__:
            known = ", ".join(["alias", "description", *Constraints.__annotations__])
            raise TypeError(f"{name}() takes no {min(unknown)}=. It takes {known}.")
        self.alias = alias
        self.description = description
        self.constraints = [msgspec.Meta(**cast(Any, constraints))] if constraints else []


class Path(Marker):
    """A `{placeholder}` of the route's path."""

    place, noun = "path", "path parameter"


class Query(Marker):
    """A value in the query string, or a class whose fields are all there."""

    place, noun = "query", "query parameter"


class Header(Marker):
    """A header. Underscores in the argument's name stand for hyphens."""

    place, noun = "header", "header"


class Cookie(Marker):
    """A cookie."""

    place, noun = "cookie", "cookie"


class Form(Marker):
    """A field of a form, or a class whose fields are all there."""

    place, noun = "form", "form field"


class Body(Marker):
    """The whole body, as JSON."""

    place, noun = "body", "body"
