"""JSON to and from typed values: msgspec's types, and Pydantic's in programs that use it.

Pydantic is imported only once one of its types has been seen, so the program has imported it already.
"""

from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any, get_args

import msgspec
from msgspec import DecodeError, ValidationError

_PYDANTIC_PACKAGES = ("pydantic", "annotated_types")
_MOST_PROBLEMS = 10


def decode_json(data: bytes | str, kind: Any = Any) -> Any:
    """Raises `DecodeError` if `data` is not JSON, or its subclass `ValidationError` if it is no `kind`."""
    if isinstance(data, bytes):
        data = data.removeprefix(BOM_UTF8)
    try:
        try:
            return _decoder(kind)(data)
        except ValidationError:
            msgspec.json.decode(data, type=msgspec.Raw)  # broken syntax further on is the greater fault
            raise
    except RecursionError:
        raise DecodeError("JSON is nested too deeply") from None
    except (DecodeError, UnicodeError):
        if isinstance(data, bytes):
            _check_utf8(data)
        raise


def converter(kind: Any) -> Callable[[Any], Any]:
    """A function that makes a `kind` of dicts, lists and scalars, or raises `ValidationError`."""
    if needs_pydantic(kind):
        return partial(_validate, adapter(kind).validate_python)
    return partial(msgspec.convert, type=kind, dec_hook=_decode_other)


def needs_pydantic(kind: Any) -> bool:
    """Whether an annotation names one of Pydantic's models, types or constraints."""
    if isinstance(kind, type):
        return hasattr(kind, "__get_pydantic_core_schema__") or hasattr(kind, "__pydantic_validator__")
    package = type(kind).__module__.partition(".")[0]
    return package in _PYDANTIC_PACKAGES or any(map(needs_pydantic, get_args(kind)))


@lru_cache(maxsize=1024)
def adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@lru_cache(maxsize=1024)
def _decoder(kind: Any) -> Callable[[bytes | str], Any]:
    if needs_pydantic(kind):
        return partial(_validate, adapter(kind).validate_json)
    return msgspec.json.Decoder(kind, dec_hook=_decode_other).decode


def _validate(validate: Callable[[Any], Any], value: Any) -> Any:
    """Words Pydantic's errors as msgspec does its own. They leave out the input, which may be a secret."""
    import pydantic

    try:
        return validate(value)
    except pydantic.ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:_MOST_PROBLEMS]
    if problems[0]["type"] == "json_invalid":
        raise DecodeError(problems[0]["msg"].removeprefix("Invalid JSON: "))
    raise ValidationError("; ".join(problem["msg"] + _location(problem["loc"]) for problem in problems))


def _location(steps: tuple[int | str, ...]) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return path and f" - at `${path}`"


def _check_utf8(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise DecodeError(f"JSON must be encoded as UTF-8, and byte {error.start} is not") from None


def _decode_other(kind: Any, value: Any) -> Any:
    """Whatever is returned, msgspec checks that it is a `kind`."""
    try:
        return converter(kind)(value) if needs_pydantic(kind) else value
    except ValidationError as error:
        raise ValueError(f"({error})") from None  # to which msgspec adds where the model is


def _encode_other(value: Any) -> Any:
    kind: Any = type(value)
    if needs_pydantic(kind):
        return msgspec.Raw(adapter(kind).dump_json(value, by_alias=True))
    advice = "Make a dict, dataclass or Struct of it."
    if isinstance(value, Awaitable | Exception):
        advice = "An await is missing." if isinstance(value, Awaitable) else "Raise it instead."
    raise TypeError(f"This {kind.__name__} cannot be sent as JSON. {advice}")


encode_json = msgspec.json.Encoder(enc_hook=_encode_other).encode
