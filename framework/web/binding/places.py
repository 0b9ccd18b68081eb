"""The parameters of one function that come from one place: the path, query, headers, cookies or form."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from framework.http.errors import HTTPException
from framework.http.mappings import MultiDict
from framework.http.request import Request
from framework.http.url import parse_query
from framework.web.binding.fields import Field, parameter_field, read_fields
from framework.web.binding.signatures import REQUIRED, Parameter, naming

if TYPE_CHECKING:
    from framework.web.binding.groups import Group

Read = Callable[[Request, dict[str, Any]], None]  # it puts the arguments that it finds into the dict


class Place:
    """`claimed` is shared by a handler and its dependencies, and gathers the keys that any of them takes."""

    def __init__(self, parameters: list[Parameter], claimed: set[str]) -> None:
        self._noun, self._place = parameters[0].marker.noun, parameters[0].marker.place
        self._fields: list[Field] = []
        self._groups: list[Group] = []
        for parameter in parameters:
            with naming(parameter.name):
                self._add(parameter)
        every = [*self._fields, *(field for group in self._groups for field in group.fields)]
        self._keys = {field.key for field in every}
        self._lists = {field.key for field in every if field.many}
        self._claimed = claimed
        claimed.update(map(str.lower, self._keys) if self._place == "header" else self._keys)

    def reader(self) -> Read:
        """For any place but the form, which has to be waited for."""
        read = partial(read_fields, self._fields, self._noun)
        if self._place == "path":
            return lambda request, values: read(request.path_params, values)
        if self._place == "header":
            return self._read_headers
        if self._place == "cookie":
            return lambda request, values: self._read(request.cookies, request.cookies.items(), values)
        if self._groups or self._lists:
            return lambda request, values: self.read_pairs(request.query_params, values)
        return lambda request, values: read(dict(parse_query(request.head.target.partition("?")[2])), values)

    def read_pairs(self, given: MultiDict[Any], values: dict[str, Any]) -> None:
        found = {key: given.getlist(key) for key in self._keys if key in given}
        self._read(found, given.multi_items() if self._groups else (), values)

    def _add(self, parameter: Parameter) -> None:
        if parameter.is_group:
            from framework.web.binding.groups import Group

            self._groups.append(Group(parameter))
        else:
            self._fields.append(parameter_field(parameter))

    def _read_headers(self, request: Request, values: dict[str, Any]) -> None:
        headers, found = request.headers, {}
        for key in self._keys:
            if (
                value := (headers.split(key) or None) if key in self._lists else headers.get(key)
            ) is not None:
                found[key] = value
        self._read(found, headers.multi_items() if self._groups else (), values)

    def _read(
        self, found: Mapping[str, Any], pairs: Iterable[tuple[str, Any]], values: dict[str, Any]
    ) -> None:
        read_fields(self._fields, self._noun, found, values)
        if self._groups:
            others: dict[str, list[Any]] = {}
            for key, value in pairs:
                if key not in self._claimed:
                    others.setdefault(key, []).append(value)
            unclaimed = {key: each[0] if len(each) == 1 else each for key, each in others.items()}
            for group in self._groups:
                group.read(found, unclaimed, values)


def bearer_reader(parameter: Parameter) -> Read:
    """The answers follow RFC 6750 section 3. They never repeat the token, which is a secret."""
    with naming(parameter.name):
        convert = parameter_field(parameter).convert

    def read(request: Request, values: dict[str, Any]) -> None:
        scheme, _, rest = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (token := rest.strip()):
            try:
                values[parameter.name] = convert(token)
            except ValueError:
                challenge = {"www-authenticate": 'Bearer error="invalid_token"'}
                raise HTTPException(401, "The bearer token is malformed.", challenge) from None
        elif parameter.default is REQUIRED:
            detail = "The request needs the header 'Authorization: Bearer <token>'."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    return read
