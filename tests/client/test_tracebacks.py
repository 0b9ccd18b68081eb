"""Under `framework dev`, a crash on the server reaches the developer who is looking at the client."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.client import CallError, Client

APP = """
from framework import App, Peer, Room

app = App()
live = app.gateway("/live")

@app.job
async def export() -> None:
    raise KeyError("in the job")

@live.connect
async def connect(crash: bool = False) -> None:
    if crash:
        raise KeyError("in connect")

@live.room("{name}")
async def room(peer: Peer, room: Room, name: str) -> None:
    if name == "broken":
        raise KeyError("in the room")
    await room.join(peer)
    await export.start(name)

@live.call
async def call() -> None:
    raise KeyError("in the call %s")
"""

PAGE = """async () => {
  const { Client } = await import("/live/client.js");
  const [live, refused] = [new Client("/live"), new Client("/live", { auth: { crash: true } })];
  await refused.once("state");  // it goes on trying, and throws nothing
  refused.close();
  await live.subscribe("broken").ready.catch(() => {});
  await live.subscribe("export").ready;
  try {
    for await (const item of await live.follow("export"));
  } catch {}
  return live.call("call").catch((error) => error.traceback);
}"""


def test_a_traceback_is_in_the_console_and_on_the_error(cli, tmp_path, browser):
    async def in_python():
        async with Client(f"{url}/live") as live:
            await live.call("call")

    (tmp_path / "main.py").write_text(APP)
    url = cli("dev", "main:app", "--port", 0, cwd=tmp_path).url
    page, lines = browser.new_page(), []
    page.goto(f"{url}/openapi.json")
    page.on(
        "console", lambda line: line.type == "error" and "main.py" in line.text and lines.append(line.text)
    )
    assert 'raise KeyError("in the call %s")' in page.evaluate(PAGE)
    endings = dict.fromkeys(re.search("KeyError: (.+)", line)[1] for line in lines)
    assert list(endings) == ["'in connect'", "'in the room'", "'in the job'", "'in the call %s'"]

    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises(CallError) as caught,
    ):  # Playwright's loop has this thread
        pool.submit(asyncio.run, in_python()).result()
    assert "in the call" in caught.value.traceback
    assert caught.value.traceback in caught.value.__notes__[0]
