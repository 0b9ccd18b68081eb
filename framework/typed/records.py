"""Classes with named fields, of whichever library, described alike."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NotRequired, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import NODEFAULT, UNSET


@dataclasses.dataclass(frozen=True, slots=True)
class Member:
    name: str
    key: str  # in JSON
    default: Any = NODEFAULT
    factory: Any = NODEFAULT

    @property
    def required(self) -> bool:
        return self.default is NODEFAULT and self.factory is NODEFAULT

    @property
    def field(self) -> Any:
        return msgspec.field(default=self.default, default_factory=self.factory, name=self.key)  # type: ignore[call-overload]

    def find(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value.get(self.name if self.name in value else self.key, UNSET)
        return getattr(value, self.name, UNSET)


def members_of(cls: Any) -> list[Member] | None:
    """The fields of a class that has them."""
    if not isinstance(cls, type):
        return None
    if issubclass(cls, msgspec.Struct):
        fields = msgspec.structs.fields(cls)
        return [Member(each.name, each.encode_name, each.default, each.default_factory) for each in fields]
    if dataclasses.is_dataclass(cls):
        return [
            Member(each.name, each.name, _given(each.default), _given(each.default_factory))
            for each in dataclasses.fields(cls)
        ]
    if hasattr(cls, "__pydantic_fields__"):
        return [
            Member(name, each.alias or name, NODEFAULT if each.is_required() else UNSET)
            for name, each in cls.__pydantic_fields__.items()
        ]
    if hasattr(cls, "__attrs_attrs__"):
        return [Member(each.name, each.name, UNSET) for each in cls.__attrs_attrs__]
    if hasattr(cls, "__required_keys__"):  # a TypedDict, whose own account misses NotRequired in a string
        return [
            Member(
                name,
                name,
                NODEFAULT if name in cls.__required_keys__ and get_origin(hint) is not NotRequired else UNSET,
            )
            for name, hint in get_type_hints(cls, include_extras=True).items()
        ]
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return [Member(name, name) for name in cls._fields]
    return None


def hints_of(kind: Any) -> dict[str, Any]:
    """The annotations of a class's fields, with type variables filled in from `kind` and its bases."""
    cls = class_of(kind)
    hints = get_type_hints(cls, include_extras=True)
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if members_of(class_of(base)):
            hints |= {name: hint for name, hint in hints_of(base).items() if _variables(hints.get(name))}
    variables = getattr(cls, "__parameters__", ())
    return {name: substitute(hint, variables, get_args(kind)) for name, hint in hints.items()}


def substitute(hint: Any, variables: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    bound = dict(zip(variables, arguments, strict=False))
    if not (values := tuple(bound.get(each, each) for each in _variables(hint))):
        return hint
    return values[0] if isinstance(hint, TypeVar) else hint[values]


def _variables(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, TypeVar):
        return (hint,)
    return getattr(hint, "__parameters__", ()) if get_origin(hint) else ()


def class_of(kind: Any) -> Any:
    return get_origin(kind) or kind


def _given(default: Any) -> Any:
    return NODEFAULT if default is dataclasses.MISSING else default
