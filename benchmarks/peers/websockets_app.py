"""The measured WebSocket routes on the websockets library."""

import sys

import uvloop
from websockets.asyncio.server import broadcast, serve

members = set()


async def handle(ws):
    if ws.request.path == "/echo":
        async for message in ws:
            await ws.send(message)
        return
    members.add(ws)
    try:
        async for message in ws:
            broadcast(members, message)
    finally:
        members.discard(ws)


async def main():
    async with serve(handle, "127.0.0.1", int(sys.argv[1]), max_size=None) as server:
        await server.serve_forever()


uvloop.run(main())
