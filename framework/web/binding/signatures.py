"""What the signature of a handler or a dependency asks for, and from which part of the request.

A `Shape` is an annotation that has been taken apart. Its *options* are the members of its union, and its
*notes* are its `Annotated` metadata. A note is either a *marker*, such as `Query()`, which says where the
value comes from, or a *rule*, such as `Field(gt=0)`, which constrains it. A *record* is a class with fields,
such as a dataclass.
"""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import InitVar, dataclass, is_dataclass
from functools import partial
from types import NoneType, SimpleNamespace
from typing import Any, get_type_hints

from framework.http.request import Request
from framework.http.responses import Response
from framework.typed import Adapter
from framework.typed.models import is_field_info, is_model
from framework.typed.shapes import File, Kind, Shape, annotated, union
from framework.typed.text import is_structured, value_options
from framework.web.binding.markers import (
    Body,
    Dependency,
    Form,
    Marker,
    Path,
    Query,
    is_marker_class,
    refuse_fastapi,
)
from framework.web.functions import layers_of
from framework.web.tasks import BackgroundTasks
from framework.websocket.websocket import WebSocket

REQUIRED: Any = inspect.Parameter.empty
# A parameter annotated with one of these classes is given the framework's own object, and nothing is parsed.
GIVEN = (Request, Response, WebSocket, BackgroundTasks)


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    marker: Marker
    adapter: Adapter  # of the annotation, with the marker's constraints in place of the marker
    default: Any
    in_model: bool = False  # whether it is a field of a Pydantic class, which will apply its rules itself

    @property
    def key(self) -> str:
        """What clients call it."""
        return self.marker.alias or self.marker.key_for(self.name)

    @property
    def is_raw(self) -> bool:
        """For a body, whether it is taken as bytes and not as JSON."""
        return self.adapter.shape.options[0].bare is bytes

    @property
    def value_classes(self) -> list[Shape]:
        """The classes whose fields are each read from a query parameter, form field, header or cookie.

        For `Annotated[Search, Query()]` that is `Search`, and a union may give several. The list is empty for
        a parameter that is read as one value.
        """
        options = [each for each in value_options(self.adapter.shape) if each.cls is not NoneType]
        if self.marker.source not in ("query", "form", "header", "cookie"):
            return []
        is_object = (
            each.kind is Kind.RECORD and is_structured(each) and not each.is_a(tuple) for each in options
        )
        return options if all(is_object) else []


