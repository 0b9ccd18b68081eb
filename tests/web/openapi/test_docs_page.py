import asyncio
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

from framework import App, EventSourceResponse, Form, Header, HTMLResponse, UploadFile, WebSocket
from framework.web.openapi.routes import add_docs

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
app = App(title=MARKUP)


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


@app.get("/events")
async def events() -> EventSourceResponse:
    async def endless():
        yield "first"
        await asyncio.Event().wait()

    return EventSourceResponse(endless())


@app.websocket("/rooms/{room}")
async def chat(ws: WebSocket, room: str):
    await ws.send(f"{room}: {await ws.receive()}")
    await ws.close(4000, "done")


add_docs(app, True)


@pytest.fixture
def page(serve, browser):
    """The docs page, which must raise no error and ask nothing of another server."""
    url, page, problems = serve(app).url, browser.new_page(), []
    expect.set_options(timeout=20_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
    page.goto(f"{url}/docs")
    yield page
    page.close()
    assert not problems


def choose(page, path):
    page.get_by_role("link", name=path).click()
    expect(page.locator("main .line code").first).to_contain_text(path)


def send(page):
    page.get_by_role("button", name="Send").click()
    return page.locator(".console .output")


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
    choose(page, "/markup")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("h2")).to_have_text("<b>Summary</b>")
    expect(send(page)).to_have_text(MARKUP)


def test_events_are_shown_as_they_arrive(page):
    page.fill("#filter", "EVENTS")
    expect(page.locator("nav a:visible")).to_have_count(1)
    choose(page, "/events")
    expect(send(page)).to_contain_text("data: first")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_the_websocket_console_logs_messages_as_text_and_the_close(page):
    choose(page, "/rooms")
    page.fill("[name=room]", "tea")
    page.get_by_role("button", name="Connect").click()
    page.get_by_label("Message").fill(MARKUP)
    send(page)
    expect(page.locator(".received pre")).to_have_text(f"tea: {MARKUP}")
    expect(page.locator(".closed pre")).to_have_text("4000 done")
