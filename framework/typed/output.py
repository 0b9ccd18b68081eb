"""Limiting a result to the fields that its annotation declares, at any depth.

Values are not validated, and no class of the user's is instantiated, so no `__post_init__` runs twice.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import UNSET

from framework.typed.annotations import split, union, unwrap
from framework.typed.models import adapter, config_of, is_model
from framework.typed.records import Member, class_of, hints_of, members_of

Limit = Callable[[Any], Any]
# The annotations met so far, as one may refer to itself. Not a dict, since metadata may be unhashable.
_Known = list[tuple[Any, Limit | None]]

_SCALARS = (str, bytes, int, float, type(None))


def limiter(annotation: Any) -> Limit | None:
    """A function from a result to what may be sent of it, or `None` if the annotation limits nothing."""
    return _limiter(annotation, [])


def _limiter(annotation: Any, known: _Known) -> Limit | None:
    options, notes = split(annotation)
    if any(type(note).__name__ in ("PlainSerializer", "WrapSerializer") for note in notes):
        write = adapter(annotation).serializer.to_json
        return lambda value: msgspec.Raw(write(value, by_alias=True))
    for met, its_limit in known:
        if met == options:
            return its_limit
    index = len(known)
    known.append((options, lambda value: limit(value) if limit else value))
    limit: Limit | None = _either(options, known) if len(options) > 1 else _single(options[0], known)
    known[index] = options, limit
    return limit


def _single(kind: Any, known: _Known) -> Limit | None:
    cls, arguments = class_of(kind), get_args(kind)
    if (inner := unwrap(kind)) is not kind:
        return _limiter(inner, known)
    if cls in (Awaitable, Coroutine) and arguments:
        return _limiter(arguments[-1], known)
    if not isinstance(cls, type):
        return None
    if is_model(cls):
        return _model(kind)
    if members_of(cls) is not None:
        return _record(kind, known)
    limits = [_limiter(each, known) for each in arguments if each is not ... and not isinstance(each, list)]
    if not any(limits) or not issubclass(cls, Iterable):
        return None
    if issubclass(cls, Mapping):
        limit = limits[-1] or _same
        return lambda value: {key: limit(each) for key, each in value.items()}
    if cls is tuple and ... not in arguments:
        return lambda value: [(limit or _same)(each) for limit, each in zip(limits, value, strict=True)]
    return lambda value: list(map(limits[0] or _same, value))


def _record(kind: Any, known: _Known) -> Limit:
    """Values go into a twin of the class: a Struct that is encoded alike and has no behaviour."""
    cls, hints = class_of(kind), hints_of(kind)
    members = members_of(cls) or []
    limits = [_limiter(hints.get(member.name, Any), known) for member in members]
    config = getattr(cls, "__struct_config__", None)
    options = {
        name: getattr(config, name) for name in ("tag", "tag_field", "array_like", "omit_defaults") if config
    }
    fields = [(f"f{index}", Any, member.field) for index, member in enumerate(members)]
    twin = msgspec.defstruct(
        "Twin", fields, kw_only=True, **options or {"array_like": issubclass(cls, tuple)}
    )
    plan = [
        (slot, member, limit or _same)
        for (slot, *_), member, limit in zip(fields, members, limits, strict=True)
    ]
    # msgspec would leave out a dataclass's field that `__init__` does not set.
    flat = not any(limits) and all(each.init for each in getattr(cls, "__dataclass_fields__", {}).values())

    def limit_record(value: Any) -> Any:
        if value is None or value is UNSET or (flat and type(value) is cls):
            return value
        values = {}
        for slot, member, limit in plan:
            if (found := member.find(value)) is not UNSET:
                values[slot] = found if found is None else limit(found)
            elif member.required:
                raise TypeError(
                    f"The result is declared to hold a {cls.__name__}, "
                    f"but the {type(value).__name__} in its place has no {member.name!r}."
                )
            elif hasattr(value, member.name) and type(value) is not dict:
                values[slot] = UNSET
        return twin(**values)

    return limit_record


def _either(options: list[Any], known: _Known) -> Limit | None:
    """A value is held to the member of its own class, or else to the one whose shape it has."""
    options = _merged(options)
    limits = [(class_of(split(each)[0][0]), _limiter(each, known)) for each in options]
    if not any(limit for _, limit in limits):
        return None
    by_class = {cls: limit or _same for cls, limit in reversed(limits) if isinstance(cls, type)}
    records = [
        (members, limit) for cls, limit in limits if limit and (members := members_of(cls)) is not None
    ]
    others = [(cls, limit) for cls, limit in by_class.items() if members_of(cls) is None and cls is not Any]
    limiting = [limit for _, limit in limits if limit]

    def limit_either(value: Any) -> Any:
        for cls in type(value).__mro__:
            if cls in by_class:
                return by_class[cls](value)
        if isinstance(value, _SCALARS) or value is UNSET:
            return value
        fits = [(_fit(members, value), limit) for members, limit in records]
        score, limit = max(fits, key=lambda each: each[0], default=(0, _same))
        if score > 0:
            return limit(value)
        for cls, limit in others:
            if isinstance(value, cls) or (_is_series(cls) and _is_series(type(value))):
                return limit(value)
        return limiting[0](value)

    return limit_either


def _merged(options: list[Any]) -> list[Any]:
    """`list[A] | list[B]` as `list[A | B]`, since a list's class does not say which it is."""
    merged: dict[Any, Any] = {}
    for each in options:
        origin: Any = get_origin(each)
        arguments = get_args(each)
        key = (
            (origin, len(arguments), ... in arguments)
            if origin is not Annotated and isinstance(origin, type)
            else id(each)
        )
        if key in merged and arguments:
            pairs = zip(get_args(merged[key]), arguments, strict=True)
            each = origin[tuple(a if a == b else union([a, b]) for a, b in pairs)]
        merged[key] = each
    return list(merged.values())


def _is_series(cls: type) -> bool:
    return issubclass(cls, Iterable) and not issubclass(cls, (Mapping, *_SCALARS))


def _fit(members: list[Member], value: Any) -> int:
    """How many of the fields a value has, or 0 if it lacks one that is required."""
    present = [member.find(value) is not UNSET for member in members]
    complete = all(has or not member.required for member, has in zip(members, present, strict=True))
    return sum(present) if complete else 0


def _model(kind: Any) -> Limit:
    """Pydantic itself writes an instance of a subclass with the declared class's fields alone."""
    model = adapter(kind)
    validate, write = model.validator.validate_python, model.serializer.to_json
    trusted = kind if config_of(kind).get("revalidate_instances") != "always" else None

    def limit_model(value: Any) -> Any:
        if type(value) is not trusted:
            if value is None:
                return None
            value = validate(value, from_attributes=True, by_name=True)
        return msgspec.Raw(write(value, by_alias=True))

    return limit_model


def _same(value: Any) -> Any:
    return value
