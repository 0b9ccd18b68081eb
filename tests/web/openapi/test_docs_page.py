import asyncio
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

from framework import App, Bearer, Form, Header, HTMLResponse, Request, UploadFile, WebSocket
from tests.support.docs_page import choose, expect, send
from tests.support.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
app = App(title=MARKUP, version="2026.12.27+build.0123456789abcdef0123456789abcdef01234567", docs=True)
calls = []


@dataclass
class Tree:
    label: str
    children: list["Tree"]


@app.get("/items/{name}")
async def item(name: str, n: list[int], x_key: Annotated[str, Header()], order: Literal["up", "down"] = "up"):
    return [name, n, x_key, order]


@app.post("/trees", status_code=201)
async def plant(tree: Tree) -> Tree:
    return tree


@app.post("/files")
async def upload(title: Annotated[str, Form()], file: UploadFile) -> str:
    return f"{title} {file.filename} {await file.read()}"


@app.get("/markup")
async def markup() -> HTMLResponse:
    """<b>Summary</b>"""
    return HTMLResponse(MARKUP)


@app.post("/count")
async def count(request: Request, slow: bool = False) -> dict:
    calls.append(request.headers)
    while slow and calls:
        await asyncio.sleep(0.01)
    return {"calls": len(calls), "filler": list(range(100))}


@app.websocket("/rooms/{room}")
async def chat(ws: WebSocket, room: str):
    await ws.send(f"{room}: {await ws.receive()}")
    await ws.close(4000, "done")


@pytest.fixture
def page(open_docs):
    calls.clear()
    return open_docs(app)


def test_the_consoles_send_parameters_json_and_files(page):
    page.fill("[name=name]", "a/b")
    page.fill("[name=n]", "1\n9007199254740993")
    page.select_option("[name=order]", "down")
    page.fill("#headers", "X-Key: shared")
    expect(send(page)).to_have_text('[ "a/b", [ 1, 9007199254740993 ], "shared", "down" ]')

    choose(page, "/trees")
    expect(page.locator("main")).to_contain_text("list of Tree")
    expect(send(page)).to_contain_text('"label": "text"')
    page.fill("[name=body]", '{"label": 1}')
    expect(send(page)).to_contain_text("$.label")

    choose(page, "/files")
    page.fill("[name=title]", "Tea")
    page.set_input_files("[name=file]", {"name": "茶.txt", "mimeType": "text/plain", "buffer": b"leaf"})
    expect(send(page)).to_have_text("Tea 茶.txt b'leaf'")


def test_markup_is_shown_as_text(page):
    page.fill("#filter", "MARKUP")
    expect(page.locator("nav a:visible")).to_have_count(1)
    choose(page, "/markup")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("h2")).to_have_text("<b>Summary</b>")
    expect(send(page)).to_have_text(MARKUP)


def test_the_websocket_console_logs_messages_as_text_and_the_close(page):
    choose(page, "/rooms/{room}")
    page.fill("[name=room]", "tea")
    page.fill("#headers", "X-Key: shared")
    page.get_by_role("button", name="Connect").dblclick()
    page.get_by_label("Message").fill(MARKUP)
    send(page)
    expect(page.locator(".received pre")).to_have_text(f"tea: {MARKUP}")
    expect(page.locator(".closed pre")).to_have_text("4000 done")
    expect(page.locator(".note pre")).to_contain_text("no header")


def test_one_gesture_sends_one_request(page):
    choose(page, "/count")
    button, output = page.get_by_role("button", name="Send"), page.locator(".output")
    button.hover()
    for click_count in (1, 2):  # a double click, with the answer between its halves
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        expect(output).to_contain_text('"calls": 1')
    for _ in range(3):  # a key that is held down
        page.keyboard.down("Enter")
        expect(output).to_contain_text('"calls": 2')
    page.keyboard.up("Enter")

    page.select_option("[name=slow]", "true")
    for _ in range(2):  # an impatient second try
        button.press("Enter")
    wait_for(lambda: len(calls) == 3)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".result")).to_have_text("Stopped.")
    page.select_option("[name=slow]", "")
    expect(send(page)).to_contain_text('"calls": 4')
    calls.clear()


def test_headers_that_cannot_be_sent_are_named(page):
    choose(page, "/count")
    page.fill("#headers", "Cookie: a=1\nX-Key: kept\nSec-Mine: 1\nUser-Agent: mine")
    expect(send(page)).to_be_visible()
    assert calls[0]["x-key"] == "kept"
    sent = {"Cookie": "a=1", "Sec-Mine": "1", "User-Agent": "mine"}
    dropped = [name for name, value in sent.items() if calls[0].get(name) != value]
    expect(page.locator(".notice")).to_contain_text(f": {', '.join(dropped)}.")
    page.fill("#headers", "X-Key: 茶")
    send(page)
    expect(page.locator(".result")).to_contain_text('X-Key cannot hold "茶"')


def test_a_token_goes_to_the_routes_that_need_one_and_no_other(open_docs):
    guarded = App(docs=True)

    @guarded.get("/public")
    async def show(request: Request) -> str:
        return request.headers.get("authorization", "none")

    @guarded.get("/mine")
    @guarded.get("/yours")
    async def guard(token: Annotated[str, Bearer()]) -> str:
        return f"Bearer {token}"

    page = open_docs(guarded)
    choose(page, "/mine")
    page.get_by_label("Bearer token").fill(" bearer abc ")
    expect(send(page)).to_have_text("Bearer abc")
    choose(page, "/yours")
    expect(page.get_by_label("Bearer token")).to_have_value(" bearer abc ")
    expect(send(page)).to_have_text("Bearer abc")
    choose(page, "/public")
    expect(send(page)).to_have_text("none")


def test_on_a_phone_every_route_and_the_result_can_be_seen(open_docs):
    page = open_docs(app, {"width": 360, "height": 640})
    expect(page.locator("h1")).to_have_text(MARKUP)
    assert page.locator("h1").bounding_box()["width"] > 250
    page.get_by_role("button", name="Routes (6)").click()
    assert page.locator("nav").evaluate("nav => nav.scrollHeight === nav.clientHeight")
    choose(page, "/count")
    expect(page.locator("nav")).to_be_hidden()
    expect(send(page)).to_be_in_viewport(ratio=1)
    expect(page.locator(".result .pill")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
