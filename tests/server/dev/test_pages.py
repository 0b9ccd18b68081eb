"""The error pages."""

import re
from urllib.parse import quote

import httpx

from framework.server.dev.pages import RELOAD_PATH, render
from tests.server.support import edit

MARKUP = "<img src=x onerror=\"document.title='ran'\"></code></pre><script>document.title='ran'</script>$text"


def test_a_crash_page_shows_the_failing_line_and_markup_as_text(dev, browser):
    page = browser.new_page()
    response = page.goto(f"{dev().url}/crash?message={quote(MARKUP)}")
    assert response.status == 500
    assert page.inner_text("h2") == "ValueError"
    assert page.inner_text(".message") == MARKUP
    assert page.inner_text(".failed").strip() == "raise ValueError(message)"
    assert (page.title(), page.locator("img").count()) == ("GET /crash failed", 0)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_an_error_page_follows_the_code_until_it_is_mended(dev, project, browser):
    edit(project / "main.py", '"one"', '"<b>one')
    page = browser.new_page()
    page.goto(dev().url)
    assert page.inner_text("h2") == "SyntaxError"
    assert page.inner_text(".failed").strip() == 'VERSION = "<b>one'
    edit(project / "main.py", '"<b>one', "missing")
    page.wait_for_selector("h2:text('NameError')")
    page.wait_for_selector("text=It reloads when you save")
    edit(project / "main.py", "= missing", '= "mended"')
    page.wait_for_selector("pre:text-is('mended')")


def test_the_answer_to_a_post_is_not_reloaded(dev):
    url, headers = f"{dev().url}/crash", {"accept": "text/html"}
    assert RELOAD_PATH in httpx.get(url, headers=headers).text
    assert RELOAD_PATH not in httpx.post(url, headers=headers).text


def test_causes_and_members_of_groups_are_shown():
    member = KeyError("member")
    member.__cause__ = OSError("cause")
    html = render(ExceptionGroup("group", [member, TypeError("other")]))
    assert re.findall("<h2>(.*?)</h2>", html) == ["ExceptionGroup", "KeyError", "OSError", "TypeError"]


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
