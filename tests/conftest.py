"""Fixtures that start real servers, processes and browsers."""

import asyncio
from contextlib import ExitStack, closing

import pytest

from framework.loop.event_loop import DEFAULT_POLLER
from framework.server.server import Server
from framework.server.settings import Settings
from framework.testing import harness
from tests.support.command import Command
from tests.support.fork_server import ForkServer
from tests.support.programs import chromium


@pytest.fixture(params=sorted({DEFAULT_POLLER, "selector"}))
def poller(request):
    return request.param


@pytest.fixture(params=["standard", "fast"])
def codecs(request):
    return request.param


@pytest.fixture(params=["http1", "http2"])
def protocol(request, monkeypatch):
    """The test runs twice, and the second time its test clients speak HTTP/2."""
    monkeypatch.setitem(harness._DEFAULTS, "http2", request.param == "http2")
    return request.param


@pytest.fixture
def http_version(protocol):
    return {"http1": "1.1", "http2": "2"}[protocol]


@pytest.fixture
def stack():
    """Whatever a test enters here is closed after it."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """`serve(app, **settings)` gives a `Server` in this process, with thread workers, on a free port."""

    def start(app, **settings):
        defaults = {"port": 0, "worker_type": "thread", "access_log": False, "drain_timeout": 2}
        return stack.enter_context(Server(app, Settings.load(**defaults | settings)))

    return start


@pytest.fixture
def spawn(stack):
    """`spawn(*arguments, cwd=, env=)` gives a `Command`, which is killed after the test."""
    return lambda *arguments, **options: stack.enter_context(closing(Command(arguments, **options)))


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture
def cli(spawn, fork_server):
    """`cli("run", "module:app", "--port", 0)` runs the `framework` command."""
    return lambda *arguments, **options: spawn(*arguments, launch=fork_server.launch, **options)


@pytest.fixture(scope="session")
def shared_browser():
    """Starting Chromium takes longer than most tests that use it.

    Playwright marks a loop of its own as running in this thread, which would stop other tests from
    running theirs. So the mark stands only while a test has the browser.
    """
    with chromium() as browser:
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield browser, loop
        asyncio._set_running_loop(loop)


@pytest.fixture
def browser(shared_browser):
    """Headless Chromium, with no page open."""
    browser, loop = shared_browser
    asyncio._set_running_loop(loop)
    try:
        yield browser
        for context in browser.contexts:
            context.close()
    finally:
        asyncio._set_running_loop(None)
