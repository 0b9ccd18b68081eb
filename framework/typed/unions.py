"""Telling which member of a union a value belongs to, when several members are classes with fields."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal

from msgspec import UNSET

from framework.typed.models import input_paths
from framework.typed.shapes import Field, Shape


class Member:
    """A class in a union. Its `tags` are the values that its `Literal` fields and a Struct's tag allow."""

    def __init__(self, record: Shape) -> None:
        self.record = record
        self.keys: set[str] = set()  # those that a client may send
        self.tags: dict[str, list[Any]] = {}
        self._fields: list[tuple[list[str], bool, list[Any]]] = []  # names, whether required, allowed values
        for field in record.fields:
            _, *keys = names = names_of(record, field)
            choices = field.shape.choices if field.shape.cls is Literal else []
            self._fields.append((names, field.required, choices))
            self.keys.update(keys if field.init else ())
            self.tags |= dict.fromkeys(keys if choices else (), choices)
        for key, tag in record.struct_tag.items():
            self._fields.append(([key], False, [tag]))
            self.keys.add(key)
            self.tags[key] = [tag]

    def fits(self, value: Any) -> bool:
        """Whether a dict or an object has every required field, and no tag that belongs to another class."""
        for names, required, choices in self._fields:
            if (found := find(value, names)) is UNSET:
                if required:
                    return False
            elif choices and (found.value if isinstance(found, Enum) else found) not in choices:
                return False
        return True

    def declares_all(self, value: Mapping[Any, Any]) -> bool:
        return all(any(key in names for names, _, _ in self._fields) for key in value)


def names_of(record: Shape, field: Field) -> list[str]:
    """A field's own name, and then the keys under which a client may send it."""
    return [field.name, *(path[0] for path in input_paths(record, field))]


def find(value: Any, names: list[str]) -> Any:
    """A field's value, or `UNSET`. A mapping may have it under its own name, which is first, or an alias."""
    if type(value) is not dict and not isinstance(value, Mapping):
        return getattr(value, names[0], UNSET)
    for name in names:
        if name in value:
            return value[name]
    return UNSET


def members_for_input(members: list[Member], value: dict[str, Any]) -> list[Member]:
    """Of the members that no tag rules out, those that declare the most of a JSON object's keys.

    The choice is made before any validation, so an invalid object is never read as a smaller member.
    """
    tags = {key for each in members for key, choices in each.tags.items() if value.get(key, UNSET) in choices}
    named = [each for each in members if all(value[key] in each.tags[key] for key in tags & each.tags.keys())]
    scores = {each: len(value.keys() & each.keys) for each in named or members}
    most = max(scores.values(), default=0)
    return [each for each, score in scores.items() if score == most]


def members_for_result(members: list[Member], value: Any) -> list[Member]:
    """The members for a result that is an instance of none of them, such as a dict or a database row.

    Raises `TypeError` if the choice would decide what is sent, since the wrong member might send a secret.
    """
    fitting = [each for each in members if each.fits(value)]
    if len(fitting) < 2:
        return fitting
    if isinstance(value, Mapping) and (whole := [each for each in fitting if each.declares_all(value)]):
        # These all send the whole dict, unless they limit a class inside it in different ways.
        inner = (part for each in whole for field in each.record.fields for part in field.shape.walk())
        if len(whole) == 1 or not any(part.fields for part in inner):
            return whole
    raise TypeError(
        f"This {type(value).__name__} could be sent as {' or '.join(each.record.name for each in fitting)}. "
        "Return an instance of one of them, or give each a Literal field that tells them apart."
    )
