"""Typed data: one `Adapter` for each annotation, which reads its values, writes them and describes them.

An annotation that uses anything of Pydantic's is Pydantic's in both directions. Any other is msgspec's.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from framework.typed.encoding import encode_json as encode_json
from framework.typed.reading import json_reader, text_converter
from framework.typed.shapes import Shape
from framework.typed.writing import json_writer


class Adapter:
    """Each function is made on first access, which raises `TypeError` if the annotation cannot be used so.

    Take the function when a handler is registered, so that the error comes then. `Schemas.of`
    gives the JSON Schema of the same annotation.
    """

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.shape = Shape(annotation)

    @cached_property
    def read_json(self) -> Callable[[bytes | str], Any]:
        """Raises `DecodeError` if it is not JSON, or its subclass `ValidationError` if it does not fit."""
        return json_reader(self.shape)

    @cached_property
    def read_parsed_text(self) -> Callable[[Any], Any]:
        """Takes what a `TextParser` gave, or a dict of such values for a class. Raises `ValidationError`."""
        return text_converter(self.shape)

    @cached_property
    def write_json(self) -> Callable[[Any], bytes]:
        """Gives the JSON of a value, with only the fields that the annotation declares."""
        return json_writer(self.shape)


@lru_cache(maxsize=1024)
def _adapter(kind: Any, spelling: str) -> Adapter:
    return Adapter(kind)  # `A | B` equals `B | A`, so only the spelling keeps them apart in the cache


def decode_json(data: bytes | str, kind: Any = Any) -> Any:
    """`Adapter(kind).read_json(data)`, for callers that learn the annotation only with the data."""
    return _adapter(kind, "" if isinstance(kind, type) else repr(kind)).read_json(data)
