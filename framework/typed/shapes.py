"""The shape of an annotation: a tree that says what kind of value it stands for, and what is inside it.

This is the only module that takes annotations apart. Reading, writing and schemas all work from shapes.
"""

import dataclasses
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from inspect import get_annotations
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import msgspec
from msgspec import NODEFAULT
from msgspec.inspect import CustomType, type_info

# Each of these stands for its last argument. `Mapped` is SQLAlchemy's, in rows that are dataclasses.
_WRAPPERS = ("Final", "Required", "NotRequired", "ReadOnly", "Mapped", "Awaitable", "Coroutine")


class Kind(Enum):
    ANY = auto()
    SCALAR = auto()  # anything that has no parts, including a class that we know nothing about
    ARRAY = auto()  # its one part is the item
    TUPLE = auto()  # it has a part for each position
    MAPPING = auto()  # its parts are the key and the value
    UNION = auto()  # its parts are the members
    RECORD = auto()  # a dataclass, Struct, TypedDict, NamedTuple, attrs class or Pydantic model


class File:
    """The base of `UploadFile`: a value that comes from a form and is passed on as it is."""

    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> dict[str, object]:
        """Lets a Pydantic model have a file as a field."""
        return {"type": "is-instance", "cls": cls}

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "string", "format": "binary"}


@dataclasses.dataclass(slots=True)
class Field:
    name: str
    key: str  # its name in JSON, unless Pydantic gives it an alias
    shape: "Shape"
    required: bool
    # It is `UNSET` for an optional field that is left out when missing, and a Pydantic class's `FieldInfo`.
    default: Any = NODEFAULT
    factory: Any = NODEFAULT
    init: bool = True  # False for a field that only the server may set


