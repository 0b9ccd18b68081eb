"""Tests here may be `async def`. Those of one file share a loop."""

import asyncio
import inspect
from contextlib import AsyncExitStack

import pytest

from framework import App, HTMLResponse


@pytest.fixture(scope="module", autouse=True)
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def exits(runner, stack):
    """Closed on the loop, before the servers stop."""
    exits = AsyncExitStack()
    yield exits
    runner.run(exits.aclose())


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
        pyfuncitem.funcargs["runner"].run(asyncio.wait_for(test(**arguments), 40))
        return True
    return None


@pytest.fixture
def app():
    app = App(allow_origins=["*"])
    app.get("/")(lambda: HTMLResponse("<title>Blank</title>"))
    return app


@pytest.fixture
def live(app):
    return app.gateway("/live")
