"""A request as OpenTelemetry's semantic conventions for HTTP servers describe it. Sentry uses them too."""

import re

from framework.http.request import Request

Attributes = dict[str, str | int]

# A name that looks as if its value were a credential. Browsers' WebSockets have nowhere else to put one.
_SECRET = re.compile(r"token|secret|passw|auth|key|sig|credential|session|^code$", re.IGNORECASE)


def request_attributes(request: Request) -> Attributes:
    """What is known before the request is handled."""
    url, client = request.url, request.client
    host, _, port = url.netloc.rpartition(":")
    if not (host and port.isdigit() and len(port) <= 5):
        host, port = url.netloc, "443" if url.scheme in ("https", "wss") else "80"
    attributes: Attributes = {
        "http.request.method": request.standard_method or "_OTHER",
        "http.request.method_original": "" if request.standard_method else request.method,
        "url.scheme": url.scheme,
        "url.path": url.path,
        "url.query": redacted(url.query),
        "server.address": host.strip("[]"),
        "server.port": int(port),
        "client.address": client.host,
        "network.protocol.version": request.head.version,
        "user_agent.original": request.headers.get("user-agent", ""),
    }
    return {name: value for name, value in attributes.items() if value}


def response_attributes(request: Request) -> Attributes:
    attributes = {"http.route": request.route_path, "http.response.status_code": request.exchange.status}
    return {name: value for name, value in attributes.items() if isinstance(value, str | int) and value}


def redacted(query: str) -> str:
    pairs = ((pair, pair.partition("=")[0]) for pair in query.split("&"))
    return "&".join(f"{name}=REDACTED" if _SECRET.search(name) else pair for pair, name in pairs)
