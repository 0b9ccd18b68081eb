"""A gateway whose users are present in rooms, and which times the garbage collector."""

import gc
import time
from collections import Counter

from framework import App, Peer, Room

app = App()
live = app.gateway("/live")
collections: list[tuple[float, float, int]] = []  # the seconds, CPU seconds and objects freed of each
began = (0.0, 0.0)


def time_collection(phase: str, info: dict[str, int]) -> None:
    global began
    now = time.perf_counter(), time.thread_time()
    if phase == "stop":
        collections.append((now[0] - began[0], now[1] - began[1], info["collected"]))
    began = now


gc.callbacks.append(time_collection)


@live.connect
async def connect(peer: Peer, user: str) -> None:
    peer.identify(user, expires=time.time() + 3600)


@live.room("{kind}:{id}")
async def room(peer: Peer, room: Room) -> None:
    await room.join(peer, member=peer.id)


@app.get("/collections")
async def take_collections() -> list[tuple[float, float, int]]:
    taken, collections[:] = collections[:], []
    return taken


@app.get("/objects")
async def objects() -> dict[str, int]:
    """The live objects by type, after a collection that includes those which the server has frozen."""
    gc.unfreeze()
    gc.collect()
    return Counter(type(each).__qualname__ for each in gc.get_objects())


@app.get("/peers")
async def peers() -> int:
    return len(await live.peers()) + len(await app.rooms_in_use())
