"""Telling which member of a union a value belongs to, when several members are classes with fields."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal

from msgspec import UNSET

from framework.typed.models import names_of
from framework.typed.shapes import Shape


class Member:
    """A class in a union. Its `tags` are the values that its `Literal` fields and a Struct's tag allow.

    `aliases` are for a plain class that takes them from the configuration of the model around it.
    """

    def __init__(self, record: Shape, aliases: Mapping[str, str] = {}) -> None:
        self.record = record
        self.is_recursive = any(
            part.bare == record.bare for field in record.fields for part in field.shape.walk()
        )
        self.tags = {key: [tag] for key, tag in record.struct_tag.items()}
        self.keys = set(self.tags)  # those that a client may send
        self.names = set(self.tags)  # those keys, and the name of every field
        self._required: list[list[str]] = []
        for field in record.fields:
            names = names_of(record, field) + ([aliases[field.name]] if field.name in aliases else [])
            self.keys.update(names[1:] if field.init else ())
            self.names.update(names)
            self.tags |= dict.fromkeys(names if field.shape.cls is Literal else (), field.shape.choices)
            self._required += [names] if field.required else []

    def __repr__(self) -> str:
        return self.record.name

    def fits(self, value: Any) -> bool:
        """Whether a dict or an object has every required field, and no tag that belongs to another class."""
        return all(find(value, names) is not UNSET for names in self._required) and self._allows_tags(value)

    def claims(self, value: Mapping[Any, Any]) -> bool:
        """Whether a dict is meant as this class, and not as a `dict` that is in the same union."""
        return not self.names.isdisjoint(value) and self._allows_tags(value)

    def _allows_tags(self, value: Any) -> bool:
        tags = ((find(value, [key]), choices) for key, choices in self.tags.items())
        return all(
            tag is UNSET or (tag.value if isinstance(tag, Enum) else tag) in each for tag, each in tags
        )


def find(value: Any, names: list[str]) -> Any:
    """A field's value, or `UNSET`. A mapping may have it under its own name, which is first, or an alias."""
    if type(value) is not dict and not isinstance(value, Mapping):
        return getattr(value, names[0], UNSET)
    for name in names:
        if name in value:
            return value[name]
    return UNSET


def members_for_input(members: list[Member], value: Any) -> list[Member]:
    """The members to try for a JSON object: of those that its tags name, the ones that declare most keys.

    The choice is made before any validation, so an invalid object is never read as a smaller member.
    Only one class that can contain itself is tried, and last. Two would double the work at every level.
    """
    if members and type(value) is dict:
        tags = {key for each in members for key, tag in each.tags.items() if value.get(key, UNSET) in tag}

        def score(member: Member) -> tuple[bool, bool, int]:
            agrees = [key not in member.tags or value[key] in member.tags[key] for key in tags & member.keys]
            return any(agrees), all(agrees), len(value.keys() & member.keys)

        best = max(scores := list(map(score, members)))
        members = [member for member, each in zip(members, scores, strict=True) if each == best]
    recursive = [each for each in members if each.is_recursive]
    return [each for each in members if not each.is_recursive] + recursive[:1]


def members_for_result(members: list[Member], value: Any) -> list[Member]:
    """The members for a result that is an instance of none of them, such as a dict or a database row.

    Raises `TypeError` if the choice would decide what is sent, since the wrong member might send a secret.
    """
    fitting = [each for each in members if each.fits(value)]
    if len(fitting) < 2:
        return fitting
    if isinstance(value, Mapping) and (whole := [each for each in fitting if each.names.issuperset(value)]):
        # Each of these would send every key, so the choice matters only if one of them has a nested class.
        is_nested = any(field.shape.holds_records for each in whole for field in each.record.fields)
        if len(whole) == 1 or not is_nested:
            return whole
    raise TypeError(
        f"This {type(value).__name__} could be sent as {' or '.join(map(repr, fitting))}. "
        "Return an instance of one of them, or give each a Literal field that tells them apart."
    )
