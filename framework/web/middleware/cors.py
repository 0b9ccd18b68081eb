"""Letting pages on other origins call this app (the Fetch standard's CORS protocol)."""

from collections.abc import Iterable

from framework.http.errors import HTTPException
from framework.http.mappings import encode_field
from framework.http.request import Request
from framework.http.responses import Response
from framework.web.middleware.layers import vary
from framework.web.origins import OriginPolicy
from framework.web.route import Endpoint, as_tuple


class CORSMiddleware:
    """Pages on `allow_origins` may use any method and header, unless those are listed too."""

    def __init__(
        self,
        allow_origins: Iterable[str],
        *,
        allow_methods: Iterable[str] = "*",
        allow_headers: Iterable[str] = "*",
        allow_credentials: bool = False,
        expose_headers: Iterable[str] = (),
        max_age: int = 600,
    ) -> None:
        origins = as_tuple(allow_origins)
        self._origins, self._public = OriginPolicy(origins), "*" in origins
        if self._public and allow_credentials:
            raise ValueError(
                "With allow_credentials, '*' would let any site act as your users. List origins."
            )
        self._methods = {method.upper() for method in _names(allow_methods)}
        self._headers = {name.lower() for name in _names(allow_headers)}
        self._max_age = str(max_age)
        self._grants = {"access-control-allow-credentials": "true"} if allow_credentials else {}
        if exposed := ", ".join(as_tuple(expose_headers)):
            encode_field("access-control-expose-headers", exposed)
            self._grants["access-control-expose-headers"] = exposed

    async def __call__(self, request: Request, call_next: Endpoint) -> Response:
        origin = request.headers.get("origin", "")
        allowed = self._origins.allows(origin)
        if origin and request.method == "OPTIONS" and "access-control-request-method" in request.headers:
            if not allowed:
                raise HTTPException(403, f"The origin {origin} is not in allow_origins.", {"vary": "origin"})
            response = self._preflight(request)
        else:
            response = await call_next(request)
        if allowed:
            response.headers["access-control-allow-origin"] = "*" if self._public else origin
            response.headers.update(self._grants)
        if not self._public:
            vary(response, "origin")
        return response

    def _preflight(self, request: Request) -> Response:
        method = request.headers["access-control-request-method"]
        names = request.headers.split("access-control-request-headers")
        if not self._methods & {"*", method.upper()}:
            raise HTTPException(403, f"The method {method} is not in allow_methods.")
        for name in names:
            if not self._headers & {"*", name.lower()}:
                raise HTTPException(403, f"The header {name} is not in allow_headers.")
        headers = {
            "access-control-allow-methods": method,
            "access-control-allow-headers": ", ".join(names),
            "access-control-max-age": self._max_age,
            "vary": "access-control-request-method, access-control-request-headers",
        }
        try:
            return Response(None, 204, headers)
        except ValueError as error:
            raise HTTPException(400, str(error)) from None


def _names(given: Iterable[str]) -> list[str]:
    """Names may be given as a list, or as in a header: "GET, POST"."""
    return [name.strip() for each in as_tuple(given) for name in each.split(",")]
