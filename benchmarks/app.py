"""The routes that every measured server has, written as a user would write them."""

from dataclasses import dataclass

from benchmarks.peers.nested import add_routes
from framework import App, Depends, WebSocket

app = App()


@app.get("/plaintext")
async def plaintext() -> str:
    return "Hello, World!"


@app.get("/users/{id}")
async def user(id: int, q: str = "") -> dict:
    return {"id": id, "q": q}


@dataclass
class Note:
    title: str
    done: bool
    tags: list[str]
    priority: int


@app.post("/notes")
async def create(note: Note) -> Note:
    return note


add_routes(app, Depends)


@app.websocket("/echo")
async def echo(ws: WebSocket) -> None:
    async for message in ws:
        await ws.send(message)


@app.websocket("/room")
async def room(ws: WebSocket) -> None:
    everyone = app.room("everyone")
    await everyone.join(ws)
    async for message in ws:
        await everyone.publish(message)


@app.websocket("/rooms/{name}")
async def named_room(ws: WebSocket, name: str) -> None:
    room = app.room(name)
    await room.join(ws)
    async for message in ws:
        await room.publish(message)
