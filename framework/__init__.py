"""An HTTP and WebSocket microframework on its own event loops."""

from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.files import FileResponse
from framework.http.request import Request
from framework.http.responses import HTMLResponse, JSONResponse, RedirectResponse, Response, StreamingResponse
from framework.http.sse import EventSourceResponse, ServerSentEvent
from framework.http.uploads import UploadFile
from framework.rooms.backplane import BackplaneUnavailable, RoomOptions
from framework.rooms.events import RoomEvent
from framework.rooms.room import Room
from framework.server.run import run
from framework.web.app import App
from framework.web.compression import GZipMiddleware
from framework.web.cors import CORSMiddleware
from framework.web.markers import Body, Cookie, Form, Header, Path, Query
from framework.web.router import Router
from framework.web.sessions import SessionMiddleware
from framework.websocket.websocket import InvalidMessage, WebSocket, WebSocketClosed

__all__ = [
    "App",
    "BackplaneUnavailable",
    "Body",
    "CORSMiddleware",
    "ClientDisconnect",
    "Cookie",
    "EventSourceResponse",
    "FileResponse",
    "Form",
    "GZipMiddleware",
    "HTMLResponse",
    "HTTPException",
    "Header",
    "InvalidMessage",
    "JSONResponse",
    "Path",
    "Query",
    "RedirectResponse",
    "Request",
    "Response",
    "Room",
    "RoomEvent",
    "RoomOptions",
    "Router",
    "ServerSentEvent",
    "SessionMiddleware",
    "StreamingResponse",
    "UploadFile",
    "WebSocket",
    "WebSocketClosed",
    "run",
]
