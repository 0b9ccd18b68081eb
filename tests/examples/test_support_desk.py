"""The support desk, built and started as its README says, and used in a browser.

With TEST_DESK_ON=postgresql in the environment, it runs on PostgreSQL instead of SQLite.
"""

import importlib
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.client.node import write_client, write_react_example
from tests.support.command import ROOT
from tests.support.postgres import PostgresServer
from tests.support.programs import require, unavailable

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

# The build fails if the compiler accepts any of these.
MISTAKES = """
import type { Client } from "./live/client.js";
import { useJob, useRoom } from "./live/react.js";
declare const live: Client;
// @ts-expect-error
useRoom(live, "tickets:7");
// @ts-expect-error
useRoom(live, "ticket:7", { args: { page: 2 } });
// @ts-expect-error
useRoom(live, "ticket:7").state?.title;
// @ts-expect-error
useJob(live, "ticket:7").items[0].toFixed();
// @ts-expect-error
live.call("comment", { id: "7", text: "Hello" });
"""

# The model stalls after its first word, so only an attempt that resumes can finish a suggestion.
STALL = """
async def draft_reply(customer, subject, so_far, model=draft_reply):
    async for word in model(customer, subject, so_far):
        yield word
        if not so_far:
            await asyncio.Event().wait()
"""

SUGGESTED = (
    "Hello Marco Rossi, thank you for writing to us about “Export stops at 80%”. I am sorry for the trouble. "
    "We are looking into it now, and you will hear from me again before the end of the day."
)


@pytest.fixture
def manage(tmp_path, monkeypatch, stack):
    url = "sqlite+aiosqlite:///desk.db"
    if os.environ.get("TEST_DESK_ON") == "postgresql":
        url = stack.enter_context(closing(PostgresServer())).empty_database()
    monkeypatch.setenv("DESK_DATABASE_URL", url)
    command = [sys.executable, "-m", "support_desk.manage"]
    return lambda *arguments: subprocess.run([*command, *arguments], cwd=tmp_path, check=True)


@pytest.fixture
def server(tmp_path, manage, cli):
    packages = ROOT / ".node/node_modules"
    if not (packages / "vite").exists():
        unavailable("the packages for Node are not installed: make .node")
    built = shutil.ignore_patterns("node_modules", "dist", "live")
    web = shutil.copytree(ROOT / "examples/support_desk", tmp_path / "support_desk", ignore=built) / "web"
    (tmp_path / "node_modules").symlink_to(packages)
    model = web.parent / "model.py"
    model.write_text(model.read_text().replace("sleep(0.08)", "sleep(0)") + STALL)
    tables = web.parent / "tables.py"
    tables.write_text(tables.read_text().replace("n=2**14", "n=2"))  # the real hash is slow on purpose
    (web / "src/mistakes.ts").write_text(MISTAKES)
    write_react_example(web / "src/react-docs")  # so that one run of tsc checks it too
    write_client(web / "src", importlib.import_module("examples.support_desk.main").app)
    subprocess.run([require("npm"), "run", "build"], cwd=web, check=True)
    manage("demo")
    return cli("run", "support_desk.main:app", "--port", 0, cwd=tmp_path)


@pytest.fixture
def log_in(server, browser):
    def log_in(name):
        """A device of its own, which keeps all that its sockets receive in `page.received`."""
        page = browser.new_page()
        page.received = []
        page.on("websocket", lambda ws: ws.on("framereceived", lambda data: page.received.append(data)))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        page.get_by_label("Email").fill(f"{name}@example.com")
        page.get_by_label("Password").fill("helpdesk")
        press(page, "Log in")
        page.get_by_text("Export stops").click()
        return page

    errors = []
    yield log_in
    assert errors == []
    assert "Traceback" not in server.output


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def reply(page, text):
    expect(page.get_by_label("Reply")).to_be_empty()
    page.get_by_label("Reply").fill(text)
    press(page, "Send")


def signal_workers(server, number):
    for children in Path(f"/proc/{server.process.pid}/task").glob("*/children"):
        for pid in children.read_text().split():
            with suppress(ProcessLookupError):  # one from before the reload may have just exited
                os.kill(int(pid), number)


@pytest.mark.timeout(180)
@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
def test_a_working_day(server, log_in, manage):
    """One story, since building the desk and logging in take most of its time."""
    ann, bob = log_in("ann"), log_in("bob")
    bob.get_by_label("Reply").fill("Hm")
    expect(ann.locator(".typing")).to_have_text("Bob Lindqvist is typing…")

    # A reload. Bob is still typing after it, and the timer that was set before it fires.
    ann.get_by_label("Snooze", exact=True).select_option("5 seconds")
    expect(bob.locator("[aria-label=snoozed] a")).to_contain_text("Export stops")
    sockets = server.output.count("GET /live")
    server.signal(signal.SIGHUP)
    reply(ann, "During the reload")
    server.expect("GET /live", count=sockets + 2)
    server.expect("Reloaded")
    reply(ann, "After the reload")
    expect(ann.locator(".agent p")).to_have_count(2)
    expect(ann.locator(".typing")).to_have_text("Bob Lindqvist is typing…")
    press(bob, "Send")
    expect(ann.locator(".typing")).to_be_empty()

    # The worker is killed, in the middle of a suggestion and with a reply on its way.
    press(ann, "Suggest a reply")
    expect(bob.locator(".suggestion p")).to_have_text("Hello")
    signal_workers(server, signal.SIGSTOP)
    reply(bob, "<b>During</b> the kill")
    signal_workers(server, signal.SIGKILL)
    for page in ann, bob:
        expect(page.locator(".suggestion p")).to_have_text(SUGGESTED)
    press(ann, "Use")
    press(ann, "Send")
    replies = ["During the reload", "After the reload", "Hm", "<b>During</b> the kill", SUGGESTED]
    for page in ann, bob:
        expect(page.locator(".agent p")).to_have_text(replies)
        expect(page.locator(".event p")).to_have_text(["snoozed the ticket", "reopened the ticket"])
        expect(page.locator(".ticket header [data-active=true]")).to_have_count(2)

    # Bob is revoked. The notice comes after all that he must not get.
    press(ann, "Share")
    ann.get_by_role("checkbox", name="Bob").click()
    expect(bob.get_by_text("You do not have access")).to_be_visible()
    expect(bob.get_by_text("Export stops")).to_have_count(0)
    bob.received.clear()
    ann.keyboard.press("Escape")
    reply(ann, "A secret")
    expect(ann.locator(".agent p").last).to_have_text("A secret")
    press(ann, "Suggest a reply")
    expect(ann.locator(".suggestion p")).to_have_text("Hello")
    manage("notice", "Lunch is here")
    for page in ann, bob:
        expect(page.locator(".notice")).to_contain_text("Lunch is here")
    heard = "".join(bob.received)
    assert [word for word in ["secret", "Hello", "ticket:4", "Lunch"] if word in heard] == ["Lunch"]

    # Ann logs out on one device and goes on working on another, where she lets Bob back in.
    phone = log_in("ann")
    press(ann, "Log out")
    expect(ann.get_by_label("Password")).to_be_visible()
    press(phone, "Share")
    phone.get_by_role("checkbox", name="Bob").click()
    expect(bob.locator(".agent p").last).to_have_text("A secret")
    ann.reload()
    expect(ann.get_by_label("Password")).to_be_visible()
