"""How the docs page shows streams, files and redirects."""

import asyncio
import queue
from pathlib import Path

import pytest

from framework import App, EventSourceResponse, FileResponse, RedirectResponse, Response, WebSocket
from tests.support.docs_page import choose, expect, send
from tests.support.waiting import wait_for

DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
app = App(docs=True)
orders = queue.SimpleQueue()


async def obey():
    """Yields a hundred lines for each word that the test orders."""
    while True:
        while orders.empty():
            await asyncio.sleep(0.01)
        if (word := orders.get()) == "end":
            return
        if word == "break":
            raise ConnectionError
        for number in range(100):
            yield f"{word} {number}"


@app.get("/events")
async def events() -> EventSourceResponse:
    return EventSourceResponse(obey())


@app.websocket("/socket")
async def socket(ws: WebSocket):
    await ws.accept()
    async for line in obey():
        await ws.send(line)


@app.get("/file")
async def file(path: str, name: str):
    return FileResponse(path, filename=name, media_type=DOCX if name.endswith("docx") else None)


@app.get("/report")
async def report(media_type: str, times: int = 1):
    return Response("café".encode("latin-1") * times, headers={"content-type": media_type})


@app.post("/redirect")
async def redirect(to: str):
    return RedirectResponse(to, 303)


@pytest.fixture
def page(open_docs):
    return open_docs(app)


def is_at_end(box):
    return box.evaluate("box => box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 2")


def order(word, box):
    orders.put(word)
    expect(box).to_contain_text(f"{word} 99")


@pytest.mark.parametrize(("path", "button"), [("/events", "Send"), ("/socket", "Connect")])
def test_a_log_follows_what_arrives_unless_it_was_scrolled_up(page, path, button):
    choose(page, path)
    page.get_by_role("button", name=button).click()
    box = page.locator(".output")
    order("first", box)
    assert is_at_end(box)
    choose(page, "/file")
    choose(page, path)
    order("second", box)
    assert is_at_end(box)
    box.evaluate("box => box.scrollTop = 50")
    order("third", box)
    assert box.evaluate("box => box.scrollTop") <= 50
    box.evaluate("box => box.scrollTop = box.scrollHeight")
    order("fourth", box)
    assert is_at_end(box)
    orders.put("end")
    wait_for(orders.empty)


def test_a_stream_says_how_it_ended(page):
    for ending, words in [("end", "The stream ended."), ("break", "connection broke"), (None, "Stopped.")]:
        order("some", send(page))
        if ending:
            orders.put(ending)
        else:
            page.get_by_role("button", name="Stop").click()
        expect(page.get_by_role("status")).to_contain_text(words)
        expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def save(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Save").click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def test_any_response_can_be_saved_under_its_name_and_only_text_is_printed(page, tmp_path):
    content = b"PK\x03\x04\xff\xfe"
    (tmp_path / "data").write_bytes(content)
    choose(page, "/file")
    page.fill("[name=path]", str(tmp_path / "data"))
    for name, printed in [("Q1; final.docx", 0), ("茶 a+b&c 100%.csv", 1), ("a.zip", 0)]:
        page.fill("[name=name]", name)
        output = send(page)
        assert save(page) == (name, content)
        expect(output).to_have_count(printed)

    choose(page, "/report")
    page.fill("[name=media_type]", "Text/Plain; charset=ISO-8859-1")
    page.fill("[name=times]", "100000")
    output = send(page)
    assert save(page) == ("report.txt", b"caf\xe9" * 100_000)
    assert output.text_content() == "café" * 50_000
    expect(page.locator(".result")).to_contain_text("Only the first 200,000 characters")


def test_redirects_and_failures_are_told_apart(open_docs, serve):
    page, elsewhere = open_docs(app), serve(App()).url
    choose(page, "/redirect")
    result = page.locator(".result")
    for to, words in [
        ("/openapi.json", "The server redirected, and the browser followed"),
        (elsewhere, "redirected to another site"),
    ]:
        page.fill("[name=to]", to)
        send(page)
        expect(result).to_contain_text(words)
    page.context.set_offline(True)
    send(page)
    expect(result).to_contain_text("No response came")
