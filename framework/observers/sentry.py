"""A scope and a span for each piece of work, and an event for each crash."""

from collections.abc import AsyncGenerator
from functools import partial

import sentry_sdk
from sentry_sdk.types import Event, Hint

from framework.http.request import Request
from framework.observers.conventions import redacted, request_attributes, response_attributes
from framework.runner import Work

_HARMLESS_HEADERS = ("accept", "content-length", "content-type", "host", "origin", "user-agent")
_OPERATIONS = {"request": "http.server", "websocket": "websocket.server"}


class Sentry:
    """It reports to the client that `sentry_sdk.init` has made."""

    async def __call__(self, work: Work) -> AsyncGenerator[None, None]:
        request = work.subject if isinstance(work.subject, Request) else None
        attributes = {"sentry.op": _OPERATIONS.get(work.kind, work.kind)}
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.add_event_processor(partial(_describe, work))
            sentry_sdk.continue_trace(dict(request.headers) if request else {})
            with sentry_sdk.start_span(name=work.name, attributes=attributes, parent_span=None) as span:
                try:
                    yield
                except BaseException as crash:
                    # The SDK drops this if it has sent the same exception already, from the log.
                    sentry_sdk.capture_exception(crash)
                    raise
                finally:
                    span.name = work.name
                    if request:
                        span.set_attributes({**request_attributes(request), **response_attributes(request)})
                        span.remove_attribute("client.address")  # personal data is for the app to send
                        if request.exchange.status >= 500:
                            span.status = "error"


def _describe(work: Work, event: Event, hint: Hint) -> Event:
    if work.task is None:  # a task that the work started has outlived it
        return event
    event["transaction"] = work.name
    event.setdefault("tags", {})["work.kind"] = work.kind
    if isinstance(request := work.subject, Request):
        url, headers = request.url, request.headers
        event["request"] = {
            "method": request.method,
            "url": f"{url.scheme}://{url.netloc}{url.path}",
            "query_string": redacted(url.query),
            "headers": {name: headers[name] for name in _HARMLESS_HEADERS if name in headers},
        }
    if work.crash and hint.get("exc_info", (None, None))[1] is work.crash:
        for exception in event["exception"]["values"]:
            exception.setdefault("mechanism", {}).update(type="framework", handled=False)
    return event
