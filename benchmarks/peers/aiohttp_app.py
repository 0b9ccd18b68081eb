"""The measured routes on aiohttp."""

import sys

import uvloop
from aiohttp import web

routes = web.RouteTableDef()
members = set()


@routes.get("/plaintext")
async def plaintext(request):
    return web.Response(text="Hello, World!")


@routes.get(r"/users/{id:\d+}")
async def user(request):
    return web.json_response({"id": int(request.match_info["id"]), "q": request.query.get("q", "")})


@routes.get("/echo")
async def echo(request):
    ws = web.WebSocketResponse()
    await ws.prepare(request)
    async for message in ws:
        await ws.send_str(message.data)
    return ws


@routes.get("/room")
async def room(request):
    ws = web.WebSocketResponse()
    await ws.prepare(request)
    members.add(ws)
    try:
        async for message in ws:
            for member in list(members):
                await member.send_str(message.data)
    finally:
        members.discard(ws)
    return ws


app = web.Application()
app.add_routes(routes)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
