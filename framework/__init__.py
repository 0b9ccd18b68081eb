"""An HTTP and WebSocket microframework on its own event loops."""

from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.request import Request
from framework.http.responses import HTMLResponse, JSONResponse, RedirectResponse, Response, StreamingResponse
from framework.server.run import run
from framework.web.app import App
from framework.websocket.websocket import InvalidMessage, WebSocket, WebSocketClosed

__all__ = [
    "App",
    "ClientDisconnect",
    "HTMLResponse",
    "HTTPException",
    "InvalidMessage",
    "JSONResponse",
    "RedirectResponse",
    "Request",
    "Response",
    "StreamingResponse",
    "WebSocket",
    "WebSocketClosed",
    "run",
]
