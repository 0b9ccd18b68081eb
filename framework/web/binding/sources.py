"""Names that the gateway and jobs still import from here."""

from collections.abc import Collection
from typing import Any

from framework.typed.text import TextField
from framework.web.binding import parameters

invalid, missing, parameter_field = parameters.invalid, parameters._missing, parameters.parameter_field  # noqa: SLF001


def read_fields(fields: Collection[TextField], noun: str, given: Any, values: dict[str, Any]) -> None:
    parameters.fields_reader(fields, noun)(given, values)
