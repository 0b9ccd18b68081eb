"""The measured routes on Starlette, for every ASGI server."""

from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route, WebSocketRoute

members = set()


async def plaintext(request):
    return PlainTextResponse("Hello, World!")


async def user(request):
    return JSONResponse({"id": request.path_params["id"], "q": request.query_params.get("q", "")})


async def echo(ws):
    await ws.accept()
    async for text in ws.iter_text():
        await ws.send_text(text)


async def room(ws):
    await ws.accept()
    members.add(ws)
    try:
        async for text in ws.iter_text():
            for member in list(members):
                await member.send_text(text)
    finally:
        members.discard(ws)


app = Starlette(
    routes=[
        Route("/plaintext", plaintext),
        Route("/users/{id:int}", user),
        WebSocketRoute("/echo", echo),
        WebSocketRoute("/room", room),
    ]
)
