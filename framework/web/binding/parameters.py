"""A function's arguments from a request. Its signature is turned once into a plan for every request."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable
from copy import deepcopy
from operator import attrgetter
from typing import Any

from msgspec import DecodeError

from framework.http.bodies import read_json_body
from framework.http.errors import HTTPException
from framework.http.mappings import Headers, MultiDict
from framework.http.request import Request
from framework.http.url import parse_query
from framework.typed.core_schemas import ModelError, validator
from framework.typed.models import config_of, uses_pydantic
from framework.typed.shapes import Shape
from framework.typed.text import TextField, text_fields, unchanged
from framework.web.binding.signatures import REQUIRED, Parameter, Signature, naming

Values = dict[str, Any]
Read = Callable[[Any, Values], None]  # it takes a request or a form, and adds the arguments that it finds
Claimed = defaultdict[str, set[str]]  # by source, the keys that a handler or any of its dependencies takes

# Where each source's text is. A form has to be awaited first, so its readers are given the form itself.
_TEXTS: dict[str, Callable[[Any], Any]] = {
    "path": attrgetter("path_params"),
    "query": attrgetter("query_params"),
    "header": attrgetter("headers"),
    "cookie": lambda request: MultiDict(request.cookies.items()),
    "form": unchanged,
}


class Arguments:
    """Reads one function's arguments from a request, and adds the keys that it takes to `claimed`."""

    def __init__(self, signature: Signature, claimed: Claimed | None = None) -> None:
        claimed = defaultdict(set) if claimed is None else claimed
        self._requests = [name for name, cls in signature.given.items() if cls is Request]
        self._readers = head_readers(signature, claimed, ("path", "query", "header", "cookie"))
        self.needed = bool(self._requests or self._readers)
        self.read_body: Callable[[Request, Values], Awaitable[None]] | None = None
        form, bodies = signature.at("form"), signature.at("body")
        if bodies and len(both := [*bodies, *form]) > 1:
            raise both_need_the_body(both[0], both[1])
        if form:
            self._form_readers = _text_readers(form, "form", claimed["form"])
            self.read_body = self._read_form
        elif bodies:
            self._body = bodies[0]
            with naming(self._body.name):
                self._decode = None if self._body.is_raw else self._body.adapter.read_json
            self.read_body = self._read_whole

    def read(self, request: Request) -> Values:
        """The arguments that come from the head, which are checked before any of the body is read."""
        values: Values = dict.fromkeys(self._requests, request) if self._requests else {}
        for read in self._readers:
            read(request, values)
        return values

    async def _read_form(self, request: Request, values: Values) -> None:
        form = await request.form()
        for read in self._form_readers:
            read(form, values)

    async def _read_whole(self, request: Request, values: Values) -> None:
        decode = self._decode
        if body := await request.body():
            values[self._body.name] = read_json_body(request.head, body, decode) if decode else body
        elif self._body.default is REQUIRED:
            raise HTTPException(422, f"The request needs a {'JSON ' if decode else ''}body.")


def head_readers(signature: Signature, claimed: Claimed, sources: Iterable[str]) -> list[Read]:
    """Functions that fill in mutable defaults, then the bearer token, and then each of `sources`."""
    return [
        *(_default_reader(each) for each in signature.parameters if _has_mutable_default(each)),
        *map(_bearer_reader, signature.at("bearer")),
        *(read for each in sources for read in _text_readers(signature.at(each), each, claimed[each])),
    ]


def _has_mutable_default(parameter: Parameter) -> bool:
    """A model copies its defaults itself, and an unannotated one, as in `lambda seen=seen:`, is shared."""
    return not (
        parameter.in_model or parameter.adapter.annotation is str or isinstance(parameter.default, Hashable)
    )


def _default_reader(parameter: Parameter) -> Read:
    """Each request gets a copy, or what one handler added to `tags: list[str] = []` would reach the next."""
    return lambda request, values: values.update({parameter.name: deepcopy(parameter.default)})


def _bearer_reader(parameter: Parameter) -> Read:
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


def _text_readers(parameters: list[Parameter], source: str, claimed: set[str]) -> list[Read]:
    """For the parameters of one function that come from one source, such as the query."""
    fields = [parameter_field(each) for each in parameters if not each.value_classes]
    readers = [_class_reader(each, claimed) for each in parameters if each.value_classes]
    claimed.update(field.key.lower() if source == "header" else field.key for field in fields)
    texts = (
        _last_in_query if source == "query" and not any(field.many for field in fields) else _TEXTS[source]
    )
    return [fields_reader(fields, parameters[0].marker.noun, texts), *readers] if fields else readers


def _last_in_query(request: Request) -> dict[str, str]:
    """This is cheaper than `request.query_params`, which keeps every value of a repeated name."""
    return dict(parse_query(request.head.target.partition("?")[2]))


