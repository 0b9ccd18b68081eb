import pytest

from framework import App
from framework.testing import TestClient

# For a test that is about HTTP/1, or whose crowd needs a connection for each request.
http1_only = pytest.mark.parametrize("protocol", ["http1"], indirect=True)


@pytest.fixture(name="protocol")
def one_protocol():
    """A module imports this to run its tests once, if none of them can depend on the version of HTTP."""
    return "http1"


@pytest.fixture
def app():
    return App()


@pytest.fixture
def start(stack, protocol):
    """`start(app)` gives a client that shows what a real one would see: redirects, and 500s."""
    defaults = {"follow_redirects": False, "raise_server_exceptions": False}
    return lambda app, **options: stack.enter_context(TestClient(app, **defaults | options))


@pytest.fixture
def client_for(start):
    """`client_for(handler)` gives a client of an app that serves it for GET and POST. A crash is raised."""

    def make(handler, path="/"):
        app = App()
        app.route(path, ["GET", "POST"])(handler)
        return start(app, raise_server_exceptions=True)

    return make