class Signature:
    """Raises `TypeError`, naming the parameter, if `call` could never be called.

    A parameter that has no marker and is not in the path gets the marker `unmarked`, or one that suits its
    type.
    """

    def __init__(
        self,
        call: Callable[..., Any],
        path_names: Collection[str],
        given: Collection[type] = GIVEN,
        unmarked: Marker | None = None,
    ) -> None:
        refuse_fastapi(layers := list(layers_of(call)))
        if not callable(call):
            raise TypeError("a handler is a function, or an object with a __call__ method")
        self.function = layers[-1]  # the function or class that has the annotations
        bound = {name for each in layers if isinstance(each, partial) for name in each.keywords}
        self.parameters: list[Parameter] = []
        self.dependencies: dict[str, Dependency] = {}
        self.given: dict[str, type] = {}
        self.optional: set[str] = set()
        self._path_names, self._givable, self._unmarked = path_names, given, unmarked
        self._is_model = is_model(call)
        try:
            declared = inspect.signature(call).parameters
        except NameError as error:  # from Python 3.14, which evaluates annotations only now
            raise _undefined(error) from None
        except ValueError:
            raise TypeError("it has no signature to read. Call it from a function of your own") from None
        for name, each in declared.items():
            if each.kind is each.VAR_KEYWORD and isinstance(self.function, type):
                continue  # a class may take `**kwargs`, as a Pydantic model that allows extra fields does
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"it is called by keyword, so it cannot take {each}")
            if name not in bound:  # what a partial has fixed is not for clients to change
                with naming(name):
                    self._add(name, self._annotation(each), each.default)

    @property
    def return_shape(self) -> Shape:
        """The shape of the return annotation.

        It is evaluated only on demand, because a dependency's return annotation may use a name that is
        imported only for type checkers.
        """
        return Shape(_hint(self.function, "return", Any))

    @property
    def json_result(self) -> Any:
        """The annotation of a result that is sent as JSON, which leaves out any `Response`."""
        result = self.return_shape
        refuse_fastapi(each.cls for each in result.options)
        others = [each.annotation for each in result.options if not each.is_a(Response)]
        return result.annotation if len(others) == len(result.options) else union(others or [Any])

    def at(self, source: str) -> list[Parameter]:
        return [each for each in self.parameters if each.marker.source == source]

    def _annotation(self, parameter: inspect.Parameter) -> Any:
        """A dependency's result is not checked, so its type may be imported only for type checkers."""
        try:
            return _hint(self.function, parameter.name, parameter.annotation)
        except TypeError:
            notes = [*_split(Shape(parameter.annotation))[1], parameter.default]
            if any(isinstance(each, Dependency) and each.dependency for each in notes):
                return parameter.annotation
            raise

    def _add(self, name: str, annotation: Any, default: Any) -> None:
        options, notes = _split(Shape(str if annotation is REQUIRED else annotation))
        refuse_fastapi([*notes, default])
        if isinstance(default := _instance(default), Marker):
            raise TypeError(f"write {name}: Annotated[type, {type(default).__name__}()] = default")
        markers = [_instance(each) for each in [*notes, default] if _is_marker(each)]
        if len(markers) > 1:
            raise TypeError("it can have only one marker. List further guards in the route's dependencies=")
        if default is not REQUIRED:
            self.optional.add(name)
        if markers and isinstance(markers[0], Dependency):
            self.dependencies[name] = _with_callable(markers[0], annotation)
        elif given := [each for each in options if each in self._givable]:
            if markers:
                raise TypeError(f"a {given[0].__name__} is handed over as it is, so it takes no marker")
            self.given[name] = given[0]
        elif annotation is REQUIRED and name in {"request", "ws", "websocket"} - set(self._path_names):
            raise TypeError(f"annotate it as {'Request' if name == 'request' else 'WebSocket'}, or as str")
        else:
            rules = [each for each in notes if not _is_marker(each)]
            self._add_input(name, options, rules, markers[0] if markers else None, default)

    def _add_input(
        self, name: str, options: list[Any], rules: list[Any], marker: Marker | None, default: Any
    ) -> None:
        adapter = Adapter(_constrain(options, [*rules, *(marker.constraints if marker else ())]))
        inner_notes = list(_notes_inside(adapter.shape))
        refuse_fastapi([*(each.cls for each in adapter.shape.walk()), *inner_notes])
        marker = marker or (Path() if name in self._path_names else self._unmarked or _infer(adapter.shape))
        _refuse_misplaced(inner_notes, marker)
        _refuse_field_settings(rules, default)
        parameter = Parameter(name, marker, adapter, default, self._is_model)
        if isinstance(marker, Path) and parameter.key not in self._path_names:
            raise TypeError(f"the path has no {{{parameter.key}}}")
        self.parameters.append(parameter)


def check_protocol(signature: Signature, is_websocket: bool) -> None:
    """Refuses what only the other kind of route can give."""
    if is_websocket:
        if bodies := signature.at("body") + signature.at("form"):
            raise TypeError(f"a WebSocket has no body for {bodies[0].name!r}. Use ws.receive_json(type)")
    elif any(cls is WebSocket and name not in signature.optional for name, cls in signature.given.items()):
        raise TypeError("it takes a WebSocket, so register it with @app.websocket")


@contextmanager
def naming(parameter: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, NameError) as error:
        raise TypeError(f"parameter {parameter!r}: {str(error).rstrip('.')}") from None


def _is_marker(note: object) -> bool:
    return isinstance(note, Marker | Dependency) or is_marker_class(note)


def _instance(note: Any) -> Any:
    """A marker that has no arguments may be written without its brackets."""
    return note() if is_marker_class(note) else note