def fields_reader(fields: Collection[TextField], noun: str, texts: Callable[[Any], Any] = unchanged) -> Read:
    """`texts` gives the mapping in which the fields are looked up, from what the reader is called with."""

    def read(incoming: Any, values: Values) -> None:
        given = texts(incoming)
        for field in fields:
            if field.many:
                text = (given.split if type(given) is Headers else given.getlist)(field.key) or None
            else:
                text = given.get(field.key)
            if text or (text is not None and field.takes_blank):
                try:
                    values[field.name] = field.parse(text)
                except ValueError as error:
                    raise invalid(noun, field.key, error) from None
            elif text is not None and field.blank_is_none:
                values[field.name] = None
            elif field.required:
                raise _missing(noun, field.key)

    return read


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


def _class_reader(parameter: Parameter, claimed: set[str]) -> Read:
    """For a parameter that is a class, whose fields all come from one source.

    The class is also handed every value that no other parameter takes, so that its own rules decide about
    aliases and unknown names. Its fields are looked at only to learn which of them take lists or blanks.
    """
    marker, classes = parameter.marker, parameter.value_classes
    with naming(parameter.name):
        convert = parameter.adapter.read_parsed_text
        by_class = [list(text_fields(each, marker.source, marker.key_for)) for each in classes]
    fields = [field for own in by_class for field in own]
    for field in fields:
        field.required &= len(classes) == 1
        claimed.add(field.key.lower() if marker.source == "header" else field.key)
    # The classes of a union may parse one name in different ways, so each class's way is tried.
    readers = [
        fields_reader({each.key: each for each in fields + own}.values(), marker.noun) for own in by_class
    ]
    names = {field.name: (marker.noun, field.key) for field in fields}
    uses_unknown_names = any(
        each.struct_options.get("forbid_unknown_fields")
        or config_of(each.cls).get("extra") in ("allow", "forbid")
        for each in classes
    )

    def read(incoming: Any, values: Values) -> None:
        given, others = _TEXTS[marker.source](incoming), {}
        every = MultiDict(given.multi_items()) if type(given) is Headers else given
        # A header named x_token must not stand in for X-Token, which a proxy may have set or removed.
        for key in (key for key in every if key not in claimed and key not in names):
            try:
                others[key] = texts[0] if len(texts := every.getlist(key)) == 1 else texts
            except HTTPException:  # a form field that is not valid in its charset
                if uses_unknown_names:
                    raise
        is_given = (others and uses_unknown_names) or any(field.key in given for field in fields)
        if not is_given and parameter.default is not REQUIRED:
            return
        refusals = []
        for read_fields in readers:
            try:
                read_fields(given, members := dict(others))
                values[parameter.name] = convert(members)
                return
            except HTTPException as refusal:
                refusals.append(refusal)
            except ValueError as error:
                refusals.append(_model_refusal(error, marker.noun, names))
        raise refusals[0]

    return read


def json_reader(parameter: Parameter) -> Read:
    """For an argument of a gateway's call or of a job. The reader takes each argument's JSON, by its key."""
    with naming(parameter.name):
        key, decode = parameter.key, parameter.adapter.read_json

    def read(arguments: Any, values: Values) -> None:
        if key in arguments:
            try:
                values[parameter.name] = decode(bytes(arguments[key]))
            except DecodeError as error:
                raise invalid("argument", key, error) from None
        elif parameter.default is REQUIRED:
            raise _missing("argument", key)

    return read


def model_factory(signature: Signature) -> Callable[..., Any]:
    """For a Pydantic model that is a dependency. What the model refuses is the client's mistake."""
    make = validator(Shape(signature.function), is_json=False, by_name=True)
    names = {each.name: (each.marker.noun, each.key) for each in signature.parameters}

    def call(**values: Any) -> Any:
        try:
            return make(values)
        except ModelError as error:
            raise _model_refusal(error, "parameter", names) from None

    return call


def invalid(noun: str, key: str, cause: object) -> HTTPException:
    return HTTPException(422, f"The {noun} {key!r:.80} is invalid: {cause}")


def _missing(noun: str, key: str) -> HTTPException:
    return HTTPException(422, f"The {noun} {key!r} is required.")


def _model_refusal(error: Exception, noun: str, names: dict[str, tuple[str, str]]) -> HTTPException:
    """The 422 for a class that refused its fields. `names` gives each field's noun and key, by its name."""
    problems = error.problems if isinstance(error, ModelError) else []
    if not problems or not all(len(path) == 1 or (path and path[0] in names) for path, _, _ in problems):
        return HTTPException(422, f"The {noun}s are invalid: {error}")
    sentences = []
    for (name, *_), message, is_missing in problems:
        subject = names.get(str(name), (noun, str(name)))
        refusal = _missing(*subject) if is_missing else invalid(*subject, message)
        sentences.append(refusal.detail.removesuffix(".") + ".")
    return HTTPException(422, " ".join(sentences))


def both_need_the_body(first: Parameter, second: Parameter) -> TypeError:
    return TypeError(
        f"{first.name!r} and {second.name!r} both need the body. "
        "Put them in one class, or mark each as Form() or Query()"
    )
