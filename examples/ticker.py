"""One task feeds a room, however many workers there are.

framework run examples.ticker:app --workers 2
curl -N http://127.0.0.1:8000/events
"""

import asyncio
import random
from typing import Annotated

from framework import App, EventSourceResponse, Header, RoomOptions, WebSocket

app = App(rooms={"prices": RoomOptions(history=600, ttl=300)})
prices = app.room("prices")


@app.background(singleton=True)
async def tick() -> None:
    price = 100.0
    while True:
        price *= random.gauss(1, 0.001)
        await prices.publish({"price": round(price, 2)})
        await asyncio.sleep(0.5)


@app.websocket("/prices")
async def over_websocket(ws: WebSocket) -> None:
    await prices.join(ws)
    await ws.wait_closed()


@app.get("/events")
async def over_events(last_event_id: Annotated[str, Header()] = "now") -> EventSourceResponse:
    return EventSourceResponse(prices.subscribe(since=last_event_id))
