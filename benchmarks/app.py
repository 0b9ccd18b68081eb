"""The routes that every measured server has, written as a user would write them."""

from framework import App, WebSocket

app = App()


@app.get("/plaintext")
async def plaintext() -> str:
    return "Hello, World!"


@app.get("/users/{id}")
async def user(id: int, q: str = "") -> dict:
    return {"id": id, "q": q}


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
