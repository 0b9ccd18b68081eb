"""A request as OpenTelemetry's semantic conventions for HTTP servers describe it. Sentry uses them too."""

from framework.http.request import Request
from framework.redaction import redact_query

Attributes = dict[str, str | int]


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
        "url.path": url.public_path,
        "url.query": redact_query(url.query),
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
