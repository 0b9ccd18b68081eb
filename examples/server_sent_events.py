"""A countdown as server-sent events, which resumes where it was after a lost connection.

Run `framework run examples.server_sent_events:app`, and open the page.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from framework import App, EventSourceResponse, Header, HTMLResponse, ServerSentEvent

app = App()

PAGE = """<!doctype html>
<title>Countdown</title>
<h1 style="font: 6rem system-ui; text-align: center; margin-top: 30vh">…</h1>
<script>
  const heading = document.querySelector("h1");
  const source = new EventSource("/countdown" + location.search);
  source.onmessage = (event) => (heading.textContent = event.data);
  source.addEventListener("done", (event) => {
    heading.textContent = event.data;
    source.close(); // or the browser would connect again
  });
</script>
"""


@app.get("/")
async def page() -> HTMLResponse:
    return HTMLResponse(PAGE)


@app.get("/countdown")
async def countdown(
    start: int = 10, last_event_id: Annotated[int | None, Header()] = None
) -> EventSourceResponse:
    async def events() -> AsyncIterator[ServerSentEvent]:
        for number in range(start if last_event_id is None else last_event_id - 1, 0, -1):
            yield ServerSentEvent(number, id=number)
            await asyncio.sleep(1)
        yield ServerSentEvent("Lift-off", event="done")

    return EventSourceResponse(events())
