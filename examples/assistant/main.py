"""An assistant whose answer survives a page refresh, a deploy and a killed worker.

    framework run examples.assistant.main:app --workers 2

Each conversation has a random id in the page's address. Whoever has that address may read, ask and stop.
"""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from examples.assistant import model
from framework import App, Call, FileResponse, Job, Peer, Room

ChatId = Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
Prompt = Annotated[str, Meta(min_length=1, max_length=500)]

app = App(title="Assistant")
live = app.gateway("/live")


@app.get("/", include_in_schema=False)
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@app.job(resume=True)
async def answer(job: Job, prompt: str) -> AsyncIterator[str]:
    async for word in model.generate(prompt, so_far=job.items):
        yield word


@live.room("chat:{id}", job=answer)
async def chat(peer: Peer, room: Room, id: ChatId) -> None:
    await room.join(peer)


@live.call(idempotent=True, rate=(20, 60))
async def ask(peer: Peer, call: Call, id: ChatId, prompt: Prompt) -> None:
    await answer.start(peer.room(f"chat:{id}").name, {"prompt": prompt}, key=call.id)


@live.call
async def stop(peer: Peer, id: ChatId) -> None:
    await answer.cancel(peer.room(f"chat:{id}").name)
