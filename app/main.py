"""A chat with rooms, presence and history. It spans workers and loses nothing in a deploy."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from framework import App, Query, RoomOptions, WebSocket
from framework.rooms import CLIENT_DIRECTORY

MAX_TEXT = 2000

app = App(title="Chat", rooms={"chat:*": RoomOptions(history=200, ttl=24 * 3600, leave_grace=3)})


@dataclass
class Draft:
    text: str


@app.websocket("/chat")
async def chat(
    ws: WebSocket,
    channel: Annotated[str, Query(min_length=1)],
    name: Annotated[str, Query(min_length=1, max_length=40)],
    since: str = "start",
) -> None:
    room = app.room(f"chat:{channel}")
    await room.join(ws, member=name, since=since, envelope=True)
    await ws.send_json({"type": "welcome", "data": {"worker": os.getpid(), "members": await room.members()}})
    while True:
        draft = await ws.receive_json(Draft)
        if text := draft.text.strip()[:MAX_TEXT]:
            await room.publish({"name": name, "text": text, "time": time.time()})


app.static("/client", CLIENT_DIRECTORY, name="client")
app.static("/", Path(__file__).with_name("static"))
