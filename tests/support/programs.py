"""Outside programs that some tests need."""

import os
import shutil
from contextlib import closing, contextmanager

import pytest

from benchmarks.harness.processes import free_port as free_port

# Chromium would otherwise load two pages for the address bar of every window, start a spare renderer, and
# emulate a GPU. It reads only one --disable-features, so the last three repeat what Playwright asks for.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    "HttpsUpgrades,PaintHolding,DestroyProfileOnBrowserClose",
]


def require(*names):
    """The path of the first of these programs that is installed. Without one: skip, or in CI, fail."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    for name in names:
        if path := shutil.which(name, path=search):
            return path
    return unavailable(f"{names[0]} is not installed")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def chromium_path():
    """The headless shell is Chromium without its windows, and needs about a third less CPU for a page."""
    return require("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    """Headless Chromium, through Playwright's synchronous API."""
    path = chromium_path()
    playwright = pytest.importorskip("playwright.sync_api")
    with (
        playwright.sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)) as browser,
    ):
        yield browser
