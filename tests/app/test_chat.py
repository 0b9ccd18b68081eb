"""The reference application, in a browser."""

import json
import os
import re
import signal
from contextlib import ExitStack, contextmanager

import pytest
from websockets.sync.client import connect

from app.main import app
from framework import HTTPException
from tests.client.tabs import idle_pages as idle_pages
from tests.client.tabs import new_page as new_page

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

# Four messages a second, through the form.
CHATTER = """() => {
  window.sent = [];
  window.chatter = setInterval(() => {
    sent.push((document.getElementById("text").value = `${sessionStorage.name} ${sent.length}`));
    document.getElementById("compose").requestSubmit();
  }, 250);
}"""


@pytest.fixture
def server(request, serve, cli):
    if getattr(request, "param", "") == "processes":
        return cli("run", "app.main:app", "--port", 0, "--workers", 2)
    return serve(app)


@pytest.fixture
def open_tab(server, new_page):
    def open_tab(name, **options):
        page = new_page(**options)
        page.goto(server.url)
        page.fill("#name", name)
        page.press("#name", "Enter")
        expect(page.locator("#members .me bdi")).to_have_text(name)
        return page

    return open_tab


def say(page, text):
    page.fill("#text", text)
    page.press("#text", "Enter")


def texts(page):
    return page.locator(".message:not(.waiting, .failed) p")


def worker(page):
    return page.wait_for_function("document.getElementById('worker').textContent").json_value()


@contextmanager
def crowding(server, busy):
    """Makes one worker by far the busier, so that new connections go to the other."""
    with ExitStack() as stack:
        url = f"{server.ws_url}/live"
        sockets = []
        for _ in range(40):
            sockets.append(ws := stack.enter_context(connect(url, subprotocols=["framework.v1"])))
            ws.send(json.dumps({"type": "hello", "id": 1, "auth": {"name": "x", "secret": "x"}}))
        for ws in sockets:
            if f"worker {json.loads(ws.recv())['data']['data']['worker']}" != busy:
                ws.close()
        yield


@pytest.mark.parametrize("server", ["processes"], indirect=True)
def test_two_tabs_lose_and_double_nothing_through_reloads_kills_and_a_silent_link(open_tab, server):
    ann = open_tab("Ann")
    with crowding(server, worker(ann)):
        bob = open_tab("Bob", reusable=False)
    assert worker(ann) != worker(bob)
    bob.clock.install()  # so that the 25 seconds in which silence is noticed can be skipped
    bob.reload()
    for page in (ann, bob):
        page.evaluate(CHATTER)

    def disturb(page, action):
        old, sent = worker(page), page.evaluate("sent.length")
        action(int(old.split()[1]), lambda: page.wait_for_function(f"sent.length > {sent + 1}"))
        expect(page.locator("#worker")).to_have_text(re.compile(f"^(?!{old}$)worker"))

    def kill(pid, wait_for_sends):
        os.kill(pid, signal.SIGSTOP)
        wait_for_sends()
        os.kill(pid, signal.SIGKILL)

    def silence(pid, wait_for_sends):
        os.kill(pid, signal.SIGSTOP)
        wait_for_sends()
        while (shown := bob.inner_text("#worker")) in ("", f"worker {pid}"):
            bob.clock.fast_forward(5000)
            # Reconnecting takes real time, in which the page must not pass the four minutes for a repeat.
            bob.wait_for_timeout(50 if shown else 700)
        os.kill(pid, signal.SIGCONT)  # what it was sent before now reaches it, after its repeats

    disturb(ann, lambda *_: server.signal(signal.SIGHUP))
    server.expect("Reloaded")
    disturb(ann, kill)
    disturb(bob, silence)

    sent = [page.evaluate("clearInterval(chatter), sent") for page in (ann, bob)]
    for page in (ann, bob):
        expect(texts(page)).to_have_count(sum(map(len, sent)))
        expect(page.locator(".gap, .waiting, .failed")).to_have_count(0)
        expect(page.locator("#members bdi")).to_have_text(["Ann", "Bob"])
    shown = texts(ann).all_inner_texts()
    assert shown == texts(bob).all_inner_texts()
    assert [[text for text in shown if text in own] for own in sent] == sent


def test_two_of_one_name_are_two_and_see_each_other_type(open_tab):
    one, other = open_tab("Ann"), open_tab("Ann")
    expect(one.locator("#members bdi")).to_have_text(["Ann", "Ann"])
    other.fill("#name", "Anna")
    other.click("#text")
    other.keyboard.type("Hi")
    expect(one.locator("#typing")).to_have_text("Anna is typing…")
    other.keyboard.press("Enter")
    expect(one.locator(".message bdi")).to_have_text("Anna")
    expect(one.locator("#typing")).to_be_empty()


def test_too_long_a_message_is_refused_and_kept(open_tab):
    page = open_tab("Ann")
    say(page, "x" * 5000)
    expect(page.locator("#problem")).to_contain_text("up to 2000")
    expect(page.locator("#text")).to_have_value("x" * 5000)
    say(page, "👋" * 2000)
    expect(texts(page)).to_have_text(["👋" * 2000])


def test_names_that_look_alike_are_one_room(open_tab):
    page = open_tab("Ann")
    for name in ["team é: a", "team  é: a", "Team É: A", "#team e\u0301: a"]:
        page.fill("#new-room input", name)
        page.press("#new-room input", "Enter")
        expect(page.locator("#title")).to_have_text("# team é: a")
        say(page, name)
    expect(texts(page)).to_have_count(4)
    expect(page.locator("#rooms a")).to_have_count(4)