class Shape:
    """`bare` is the annotation without aliases or `Annotated`, whose metadata is in `notes`.

    Parts and fields are made on first use, and equal annotations within one tree share a shape. So the
    shape of a class that refers to itself is a graph with a cycle, which `walk` visits only once.
    """

    def __init__(self, annotation: Any, known: dict[object, "Shape"] | None = None) -> None:
        self.annotation = annotation
        self.bare, self.notes = _unwrap(annotation)
        self.cls: Any = get_origin(self.bare) or self.bare
        self.kind = self._kind()
        self._known = {} if known is None else known

    def is_a(self, base: Any) -> bool:
        return isinstance(self.cls, type) and issubclass(self.cls, base)

    @property
    def name(self) -> str:
        return getattr(self.cls, "__name__", str(self.cls))

    @property
    def is_made_from_text(self) -> bool:
        """Whether it is a path or an IP address. msgspec does not know these, and each is one string."""
        return self.is_a(PurePath) or getattr(self.cls, "__module__", "") == "ipaddress"

    @property
    def is_known_to_msgspec(self) -> bool:
        """For a scalar or a container, leaving aside its parts."""
        bare = self.bare if self.kind is Kind.SCALAR else self.cls
        if isinstance(bare, NameError):
            return False
        return bare is msgspec.UnsetType or not isinstance(type_info(bare), CustomType)

    @property
    def metas(self) -> list[msgspec.Meta]:
        return [note for note in self.notes if isinstance(note, msgspec.Meta)]

    @property
    def struct_options(self) -> dict[str, Any]:
        """The options of a Struct that decide how it looks in JSON. A NamedTuple is `array_like` too."""
        if not self.is_a(msgspec.Struct):
            return dict.fromkeys(("array_like", "forbid_unknown_fields"), self.is_a(tuple))
        names = ("tag", "tag_field", "array_like", "omit_defaults", "forbid_unknown_fields")
        return {name: getattr(self.cls.__struct_config__, name) for name in names}

    @property
    def struct_tag(self) -> dict[str, Any]:
        """The key and the value that a Struct with `tag=` has in JSON. It is empty for anything else."""
        options = self.struct_options
        return {options["tag_field"]: options["tag"]} if options.get("tag_field") else {}

    @cached_property
    def holds_records(self) -> bool:
        return any(each.kind is Kind.RECORD for each in self.walk())

    @property
    def has_server_fields(self) -> bool:
        """Whether it has a field that no client may set: an `init=False` one, or a private one of attrs."""
        is_private = (each.name.startswith("_") for each in getattr(self.cls, "__attrs_attrs__", ()))
        return any(is_private) or not all(field.init for field in self.fields)

    @cached_property
    def filled_by_bases(self) -> list["Shape"]:
        """The field types that a base's type arguments fill in. Pydantic misses them, except in a model."""
        if self.kind is not Kind.RECORD or hasattr(self.cls, "model_fields"):
            return []
        try:
            return [self.related(_hints(self.bare)[name]) for name in _filled_by_bases(self.cls)]
        except NameError:  # without its annotations, any argument of a base may be the type of a field
            bases = (base for each in self.cls.__mro__ for base in vars(each).get("__orig_bases__", ()))
            given = (argument for base in bases for argument in get_args(base))
            return [self.related(each) for each in given if not isinstance(each, TypeVar)]

    @property
    def choices(self) -> list[Any]:
        """The values of a `Literal` or an `Enum`, as JSON has them."""
        values = get_args(self.bare) if self.cls is Literal else self.cls if self.is_a(Enum) else ()
        return [each.value if isinstance(each, Enum) else each for each in values]

    @cached_property
    def options(self) -> list["Shape"]:
        """The members of a union, and of any union inside it. Any other shape is its own only option."""
        return [each for part in self.parts for each in part.options] if self.kind is Kind.UNION else [self]

    @property
    def values(self) -> list["Shape"]:
        """The options other than `None` and msgspec's `UNSET`."""
        return [each for each in self.options if each.cls not in (NoneType, msgspec.UnsetType)]

    @property
    def records(self) -> list["Shape"]:
        return [each for each in self.options if each.kind is Kind.RECORD]

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The annotations of its parts, or the type arguments of a generic class."""
        given = get_args(self.bare) if self.kind is Kind.RECORD else _arguments(self.bare)
        return (*given, Any, Any)[: {Kind.ARRAY: 1, Kind.MAPPING: 2}.get(self.kind, len(given))]

    @cached_property
    def parts(self) -> list["Shape"]:
        return [] if self.kind in (Kind.SCALAR, Kind.RECORD) else list(map(self.related, self.arguments))

    @cached_property
    def fields(self) -> list[Field]:
        if self.kind is not Kind.RECORD:
            return []
        shared = self.related(self.bare)
        return list(self._read_fields()) if shared is self else shared.fields

    def walk(self, stop: Callable[["Shape"], bool] | None = None) -> Iterator["Shape"]:
        """This shape and all that are inside it, but not those for which `stop` is true, or their parts."""
        pending, seen = [self], set()
        for shape in pending:
            if shape not in seen and not (stop and stop(shape)):
                seen.add(shape)
                yield shape
                pending += [*shape.parts, *(field.shape for field in shape.fields)]

    def related(self, annotation: Any) -> "Shape":
        """The shape of another annotation in the same tree."""
        key: object = annotation, repr(annotation)  # `A | B` equals `B | A`, but their order can matter
        try:
            hash(key)
        except TypeError:  # `Annotated` metadata may be unhashable
            key = id(annotation)
        if key not in self._known:
            self._known[key] = Shape(annotation, self._known)
        return self._known[key]

    def unsupported(self) -> TypeError:
        if isinstance(self.cls, NameError):
            return TypeError(f"{self.cls}. Define or import it at the top level of the module")
        if isinstance(self.cls, str | ForwardRef):
            return TypeError(f"{self.cls!r} is only a name. Give the type itself, without quotes")
        return TypeError(f"{self.name} is not a dataclass, Struct, TypedDict or Pydantic model")

    def _kind(self) -> Kind:
        cls = self.cls
        if cls is Any or cls is object:
            return Kind.ANY
        if cls is Union or cls is UnionType:
            return Kind.UNION
        marks = ("__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__", "__required_keys__")
        if isinstance(cls, type) and any(hasattr(cls, mark) for mark in marks):
            return Kind.RECORD
        if self.is_a(msgspec.Struct) or (self.is_a(tuple) and hasattr(cls, "_fields")):
            return Kind.RECORD
        if self.is_a((str, bytes, bytearray, memoryview, Enum)) or self.is_made_from_text:
            return Kind.SCALAR
        if self.is_a((Mapping, ItemsView)):
            return Kind.MAPPING
        if cls is tuple and get_args(self.bare) and ... not in get_args(self.bare):
            return Kind.TUPLE
        # A NumPy array is iterable, but it is converted whole, so it counts as a scalar.
        return Kind.ARRAY if self.is_a(Iterable) and not hasattr(cls, "tolist") else Kind.SCALAR

    def _read_fields(self) -> Iterator[Field]:
        cls = self.cls
        if hasattr(cls, "__pydantic_fields__"):
            if not getattr(cls, "__pydantic_complete__", True) and hasattr(cls, "model_rebuild"):
                cls.model_rebuild(raise_errors=False)  # it names a class that was defined after it
            for name, info in cls.__pydantic_fields__.items():
                shape = self.related(annotated(info.annotation, info.metadata))
                yield Field(name, name, shape, info.is_required(), default=info)
            return
        unresolved: Any = Any
        try:
            hints = _hints(self.bare)
        except NameError as error:  # it is an error only if we, and not Pydantic, have to read the class
            hints, unresolved = {}, error

        def field(name: str, key: str, default: Any, factory: Any = NODEFAULT, init: bool = True) -> Field:
            default, factory = (
                NODEFAULT if each is dataclasses.MISSING else each for each in (default, factory)
            )
            required = default is NODEFAULT and factory is NODEFAULT
            return Field(
                name, key, self.related(hints.get(name, unresolved)), required, default, factory, init
            )

        if self.is_a(msgspec.Struct):
            for each in msgspec.structs.fields(cls):
                yield field(each.name, each.encode_name, each.default, each.default_factory)
        elif dataclasses.is_dataclass(cls):
            for one in dataclasses.fields(cls):
                yield field(one.name, one.name, one.default, one.default_factory, one.init)
        elif self.is_a(tuple):
            yield from (field(name, name, cls._field_defaults.get(name, NODEFAULT)) for name in cls._fields)
        elif hasattr(cls, "__attrs_attrs__"):
            for attribute in cls.__attrs_attrs__:
                if not attribute.name.startswith("_"):  # msgspec does not send these either
                    default = NODEFAULT if repr(attribute.default) == "NOTHING" else msgspec.UNSET
                    yield field(attribute.name, attribute.name, default, init=attribute.init)
        else:
            for name in cls.__annotations__:
                # `__required_keys__` does not see `Required` or `NotRequired` in a quoted annotation.
                qualifier = _qualifier(hints.get(name))
                required = qualifier == "Required" or (
                    qualifier != "NotRequired" and name in cls.__required_keys__
                )
                yield field(name, name, NODEFAULT if required else msgspec.UNSET)


def annotated(annotation: Any, notes: Iterable[Any]) -> Any:
    return Annotated[(annotation, *notes)] if (notes := tuple(notes)) else annotation


def union(annotations: Iterable[Any]) -> Any:
    first, *others = annotations
    return Union[(first, *others)] if others else first


def _unwrap(annotation: Any) -> tuple[Any, list[Any]]:
    """Takes off aliases, `NewType`, `Annotated` and the like. Gives what is left, and the metadata."""
    notes: list[Any] = []
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        alias = origin or annotation
        if origin is Annotated:
            annotation, notes = arguments[0], [*arguments[1:], *notes]
        elif type(alias).__name__ == "TypeAliasType":  # from typing_extensions before Python 3.12
            annotation = _substitute(alias.__value__, alias.__type_params__, arguments)
        elif getattr(origin, "__name__", None) in _WRAPPERS and arguments:
            annotation = arguments[-1]
        elif isinstance(annotation, TypeVar):
            annotation = annotation.__bound__ or union(annotation.__constraints__ or [Any])
        elif hasattr(annotation, "__supertype__"):
            annotation = annotation.__supertype__
        else:
            return NoneType if annotation is None else annotation, notes


def _arguments(container: Any) -> tuple[Any, ...]:
    """The types of what a container holds. `class Users(list[User])` has them on its base."""
    cls, arguments = get_origin(container) or container, get_args(container)
    for base in getattr(cls, "__orig_bases__", ()):
        if Shape(base).kind in (Kind.ARRAY, Kind.MAPPING):
            variables = getattr(cls, "__parameters__", _variables(base))
            return _arguments(_substitute(base, variables, arguments)) or arguments
    return arguments


def _hints(record: Any) -> dict[str, Any]:
    """The annotations of a class's fields, with type variables filled in from its arguments and its bases."""
    cls = get_origin(record) or record
    hints = get_type_hints(cls, include_extras=True) | _filled_by_bases(cls)
    if is_typeddict(cls) and "__orig_bases__" not in vars(cls) and any(map(_variables, hints.values())):
        raise TypeError(f"Python 3.11 forgets the bases of {cls.__name__}. Use typing_extensions.TypedDict")
    variables = getattr(cls, "__parameters__", ())
    return {name: _substitute(hint, variables, get_args(record)) for name, hint in hints.items()}


