"""The assistant example in Chromium, through all that its answer is meant to survive."""

import os
import signal
import threading
from contextlib import closing, suppress
from pathlib import Path

from examples.assistant.model import words
from tests.support.command import FRAMEWORK, Command

PROMPT = "Can I lose <b>this</b>?"
WORDS = words(PROMPT)


def serve(stack, words_a_second):
    command = [*FRAMEWORK, "run", "examples.assistant.main:app", "--port", 0, "--workers", 2]
    return stack.enter_context(closing(Command(command, env={"WORDS_A_SECOND": str(words_a_second)})))


def workers(server):
    children = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [int(pid) for each in children for pid in each.read_text().split()]


def ask(page):
    page.get_by_label("Question").fill(PROMPT)
    page.get_by_role("button", name="Ask").click()
    page.get_by_text("Answering").wait_for()


def reach(page, share):
    """Wait for that share of the answer, which must be exact so far and not yet whole."""
    length = len("".join(WORDS[: int(len(WORDS) * share)]))
    page.wait_for_function("length => answer.textContent.length >= length", arg=length, timeout=60_000)
    text = page.locator("#answer").text_content()
    assert "".join(WORDS).startswith(text), text
    assert text != "".join(WORDS), "The answer ended too early."


def play(browser, server, failures, gate=None):
    """Raises `AssertionError`, or Playwright's `TimeoutError`, if a tab shows anything but the answer.

    `gate` is an event that is set only while the model may finish its answer.
    """
    gate = gate or threading.Event()
    context, errors = browser.new_context(), []
    context.on("weberror", lambda event: errors.append(event.error))
    first, second = context.new_page(), context.new_page()
    first.goto(server.url)
    ask(first)
    reach(first, 0.05)
    first.reload()
    reach(first, 0.1)
    second.goto(first.url)
    reach(second, 0.15)
    if failures:
        old = workers(server)
        server.signal(signal.SIGHUP)
        server.expect("Reloaded")
        reach(first, 0.6)  # in a two-minute answer, well past the default --drain-timeout
        still_there = set(old) & set(workers(server))
        assert len(still_there) == 1, "The old worker that has the job should be the only one left."
        with suppress(ProcessLookupError):
            os.kill(still_there.pop(), signal.SIGKILL)
        reach(second, 0.8)
    gate.set()
    for page in first, second:
        page.get_by_text("Done", exact=True).wait_for(timeout=60_000)
        assert page.locator("#answer").text_content() == "".join(WORDS)

    gate.clear()
    ask(first)
    second.get_by_role("button", name="Stop").click()
    for page in first, second:
        page.get_by_text("Stopped", exact=True).wait_for()
    assert first.locator("#answer").text_content() == second.locator("#answer").text_content()
    assert errors == []
