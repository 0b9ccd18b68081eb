"""An HTTP and WebSocket microframework on its own event loops.

Each name is imported when it is first used, so that a program loads only the parts that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "App": "web.app",
    "BackplaneUnavailable": "rooms.backplane",
    "BackgroundTasks": "web.tasks",
    "Bearer": "web.binding.markers",
    "Body": "web.binding.markers",
    "CORSMiddleware": "web.middleware.cors",
    "Call": "gateway.peer",
    "ClientDisconnect": "http.errors",
    "Cookie": "web.binding.markers",
    "Depends": "web.binding.markers",
    "EventSourceResponse": "http.sse",
    "FileResponse": "http.files",
    "Form": "web.binding.markers",
    "GZipMiddleware": "web.middleware.compression",
    "HTMLResponse": "http.responses",
    "HTTPException": "http.errors",
    "Header": "web.binding.markers",
    "InvalidMessage": "websocket.websocket",
    "JSONResponse": "http.responses",
    "Job": "jobs.definition",
    "OutcomeUnknown": "rooms.backplane",
    "Path": "web.binding.markers",
    "Publisher": "rooms.publisher",
    "Peer": "gateway.peer",
    "Query": "web.binding.markers",
    "RedirectResponse": "http.responses",
    "Request": "http.request",
    "Response": "http.responses",
    "Room": "rooms.room",
    "RoomEnded": "rooms.backplane",
    "RoomEvent": "rooms.events",
    "RoomOptions": "rooms.options",
    "Router": "web.router",
    "ServerSentEvent": "http.sse",
    "SessionMiddleware": "web.middleware.sessions",
    "StreamingResponse": "http.responses",
    "UploadFile": "http.uploads",
    "WebSocket": "websocket.websocket",
    "WebSocketClosed": "websocket.websocket",
    "Work": "runner.work",
    "run": "server.run",
}

if TYPE_CHECKING:
    from framework.gateway.peer import Call as Call
    from framework.gateway.peer import Peer as Peer
    from framework.http.errors import ClientDisconnect as ClientDisconnect
    from framework.http.errors import HTTPException as HTTPException
    from framework.http.files import FileResponse as FileResponse
    from framework.http.request import Request as Request
    from framework.http.responses import HTMLResponse as HTMLResponse
    from framework.http.responses import JSONResponse as JSONResponse
    from framework.http.responses import RedirectResponse as RedirectResponse
    from framework.http.responses import Response as Response
    from framework.http.responses import StreamingResponse as StreamingResponse
    from framework.http.sse import EventSourceResponse as EventSourceResponse
    from framework.http.sse import ServerSentEvent as ServerSentEvent
    from framework.http.uploads import UploadFile as UploadFile
    from framework.jobs.definition import Job as Job
    from framework.rooms.backplane import BackplaneUnavailable as BackplaneUnavailable
    from framework.rooms.backplane import OutcomeUnknown as OutcomeUnknown
    from framework.rooms.backplane import RoomEnded as RoomEnded
    from framework.rooms.events import RoomEvent as RoomEvent
    from framework.rooms.options import RoomOptions as RoomOptions
    from framework.rooms.publisher import Publisher as Publisher
    from framework.rooms.room import Room as Room
    from framework.runner.work import Work as Work
    from framework.server.run import run as run
    from framework.web.app import App as App
    from framework.web.binding.markers import Bearer as Bearer
    from framework.web.binding.markers import Body as Body
    from framework.web.binding.markers import Cookie as Cookie
    from framework.web.binding.markers import Depends as Depends
    from framework.web.binding.markers import Form as Form
    from framework.web.binding.markers import Header as Header
    from framework.web.binding.markers import Path as Path
    from framework.web.binding.markers import Query as Query
    from framework.web.middleware.compression import GZipMiddleware as GZipMiddleware
    from framework.web.middleware.cors import CORSMiddleware as CORSMiddleware
    from framework.web.middleware.sessions import SessionMiddleware as SessionMiddleware
    from framework.web.router import Router as Router
    from framework.web.tasks import BackgroundTasks as BackgroundTasks
    from framework.websocket.websocket import InvalidMessage as InvalidMessage
    from framework.websocket.websocket import WebSocket as WebSocket
    from framework.websocket.websocket import WebSocketClosed as WebSocketClosed
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            globals()[name] = getattr(import_module(f"framework.{_HOMES[name]}"), name)
        elif name in ("channel", "http", "loop", "rooms", "server", "web", "websocket"):
            import_module(f"framework.{name}")
        else:
            raise AttributeError(f"module 'framework' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
