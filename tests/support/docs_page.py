"""Using the /docs page in a browser."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


def choose(page, path):
    page.locator("nav a").filter(has=page.get_by_text(path, exact=True)).click()
    expect(page.locator("main .line code").first).to_have_text(path)


def send(page):
    page.get_by_role("button", name="Send").click()
    return page.locator(".console .output")
