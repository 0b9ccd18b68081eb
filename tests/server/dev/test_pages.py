"""The error pages."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import fastapi
import httpx
import pytest
from websockets import ConnectionClosed
from websockets.sync.client import connect

from framework import App
from framework.server.dev.pages import RELOAD_PATH, render
from framework.server.dev.worker import DevApplication
from tests.server.support import edit, get

MARKUP = "<img src=x onerror=\"document.title='ran'\"></code></pre><script>document.title='ran'</script>$text"


def test_an_error_page_shows_the_failing_line_as_text_and_follows_the_code(dev, project, browser):
    page = browser.new_page()
    response = page.goto(f"{dev().url}/crash?message={quote(MARKUP)}")
    assert response.status == 500
    assert page.inner_text("h2") == "ValueError"
    assert page.inner_text(".message") == MARKUP
    assert page.inner_text(".failed").strip() == "raise ValueError(message)"
    assert (page.title(), page.locator("img").count()) == ("GET /crash?message=REDACTED failed", 0)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light

    edit(project / "main.py", '"one"', '"<b>one')
    page.wait_for_selector("h2:text('SyntaxError')")
    assert page.inner_text(".failed").strip() == 'VERSION = "<b>one'
    page.wait_for_selector("text=It reloads when you save")
    edit(project / "main.py", "raise ValueError(message)", 'return "mended"')
    edit(project / "main.py", '"<b>one', '"one"')
    page.wait_for_selector("pre:text-is('mended')")


def test_causes_and_members_of_groups_are_shown():
    member = KeyError("member")
    member.__cause__ = OSError("cause")
    page = render(ExceptionGroup("group", [member, TypeError("other")]))
    assert re.findall("<h2>(.*?)</h2>", page) == ["ExceptionGroup", "KeyError", "OSError", "TypeError"]


def test_an_awkward_exception_is_still_shown():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    error = Unprintable()
    error.__cause__ = error
    error.add_note("half a character: \ud83d")
    assert b"half a character" in render(error).encode()


def test_the_docs_page_follows_the_code_and_keeps_what_was_typed(dev, project, browser):
    page = browser.new_page()
    page.goto(f"{dev().url}/docs#crash")
    page.fill("[name=message]", "typed")
    edit(project / "main.py", '"one"', '"one')
    page.wait_for_selector("#problem:has-text('SyntaxError')")
    edit(project / "main.py", 'purpose"):', 'purpose", added: int = 0):')
    edit(project / "main.py", '"/pid"', '"/process"')
    edit(project / "main.py", '"one', '"one"')
    page.wait_for_selector("nav >> text=/process")
    assert (page.input_value("[name=message]"), page.input_value("[name=added]")) == ("typed", "")
    assert not page.is_visible("#problem")


FAULTY = """
@app.get("/early")
async def early():
    async def stream():
        raise KeyError("early")
        yield

    return EventSourceResponse(stream())


@app.get("/odd")
async def odd():
    value = object()
    return value


@app.get("/slow")
async def slow():
    say("waiting")
    while not os.path.exists("go"):
        time.sleep(0.01)
    raise KeyError("slow")
"""


def failed_line(response):
    assert response.status_code == 500
    return re.search(r'failed" data-number="\d+">\s*(.*)', html.unescape(response.text))[1]


def test_the_page_marks_the_users_line_whenever_the_handler_fails(dev, project):
    edit(project / "main.py", '@app.get("/pid")', FAULTY + '@app.get("/pid")')
    server = dev()
    with httpx.Client(
        base_url=server.url, headers={"accept": "text/html"}, verify=False, timeout=30
    ) as client:
        assert failed_line(client.get("/early")) == 'raise KeyError("early")'
        assert failed_line(client.get("/odd")) == '@app.get("/odd")'
        assert RELOAD_PATH in client.get("/crash").text
        assert RELOAD_PATH not in client.post("/crash").text  # reloading would repeat it
        with client.stream("GET", "/events") as events:
            assert next(events.iter_lines()) == "data: hello"
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(client.get, "/slow")
            server.expect("waiting")
            edit(project / "main.py", "import os\n", "import os\n\n\n\n")
            server.expect("Reloaded")
            (project / "go").touch()
    assert slow.result().status_code == 500
    watch = re.search(r'watch\("(/.+?)"', slow.result().text)[1]
    with connect(server.ws_url + watch) as socket, pytest.raises(ConnectionClosed, match="1012"):
        socket.recv(10)


def test_the_docs_of_an_application_mounted_at_the_root_are_not_hidden(serve):
    app = App()
    app.mount("/", fastapi.FastAPI())
    port = serve(DevApplication(app)).listener.address[1]
    assert "swagger" in get(port, "/docs")[1]
    assert '"title":"FastAPI"' in get(port, "/openapi.json")[1]
