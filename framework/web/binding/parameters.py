"""A handler's arguments. Its signature is turned once, at registration, into a plan for each request."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from framework.http.errors import HTTPException
from framework.http.mappings import MultiDict
from framework.http.media import parse_options
from framework.http.request import Request
from framework.http.url import parse_query
from framework.web.binding.fields import Fields
from framework.web.binding.signatures import REQUIRED, Parameter, Signature, split

Source = Callable[[Request], Mapping[str, Any]]


class Arguments:
    def __init__(self, signature: Signature) -> None:
        self._requests = signature.requests
        self._places: list[tuple[Source, Fields]] = []
        for place in ("path", "query", "header", "cookie"):
            if parameters := signature.at(place):
                fields = Fields(parameters)
                self._places.append((_source(place, parameters, fields.lists), fields))
        form, bodies = signature.at("form"), signature.at("body")
        if bodies and len(both := [*bodies, *form]) > 1:
            raise TypeError(
                f"{both[0].name!r} and {both[1].name!r} both need the body. "
                "Put them in one class, or mark each as Form() or Query()"
            )
        self._form = Fields(form) if form else None
        self._body = bodies[0] if bodies else None
        self._raw = bool(bodies) and is_raw(bodies[0])
        self.need_body = bool(form or bodies)
        self.needed = bool(self._requests or signature.parameters)

    def read(self, request: Request) -> dict[str, Any]:
        """The arguments that come from the head, which are checked before any of the body is read."""
        values: dict[str, Any] = dict.fromkeys(self._requests, request) if self._requests else {}
        for source, fields in self._places:
            fields.read(source(request), values)
        return values

    async def read_body(self, request: Request, values: dict[str, Any]) -> None:
        if self._form:
            self._form.read(_gather(await request.form(), self._form.lists), values)
        elif parameter := self._body:
            if body := await request.body():
                values[parameter.name] = body if self._raw else await _read_json(request, parameter.kind)
            elif parameter.default is REQUIRED:
                raise HTTPException(422, f"The request needs a {'' if self._raw else 'JSON '}body.")


def is_raw(body: Parameter) -> bool:
    return split(body.kind)[0][0] is bytes


async def _read_json(request: Request, kind: Any) -> Any:
    """JSON under another label is read, as `curl -d` sends it, unless another site's page may be behind it.

    Browsers let any page post such a body, with the user's cookies, without asking CORS first.
    """
    headers = request.headers
    media_type = parse_options(headers.get("content-type", ""))[0]
    if media_type.endswith(("/json", "+json")):
        return await request.json(kind)
    if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        try:
            return await request.json(kind)
        except HTTPException as error:
            if error.status_code != 400 or (await request.body()).lstrip().startswith((b"{", b"[")):
                raise
    sent = f"not {media_type:.80}" if media_type else "which is missing"
    raise HTTPException(415, f"The body must be JSON, with the Content-Type application/json, {sent}.")


def _source(place: str, parameters: list[Parameter], lists: set[str]) -> Source:
    if place == "header":
        return partial(_headers, [each.key for each in parameters], lists)
    if place == "query":
        return (lambda request: _gather(request.query_params, lists)) if lists else _query
    return attrgetter("path_params" if place == "path" else "cookies")


def _query(request: Request) -> dict[str, str]:
    query = request.head.target.partition("?")[2]
    return dict(parse_query(query)) if query else {}


def _headers(keys: list[str], lists: set[str], request: Request) -> dict[str, Any]:
    headers = request.headers
    return {key: (headers.split(key) or None) if key in lists else headers.get(key) for key in keys}


def _gather(given: MultiDict[Any], lists: set[str]) -> dict[str, Any]:
    return dict(given.multi_items()) | {key: given.getlist(key) for key in lists if key in given}
