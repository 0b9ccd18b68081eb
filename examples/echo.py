"""A WebSocket that sends each message back. Run `framework run examples.echo:app`, and connect to /echo."""

from framework import App, WebSocket

app = App()


@app.websocket("/echo")
async def echo(ws: WebSocket) -> None:
    async for message in ws:  # str or bytes; the loop ends when the socket closes
        await ws.send(message)
