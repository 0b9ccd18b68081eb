"""Reading parameters from named pieces of text: the path, the query, headers, cookies or a form."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from framework.http.errors import HTTPException
from framework.http.mappings import MultiDict
from framework.http.request import Request
from framework.http.url import parse_query
from framework.typed.core_schemas import ModelError
from framework.typed.models import config_of, uses_pydantic
from framework.typed.text import TextField, text_fields
from framework.web.binding.signatures import REQUIRED, Parameter, naming

Values = dict[str, Any]
Read = Callable[[Request, Values], None]  # it puts the arguments that it finds into the dict


def read_fields(fields: Iterable[TextField], noun: str, found: Mapping[str, Any], values: Values) -> None:
    """Puts each field's value into `values`. `found` has a text or a list of texts for each key."""
    for field in fields:
        text = found.get(field.key)
        if type(text) is list and not field.many:
            text = text[-1]
        if text or (text is not None and field.takes_blank):
            try:
                values[field.name] = field.parse(text)
            except ValueError as error:
                raise invalid(noun, field.key, error) from None
        elif text is not None and field.blank_is_none:
            values[field.name] = None
        elif field.required:
            raise missing(noun, field.key)


def invalid(noun: str, key: str, cause: object) -> HTTPException:
    return HTTPException(422, f"The {noun} {key!r:.80} is invalid: {cause}")


def missing(noun: str, key: str) -> HTTPException:
    return HTTPException(422, f"The {noun} {key!r} is required.")


def model_refusal(error: Exception, noun: str, names: Mapping[str, tuple[str, str]]) -> HTTPException:
    """The 422 for a class that refused its fields. `names` gives each field's noun and key, by its name."""
    problems = error.problems if isinstance(error, ModelError) else []
    if not problems or not all(len(path) == 1 or (path and path[0] in names) for path, _, _ in problems):
        return HTTPException(422, f"The {noun}s are invalid: {error}")
    sentences = []
    for (name, *_), message, is_missing in problems:
        subject = names.get(str(name), (noun, str(name)))
        refusal = missing(*subject) if is_missing else invalid(*subject, message)
        sentences.append(refusal.detail.removesuffix(".") + ".")
    return HTTPException(422, " ".join(sentences))


def parameter_field(parameter: Parameter) -> TextField:
    """For a parameter that is one value, or a list of them. Its `parse` also validates."""
    shape = parameter.adapter.shape
    with naming(parameter.name):
        field = TextField(shape, parameter.marker.source, parameter.name, parameter.key)
        # A model validates its own fields, and its validators must not run twice.
        is_left_to_model = parameter.in_model and uses_pydantic(shape)
        if shape.annotation not in (str, int, float, bool) and not is_left_to_model:
            parse, check = field.parse, parameter.adapter.read_parsed_text
            field.parse = lambda text: check(parse(text))
    field.required = parameter.default is REQUIRED
    return field


class ClassOfValues:
    """A parameter that is a class, whose fields all come from one source.

    The class is also handed every value that no other parameter takes, so that its own rules decide about
    aliases and unknown names. Its fields are looked at only to learn which of them take lists or blanks.
    """

    def __init__(self, parameter: Parameter) -> None:
        self._parameter, marker, records = parameter, parameter.marker, parameter.records
        with naming(parameter.name):
            self._convert = parameter.adapter.read_parsed_text
            by_record = [list(text_fields(each, marker.source, marker.key_for)) for each in records]
        self.fields = [field for fields in by_record for field in fields]
        for field in self.fields:
            field.required &= len(records) == 1
        # The classes of a union may parse one name in different ways, so each class's way is tried.
        self._readings = [{field.key: field for field in [*self.fields, *own]}.values() for own in by_record]
        self._names = {field.name: (marker.noun, field.key) for field in self.fields}
        self.uses_unknown_names = any(
            each.struct_options.get("forbid_unknown_fields")
            or config_of(each.cls).get("extra") in ("allow", "forbid")
            for each in records
        )

    def read(self, found: Mapping[str, Any], unclaimed: Values, values: Values) -> None:
        is_given = (unclaimed and self.uses_unknown_names) or any(field.key in found for field in self.fields)
        if not is_given and self._parameter.default is not REQUIRED:
            return
        # A header named x_token must not stand in for X-Token, which a proxy may have set or removed.
        others = {key: value for key, value in unclaimed.items() if key not in self._names}
        noun, refusals = self._parameter.marker.noun, []
        for fields in self._readings:
            try:
                read_fields(fields, noun, found, members := dict(others))
                values[self._parameter.name] = self._convert(members)
                return
            except HTTPException as refusal:
                refusals.append(refusal)
            except ValueError as error:
                refusals.append(model_refusal(error, noun, self._names))
        raise refusals[0]


