"""Taking annotations apart."""

import operator
from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NotRequired, Required, TypeVar, Union, get_args, get_origin

from framework.typed.records import class_of, hints_of, members_of, substitute


def split(annotation: Any) -> tuple[list[Any], list[Any]]:
    """The members of a union, and the metadata that is on it, or on the `X` of `X | None`."""
    origin = get_origin(annotation)
    if _is_alias(class_of(annotation)):
        return split(unwrap(annotation))
    if origin is Annotated:
        options, notes = split(annotation.__origin__)
        return options, [*notes, *annotation.__metadata__]
    if origin not in (Union, UnionType):
        return [NoneType if annotation is None else annotation], []
    others = [each for each in get_args(annotation) if each is not NoneType]
    if len(others) > 1:
        return list(get_args(annotation)), []
    options, notes = split(others[0])
    return [*options, NoneType], notes


def union(options: Collection[Any]) -> Any:
    return reduce(operator.or_, options)


def plain_types(annotation: Any) -> list[Any]:
    """The types that a value may have, with no union, alias or metadata around any of them."""
    if (inner := unwrap(annotation)) is not annotation:
        return plain_types(inner)
    if get_origin(annotation) in (Union, UnionType):
        return [each for option in get_args(annotation) for each in plain_types(option)]
    return [NoneType if annotation is None else annotation]


class Contents:
    """The `classes` that an annotation mentions at any depth, and the `notes` on them.

    Notes are `Annotated` metadata and the defaults of fields. What is inside a Pydantic model is left out,
    because the model looks after that itself. `fields=False` leaves out what is inside any class.
    """

    def __init__(self, annotation: Any, fields: bool = True) -> None:
        self.classes: list[type] = []
        self.notes: list[Any] = []
        self._fields = fields
        self._seen: list[Any] = []
        self._visit(annotation)

    def _visit(self, annotation: Any) -> None:
        if annotation in self._seen or get_origin(annotation) is Literal:
            return
        self._seen.append(annotation)
        if get_origin(annotation) is Annotated:
            self.notes += annotation.__metadata__
        if (inner := unwrap(annotation)) is not annotation:
            self._visit(inner)
            return
        for argument in get_args(annotation):
            self._visit(argument)
        cls = class_of(annotation)
        if isinstance(cls, type) and cls not in (Union, UnionType, *self.classes):
            self.classes.append(cls)
            if self._fields and not hasattr(cls, "__pydantic_validator__"):
                self._visit_fields(cls)

    def _visit_fields(self, cls: type) -> None:
        with suppress(NameError):  # the library that reads the class reports a name that it cannot find
            if members := members_of(cls):
                hints = hints_of(cls)
                for member in members:
                    self.notes.append(member.default)
                    self._visit(hints.get(member.name, Any))


def unwrap(annotation: Any) -> Any:
    """What an alias, a `NewType` or the like stands for. Anything else stands for itself."""
    cls = class_of(annotation)
    if _is_alias(cls):
        return substitute(cls.__value__, cls.__type_params__, get_args(annotation))
    if get_origin(annotation) in (Annotated, Final, Required, NotRequired):
        return get_args(annotation)[0]
    if isinstance(annotation, TypeVar):
        return annotation.__bound__ or Any
    return getattr(annotation, "__supertype__", annotation)


def _is_alias(value: Any) -> bool:
    return type(value).__name__ == "TypeAliasType"  # typing has it from 3.12, and typing_extensions before
