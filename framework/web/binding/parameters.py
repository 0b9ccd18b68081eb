"""A function's arguments from a request. Its signature is turned once into a plan for every request."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from copy import deepcopy
from typing import Any

from framework.http.bodies import read_json_body
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.typed.core_schemas import ModelError, validator
from framework.typed.shapes import Shape
from framework.web.binding.signatures import REQUIRED, Parameter, Signature, naming
from framework.web.binding.sources import ParameterSource, Read, bearer_reader, model_refusal


class Arguments:
    """Reads one function's arguments from a request.

    `claimed` has the keys, by source, that the route's other functions take. This function's are added to it.
    """

    def __init__(self, signature: Signature, claimed: defaultdict[str, set[str]] | None = None) -> None:
        claimed = defaultdict(set) if claimed is None else claimed
        self._requests = [name for name, cls in signature.given.items() if cls is Request]
        self._readers = head_readers(signature, claimed, ("path", "query", "header", "cookie"))
        self.needed = bool(self._requests or self._readers)
        self.read_body: Callable[[Request, dict[str, Any]], Awaitable[None]] | None = None
        form, bodies = signature.at("form"), signature.at("body")
        if bodies and len(both := [*bodies, *form]) > 1:
            raise both_need_the_body(both[0], both[1])
        if form:
            self._form = ParameterSource(form, claimed["form"])
            self.read_body = self._read_form
        elif bodies:
            self._body = bodies[0]
            with naming(self._body.name):
                self._decode = None if is_raw(self._body) else self._body.adapter.read_json
            self.read_body = self._read_whole

    def read(self, request: Request) -> dict[str, Any]:
        """The arguments that come from the head, which are checked before any of the body is read."""
        values: dict[str, Any] = dict.fromkeys(self._requests, request) if self._requests else {}
        for read in self._readers:
            read(request, values)
        return values

    async def _read_form(self, request: Request, values: dict[str, Any]) -> None:
        self._form.read(await request.form(), values)

    async def _read_whole(self, request: Request, values: dict[str, Any]) -> None:
        name, decode = self._body.name, self._decode
        if not (body := await request.body()):
            if self._body.default is REQUIRED:
                raise HTTPException(422, f"The request needs a {'JSON ' if decode else ''}body.")
        elif decode is None:
            values[name] = body
        else:
            values[name] = read_json_body(request.head, body, decode)


def head_readers(
    signature: Signature, claimed: defaultdict[str, set[str]], sources: Iterable[str]
) -> list[Read]:
    """Functions that fill in mutable defaults, then the bearer token, and then each of `sources`."""
    return [
        *(_default_reader(each) for each in signature.parameters if _has_mutable_default(each)),
        *map(bearer_reader, signature.at("bearer")),
        *(
            ParameterSource(found, claimed[source]).reader()
            for source in sources
            if (found := signature.at(source))
        ),
    ]


def _has_mutable_default(parameter: Parameter) -> bool:
    """A model copies its defaults itself, and an unannotated one, as in `lambda seen=seen:`, is shared."""
    return not (
        parameter.in_model or parameter.adapter.annotation is str or isinstance(parameter.default, Hashable)
    )


def _default_reader(parameter: Parameter) -> Read:
    """Each request gets a copy, or what one handler added to `tags: list[str] = []` would reach the next."""
    return lambda request, values: values.update({parameter.name: deepcopy(parameter.default)})


def model_factory(signature: Signature) -> Callable[..., Any]:
    """For a Pydantic model that is a dependency. What the model refuses is the client's mistake."""
    make = validator(Shape(signature.function), is_json=False, by_name=True)
    names = {each.name: (each.marker.noun, each.key) for each in signature.parameters}

    def call(**values: Any) -> Any:
        try:
            return make(values)
        except ModelError as error:
            raise model_refusal(error, "parameter", names) from None

    return call


def is_raw(body: Parameter) -> bool:
    return body.adapter.shape.options[0].bare is bytes


def both_need_the_body(first: Parameter, second: Parameter) -> TypeError:
    return TypeError(
        f"{first.name!r} and {second.name!r} both need the body. "
        "Put them in one class, or mark each as Form() or Query()"
    )
