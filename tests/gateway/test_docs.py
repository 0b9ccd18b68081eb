"""The docs' browser code and the wire's transcript, against the app that the docs show."""

import json
import re

import pytest

from framework.testing import TestClient
from tests.support.command import ROOT
from tests.support.pages import python_blocks


def load(page):
    exec(python_blocks(ROOT / page)[0], names := {"__name__": "builtins"})
    return names["app"]


@pytest.mark.parametrize(
    ("page", "app_page", "printed"),
    [
        ("README.md", "docs/tutorial.md", {"0 ideas"}),
        ("docs/gateway.md", "docs/gateway.md", {"Ticket 7", "ann Hello", "Restart", "it"}),
        ("docs/clients.md", "docs/gateway.md", {"open ", "Ticket 7", "Hello"}),
        ("docs/envelopes.md", "docs/envelopes.md", {"Ann online", "Ann: hello"}),
    ],
)
def test_the_browser_code_runs(page, app_page, printed, serve, browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the tutorial's database
    tab = browser.new_page()
    tab.goto(f"{serve(load(app_page)).url}/openapi.json")
    tab.evaluate("window.lines = []; console.log = (...words) => lines.push(words.join(' ')); null")
    script = re.findall(r"^```js\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)[0]
    tab.add_script_tag(content=script, type="module")
    tab.wait_for_function("wanted => wanted.every((line) => lines.includes(line))", arg=list(printed))


def test_the_transcript_is_what_the_server_says():
    def without_epochs(text):
        return json.loads(re.sub(r'"1\.\w+\.', '"1.', text))

    transcript = re.findall(r"^([<>]) (.+)$", (ROOT / "docs/wire.md").read_text(), re.MULTILINE)
    assert transcript
    with (
        TestClient(load("docs/gateway.md")) as client,
        client.websocket_connect("/live", "framework.v1") as ws,
    ):
        for way, text in transcript:
            if way == ">":
                ws.send(text)
            else:
                assert without_epochs(ws.receive()) == without_epochs(text)
