"""The chat's rooms on a plain WebSocket, for clients that do not speak to the gateway."""

import os
import time
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from framework import App, Query, WebSocket
from framework.rooms import CLIENT_DIRECTORY


@dataclass
class Draft:
    text: Annotated[str, Meta(max_length=2000)]


def serve_plain_sockets(app: App) -> None:
    app.static("/client", CLIENT_DIRECTORY, name="client")

    @app.websocket("/chat")
    async def chat(
        ws: WebSocket,
        channel: Annotated[str, Query(min_length=1)],
        name: Annotated[str, Query(min_length=1, max_length=40)],
        since: str = "start",
    ) -> None:
        room = app.room(f"chat:{channel}")
        await room.join(ws, member=name, since=since, envelope=True)
        welcome = {"worker": os.getpid(), "members": await room.members()}
        await ws.send_json({"type": "welcome", "data": welcome})
        while True:
            if text := (await ws.receive_json(Draft)).text.strip():
                await room.publish({"name": name, "text": text, "time": time.time()})
