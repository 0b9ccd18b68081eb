"""A gateway at the /docs page of `framework dev`, while its code is being edited."""

import pytest

from tests.server.support import edit
from tests.support.docs_page import choose, expect, send

BIG = "1234567890123456701"
SOURCE = f"""
from dataclasses import dataclass
from typing import Annotated, Literal

from framework import App, Body, Header, HTTPException, Peer, Query, Room

app = App()
live = app.gateway("/live")


@dataclass
class Ticket:
    id: int  # more fields


@app.middleware
async def layer(request, call_next):
    return await call_next(request)


@app.get("/me")
async def me(authorization: Annotated[str, Header()], id: Literal[{BIG}]) -> str:
    return f"{{authorization}} {{id}}"


@live.connect
async def connect(peer: Peer, team: Annotated[str, Query()]) -> str:
    if team == "broken":
        raise KeyError("in connect")
    peer.identify("<b>ann</b>")
    return team


@app.job
async def draft():
    yield "first"
    raise LookupError("in a job")


@live.call
async def start() -> None:
    await draft.start("ticket:7")


@live.room("ticket:{{id}}", job=draft)
async def ticket(peer: Peer, room: Room, id: int) -> Ticket:
    if id == 403:
        raise HTTPException(403, "Not yours.")
    await room.join(peer)
    return Ticket(id + 0 // id)


@live.call
async def say(peer: Peer, id: Annotated[int, Body(ge={BIG})]) -> None:
    await peer.room(f"ticket:{{id}}").publish({{"next": id + 1}})


@live.call
async def crash() -> None:
    raise ValueError("<i>in a call</i>")
"""


@pytest.fixture
def main(tmp_path):
    (main := tmp_path / "main.py").write_text(SOURCE)
    return main


@pytest.fixture
def page(main, cli, browser):
    expect.set_options(timeout=20_000)
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto(f"{cli('dev', '--port', 0, cwd=main.parent).url}/docs")
    yield page
    assert not errors


def attempt(page, link, verb, wanted, **inputs):
    choose(page, link)
    for name, value in inputs.items():
        page.fill(f"[name={name}]", value)
    page.click(f"button:text-is('{verb}')")
    expect(page.locator(".log")).to_contain_text(wanted)


def test_crashes_show_their_traceback_and_the_inspector_shows_the_rest(page):
    console = []
    page.on("console", lambda message: console.append(message.text))
    attempt(page, "/live", "Connect", 'raise KeyError("in connect")', team="broken")
    attempt(page, "/live", "Stop", "Stopped.")
    attempt(page, "/live", "Connect", '"blue"', team="blue")
    attempt(page, "crash", "Call", 'raise ValueError("<i>in a call</i>")')
    attempt(page, "ticket:{id}", "Subscribe", "Not yours.", id="403")
    attempt(page, "ticket:{id}", "Subscribe", "ZeroDivisionError", id="0")
    attempt(page, "start", "Call", "result")
    attempt(page, "ticket:{id}", "Subscribe", 'raise LookupError("in a job")', id="7")
    for name in "KeyError", "ValueError", "ZeroDivisionError", "LookupError":
        assert any(name in line and "Traceback" in line for line in console)

    page.click("#inspector")
    expect(page.locator("[data-table=peers]")).to_contain_text("<b>ann</b>")
    expect(page.locator("[data-table=trail]")).to_contain_text("403 Not yours.")
    expect(page.locator("[data-table=trail]")).to_contain_text("ValueError: <i>in a call</i>")
    expect(page.locator("[data-table=trail]")).to_contain_text("LookupError: in a job")
    assert page.locator("main b, main i").count() == 0
    attempt(page, "/live", "Stop", "Stopped.")
    page.click("#inspector")
    expect(page.locator("[data-table=peers]")).to_contain_text("Nobody is connected")


def test_big_integers_are_exact_and_a_subscription_outlasts_edits(page, main):
    choose(page, "/me")
    assert page.evaluate("document.activeElement.id") == "route"
    page.fill("[name=Authorization]", "Basic abc")
    page.select_option("[name=id]", BIG)
    expect(send(page)).to_contain_text(f"Basic abc {BIG}")

    attempt(page, "ticket:{id}", "Subscribe", f'"id": {BIG}', team="blue", id=BIG)
    edit(main, "return await call_next(request)", "raise OSError('in middleware')")
    expect(page.locator("#problem")).to_contain_text("in middleware")
    edit(main, "# more fields", "\n    title: str = 'Printer'")
    edit(main, "raise OSError('in middleware')", "return await call_next(request)")
    expect(page.locator("main section").first).to_contain_text("title")
    expect(page.locator(".log")).to_contain_text("Printer")
    attempt(page, "say", "Call", "result")  # with the example as its argument
    attempt(page, "ticket:{id}", "Stop", f'"next": {int(BIG) + 1}')
