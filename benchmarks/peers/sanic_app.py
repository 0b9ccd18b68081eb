"""The measured routes on Sanic."""

import sys

from sanic import Sanic, json, text

app = Sanic("peer")
members = set()


@app.get("/plaintext")
async def plaintext(request):
    return text("Hello, World!")


@app.get("/users/<id:int>")
async def user(request, id):
    return json({"id": id, "q": request.args.get("q", "")})


@app.websocket("/echo")
async def echo(request, ws):
    async for message in ws:
        await ws.send(message)


@app.websocket("/room")
async def room(request, ws):
    members.add(ws)
    try:
        async for message in ws:
            for member in list(members):
                await member.send(message)
    finally:
        members.discard(ws)


app.run("127.0.0.1", int(sys.argv[1]), single_process=True, access_log=False, motd=False)
