import socketio
from starlette_app import app as plain

server = socketio.AsyncServer(async_mode="asgi")
app = socketio.ASGIApp(server, plain)


@server.event
async def echo(sid, arguments):
    return arguments["text"]