def _with_callable(marker: Dependency, annotation: Any) -> Dependency:
    if marker.dependency:
        return marker
    cls = Shape(annotation).options[0].cls
    if annotation is REQUIRED or not isinstance(cls, type) or cls.__module__ in ("builtins", "typing"):
        raise TypeError("Depends() needs a function to call, or an annotation that is a class of yours")
    return Dependency(cls, use_cache=marker.use_cache, scope=marker.scope)


def _refuse_misplaced(inner_notes: list[Any], outer: Marker) -> None:
    """A marker inside a class or a list would be ignored, unless it only repeats the parameter's own."""
    for note in filter(_is_marker, inner_notes):
        marker = _instance(note)
        if type(marker) is not type(outer) or marker.alias or marker.constraints:
            raise TypeError(
                "a marker inside its type would be ignored. Put it on the parameter, "
                "or take the class with Depends(), which makes parameters of its fields"
            )


def _refuse_field_settings(rules: list[Any], default: Any) -> None:
    """What `pydantic.Field` and its like say about a name or a default holds only in a class."""
    if type(default).__name__ in ("FieldInfo", "Field", "Meta"):
        raise TypeError("its default would be the rules themselves. Write Annotated[type, rules] = default")
    for info in filter(is_field_info, rules):
        if info.validation_alias:
            raise TypeError("an alias in Field() would be ignored. Give it in a marker, as Query(alias=...)")
        if default is REQUIRED and not info.is_required():
            raise TypeError("a default in Field() would be ignored. Give it after an equals sign")


def _notes_inside(shape: Shape) -> Iterator[Any]:
    """All `Annotated` metadata at any depth, and the defaults of fields, where a marker may stand too."""
    for each in shape.walk():
        yield from each.notes
        defaults = [field.default for field in each.fields]
        # For a Pydantic model, `field.default` is a `FieldInfo`, which holds the actual default.
        yield from (default.default if is_model(each.cls) else default for default in defaults)


def _split(shape: Shape) -> tuple[list[Any], list[Any]]:
    """The members of a union, and the metadata that is on it or on the `X` of `X | None`."""
    if shape.kind is not Kind.UNION:
        return [shape.bare], shape.notes
    if len(others := [each for each in shape.parts if each.cls is not NoneType]) > 1:
        return [each.annotation for each in shape.parts], shape.notes
    options, notes = _split(others[0])
    return [*options, NoneType], [*notes, *shape.notes]


def _constrain(options: list[Any], rules: list[Any]) -> Any:
    """Puts the rules on the `X` of `X | None`, as msgspec takes none on a union."""
    kind = annotated(union([each for each in options if each is not NoneType] or options), rules)
    return union([kind, NoneType]) if NoneType in options else kind


def _infer(shape: Shape) -> Marker:
    """Files come from a form, what has a structure from the body, and the rest from the query."""
    for option in value_options(shape):
        is_list = option.kind is Kind.ARRAY and is_structured(option)
        values = value_options(option.parts[0]) if is_list else [option]
        if any(each.is_a(File) for each in values):
            return Form()
        takes_anything = is_list and values[0].kind is Kind.ANY
        if option.bare is bytes or takes_anything or any(map(is_structured, values)):
            return Body()
    return Query()


def _hint(function: Any, name: str, otherwise: Any) -> Any:
    """One annotation of a function, or of a class's constructor, with the names in it looked up."""
    if hasattr(function, "__pydantic_fields__"):
        return otherwise  # Pydantic has put them in the signature
    source: Any
    try:
        if isinstance(function, type):
            initializer = inspect.getattr_static(function, "__init__")
            source = (
                initializer if inspect.isfunction(initializer) and not is_dataclass(function) else function
            )
        else:  # `get_type_hints` fails if any annotation does, so it gets a stand-in that has only this one
            only = {key: hint for key, hint in inspect.get_annotations(function).items() if key == name}
            variables = getattr(function, "__type_params__", ())
            source = SimpleNamespace(__annotations__=only, __wrapped__=function, __type_params__=variables)
        hint = get_type_hints(source, include_extras=True).get(name, otherwise)
    except NameError as error:
        raise _undefined(error) from None
    return hint.type if isinstance(hint, InitVar) else hint


def _undefined(error: NameError) -> TypeError:
    return TypeError(f"{error}. Define or import it above the handler, at the top level")
