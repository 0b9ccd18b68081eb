"""The docs' browser code and the wire's transcript, against the app on the same page."""

import json
import re

import pytest

from framework.testing import TestClient
from tests.support.command import ROOT
from tests.support.pages import python_blocks
from tests.support.waiting import until


def load(page):
    exec(python_blocks(ROOT / page)[0], names := {"__name__": "builtins"})
    return names["app"]


@pytest.mark.parametrize(
    ("page", "printed"),
    [("README.md", {"Hello"}), ("docs/gateway.md", {"Ticket 7", "ann Hello", "Restart", "it"})],
)
async def test_the_browser_code_runs(page, printed, serve, chromium, exits):
    tab, lines = await exits.enter_async_context(await chromium.new_page()), set()
    await tab.goto(f"{serve(load(page)).url}/openapi.json")
    tab.on("console", lambda message: lines.add(message.text))
    script = re.findall(r"^```js\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)[0]
    await tab.add_script_tag(content=script, type="module")
    await until(lambda: printed <= lines)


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
