"""With the real SDK, and an exporter that keeps spans in memory."""

from contextlib import suppress

import httpx
import pytest
from fastapi import APIRouter, FastAPI
from opentelemetry import baggage
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from framework.observers import OpenTelemetry
from tests.support.waiting import wait_for

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def spans(app):
    """`spans(count)` waits for that many. Each handler makes one of its own."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    app.provider = provider
    app.observe(OpenTelemetry(provider))
    app.inside = lambda: provider.get_tracer("app").start_span(f"own {baggage.get_baggage('b')}").end()
    return lambda count: wait_for(lambda: len(done := exporter.get_finished_spans()) == count and done)


def test_a_request_continues_the_trace_and_covers_its_stream(app, start, spans, http_version):
    headers = [("traceparent", f"00-{TRACE}-{PARENT}-01"), ("user-agent", "test")]
    headers += [("baggage", "a=1"), ("baggage", "b=2")]
    start(app).get("/stream/fine?q=1&access_token=abc", headers=headers)
    own, span = spans(2)
    assert (span.name, span.kind, span.status.status_code) == (
        "GET /stream/{how}",
        SpanKind.SERVER,
        StatusCode.UNSET,
    )
    assert (span.context.trace_id, span.parent.span_id) == (int(TRACE, 16), int(PARENT, 16))
    assert (own.name, own.parent.span_id) == ("own 2", span.context.span_id)
    assert dict(span.attributes) == {
        "http.request.method": "GET",
        "http.route": "/stream/{how}",
        "http.response.status_code": 200,
        "url.scheme": "http",
        "url.path": "/stream/fine",
        "url.query": "q=REDACTED&access_token=REDACTED",
        "server.address": "testserver",
        "server.port": 80,
        "client.address": "127.0.0.1",
        "network.protocol.version": http_version,
        "user_agent.original": "test",
    }


@pytest.mark.parametrize(
    ("path", "error"),
    [("/do/404", None), ("/do/503", "503"), ("/do/crash", "ValueError"), ("/stream/crash", "ValueError")],
)
def test_only_the_servers_faults_are_errors(app, start, spans, path, error):
    with suppress(httpx.RemoteProtocolError):
        start(app).get(path, headers={"traceparent": "junk"})
    span = spans(2)[1]
    assert (span.attributes.get("error.type"), span.status.is_ok, span.parent) == (error, not error, None)
    assert len(span.events) == (error == "ValueError")


def test_a_client_cannot_choose_a_spans_name(app, start, spans):
    start(app).request("BREW", "/no/such/pot", headers={"host": "[::1]:81"})
    [span] = spans(1)
    assert (span.name, span.attributes["http.request.method"]) == ("HTTP", "_OTHER")
    assert (span.attributes["server.address"], span.attributes["server.port"]) == ("::1", 81)


def test_a_mounted_fastapi_application_has_one_span_with_its_whole_route(app, start, spans):
    legacy = FastAPI(telemetry={"tracer_provider": app.provider})
    admin, router = FastAPI(), APIRouter()
    router.get("/{id}")(lambda id: id)
    legacy.include_router(router, prefix="/users")
    admin.include_router(router, prefix="/staff")
    legacy.mount("/admin", admin)
    legacy.mount("/of/{tenant}", admin)
    legacy.mount("/by/{id}", admin)  # the route has a parameter of the same name
    app.mount("/old", legacy)
    client = start(app)
    for path in ("/old/users/7", "/old/admin/staff/7", "/old/of/ann/staff/7", "/old/by/ann/staff/7"):
        assert client.get(path).json() == "7"
    names = {"GET /old/users/{id}", "GET /old/admin/staff/{id}", "GET /old/staff/{id}"}
    assert {span.name for span in spans(4)} == names
