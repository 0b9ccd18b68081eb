"""Giving a decoded dataclass the defaults of the fields that were left out.

msgspec leaves a plain default on the class and not on the instance, and then encodes only what is on the
instance. Without this, a body that is sent back or published would lose those fields.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from framework.typed.annotations import Contents
from framework.typed.models import is_model
from framework.typed.records import hints_of, members_of


def with_defaults(make: Callable[[Any], Any], kind: Any) -> Callable[[Any], Any]:
    """`make`, followed by the filling in, if a `kind` can hold such a dataclass."""
    classes = Contents(kind).classes
    if not any(map(_defaults, classes)):
        return make
    plans = {cls: (_defaults(cls), _holders(cls)) for cls in classes if members_of(cls)}

    def fill(value: Any) -> Any:
        if plan := plans.get(type(value)):
            for name, default in plan[0]:
                value.__dict__.setdefault(name, default)
            for name in plan[1]:
                fill(getattr(value, name, None))
        elif isinstance(value, list | tuple | set | frozenset | dict):
            for each in value.values() if isinstance(value, dict) else value:
                fill(each)
        return value

    return lambda data: fill(make(data))


def _defaults(cls: type) -> list[tuple[str, Any]]:
    if not dataclasses.is_dataclass(cls) or is_model(cls):
        return []
    fields = [each for each in dataclasses.fields(cls) if each.default is not dataclasses.MISSING]
    return [(each.name, each.default) for each in fields if getattr(cls, each.name) is each.default]


def _holders(cls: type) -> list[str]:
    """The fields that may hold such a dataclass. Those of a generic class may hold anything."""
    if is_model(cls):
        return []
    is_generic = bool(getattr(cls, "__parameters__", ()))
    hints = hints_of(cls).items()
    return [name for name, hint in hints if is_generic or any(map(_defaults, Contents(hint).classes))]
