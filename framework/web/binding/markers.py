"""Markers that say where an argument comes from, as in `token: Annotated[str, Header()]`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypedDict, TypeVar, Unpack

import msgspec

Overrides = Mapping[Callable[..., Any], Callable[..., Any]]
Plan = TypeVar("Plan")

_THEIRS = ("fastapi", "starlette")
_SAME_NAMES = (
    *("BackgroundTasks", "Body", "Cookie", "Depends", "Form", "Header"),
    *("Path", "Query", "Request", "Response", "UploadFile", "WebSocket"),
)
_INSTEAD = {name: f"Use `from framework import {name}`" for name in _SAME_NAMES} | {
    "APIRouter": "Use `from framework import Router`, or mount the FastAPI app that includes it",
    "FastAPI": "Serve it with app.mount(path, it)",
    "File": "Annotate the parameter as UploadFile, with `from framework import UploadFile`",
    "HTTPConnection": "Use `from framework import Request`, which a WebSocket route is given too",
    "OAuth2PasswordRequestForm": "Take a class of your own, with `from framework import Form`",
    "Security": "Use `from framework import Depends`",
    "SecurityBase": "Use `from framework import Bearer`, or its Header, Cookie or Query for an API key",
}


class Constraints(TypedDict, total=False):
    gt: float
    ge: float
    lt: float
    le: float
    multiple_of: float
    min_length: int
    max_length: int
    pattern: str


class Marker:
    """`alias` is the name that clients use. The constraints are those of `msgspec.Meta`."""

    source: ClassVar[str]
    noun: ClassVar[str]

    def __init__(
        self, *default: object, alias: str = "", description: str = "", **constraints: Unpack[Constraints]
    ) -> None:
        name = type(self).__name__
        if default or "default" in constraints:
            raise TypeError(f"{name}() takes no default. Write `name: Annotated[type, {name}()] = default`.")
        if unknown := constraints.keys() - Constraints.__optional_keys__:
            known = ", ".join(["alias", "description", *Constraints.__annotations__])
            raise TypeError(f"{name}() takes no {min(unknown)}=. It takes {known}.")
        self.alias = alias
        self.description = description
        self.constraints = [msgspec.Meta(**dict[str, Any](constraints))] if constraints else []

    def key_for(self, name: str) -> str:
        """What clients call a parameter or a field that has no alias."""
        return name


class Path(Marker):
    """A `{placeholder}` of the route's path."""

    source, noun = "path", "path parameter"


class Query(Marker):
    """A value in the query string, or a class whose fields are all there."""

    source, noun = "query", "query parameter"


class Header(Marker):
    """A header, or a class whose fields are all headers. Underscores in a name stand for hyphens."""

    source, noun = "header", "header"

    def key_for(self, name: str) -> str:
        return name.replace("_", "-")


class Cookie(Marker):
    """A cookie, or a class whose fields are all cookies."""

    source, noun = "cookie", "cookie"


class Form(Marker):
    """A field of a form, or a class whose fields are all there."""

    source, noun = "form", "form field"


class Body(Marker):
    """The whole body, as JSON."""

    source, noun = "body", "body"


class Bearer(Marker):
    """The token of an `Authorization: Bearer` header. Without one: the default, or else a 401."""

    source, noun = "bearer", "bearer token"

    def __init__(self, *, description: str = "") -> None:
        super().__init__(description=description)


class Dependency:
    """An argument that is the result of calling `dependency`, whose own parameters are filled likewise.

    Without a `dependency`, the parameter's class is called. `use_cache=False` calls it again even if this
    request has already. `scope="function"` runs its code after `yield` before a stream starts.
    """

    def __init__(
        self,
        dependency: Callable[..., Any] | None = None,
        *,
        use_cache: bool = True,
        scope: Literal["function"] | None = None,
    ) -> None:
        if isinstance(dependency, Marker) or is_marker_class(dependency):
            name = getattr(dependency, "__name__", type(dependency).__name__)
            raise TypeError(f"{name}() needs no Depends. Write `name: Annotated[str, {name}()]`.")
        if dependency is not None and not callable(dependency):
            raise TypeError(f"Depends takes a function, not {dependency!r:.60}. Pass it without calling it.")
        if scope not in (None, "function"):
            raise TypeError(
                f"Depends takes scope='function' or no scope, not {scope!r}. For work after the response use "
                "BackgroundTasks, and for what outlives a request, the lifespan."
            )
        self.dependency = dependency
        self.use_cache = use_cache
        self.scope = scope


if TYPE_CHECKING:  # a type checker must accept it as the default of a parameter of any type

    def Depends(
        dependency: Callable[..., Any] | None = None,
        *,
        use_cache: bool = True,
        scope: Literal["function"] | None = None,
    ) -> Any: ...

else:
    Depends = Dependency


class DependencyOverrides:
    """Holds `app.dependency_overrides`, which a test may change or replace after handlers have been added."""

    def __init__(self) -> None:
        self.current: dict[Callable[..., Any], Callable[..., Any]] = {}

    def following(self, make: Callable[[Overrides], Plan]) -> Callable[[], Plan]:
        """A function that returns `make(overrides)`, cached until the overrides change."""
        plain = make({})
        latest: tuple[Overrides, Plan] = {}, plain

        def current_plan() -> Plan:
            nonlocal latest
            if not self.current:
                return plain
            overrides, plan = latest  # read together, since workers in other threads may replace them
            if overrides != self.current:
                overrides = dict(self.current)
                try:
                    latest = overrides, (plan := make(overrides))
                except TypeError as error:
                    raise TypeError(f"With app.dependency_overrides as they are, {error}.") from None
            return plan

        return current_plan


def is_marker_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Marker | Dependency)


def refuse_fastapi(values: Iterable[object]) -> None:
    """Raises `TypeError` for a function, class, subclass or instance from FastAPI or Starlette.

    If we ignored a `Depends(guard)` of theirs, its guard would never run.
    """
    for value in values:
        cls = value if isinstance(value, type) else type(value)
        lineage = [value] if inspect.isfunction(value) else cls.__mro__
        if theirs := [each.__name__ for each in lineage if str(each.__module__).partition(".")[0] in _THEIRS]:
            advice = next(
                filter(None, map(_INSTEAD.get, theirs)), "Import Depends and the markers from framework"
            )
            raise TypeError(f"{theirs[0]} is FastAPI's, and does not work here. {advice}")
