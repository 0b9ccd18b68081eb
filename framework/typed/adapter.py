"""One adapter for each annotation, which reads and writes its values."""

from functools import cached_property
from typing import Any

from framework.typed.decoding import Decode, decoder
from framework.typed.encoding import encode_json
from framework.typed.output import limiter


class Adapter:
    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._limit = limiter(annotation)

    @cached_property
    def read_json(self) -> Decode:
        return decoder(self.annotation)

    def write_json(self, value: Any) -> bytes:
        """The JSON of `value`, with only the fields that the annotation declares."""
        return encode_json(self._limit(value) if self._limit else value)
