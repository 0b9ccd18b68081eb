"""Everything here is promised to users for good. Adding is a decision, and removing is a break."""

import ast
import importlib
import inspect
import subprocess
import sys

import pytest

import framework
from framework.server.settings import options

EXPORTS = {
    "framework": """
        App BackgroundTasks BackplaneUnavailable Bearer Body CORSMiddleware Call ClientDisconnect Cookie
        Depends EventSourceResponse Peer
        FileResponse Form GZipMiddleware HTMLResponse HTTPException Header InvalidMessage JSONResponse Path
        Job OutcomeUnknown
        Publisher Query RedirectResponse Request Response Room RoomEnded RoomEvent RoomOptions Router
        ServerSentEvent
        SessionMiddleware StreamingResponse UploadFile WebSocket WebSocketClosed Work run
    """,
    "framework.loop": """
        EventLoop EventLoopGroup FewestConnections RejectedExecutionError RoundRobin
    """,
    "framework.channel": """
        Channel ChannelEvent ChannelGroup ChannelHandler ChannelHandlerContext ChannelPipeline Decoder
        EmbeddedChannel IdleHandler LineDecoder LineTooLong ListeningChannel ProxyProtocolDecoder
        ServerBootstrap ServerBootstrapAcceptor StreamChannel TlsHandler
    """,
    "framework.client": "CallError Client Event FollowedJob Subscription",
    "framework.sql": "Database metadata",
    "framework.http": "END_OF_BODY BodyChunk RequestHead",
    "framework.websocket": "Broadcast Close Ping Pong",
    "framework.rooms": "CLIENT_DIRECTORY",
    "framework.observers": "OpenTelemetry Sentry",
    "framework.testing": """
        AsyncTestClient AsyncWebSocketSession TestClient WebSocketRefused WebSocketSession
    """,
}

# The parameters that each callable starts with, in order.
SIGNATURES = {
    "App": "title version docs lifespan allow_origins rooms",
    "App.background": "function singleton",
    "App.connect_rooms": "url history_size",
    "App.exception_handler": "kind",
    "App.gateway": "path max_calls max_subscriptions",
    "App.include_router": "router prefix",
    "App.middleware": "function",
    "App.mount": "path asgi_app",
    "App.openapi": "",
    "App.pipeline": "hook",
    "App.room": "name",
    "App.static": "path directory",
    "App.url_for": "name",
    **{
        f"App.{name}": "path"
        for name in ["get", "post", "put", "patch", "delete", "head", "options", "route", "websocket"]
    },
    "BackgroundTasks.add_task": "function",
    "Depends": "dependency use_cache scope",
    "Router": "prefix tags dependencies middleware",
    "HTTPException": "status_code detail headers",
    "Response": "content status_code headers media_type",
    "StreamingResponse": "content status_code headers media_type",
    "RedirectResponse": "url status_code headers",
    "Peer.identify": "id user expires",
    "Peer.room": "name",
    "Publisher": "url",
    "Publisher.publish": "room data key repeat",
    "Room.end": "",
    "Room.join": "ws member since envelope meta",
    "Room.leave": "ws",
    "Room.members": "",
    "Room.presence": "",
    "Room.publish": "data key exclude history",
    "Room.refresh": "",
    "Room.publish_threadsafe": "data key exclude history",
    "Room.remove": "member",
    "Room.subscribe": "since",
    "Room.update": "ws meta",
    "RoomOptions": "history ttl leave_grace announce",
    "WebSocket.accept": "subprotocol",
    "WebSocket.close": "code reason",
    "WebSocket.receive": "",
    "WebSocket.receive_json": "type",
    "WebSocket.send": "message",
    "WebSocket.send_json": "value",
    "WebSocket.wait_closed": "",
    "run": "app",
}

SETTINGS = """
    drain_delay handler_threads max_in_flight max_worker_age max_worker_memory root_path startup_timeout
    host port uds workers worker_type poller codecs certfile keyfile trusted_header trusted_proxy
    proxy_protocol http2 http2_max_streams
    max_connections worker_timeout drain_timeout backplane room_history_size metrics_port access_log
    queue_timeout job_drain_timeout max_jobs uds_mode
    log_level log_format max_head_size max_body_size header_timeout body_timeout write_timeout
    keep_alive_timeout ws_max_size ws_max_backlog ws_compression ping_interval ping_timeout
    factory env_file
"""


@pytest.mark.parametrize("name", EXPORTS)
def test_a_package_exports_what_it_promised(name):
    package = importlib.import_module(name)
    assert sorted(package.__all__) == sorted(EXPORTS[name].split())
    assert all(hasattr(package, each) for each in package.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters_keep_their_names_and_order(name):
    target = framework
    for part in name.split("."):
        target = getattr(target, part)
    promised = SIGNATURES[name].split()
    assert [each for each in inspect.signature(target).parameters if each != "self"][
        : len(promised)
    ] == promised


def test_the_settings_are_those_promised():
    assert sorted(option.name for option in options()) == sorted(SETTINGS.split())


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_importing_the_framework_loads_nothing_optional():
    loaded = run_python("import framework, sys; print(*sys.modules)").split()
    optional = [
        "httptools",
        "httpx",
        "itsdangerous",
        "prometheus_client",
        "pydantic",
        "redis",
        "watchfiles",
        "websockets",
    ]
    assert [name for name in optional if name in loaded] == []


@pytest.mark.skipif(getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs a free-threaded Python")
def test_the_gil_stays_off_after_importing_every_module():
    code = """
import framework, importlib, pkgutil, sys
for module in pkgutil.walk_packages(framework.__path__, "framework."):
    if module.name != "framework.__main__":
        importlib.import_module(module.name)
print(sys._is_gil_enabled())
"""
    assert run_python(code) == "False\n"


def test_the_loop_loads_nothing_above_it():
    loaded = run_python("import framework.loop, sys; print(*sys.modules)").split()
    assert {name.split(".")[1] for name in loaded if name.startswith("framework.")} == {"loop"}


def test_type_checkers_see_every_name_that_is_imported_on_demand():
    imports = [
        node for node in ast.walk(ast.parse(inspect.getsource(framework))) if type(node) is ast.ImportFrom
    ]
    seen = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert seen == {name: getattr(framework, name).__module__ for name in framework.__all__}


def test_hello_world_loads_nothing_optional():
    code = """
import framework.server.worker_process, sys
framework.App().get("/")(lambda: "hello")
print(*sys.modules)
"""
    optional = (
        "framework.asgi.mount",
        "framework.server.dev",
        "framework.server.metrics",
        "framework.testing",
        "multipart",
        "pydantic",
        "redis",
        "httptools",
        "prometheus_client",
        "itsdangerous",
        "watchfiles",
    )
    assert [name for name in run_python(code).split() if name.startswith(optional)] == []