def _filled_by_bases(cls: type) -> dict[str, Any]:
    """The inherited annotations that a base's arguments change, as in `class Users(Page[User])`."""
    written, declarations, filled = get_type_hints(cls, include_extras=True), _declarations(cls), {}
    for base in reversed(vars(cls).get("__orig_bases__", cls.__bases__)):
        if isinstance(parent := get_origin(base) or base, type):
            inherited = _declarations(parent)
            for name, hint in _hints(base).items():
                if inherited[name] == declarations[name] and hint != written[name]:
                    filled[name] = hint
                    if _may_be_declared_again(cls, written[name], hint):
                        raise TypeError(
                            f"Python does not record whether {cls.__name__} declares {name!r} or inherits it "
                            f"with Any. Give {cls.__name__} a TypeVar that {parent.__name__} does not use"
                        )
    return filled


def _may_be_declared_again(cls: type, written: Any, inherited: Any) -> bool:
    """A TypedDict may repeat a base's `item: T` with its own `T`, if the base's `T` is `Any`."""
    own = tuple(each for each in _variables(written) if each in getattr(cls, "__parameters__", ()))
    return hasattr(cls, "__required_keys__") and inherited == _substitute(written, own, (Any,) * len(own))


def _declarations(cls: type) -> dict[str, Any]:
    """For each field, the class that declared it. A TypedDict does not say, so its annotation stands in."""
    if hasattr(cls, "__required_keys__"):
        return cls.__annotations__
    return {name: each for each in reversed(cls.__mro__) for name in get_annotations(each)}


def _qualifier(hint: Any) -> str | None:
    """The name of what is outermost in the annotation of a TypedDict's field, such as `NotRequired`."""
    name = getattr(get_origin(hint), "__name__", None)
    return _qualifier(get_args(hint)[0]) if name in ("Annotated", "ReadOnly") else name


def _substitute(hint: Any, variables: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    bound = dict(zip(variables, arguments, strict=False))
    if isinstance(hint, TypeVar):
        return bound.get(hint, hint)
    # `hint[...]` would not reach the variables of a Pydantic model inside it, so it is built again.
    origin, old = get_origin(hint) or hint, get_args(hint) or _variables(hint)
    if (new := tuple(_substitute(each, variables, arguments) for each in old)) == old:
        return hint
    return union(new) if origin is UnionType else origin[new if len(new) > 1 else new[0]]


def _variables(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, TypeVar):
        return (hint,)
    if get_origin(hint):
        return getattr(hint, "__parameters__", ())
    return tuple(getattr(hint, "__pydantic_generic_metadata__", {}).get("parameters", ()))