class ParameterSource:
    """The parameters of one function that come from one source, such as the query.

    `claimed` is shared by a handler and its dependencies, and gathers the keys that any of them takes.
    """

    def __init__(self, parameters: list[Parameter], claimed: set[str]) -> None:
        self._noun, self._source = parameters[0].marker.noun, parameters[0].marker.source
        self._fields = [parameter_field(each) for each in parameters if not each.records]
        self._classes = [ClassOfValues(each) for each in parameters if each.records]
        every = [*self._fields, *(field for each in self._classes for field in each.fields)]
        self._keys = {field.key for field in every}
        self._lists = {field.key for field in every if field.many}
        self._claimed = claimed
        claimed.update(map(str.lower, self._keys) if self._source == "header" else self._keys)

    def reader(self) -> Read:
        """For any source but the form, which has to be awaited."""
        fields, noun = self._fields, self._noun
        if self._source == "path":
            return lambda request, values: read_fields(fields, noun, request.path_params, values)
        if self._source == "header":
            return self._read_headers
        if self._source == "cookie":
            return lambda request, values: self.read(MultiDict(request.cookies.items()), values)
        if self._classes or self._lists:
            return lambda request, values: self.read(request.query_params, values)

        def read_query(request: Request, values: Values) -> None:
            read_fields(fields, noun, dict(parse_query(request.head.target.partition("?")[2])), values)

        return read_query

    def read(self, given: MultiDict[Any], values: Values) -> None:
        found = {key: given.getlist(key) for key in self._keys if key in given}
        read_fields(self._fields, self._noun, found, values)
        if self._classes:
            self._read_classes(found, given, values)

    def _read_headers(self, request: Request, values: Values) -> None:
        headers, found = request.headers, {}
        for key in self._keys:
            value = (headers.split(key) or None) if key in self._lists else headers.get(key)
            if value is not None:
                found[key] = value
        read_fields(self._fields, self._noun, found, values)
        if self._classes:
            self._read_classes(found, MultiDict(headers.multi_items()), values)

    def _read_classes(self, found: Mapping[str, Any], given: MultiDict[Any], values: Values) -> None:
        unclaimed = {}
        for key in given:
            try:
                if key not in self._claimed:
                    unclaimed[key] = texts[0] if len(texts := given.getlist(key)) == 1 else texts
            except HTTPException:  # a form field that is not valid in its charset
                if any(each.uses_unknown_names for each in self._classes):
                    raise
        for each in self._classes:
            each.read(found, unclaimed, values)


def bearer_reader(parameter: Parameter) -> Read:
    """The refusals follow RFC 6750, section 3. They never repeat the token, which is a secret."""
    parse = parameter_field(parameter).parse

    def read(request: Request, values: Values) -> None:
        scheme, _, rest = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (token := rest.strip()):
            try:
                values[parameter.name] = parse(token)
            except ValueError:
                challenge = {"www-authenticate": 'Bearer error="invalid_token"'}
                raise HTTPException(401, "The bearer token is malformed.", challenge) from None
        elif parameter.default is REQUIRED:
            detail = "The request needs the header 'Authorization: Bearer <token>'."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    return read
