"""Writing a value as JSON with only the fields that its annotation declares, at any depth.

A *limiter* is a function from a value to the part of it that may be sent. Outside Pydantic's types, values
are not validated and none of the user's classes is instantiated, so no `__post_init__` runs a second time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from operator import is_
from types import NoneType
from typing import Any, ForwardRef, TypeVar

import msgspec
from msgspec import NODEFAULT, UNSET

from framework.typed import models
from framework.typed.core_schemas import Rebuilt
from framework.typed.encoding import SCALARS, encode, encode_json, pydantic_writer, simplifier
from framework.typed.shapes import Field, Kind, Shape, union
from framework.typed.unions import Member, find, members_for_result

Limiter = Callable[[Any], Any]


def json_writer(shape: Shape) -> Callable[[Any], bytes]:
    """Raises `TypeError` if the shape has a class in it whose fields cannot be known."""
    limit = _Limiters().of(shape)
    is_open = any(each.kind is Kind.ANY or isinstance(each.cls, ForwardRef) for each in shape.walk())
    write = encode_json if is_open else encode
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
        plan = [(field, [field.name, field.key], self.of(field.shape)) for field in record.fields]
        tag, is_array = record.struct_tag, record.struct_options["array_like"]
        omits_defaults = record.struct_options.get("omit_defaults") and not is_array
        # msgspec would leave out the default of an `init=False` field, so such a class is always copied.
        exact_class = None if record.has_server_fields else record.cls
        attributes = [field.name for field in record.fields]
        declared = (each for field in record.fields for each in field.shape.options)
        scalars = SCALARS | {each.cls for each in declared if self.of(each) is _scalar}

        def limit_record(value: Any) -> Any:
            if type(value) is exact_class:
                # An instance that holds only single values, or lists of them, has nothing to leave out.
                for name in attributes:
                    if type(found := getattr(value, name, UNSET)) not in scalars and not (
                        type(found) is list and scalars.issuperset(map(type, found))
                    ):
                        break
                else:
                    return value
            if value is None:
                return None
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
        by_kind = {each.kind: self.of(each) for each in options if each.cls is not NoneType}
        limit_array, limit_mapping = (
            by_kind.get(Kind.ARRAY, by_kind.get(Kind.TUPLE)),
            by_kind.get(Kind.MAPPING),
        )
        is_one_class = len(members) == len(shape.values) == 1

        def limit_union(value: Any) -> Any:
            for cls in type(value).__mro__:
                if cls in by_class:
                    return by_class[cls](value)
            if value is None or isinstance(value, str | bytes | int | float):
                return value
            if is_one_class:
                return by_kind[Kind.RECORD](value)  # its error names the field that is missing
            is_mapping = isinstance(value, Mapping)
            is_array = isinstance(value, Iterable) and not is_mapping and not models.is_model(type(value))
            if limit_array and is_array and not (members and hasattr(value, "_fields")):
                return limit_array(value)
            # A class whose fields are all optional would fit any dict.
            candidates = [
                each for each in members if not (limit_mapping and is_mapping) or each.claims(value)
            ]
            if fitting := members_for_result(candidates, value):
                for member in fitting[:-1]:
                    with suppress(ValueError):  # models may differ only in the types of their fields
                        return by_class[member.record.cls](value)
                return by_class[fitting[-1].record.cls](value)
            if limit_mapping and (is_mapping or (not members and hasattr(value, "keys"))):
                return limit_mapping(value)
            if Kind.ANY in by_kind or (Kind.SCALAR in by_kind and _is_scalar(value.__class__)):
                return value
            raise TypeError(f"This {type(value).__name__} fits no member of {shape.bare}.")

        return limit_union


class _Gatherers(_Limiters):
    """The limiters inside a type of Pydantic's. They return the same object if Pydantic can write it safely.

    Otherwise they copy the declared fields into dicts, by their Python names, for Pydantic to validate.
    `is_retry` is true after Pydantic has failed to write the value once.
    """

    def __init__(self, inside: list[Shape], is_retry: bool) -> None:
        super().__init__()
        self._is_retry, self._is_predictable = is_retry, all(map(_is_predictable, inside))
        # Pydantic writes a type variable as `Any`, whatever its bound, so a subclass would not be limited.
        self._is_exact = any(isinstance(each.annotation, TypeVar) and each.holds_records for each in inside)

    def _make(self, shape: Shape) -> Limiter:
        gather = self._by_kind(shape)
        is_container = shape.kind in (Kind.ARRAY, Kind.TUPLE, Kind.MAPPING)
        may_leak = is_container and any(each.kind in (Kind.RECORD, Kind.ANY) for each in shape.walk())

        def gather_items(value: Any) -> Any:
            if self._is_retry and isinstance(value, Iterator):  # the first attempt may have used it up
                raise TypeError(f"Make a list of the {type(value).__name__} in this result.")
            if not may_leak or type(value) in SCALARS:
                return gather(value)
            if not isinstance(value, shape.cls):
                return gather(dict(value) if shape.kind is Kind.MAPPING else list(value))
            if gather is _unlimited or not hasattr(value, "__len__"):  # looking would use an iterator up
                return value
            gathered = gather(value)
            items = (gathered.values(), value.values()) if type(gathered) is dict else (gathered, value)
            return value if all(map(is_, *items)) else gathered

        return gather_items if may_leak or self._is_retry else gather

    def _record(self, record: Shape) -> Limiter:
        cls: Any = dict if record.is_a(dict) else record.cls
        plan = [(field, models.names_of(record, field), self.of(field.shape)) for field in record.fields]
        nested = [(names, gather) for _, names, gather in plan if gather is not _unlimited]
        required = {field.name for field in record.fields if field.required}
        root_model = pydantic_writer(record) if models.is_root_model(record) else None
        # An instance is kept if it can be, so that its validators do not run a second time.
        keeps_instances = self._is_predictable or not self._is_retry

        def gather(value: Any) -> Any:
            if value is None:
                return None
            if cls is dict:
                is_kept = isinstance(value, dict) and required <= value.keys() and not self._is_exact
            else:
                is_kept = type(value) is cls or (isinstance(value, cls) and not self._is_exact)
            if root_model:
                gathered = plan[0][2](root := value.root if isinstance(value, cls) else value)
                is_kept = is_kept and keeps_instances and gathered is root
                return value if is_kept else _validated(root_model, gathered)
            changed = {}
            for names, gather_field in nested:
                found = getattr(value, names[0], UNSET) if type(value) is record.cls else find(value, names)
                if found is not UNSET and (new := gather_field(found)) is not found:
                    changed[names[0]] = new
            if is_kept and keeps_instances and not changed:
                return value
            gathered = dict(getattr(value, "__pydantic_extra__", None) or {})
            for field, names, _ in plan:
                found = find(value, names)
                # Pydantic does not validate a default, which may be one that its own type refuses.
                is_default = self._is_predictable and found is getattr(field.default, "default", UNSET)
                if found is not UNSET and not is_default:
                    gathered[field.name] = changed.get(field.name, found)
            return gathered

        return gather


def _pydantic_limiter(shape: Shape) -> Limiter:
    """Pydantic writes an instance of a subclass with only the declared class's fields.

    It cannot be trusted with anything else in the place of a class: it would send all of a dict, and only the
    loaded columns of a row. So from such a value the declared fields are gathered and validated first.
    """
    rebuilt, cls, inside = pydantic_writer(shape), shape.cls, list(shape.walk())
    for each in (*inside, *map(shape.related, rebuilt.classes)):
        if any(part.holds_records for part in each.filled_by_bases):
            raise TypeError(
                f"Pydantic ignores the type arguments of {each.name}'s bases, and would send every field. "
                f"Declare the inherited fields again in {each.name}, or make it a BaseModel"
            )
    # In a union, even a subclass's instance may fit no member. Pydantic would warn, and then send all of it.
    # What a computed field gives cannot be checked beforehand, so there too a warning must stop the result.
    is_safe = all(_is_predictable(each) and not models.has_computed_fields(each.cls) for each in inside)
    warnings = is_safe or "error"
    gather = _Gatherers(inside, is_retry=False).of(shape)
    gather_again = cache(lambda: _Gatherers(inside, is_retry=True).of(shape))  # most routes never need it
    # A model reads a row itself, with its aliases and validators, unless it would have to guess in a union.
    reads_rows = hasattr(cls, "model_fields") and not any(map(_is_untagged_union, inside))
    revalidates = models.config_of(cls).get("revalidate_instances") == "always"

    def limit(value: Any) -> Any:
        try:
            if reads_rows and value is not None and (revalidates or not isinstance(value, cls)):
                value = _validated(rebuilt, value)  # it raises at a row in the place of a dataclass
            if (gathered := gather(value)) is not value:
                value = _validated(rebuilt, gathered)
            return msgspec.Raw(rebuilt.serializer.to_json(value, by_alias=True, warnings=warnings))
        except ValueError:
            value = _validated(rebuilt, gather_again()(value))
            return msgspec.Raw(rebuilt.serializer.to_json(value, by_alias=True, warnings=warnings))

    return limit


def _validated(rebuilt: Rebuilt, value: Any) -> Any:
    return rebuilt.validator.validate_python(value, from_attributes=True, by_name=True)


def _is_predictable(shape: Shape) -> bool:
    """Whether Pydantic is sure to limit a value of this shape that has an instance in each class's place."""
    if shape.kind is Kind.RECORD or not shape.holds_records:
        return True
    return len(shape.values) == 1 if shape.kind is Kind.UNION else shape.cls in (list, tuple, dict)


def _is_untagged_union(shape: Shape) -> bool:
    options = [each for each in shape.values if each.kind is not Kind.SCALAR]
    return len(options) > 1 and shape.holds_records and not all(Member(each).tags for each in options)


def _can_be_sent(scalar: Shape) -> bool:
    if not isinstance(scalar.cls, type):  # a `Literal`, `Never` or the like, or a name that is not defined
        return not isinstance(scalar.cls, NameError | str | ForwardRef)
    return bool(simplifier(scalar.cls)) or scalar.is_known_to_msgspec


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
