"""An OpenTelemetry span for each request, socket, call and background task."""

from collections.abc import AsyncGenerator

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode, TracerProvider

from framework.http.request import Request
from framework.observers.conventions import request_attributes, response_attributes
from framework.runner import Work

_SPAN_KINDS = {"background": SpanKind.INTERNAL, "job": SpanKind.INTERNAL}


class OpenTelemetry:
    """Spans go to `tracer_provider`, or to the global one."""

    def __init__(self, tracer_provider: TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("framework", tracer_provider=tracer_provider)

    async def __call__(self, work: Work) -> AsyncGenerator[None, None]:
        request = work.subject if isinstance(work.subject, Request) else None
        # `tracestate` and `baggage` may be spread over several lines, so repeated headers are joined.
        carrier = (
            {name: ",".join(request.headers.getlist(name)) for name in request.headers} if request else {}
        )
        parent = propagate.extract(carrier, context.Context())
        kind = _SPAN_KINDS.get(work.kind, SpanKind.SERVER)
        span = self._tracer.start_span(
            work.name, parent, kind, request_attributes(request) if request else {}
        )
        token = context.attach(trace.set_span_in_context(span, parent))
        name = work.name
        if request:  # this tells a mounted FastAPI application not to start a second span for the request
            request.asgi_scope = {"fastapi.telemetry": None}
        try:
            yield
        finally:
            context.detach(token)
            if request and getattr(span, "name", name) == name:  # unless the handler has chosen a name
                span.update_name(work.name)  # after routing, the name includes the route
            if request:
                span.set_attributes(response_attributes(request))
            if work.crash is not None:
                span.record_exception(work.crash)
                _mark_failed(span, type(work.crash).__qualname__)
            elif request and request.exchange.status >= 500:
                _mark_failed(span, str(request.exchange.status))
            span.end()


def _mark_failed(span: trace.Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
