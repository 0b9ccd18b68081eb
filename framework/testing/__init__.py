"""Clients for testing an app, through a real server in the test's own process."""

try:
    from framework.testing.clients import AsyncTestClient, TestClient
except ModuleNotFoundError as error:
    error.add_note("framework.testing needs the 'testing' extra: pip install httpx")
    raise

from framework.testing.websocket import AsyncWebSocketSession, WebSocketRefused, WebSocketSession

__all__ = ["AsyncTestClient", "AsyncWebSocketSession", "TestClient", "WebSocketRefused", "WebSocketSession"]
