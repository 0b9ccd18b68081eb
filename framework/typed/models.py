"""Pydantic: which annotations are its to validate, and its errors in our words.

Pydantic is imported only once one of its types has been seen, so the program has imported it already.
"""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from framework.http.uploads import UploadFile
from framework.typed.annotations import Contents

_MOST_PROBLEMS = 10


class Problem(NamedTuple):
    path: tuple[int | str, ...]
    message: str
    is_missing: bool


class ModelError(msgspec.ValidationError):
    """What Pydantic found wrong, worded as msgspec words its own errors."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("; ".join(each.message + _location(each.path) for each in problems))
        self.problems = problems


def is_pydantic_class(cls: Any) -> bool:
    """A model, or a type such as `AnyUrl`. `UploadFile` only lets models hold it."""
    return cls is not UploadFile and (hasattr(cls, "__get_pydantic_core_schema__") or is_model(cls))


def is_model(cls: Any) -> bool:
    """A model, or one of Pydantic's dataclasses."""
    return hasattr(cls, "__pydantic_validator__")


def is_pydantic_rule(note: Any) -> bool:
    """Whether `Annotated` metadata is a constraint, a validator or the like, which only Pydantic applies."""
    if type(note).__name__ in ("Unit", "Doc", "DocInfo"):  # annotated_types has these for readers alone
        return False
    packages = {cls.__module__.partition(".")[0] for cls in type(note).__mro__}
    return bool(packages & {"pydantic", "annotated_types"}) or hasattr(note, "__get_pydantic_core_schema__")


def notes_with_rules(notes: list[Any]) -> list[Any]:
    """The notes, each `pydantic.Field()` followed by the rules that it holds."""
    return [each for note in notes for each in (note, *(note.metadata if is_field_info(note) else ()))]


def notes_in_models(classes: list[type]) -> list[Any]:
    """The metadata and defaults of the fields of the models among `classes`, at any depth."""
    notes, pending = [], list(classes)
    for cls in pending:
        for info in getattr(cls, "__pydantic_fields__", {}).values():
            inside = Contents(info.annotation)
            notes += [
                *info.metadata,
                info.default,
                *(each for each in inside.notes if not is_field_info(each)),
            ]
            pending += [each for each in inside.classes if each not in pending]
    return notes


def is_field_info(note: Any) -> bool:
    return any(cls.__name__ == "FieldInfo" for cls in type(note).__mro__)


def config_of(cls: Any) -> Mapping[str, Any]:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


def needs_pydantic(kind: Any) -> bool:
    """Whether Pydantic validates a `kind`. If not, msgspec does, and hands Pydantic the models within it.

    Each library ignores the other's constraints, so a `kind` that has both raises `TypeError`.
    """
    contents = Contents(kind)
    has_structs = any(issubclass(cls, msgspec.Struct) for cls in contents.classes)
    if not (any(map(is_pydantic_rule, contents.notes)) or any(map(_is_configured, contents.classes))):
        if has_structs or not any(map(is_pydantic_class, contents.classes)):
            return False
        if not any(map(is_pydantic_class, Contents(kind, fields=False).classes)) and _suits_msgspec(kind):
            return False
    if has_structs:
        raise TypeError("msgspec would ignore Pydantic's rules in a Struct. Give them in a msgspec.Meta()")
    if any(isinstance(note, msgspec.Meta) for note in contents.notes):
        raise TypeError("Pydantic would ignore these constraints. Give them in a pydantic.Field()")
    return True


def adapter(kind: Any) -> Any:
    """Pydantic's `TypeAdapter`. Raises `TypeError` if it cannot validate a `kind`."""
    try:
        import pydantic
    except ImportError:
        raise TypeError("only Pydantic applies the rules of annotated_types. Install it") from None
    if tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 11):
        raise TypeError(f"Pydantic {pydantic.VERSION} is too old. Install 2.11 or later")
    try:
        made = pydantic.TypeAdapter(kind)
        made.rebuild()  # a name that is still undefined is an error now, not at the first request
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise TypeError(error.message.partition("\n")[0]) from None
    return made


class_adapter = lru_cache(maxsize=1024)(adapter)


def validator(validate: Callable[..., Any], **options: Any) -> Callable[[Any], Any]:
    """`validate`, raising msgspec's errors in place of Pydantic's."""
    from pydantic import ValidationError

    def checked(value: Any) -> Any:
        try:
            return validate(value, **options)
        except ValidationError as error:
            raise translated(error) from None

    return checked


def translated(error: Any) -> msgspec.DecodeError:
    """The input is left out, since it may be a secret."""
    problems = error.errors(include_url=False, include_input=False, include_context=False)[:_MOST_PROBLEMS]
    if problems[0]["type"] == "json_invalid" and not problems[0]["loc"]:
        return msgspec.DecodeError(problems[0]["msg"].removeprefix("Invalid JSON: "))
    return ModelError([Problem(each["loc"], each["msg"], each["type"] == "missing") for each in problems])


def _location(steps: tuple[int | str, ...]) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.80}" for step in steps)
    return path and f" - at `${path}`"


def _is_configured(cls: type) -> bool:
    """Whether a class that msgspec would read as a plain one carries Pydantic's rules."""
    return hasattr(cls, "__pydantic_config__") or (is_dataclass(cls) and is_pydantic_class(cls))


def _suits_msgspec(kind: Any) -> bool:
    try:
        msgspec.json.Decoder(kind)
    except TypeError:  # such as a union of models
        return False
    return True
