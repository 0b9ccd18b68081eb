"""Browser tabs that the tests of one module share, since a new tab costs more than most of those tests."""

import asyncio
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest


@contextmanager
def using(loop):
    """See `shared_browser` for why Playwright's loop is marked as running only for a while."""
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(None)


@pytest.fixture(scope="module")
def idle_pages(shared_browser):
    yield []
    browser, loop = shared_browser
    with using(loop):
        for context in browser.contexts:
            context.close()


@pytest.fixture
def new_page(shared_browser, idle_pages, stack):
    """Like `browser.new_page`, but an uncaught error in the page fails the test.

    A test that changes its page for good, as by installing a clock, must pass `reusable=False`. Asking for
    `stack` makes the test's servers outlast this fixture.
    """
    (browser, loop), used, errors = shared_browser, [], []

    def note(error):
        errors.append(error)

    def new_page(viewport=None, reusable=True):
        page = idle_pages.pop() if idle_pages and reusable else browser.new_page()
        page.set_viewport_size(viewport or {"width": 1280, "height": 720})
        page.on("pageerror", note)
        used.append((page, reusable))
        return page

    with using(loop):
        yield new_page
        for page, reusable in used:
            page.remove_listener("pageerror", note)
            if reusable:
                page.goto(urljoin(page.url, "/not-found"))  # which ends its scripts, and keeps its process
                page.evaluate("sessionStorage.clear(), localStorage.clear()")
                idle_pages.append(page)
            else:
                page.close()
    assert errors == []
