"""Writing a value as JSON with only the fields that its annotation declares, at any depth.

A *limiter* is a function from a value to the part of it that may be sent. Outside Pydantic's types, values
are not validated and none of the user's classes is instantiated, so no `__post_init__` runs a second time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import NODEFAULT, UNSET

from framework.typed import models
from framework.typed.encoding import encode, encode_json, simplifier
from framework.typed.scalars import is_known_to_msgspec
from framework.typed.shapes import Field, Kind, Shape, union
from framework.typed.unions import Member, find, members_for_result, names_of

Limiter = Callable[[Any], Any]

# A result brings its own values for the fields that a dataclass would otherwise compute.
_AS_GIVEN = {"dataclass-field": {"init": True}, "dataclass": {"post_init": False}}


def json_writer(shape: Shape) -> Callable[[Any], bytes]:
    """Raises `TypeError` if the shape has a class in it whose fields cannot be known."""
    limit = _Limiters().of(shape)
    write = encode_json if any(each.kind is Kind.ANY for each in shape.walk()) else encode
    return write if limit is _unlimited else lambda value: write(limit(value))


def _unlimited(value: Any) -> Any:
    return value


class _Limiters:
    """Makes the limiters of one tree of shapes."""

    def __init__(self) -> None:
        self._made: dict[Shape, Limiter] = {}

    def of(self, shape: Shape) -> Limiter:
        if shape not in self._made:
            self._made[shape] = lambda value: self._made[shape](value)  # for a shape that contains itself
            self._made[shape] = self._make(shape)
        return self._made[shape]

    def _make(self, shape: Shape) -> Limiter:
        has_serializer = any(hasattr(note, "__get_pydantic_core_schema__") for note in shape.notes)
        is_class = shape.kind is Kind.RECORD or models.is_pydantic_class(shape.cls)
        if has_serializer or (is_class and models.uses_pydantic(shape)):
            return _pydantic_limiter(shape)
        if shape.kind is Kind.SCALAR and not _can_be_sent(shape):
            raise TypeError(f"its result cannot be limited to declared fields, since {shape.unsupported()}")
        return self._by_kind(shape)

    def _by_kind(self, shape: Shape) -> Limiter:
        if shape.kind is Kind.RECORD:
            return self._record(shape)
        limits = list(map(self.of, shape.parts))
        if all(each is _unlimited for each in limits):
            return _unlimited
        if shape.kind is Kind.UNION:
            return self._union(shape)
        limit = limits[-1]
        if shape.kind is Kind.MAPPING:
            return lambda value: None if value is None else {key: limit(each) for key, each in value.items()}
        if shape.kind is Kind.TUPLE:
            return lambda value: value and [limit(each) for limit, each in zip(limits, value, strict=True)]
        return lambda value: None if value is None else list(map(limit, value))

    def _record(self, record: Shape) -> Limiter:
        cls, options = record.cls, record.struct_options
        plan = [(field, [field.name, field.key], self.of(field.shape)) for field in record.fields]
        tag, is_array = record.struct_tag, options["array_like"]
        omits_defaults = options.get("omit_defaults") and not is_array
        # msgspec can write such an instance as it is. It would leave out an `init=False` field's default.
        is_flat = all(limit is _unlimited and field.init for field, _, limit in plan)

        def limit_record(value: Any) -> Any:
            if (is_flat and type(value) is cls) or value is None:
                return value
            sent = tag.copy()
            for field, names, limit in plan:
                if (found := find(value, names)) is UNSET:
                    found = _default(record, field, value)
                if found is not UNSET and not (omits_defaults and _is_default(field, found)):
                    sent[field.key] = limit(found)
            return list(sent.values()) if is_array else sent

        return limit_record

    def _union(self, shape: Shape) -> Limiter:
        """A value is limited by the member of its own class, or else by the one member that it fits."""
        options = _merged(shape)
        by_class = {each.cls: self.of(each) for each in options if each.kind is not Kind.ANY}
        members = [Member(each) for each in options if each.kind is Kind.RECORD]
        arrays = [each for each in options if each.kind in (Kind.ARRAY, Kind.TUPLE)]
        mappings = [each for each in options if each.kind is Kind.MAPPING]
        takes_anything = any(each.kind is Kind.ANY for each in options)
        takes_scalars = any(each.kind is Kind.SCALAR for each in shape.values)

        def limit_union(value: Any) -> Any:
            for cls in type(value).__mro__:
                if cls in by_class:
                    return by_class[cls](value)
            if value is None or isinstance(value, str | bytes | int | float):
                return value
            if len(members) == len(shape.values) == 1:
                return by_class[members[0].record.cls](value)  # `User | None`, which can say what is missing
            is_mapping = isinstance(value, Mapping)
            is_array = isinstance(value, Iterable) and not is_mapping and not hasattr(value, "_fields")
            if arrays and is_array and not models.is_model(type(value)):
                return by_class[arrays[0].cls](value)
            if fitting := members_for_result(members, value):
                for member in fitting[:-1]:
                    with suppress(ValueError):  # models may differ only in the types of their fields
                        return by_class[member.record.cls](value)
                return by_class[fitting[-1].record.cls](value)
            if mappings and is_mapping:
                return by_class[mappings[0].cls](value)
            if takes_anything or (takes_scalars and Shape(type(value)).kind is Kind.SCALAR):
                return value
            raise TypeError(f"This {type(value).__name__} fits no member of {shape.bare}.")

        return limit_union


class _Checkers(_Limiters):
    """Limiters that only raise `TypeError`, unless there is an instance wherever a class is declared."""

    def _make(self, shape: Shape) -> Limiter:
        if not shape.holds_records:
            return _unlimited
        check_parts = self._by_kind(shape)
        if shape.kind in (Kind.UNION, Kind.RECORD):
            return check_parts

        def check(value: Any) -> None:
            if value is not None and not isinstance(value, shape.cls):
                raise TypeError
            if not isinstance(value, Iterator):  # checking it would use it up
                check_parts(value)

        return check

    def _record(self, record: Shape) -> Limiter:
        cls = dict if record.is_a(dict) else record.cls
        required = {field.name for field in record.fields if field.required}
        plan = [(field.name, self.of(field.shape)) for field in record.fields if field.shape.holds_records]

        def check(value: Any) -> None:
            if value is None:
                return
            if not isinstance(value, cls) or (cls is dict and not required <= value.keys()):
                raise TypeError
            for name, check_field in plan:
                check_field(value.get(name) if cls is dict else getattr(value, name, None))

        return check


class _Gatherers(_Limiters):
    """Limiters that copy the declared fields into dicts, by their Python names, for Pydantic to validate."""

    def __init__(self, is_predictable: bool, is_retry: bool) -> None:
        super().__init__()
        self._is_predictable, self._is_retry = is_predictable, is_retry

    def _make(self, shape: Shape) -> Limiter:
        gather = self._by_kind(shape)

        def gather_once(value: Any) -> Any:
            if isinstance(value, Iterator):  # the first attempt may have used it up, and it would look empty
                raise TypeError(f"Make a list of the {type(value).__name__} in this result.")
            return gather(value)

        return gather_once if self._is_retry else gather

    def _record(self, record: Shape) -> Limiter:
        cls, check = record.cls, _Checkers().of(record)
        is_kept = self._is_predictable and models.is_model(cls)
        plan = [(field, names_of(record, field), self.of(field.shape)) for field in record.fields]

        def gather(value: Any) -> Any:
            with suppress(TypeError):
                if value is None or (is_kept and check(value) is None):
                    return value  # so that its validators do not run a second time
            if models.is_root_model(record):
                return plan[0][2](value.root if isinstance(value, cls) else value)
            gathered = dict(getattr(value, "__pydantic_extra__", None) or {})
            for field, names, gather_field in plan:
                found = find(value, names)
                # Pydantic does not validate a default, which may be one that its own type refuses.
                is_default = self._is_predictable and found is getattr(field.default, "default", UNSET)
                if found is not UNSET and not is_default:
                    gathered[field.name] = gather_field(found)
            return gathered

        return gather


def _pydantic_limiter(shape: Shape) -> Limiter:
    """Pydantic writes an instance of a subclass with only the declared class's fields.

    It cannot be trusted with anything else in the place of a class: it would send all of a dict, and only the
    loaded columns of a row. So from such a value the declared fields are gathered and validated first.
    """
    adapter, cls = models.type_adapter(shape.annotation), shape.cls
    # In a union, even a subclass's instance may fit no member. Pydantic would warn, and then send all of it.
    is_predictable = all(map(_is_predictable, shape.walk()))
    warnings = True if is_predictable else "error"
    check, to_json = _Checkers().of(shape), adapter.serializer.to_json
    # Many routes never need these, so they are made at first use.
    gatherer = cache(lambda is_retry: _Gatherers(is_predictable, is_retry).of(shape))
    validator = cache(lambda: models.changed_validator(adapter, _AS_GIVEN))
    reads_rows = hasattr(cls, "model_fields")
    revalidates = models.config_of(cls).get("revalidate_instances") == "always"

    def validate(value: Any) -> Any:
        return validator().validate_python(value, from_attributes=True, by_name=True)

    def limit(value: Any) -> Any:
        try:
            if reads_rows and value is not None and (revalidates or not isinstance(value, cls)):
                value = validate(value)  # a model can read a row itself, unless there is a dataclass in it
            try:
                check(value)
            except TypeError:
                value = validate(gatherer(is_retry=False)(value))
            return msgspec.Raw(to_json(value, by_alias=True, warnings=warnings))
        except ValueError:
            value = validate(gatherer(is_retry=True)(value))
            return msgspec.Raw(to_json(value, by_alias=True, warnings=warnings))

    return limit


def _is_predictable(shape: Shape) -> bool:
    """Whether Pydantic is sure to limit a value of this shape that has passed its checker."""
    if shape.kind is Kind.RECORD or not shape.holds_records:
        return True
    return len(shape.values) == 1 if shape.kind is Kind.UNION else shape.cls in (list, tuple, dict)


def _can_be_sent(scalar: Shape) -> bool:
    if not isinstance(scalar.cls, type):  # a `Literal`, `Never` or the like, or a name that is not defined
        return not isinstance(scalar.cls, NameError)
    return bool(simplifier(scalar.cls)) or is_known_to_msgspec(scalar)


def _default(record: Shape, field: Field, value: Any) -> Any:
    if field.required:
        raise TypeError(
            f"The result is declared to hold a {record.name}, "
            f"but the {type(value).__name__} in its place has no {field.name!r}."
        )
    if getattr(value, field.name, None) is UNSET:  # msgspec's way to say that a field is to be left out
        return UNSET
    return field.default if field.factory is NODEFAULT else field.factory()


def _is_default(field: Field, value: Any) -> bool:
    """The same test as msgspec's own for `omit_defaults`."""
    return value is field.default or (
        field.factory in (list, set, dict) and type(value) is field.factory and not value
    )


def _merged(shape: Shape) -> list[Shape]:
    """The options, with `list[A] | list[B]` as `list[A | B]`, since a list does not say which it is."""
    merged: dict[Any, Shape] = {}
    for option in shape.options:
        if (other := merged.get(option.cls)) and option.kind is not Kind.SCALAR:
            ours, theirs = get_args(other.bare), get_args(option.bare)
            if len(ours) != len(theirs) or (... in ours) != (... in theirs):
                raise TypeError(f"a result cannot show whether it is a {other.bare} or a {option.bare}")
            arguments = tuple(a if a == b else union([a, b]) for a, b in zip(ours, theirs, strict=True))
            option = shape.related(option.cls[arguments]) if arguments else other
        merged[option.cls] = option
    return list(merged.values())
