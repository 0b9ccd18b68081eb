"""The reference application, in a browser, on two worker processes."""

import json
import signal
from contextlib import ExitStack, contextmanager

import pytest
from websockets.sync.client import connect

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)


@pytest.fixture
def server(cli):
    return cli("run", "app.main:app", "--port", 0, "--workers", 2)


@pytest.fixture
def open_tab(browser, server):
    def open_tab(name):
        page = browser.new_page()
        page.on("pageerror", errors.append)
        page.goto(server.url)
        page.fill("#name", name)
        page.press("#name", "Enter")
        expect(page.locator("#members .me bdi")).to_have_text(name)
        return page

    errors = []
    yield open_tab
    assert errors == []


def say(page, text):
    page.fill("#text", text)
    page.press("#text", "Enter")


def texts(page):
    return page.locator(".message p")


def worker(page):
    expect(page.locator("#worker")).to_contain_text("worker")
    return page.inner_text("#worker")


@contextmanager
def crowding(server, busy):
    """Makes one worker by far the busier, so that new connections go to the other."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(connect(f"{server.ws_url}/chat?channel=x&name=x")) for _ in range(40)]
        for ws in sockets:
            welcome = next(event for event in map(json.loads, ws) if event["type"] == "welcome")
            if f"worker {welcome['data']['worker']}" != busy:
                ws.close()
        yield


def test_two_tabs_on_different_workers_chat_through_a_reload(open_tab, server):
    ann = open_tab("Ann")
    with crowding(server, worker(ann)):
        bob = open_tab("Bob")
    old_workers, said = {worker(ann), worker(bob)}, []
    assert len(old_workers) == 2

    server.signal(signal.SIGHUP)
    while len(said) < 10 or {ann.inner_text("#worker"), bob.inner_text("#worker")} & {*old_workers, ""}:
        said.append(f"message {len(said)}")
        speaker = (ann, bob)[len(said) % 2]
        say(speaker, said[-1])
        expect(texts(speaker).last).to_have_text(said[-1])

    for page in (ann, bob):
        expect(texts(page)).to_have_text(said)
        expect(page.locator("#members bdi")).to_have_text(["Ann", "Bob"])
        expect(page.locator(".gap")).to_have_count(0)
        expect(page.locator("#state")).to_have_text("Connected")


def test_markup_in_a_name_a_room_or_a_message_stays_text(open_tab):
    markup = "<img src=x onerror=alert(1)>"
    page = open_tab(markup)
    page.fill("#new-room input", markup)
    page.press("#new-room input", "Enter")
    expect(page.locator("#title")).to_have_text(f"# {markup}")
    say(page, markup)
    expect(texts(page)).to_have_text([markup])
    expect(page.locator(".message bdi")).to_have_text(markup)
    expect(page.locator("img")).to_have_count(0)


def test_a_newcomer_sees_the_history_of_its_room_only(open_tab):
    ann = open_tab("Ann")
    say(ann, "Καλημέρα 👋")
    expect(texts(ann)).to_have_count(1)
    bob = open_tab("Bob")
    expect(texts(bob)).to_have_text(["Καλημέρα 👋"])
    bob.click("text=random")
    expect(bob.locator("#members bdi")).to_have_text(["Bob"])
    expect(texts(bob)).to_have_count(0)


def test_after_a_restart_the_page_reports_a_gap_and_sends_what_was_typed_meanwhile(open_tab, server, cli):
    page = open_tab("Ann")
    server.signal(signal.SIGTERM)
    server.wait()
    expect(page.locator("#state")).to_have_text("Reconnecting")
    say(page, "typed while offline")
    cli("run", "app.main:app", "--port", server.port)
    expect(page.locator(".gap")).to_have_count(1)
    expect(texts(page)).to_have_text(["typed while offline"])
