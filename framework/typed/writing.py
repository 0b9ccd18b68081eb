"""Writing a value as JSON with only the fields that its annotation declares, at any depth.

A *limiter* is a function from a value to the part of it that may be sent. Outside Pydantic's types, values
are not validated and none of the user's classes is instantiated, so no `__post_init__` runs a second time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache
from types import NoneType
from typing import Any, ForwardRef, TypeVar
from uuid import UUID

import msgspec
from msgspec import NODEFAULT, UNSET

from framework.typed import models
from framework.typed.encoding import SCALARS, encode, encode_json, simplifier
from framework.typed.scalars import is_known_to_msgspec
from framework.typed.shapes import Field, Kind, Shape, union
from framework.typed.unions import Member, find, members_for_result, names_of
from framework.typed.validation import changed_validator

Limiter = Callable[[Any], Any]


def json_writer(shape: Shape) -> Callable[[Any], bytes]:
    """Raises `TypeError` if the shape has a class in it whose fields cannot be known."""
    limit = _Limiters().of(shape)
    write = encode_json if any(each.kind is Kind.ANY for each in shape.walk()) else encode
    return write if limit is _unlimited else lambda value: write(limit(value))


def _unlimited(value: Any) -> Any:
    return value


def _scalar(value: Any) -> Any:
    """A related object in the place of a `str` would be sent with all of its fields."""
    cls: type = type(value)
    if cls in SCALARS or _is_scalar(cls):
        return value
    raise TypeError(f"The result has a {cls.__name__} where its annotation declares a single value.")


@lru_cache(maxsize=1024)
def _is_scalar(cls: type) -> bool:
    return Shape(cls).kind is Kind.SCALAR


def _holds_only_scalars(instance: Any, attributes: list[str]) -> bool:
    """Whether each attribute is a single value or a list of those, so that there is nothing to leave out."""
    for name in attributes:
        value: Any = getattr(instance, name, UNSET)
        if type(value) is list:
            if not SCALARS.issuperset(map(type, value)):
                return False
        elif type(value) not in SCALARS and not isinstance(value, Enum | UUID):
            return False
    return True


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
        if shape.kind is Kind.SCALAR:
            if not _can_be_sent(shape):
                raise TypeError(
                    f"its result cannot be limited to declared fields, since {shape.unsupported()}"
                )
            return _unlimited if shape.cls is NoneType else _scalar
        is_quoted = any(isinstance(each.cls, ForwardRef) for each in shape.walk())
        if is_quoted and len(shape.values) > 1 and not shape.holds_records:
            return _unlimited  # an alias such as `Json = int | list["Json"]` keeps its own name in quotes
        return self._by_kind(shape)

    def _by_kind(self, shape: Shape) -> Limiter:
        if shape.kind is Kind.RECORD:
            return self._record(shape)
        limits = list(map(self.of, shape.parts))
        if all(each is _unlimited for each in (limits[1:] if shape.kind is Kind.MAPPING else limits)):
            return _unlimited
        if shape.kind is Kind.UNION:
            return _scalar if all(self.of(each) is _scalar for each in shape.values) else self._union(shape)
        limit, is_mapping, is_tuple = limits[-1], shape.kind is Kind.MAPPING, shape.kind is Kind.TUPLE

        def limit_items(value: Any) -> Any:
            if type(value) in SCALARS:
                return value
            if is_tuple:
                return [limit(each) for limit, each in zip(limits, value, strict=True)]
            items = (value := dict(value)).values() if is_mapping else (value := list(value))
            if limit is _scalar and SCALARS.issuperset(map(type, items)):  # much faster than a call for each
                return value
            return dict(zip(value, map(limit, items), strict=True)) if is_mapping else list(map(limit, items))

        return limit_items

    def _record(self, record: Shape) -> Limiter:
        cls, options = record.cls, record.struct_options
        plan = [(field, [field.name, field.key], self.of(field.shape)) for field in record.fields]
        tag, is_array = record.struct_tag, options["array_like"]
        omits_defaults = options.get("omit_defaults") and not is_array
        # msgspec would leave out the default of an `init=False` field, so such a class is always copied.
        exact_class = None if record.has_server_fields else cls
        attributes = [field.name for field in record.fields]

        def limit_record(value: Any) -> Any:
            if value is None or (type(value) is exact_class and _holds_only_scalars(value, attributes)):
                return value
            sent = tag.copy()
            for field, names, limit in plan:
                if (found := find(value, names)) is UNSET:
                    found = _default(record, field, value)
                if found is not UNSET and not (omits_defaults and _is_default(field, found)):
                    sent[field.key] = limit(found)
                elif is_array:
                    raise TypeError(f"A {record.name} is an array, so {field.name!r} cannot be unset.")
            return list(sent.values()) if is_array else sent

        return limit_record

    def _union(self, shape: Shape) -> Limiter:
        """A value is limited by the member of its own class, or else by the one member that it fits."""
        options = _merged(shape)
        by_class = {each.cls: self.of(each) for each in options if each.kind in (Kind.RECORD, Kind.SCALAR)}
        members = [Member(each) for each in options if each.kind is Kind.RECORD]
        limit_array = next((self.of(each) for each in options if each.kind in (Kind.ARRAY, Kind.TUPLE)), None)
        limit_mapping = next((self.of(each) for each in options if each.kind is Kind.MAPPING), None)
        takes_anything = any(each.kind is Kind.ANY for each in options)
        takes_scalars = any(each.kind is Kind.SCALAR for each in shape.values)

        def limit_union(value: Any) -> Any:
            for cls in type(value).__mro__:
                if cls in by_class:
                    return by_class[cls](value)
            if value is None or isinstance(value, str | bytes | int | float):
                return value
            if len(members) == len(shape.values) == 1:
                return by_class[members[0].record.cls](value)  # its error names the field that is missing
            is_mapping = isinstance(value, Mapping)
            is_array = isinstance(value, Iterable) and not is_mapping and not models.is_model(type(value))
            if limit_array and is_array and not (members and hasattr(value, "_fields")):
                return limit_array(value)
            candidates = members
            if limit_mapping and is_mapping:  # a class whose fields are all optional would fit any dict
                candidates = [each for each in members if each.declares_any(value)]
            if fitting := members_for_result(candidates, value):
                for member in fitting[:-1]:
                    with suppress(ValueError):  # models may differ only in the types of their fields
                        return by_class[member.record.cls](value)
                return by_class[fitting[-1].record.cls](value)
            if limit_mapping and (is_mapping or (not members and hasattr(value, "keys"))):
                return limit_mapping(value)
            if takes_anything or (takes_scalars and _is_scalar(value.__class__)):
                return value
            raise TypeError(f"This {type(value).__name__} fits no member of {shape.bare}.")

        return limit_union


class _Checkers(_Limiters):
    """These change nothing. They raise `TypeError` if the place of a class holds anything but an instance."""

    def __init__(self, root: Shape) -> None:
        super().__init__()
        # Pydantic writes a type variable as `Any`, whatever its bound, so a subclass would not be limited.
        variables = (each for each in root.walk() if isinstance(each.annotation, TypeVar))
        self._is_exact = any(each.holds_records for each in variables)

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
            if self._is_exact and (type(value) is not cls or cls is dict):
                raise TypeError
            for name, check_field in plan:
                check_field(value.get(name) if cls is dict else getattr(value, name, None))

        return check


class _Gatherers(_Limiters):
    """Limiters that copy the declared fields into dicts, by their Python names, for Pydantic to validate.

    `is_retry` is true after Pydantic has failed to write the value once.
    """

    def __init__(self, checkers: _Checkers, is_predictable: bool, is_retry: bool) -> None:
        super().__init__()
        self._checkers, self._is_predictable, self._is_retry = checkers, is_predictable, is_retry

    def _make(self, shape: Shape) -> Limiter:
        gather = self._by_kind(shape)

        def gather_once(value: Any) -> Any:
            if isinstance(value, Iterator):  # the first attempt may have used it up, and it would look empty
                raise TypeError(f"Make a list of the {type(value).__name__} in this result.")
            return gather(value)

        return gather_once if self._is_retry else gather

    def _record(self, record: Shape) -> Limiter:
        cls, check = record.cls, self._checkers.of(record)
        keeps_instances = self._is_predictable and models.is_model(cls)
        plan = [(field, names_of(record, field), self.of(field.shape)) for field in record.fields]

        def gather(value: Any) -> Any:
            with suppress(TypeError):
                if value is None or (keeps_instances and check(value) is None):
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
    # What a computed field gives cannot be checked beforehand, so there too a warning must stop the result.
    computes = any(models.has_computed_fields(each.cls) for each in shape.walk())
    warnings = True if is_predictable and not computes else "error"
    checkers = _Checkers(shape)
    check, to_json = checkers.of(shape), adapter.serializer.to_json
    # Many routes never need these, so they are made at first use.
    gatherer = cache(lambda is_retry: _Gatherers(checkers, is_predictable, is_retry).of(shape))
    validator = cache(lambda: changed_validator(adapter, _as_given))
    reads_rows = hasattr(cls, "model_fields")
    revalidates = models.config_of(cls).get("revalidate_instances") == "always"

    def validate(value: Any) -> Any:
        return validator().validate_python(value, from_attributes=True, by_name=True)

    def limit(value: Any) -> Any:
        try:
            if reads_rows and value is not None and (revalidates or not isinstance(value, cls)):
                # Pydantic reads a row into a model. It raises at a dataclass in the model, which is retried.
                value = validate(value)
            try:
                check(value)
            except TypeError:
                value = validate(gatherer(is_retry=False)(value))
            return msgspec.Raw(to_json(value, by_alias=True, warnings=warnings))
        except ValueError:
            value = validate(gatherer(is_retry=True)(value))
            return msgspec.Raw(to_json(value, by_alias=True, warnings=warnings))

    return limit


def _as_given(schema: dict[str, Any], config: object) -> dict[str, Any]:
    """A result brings its own values for the fields that a dataclass would otherwise compute."""
    changes = {"dataclass-field": {"init": True}, "dataclass": {"post_init": False}}
    return schema | changes.get(schema["type"], {})


def _is_predictable(shape: Shape) -> bool:
    """Whether Pydantic is sure to limit a value of this shape that has passed its checker."""
    if shape.kind is Kind.RECORD or not shape.holds_records:
        return True
    return len(shape.values) == 1 if shape.kind is Kind.UNION else shape.cls in (list, tuple, dict)


def _can_be_sent(scalar: Shape) -> bool:
    if not isinstance(scalar.cls, type):  # a `Literal`, `Never` or the like, or a name that is not defined
        return not isinstance(scalar.cls, NameError | str | ForwardRef)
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
    """The options, with `list[A] | set[B]` as `list[A | B]`, since a result need not show which it is."""
    merged: dict[Any, Shape] = {}
    for option in shape.options:
        group = {Kind.ARRAY: list, Kind.TUPLE: list, Kind.MAPPING: dict}.get(option.kind, option.cls)
        if (other := merged.get(group)) and option.kind is not Kind.SCALAR:
            ours, theirs = other.arguments, option.arguments
            is_alike = option.kind is other.kind and len(ours) == len(theirs)
            if is_alike and ours:
                cls: Any = tuple if option.kind is Kind.TUPLE else group
                option = shape.related(cls[tuple(map(union, zip(ours, theirs, strict=True)))])
            elif group is list:
                option = shape.related(group[union([*ours, *theirs])])
            elif not is_alike:
                raise TypeError(f"a result cannot show whether it is a {other.bare} or a {option.bare}")
        merged[group] = option
    return list(merged.values())
