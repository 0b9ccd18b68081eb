"""Pydantic: which shapes it reads and writes, and what their configuration says.

Pydantic is imported only once one of its types has been seen, so the program has imported it already.
"""

import sys
from collections.abc import Mapping
from typing import Any, is_typeddict

import msgspec

from framework.typed.shapes import Field, File, Shape


def is_model(cls: Any) -> bool:
    """Whether it is a model or a Pydantic dataclass."""
    return hasattr(cls, "__pydantic_validator__")


def has_computed_fields(cls: Any) -> bool:
    return is_model(cls) and bool(cls.__pydantic_decorators__.computed_fields)


def is_root_model(shape: Shape) -> bool:
    return getattr(shape.cls, "__pydantic_root_model__", False)


def is_pydantic_class(cls: Any) -> bool:
    """Whether it is a model, a type such as `AnyUrl`, or any other class that has rules for Pydantic."""
    marks = ("__pydantic_validator__", "__get_pydantic_core_schema__", "__pydantic_config__")
    return isinstance(cls, type) and not issubclass(cls, File) and any(hasattr(cls, each) for each in marks)


def is_field_info(note: Any) -> bool:
    return any(cls.__name__ == "FieldInfo" for cls in type(note).__mro__)


def field_infos(field: Field) -> list[Any]:
    """Each `pydantic.Field()` in a field's annotation or in the place of its default."""
    return list(filter(is_field_info, [*field.shape.notes, field.default]))


def config_of(cls: Any) -> Mapping[str, Any]:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


def input_paths(record: Shape, field: Field) -> list[list[Any]]:
    """Where in an object a field is looked for. A path has more than one step only for an `AliasPath`."""
    config = config_of(record.cls)
    aliases = [info.validation_alias for info in field_infos(field) if info.validation_alias]
    if not aliases and (generator := config.get("alias_generator")):  # a plain class has no `FieldInfo`
        generate = generator if callable(generator) else generator.validation_alias or generator.alias
        aliases = [generate(field.name)] if generate else []
    if not aliases or config.get("validate_by_alias") is False:
        return [[field.key]]
    paths = [getattr(each, "path", [each]) for each in getattr(aliases[-1], "choices", aliases[-1:])]
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*paths, [field.key]] if by_name else paths


def names_of(record: Shape, field: Field) -> list[str]:
    """A field's own name, and then the keys under which a client may send it."""
    return [field.name, *(path[0] for path in input_paths(record, field))]


def has_pydantic_rules(shape: Shape) -> bool:
    """Whether the shape itself, not counting its parts, says something that only Pydantic understands."""
    has_own = is_pydantic_class(shape.cls) or any(map(_is_rule, shape.notes))
    return has_own or any(map(field_infos, shape.fields))


def uses_pydantic(shape: Shape) -> bool:
    """Whether the shape is handed to Pydantic as a whole, as it is if it uses anything of Pydantic's.

    The exception is a container or a plain class that also holds something which Pydantic cannot handle, such
    as a Struct. That one stays with msgspec, and its parts are asked in turn.
    """
    if has_pydantic_rules(shape):
        if shape.is_a(msgspec.Struct):
            raise TypeError("msgspec would ignore Pydantic's rules in a Struct. Use a msgspec.Meta()")
        return True
    if not any(map(has_pydantic_rules, shape.walk())):
        return False
    return not any(map(_needs_msgspec, shape.walk(stop=has_pydantic_rules)))


def type_adapter(annotation: Any) -> Any:
    """Pydantic's `TypeAdapter`. Raises `TypeError` if Pydantic cannot handle the annotation."""
    try:
        import pydantic
    except ImportError:
        raise TypeError("only Pydantic applies the rules of annotated_types. Install it") from None
    if tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 13):
        raise TypeError(f"Pydantic {pydantic.VERSION} is too old. Install 2.13 or later")
    try:
        adapter = pydantic.TypeAdapter(annotation)
        adapter.rebuild()  # so that an undefined name is an error now, and not at the first request
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise TypeError(error.message.partition("\n")[0]) from None
    return adapter


def _is_rule(note: Any) -> bool:
    """Whether `Annotated` metadata is a constraint, a validator or the like, which only Pydantic applies."""
    if type(note).__name__ in ("Unit", "Doc", "DocInfo"):  # annotated_types has these only as documentation
        return False
    packages = {cls.__module__.partition(".")[0] for cls in type(note).__mro__}
    return bool(packages & {"pydantic", "annotated_types"}) or hasattr(note, "__get_pydantic_core_schema__")


def _needs_msgspec(shape: Shape) -> bool:
    return (
        shape.is_a(msgspec.Struct)
        or hasattr(shape.cls, "__attrs_attrs__")
        or bool(shape.metas or shape.filled_by_bases)
        or (sys.version_info < (3, 12) and is_typeddict(shape.cls))  # Pydantic refuses typing's own there
        # Each class in a union keeps its own library, so a model does not change how the others are read.
        or (len(shape.records) > 1 and not any(map(is_root_model, shape.records)))
    )
