"""A class whose fields all come from the query, a form, the headers or the cookies.

The class is handed every value that no other parameter takes, so that its own rules decide about aliases,
unknown names and what is missing. Its fields are looked at only to learn which of them take lists or blanks.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from framework.http.errors import HTTPException
from framework.typed.annotations import Contents
from framework.typed.decoding import converter
from framework.typed.models import ModelError, config_of, is_field_info, needs_pydantic, notes_with_rules
from framework.typed.records import class_of, hints_of, members_of
from framework.web.binding.fields import Field, invalid, missing, pydantic_style, read_fields, text_field
from framework.web.binding.foreign import refuse_foreign
from framework.web.binding.markers import Marker
from framework.web.binding.shapes import records_in
from framework.web.binding.signatures import REQUIRED, Parameter


class Group:
    def __init__(self, parameter: Parameter) -> None:
        self._parameter = parameter
        self._noun = parameter.marker.noun
        self._convert = converter(parameter.kind)
        records = records_in(parameter.kind)
        describe = _model_fields if needs_pydantic(parameter.kind) else _plain_fields
        described = [list(describe(each, parameter.marker)) for each in records]
        self.fields = [field for fields in described for field in fields]
        for field in self.fields:
            field.required &= len(records) == 1
        # The classes of a union may take one name in different ways, so each class's way is tried.
        self._readings = [_preferring(fields, self.fields) for fields in described]
        self._keys = {field.name: field.key for field in self.fields}
        self._own = {field.key for field in self.fields}
        self._minds_unknown = any(_minds_unknown(class_of(each)) for each in records)

    def read(self, found: Mapping[str, Any], unclaimed: dict[str, Any], values: dict[str, Any]) -> None:
        is_given = (unclaimed and self._minds_unknown) or not self._own.isdisjoint(found)
        if is_given or self._parameter.default is REQUIRED:
            # A header named x_token must not stand in for X-Token, which a proxy may have set or removed.
            others = {key: value for key, value in unclaimed.items() if key not in self._keys}
            refusals = []
            for fields in self._readings:
                try:
                    read_fields(fields, self._noun, found, members := dict(others))
                    values[self._parameter.name] = self._convert(members)
                    return
                except HTTPException as refusal:
                    refusals.append(refusal)
                except ValueError as error:
                    refusals.append(self._refusal(error))
            raise refusals[0]

    def _refusal(self, error: ValueError) -> HTTPException:
        problems = error.problems if isinstance(error, ModelError) else []
        paths = [each.path for each in problems]
        if not paths or not all(len(path) == 1 or (path and path[0] in self._keys) for path in paths):
            return HTTPException(422, f"The {self._noun}s are invalid: {error}")
        sentences = []
        for (name, *_), message, is_missing in problems:
            key = self._keys.get(str(name), str(name))
            refusal = missing(self._noun, key) if is_missing else invalid(self._noun, key, message)
            sentences.append(refusal.detail.removesuffix(".") + ".")
        return HTTPException(422, " ".join(sentences))


def _preferring(own: list[Field], every: list[Field]) -> list[Field]:
    keys = {field.key for field in own}
    return [*own, *(field for field in every if field.key not in keys)]


def _plain_fields(record: Any, marker: Marker) -> Iterator[Field]:
    hints = hints_of(record)
    for member in members_of(class_of(record)) or ():
        key = marker.key_for(member.key) if member.key == member.name else member.key
        field = text_field(member.key, key, hints.get(member.name, Any), marker, "exact")
        field.required = member.required
        yield field


def _model_fields(record: Any, marker: Marker) -> Iterator[Field]:
    """One field for each name under which Pydantic looks for a member."""
    cls = class_of(record)
    config, decorators = config_of(cls), getattr(cls, "__pydantic_decorators__", None)
    validators = [each.info for each in decorators.field_validators.values()] if decorators else []
    read_by_validator = {name for each in validators if each.mode != "after" for name in each.fields}
    for name, kind, notes in _declarations(record):
        contents = Contents(kind, fields=False)
        refuse_foreign(contents.classes)
        style = pydantic_style([*contents.notes, *notes], config.get("strict", False))
        if read_by_validator & {name, "*"}:
            style = "raw"
        for path in _paths(name, notes_with_rules([*contents.notes, *notes]), config):
            key = marker.key_for(name) if path[0] == name else path[0]
            if len(path) > 1:  # an AliasPath, which picks from the values of a repeated name
                yield text_field(path[0], key, list[Any], marker, "raw")
                continue
            try:
                yield text_field(path[0], key, kind, marker, style)
            except TypeError:  # text cannot fill it, but a default or the model's own validator may
                if not (_rewrites_input(cls) or any(is_field_info(n) and not n.is_required() for n in notes)):
                    raise


def _declarations(record: Any) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each member's name, its annotation, and what stands in the place of its default."""
    cls = class_of(record)
    if hasattr(cls, "__pydantic_fields__"):
        for name, info in cls.__pydantic_fields__.items():
            yield name, Annotated[(info.annotation, None, *info.metadata)], [info]
    else:
        hints = hints_of(record)
        yield from ((each.name, hints[each.name], [each.default]) for each in members_of(cls) or ())


def _paths(name: str, notes: list[Any], config: Mapping[str, Any]) -> list[list[Any]]:
    aliases = [alias for note in notes if is_field_info(note) and (alias := note.validation_alias)]
    if not aliases or config.get("validate_by_alias") is False:
        return [[name]]
    paths = [getattr(each, "path", [each]) for each in getattr(aliases[-1], "choices", aliases[-1:])]
    return [*paths, [name]] if config.get("validate_by_name") or config.get("populate_by_name") else paths


def _rewrites_input(cls: Any) -> bool:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    return bool(
        decorators and any(each.info.mode != "after" for each in decorators.model_validators.values())
    )


def _minds_unknown(cls: Any) -> bool:
    struct_forbids = getattr(getattr(cls, "__struct_config__", None), "forbid_unknown_fields", False)
    return struct_forbids or config_of(cls).get("extra") in ("allow", "forbid")