def test_on_a_phone_new_messages_are_shown_or_signalled(open_tab):
    phone, other = open_tab("Ann", viewport={"width": 375, "height": 667}), open_tab("Bob")
    say(other, "many words " * 150)
    expect(texts(phone)).to_have_count(1)
    phone.set_viewport_size({"width": 667, "height": 375})
    say(other, "after turning")
    expect(phone.get_by_text("after turning")).to_be_in_viewport()
    assert phone.locator("#messages").bounding_box()["height"] > 200
    phone.locator(".message bdi").first.scroll_into_view_if_needed()
    say(other, "while reading")
    expect(phone.locator("#newer")).to_be_visible()
    say(phone, "mine")
    expect(texts(phone).filter(has_text="mine")).to_be_in_viewport()
    expect(phone.locator("#newer")).to_be_hidden()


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
    expect(texts(bob)).to_have_count(0)
    say(ann, "Are you there?")
    expect(bob.locator("#rooms .unread")).to_have_text("general")


def test_after_a_restart_the_page_reports_a_gap_and_sends_what_was_typed_meanwhile(open_tab, server, serve):
    page = open_tab("Ann")
    port = server.listener.address[1]
    server.stop()
    server.stopped.result()
    expect(page.locator("#state")).to_have_text("Reconnecting")
    say(page, "typed while offline")
    expect(page.locator(".waiting p")).to_have_text("typed while offline")
    page.click("text=random")
    serve(app, port=port)
    expect(page.locator("#state")).to_have_text("Connected")
    page.click("text=general")
    expect(page.locator(".gap")).to_have_count(1)
    expect(texts(page)).to_have_text(["typed while offline"])


def open_room(page, name):
    page.fill("#new-room input", name)
    page.press("#new-room input", "Enter")
    expect(page.locator("#title")).to_have_text(f"# {name}")


def test_people_are_listed_in_the_room_they_look_at_and_a_room_can_be_left(open_tab):
    ann, bob = open_tab("Ann"), open_tab("Bob")
    bob.click("text=random")
    expect(bob.locator("#members bdi")).to_have_text(["Bob"])
    expect(ann.locator("#members bdi")).to_have_text(["Ann"])
    bob.click("#leave")
    expect(ann.locator("#members bdi")).to_have_text(["Ann", "Bob"])
    bob.reload()
    expect(bob.locator("#rooms a")).to_have_text(["general", "deploys"])


def test_a_draft_stays_in_its_room_and_is_not_posted_by_a_new_name(open_tab):
    page = open_tab("Ann")
    page.fill("#text", "not yet")
    page.fill("#name", "Anna")
    page.press("#name", "Enter")
    expect(page.locator("#members bdi")).to_have_text("Anna")
    page.click("text=random")
    expect(page.locator("#text")).to_have_value("")
    page.click("text=general")
    expect(page.locator("#text")).to_have_value("not yet")
    expect(page.locator(".message")).to_have_count(0)


def test_a_refresh_keeps_the_rooms_what_was_read_and_waiting_messages(open_tab):
    ann, bob = open_tab("Ann"), open_tab("Bob")
    say(bob, "read")
    expect(texts(ann)).to_have_text(["read"])
    open_room(ann, "plans")
    bob.click("text=random")
    expect(bob.locator("#title")).to_have_text("# random")
    say(bob, "unread")
    expect(ann.locator("#rooms .unread")).to_have_text(["random"])
    # The first is posted, but the page never learns that. The second does not leave the page.
    ann.evaluate("JSON.parse = () => ({ type: 'pong' }), null")
    say(ann, "one")
    ann.evaluate("WebSocket.prototype.send = () => {}, null")
    say(ann, "two")
    expect(ann.locator(".waiting")).to_have_count(2)
    ann.reload()
    expect(texts(ann)).to_have_text(["one", "two"])
    expect(ann.locator("#rooms a")).to_have_text(["general", "deploys", "random", "plans"])
    expect(ann.locator("#rooms .unread")).to_have_text(["random"])
    expect(ann.locator(".waiting")).to_have_count(0)


def test_typing_ends_without_a_word_from_the_typist(open_tab):
    ann, bob = open_tab("Ann", reusable=False), open_tab("Bob")
    ann.clock.install()
    bob.fill("#text", "H")
    expect(ann.locator("#typing")).to_have_text("Bob is typing…")
    bob.evaluate("WebSocket.prototype.send = () => {}, null")
    ann.clock.fast_forward(4000)
    expect(ann.locator("#typing")).to_be_empty()


def test_a_failed_message_can_be_retried_or_dismissed(open_tab, monkeypatch):
    def fail(*_):
        raise HTTPException(503, "Busy")

    page = open_tab("Ann")
    with monkeypatch.context() as patch:
        patch.setattr("app.main.Said", fail)
        say(page, "keep")
        say(page, "drop")
        expect(page.locator(".failed time")).to_have_text(["Not sent. 503: Busy"] * 2)
    page.get_by_role("button", name="Dismiss").last.click()
    page.get_by_role("button", name="Retry").click()
    expect(texts(page)).to_have_text(["keep"])
    expect(page.locator(".message")).to_have_count(1)


def test_on_a_phone_the_current_room_is_in_sight(open_tab):
    page = open_tab("Ann", viewport={"width": 320, "height": 568})
    for name in "holiday plans", "planning the release":
        open_room(page, name)
    for _ in range(2):
        expect(page.locator("#rooms [aria-current]")).to_be_in_viewport(ratio=0.95)
        assert page.locator("#title").evaluate("title => title.scrollWidth <= title.clientWidth")
        page.reload()
