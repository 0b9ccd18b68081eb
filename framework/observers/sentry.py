"""A Sentry scope and span for each request, socket, call and background task, and an event for a crash."""

from collections.abc import AsyncGenerator
from functools import partial

import sentry_sdk
from sentry_sdk.integrations.asgi import _asgi_middleware_applied
from sentry_sdk.scope import add_global_event_processor
from sentry_sdk.types import Event, Hint

from framework.http.request import Request
from framework.observers.conventions import Attributes, request_attributes, response_attributes
from framework.redaction import HARMLESS_HEADERS, redact_query
from framework.runner import Work

_OPERATIONS = {"request": "http.server", "websocket": "websocket.server"}


class Sentry:
    """Reports to the client that `sentry_sdk.init` has made.

    The local variables of a traceback's frames hold whatever the request did, such as a password, so they
    are removed from every event of the process. `variables=True` leaves them in.
    """

    def __init__(self, *, variables: bool = False) -> None:
        if not variables:
            add_global_event_processor(_remove_variables)

    async def __call__(self, work: Work) -> AsyncGenerator[None, None]:
        request = work.subject if isinstance(work.subject, Request) else None
        attributes: Attributes = {"sentry.op": _OPERATIONS.get(work.kind, work.kind)}
        if request:  # given at the start, so that a `traces_sampler` can read them
            attributes |= request_attributes(request)
            attributes.pop("client.address", None)  # personal data, which only the app may add
        _asgi_middleware_applied.set(True)  # or the SDK would start a second span for a mounted application
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            # The current scope's processors run last, so ours can replace the request, with its cookies and
            # body, that the SDK's own integration attaches for a mounted application.
            sentry_sdk.get_current_scope().add_event_processor(partial(_describe, work))
            sentry_sdk.continue_trace(dict(request.headers) if request else {})
            with sentry_sdk.start_span(name=work.name, attributes={**attributes}, parent_span=None) as span:
                try:
                    yield
                except BaseException as crash:
                    # The SDK drops this if it has sent the same exception already, from the log.
                    sentry_sdk.capture_exception(crash)
                    raise
                finally:
                    span.name = work.name
                    if request:
                        span.set_attributes({**response_attributes(request)})
                        span.remove_attribute("http.request.body.data")  # the SDK adds it under a mount
                        if request.exchange.status >= 500:
                            span.status = "error"


def _remove_variables(event: Event, hint: Hint) -> Event:
    for source in (
        *event.get("exception", {}).get("values", ()),
        *event.get("threads", {}).get("values", ()),
    ):
        for frame in (source.get("stacktrace") or {}).get("frames", ()):
            frame.pop("vars", None)
    return event


def _describe(work: Work, event: Event, hint: Hint) -> Event:
    """Adds the work's name and its redacted request to an event."""
    if work.task is None:  # a task that the work started has outlived it
        return event
    event["transaction"] = work.name
    event.setdefault("tags", {})["work.kind"] = work.kind
    if isinstance(request := work.subject, Request):
        url, headers = request.url, request.headers
        event["request"] = {
            "method": request.method,
            "url": f"{url.scheme}://{url.netloc}{url.public_path}",
            "query_string": redact_query(url.query),
            "headers": {name: headers[name] for name in headers if name in HARMLESS_HEADERS},
        }
    if work.crash is not None and hint.get("exc_info", (None, None))[1] is work.crash:
        for exception in event["exception"]["values"]:
            exception.setdefault("mechanism", {}).update(type="framework", handled=False)
    return event
