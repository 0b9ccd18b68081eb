"""Telling which member of a union a value belongs to, when several members are classes with fields."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal

from msgspec import UNSET

from framework.typed.models import input_paths
from framework.typed.shapes import Field, Shape


class Member:
    """A class in a union. Its `tags` are the values that its `Literal` fields and a Struct's tag allow.

    `aliases` are for a plain class that takes them from the configuration of the model around it.
    """

    def __init__(self, record: Shape, aliases: Mapping[str, str] | None = None) -> None:
        self.record = record
        self.is_recursive = record.is_recursive
        self.keys: set[str] = set()  # those that a client may send
        self.tags: dict[str, list[Any]] = {}
        self.plain_tags: set[str] = set()  # those of a Pydantic class with no default, alias or validator
        self._fields: list[tuple[list[str], bool, list[Any]]] = []  # names, whether required, allowed values
        for field in record.fields:
            alias = [aliases[field.name]] if aliases and field.name in aliases else []
            _, *keys = names = names_of(record, field) + alias
            choices = field.shape.choices if field.shape.cls is Literal else []
            self._fields.append((names, field.required, choices))
            self.keys.update(keys if field.init else ())
            self.tags |= dict.fromkeys(keys if choices else (), choices)
        for key, tag in record.struct_tag.items():
            self._fields.append(([key], False, [tag]))
            self.keys.add(key)
            self.tags[key] = [tag]

    def __repr__(self) -> str:
        return self.record.name

    def fits(self, value: Any) -> bool:
        """Whether a dict or an object has every required field, and no tag that belongs to another class."""
        for names, required, choices in self._fields:
            if (found := find(value, names)) is UNSET:
                if required:
                    return False
            elif choices and (found.value if isinstance(found, Enum) else found) not in choices:
                return False
        return True

    def claims(self, value: dict[str, Any]) -> bool:
        """Whether a JSON object is meant as this class, and not as a `dict` that is in the same union."""
        agrees = all(value[key] in choices for key, choices in self.tags.items() if key in value)
        return agrees and not self.keys.isdisjoint(value)

    def declares_any(self, value: Mapping[Any, Any]) -> bool:
        return any(name in value for names, _, _ in self._fields for name in names)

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
    """The members to try for a JSON object: of those that its tags name, the ones that declare most keys.

    The choice is made before any validation, so an invalid object is never read as a smaller member.
    """
    tags = {key for each in members for key, choices in each.tags.items() if value.get(key, UNSET) in choices}

    def score(member: Member) -> tuple[bool, bool, int]:
        agrees = [key not in member.tags or value[key] in member.tags[key] for key in tags & member.keys]
        return any(agrees), all(agrees), len(value.keys() & member.keys)

    scores = list(map(score, members))
    best = max(scores, default=None)
    return in_order([member for member, each in zip(members, scores, strict=True) if each == best])


def in_order(members: list[Member]) -> list[Member]:
    """Only one class that can contain itself is tried, and last. Two would double the work at every level."""
    recursive = [each for each in members if each.is_recursive]
    return [each for each in members if not each.is_recursive] + recursive[:1]


def members_for_result(members: list[Member], value: Any) -> list[Member]:
    """The members for a result that is an instance of none of them, such as a dict or a database row.

    Raises `TypeError` if the choice would decide what is sent, since the wrong member might send a secret.
    """
    fitting = [each for each in members if each.fits(value)]
    if len(fitting) < 2:
        return fitting
    if isinstance(value, Mapping) and (whole := [each for each in fitting if each.declares_all(value)]):
        # Each of these would send every key, so the choice matters only if one of them has a nested class.
        inner = (part for each in whole for field in each.record.fields for part in field.shape.walk())
        if len(whole) == 1 or not any(part.fields for part in inner):
            return whole
    raise TypeError(
        f"This {type(value).__name__} could be sent as {' or '.join(each.record.name for each in fitting)}. "
        "Return an instance of one of them, or give each a Literal field that tells them apart."
    )
