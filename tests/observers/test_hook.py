"""`@app.observe` itself."""

from contextlib import suppress
from contextvars import ContextVar

import httpx
import pytest

from framework import Response, WebSocketClosed
from tests.support.waiting import wait_for

current = ContextVar("current", default=None)


@pytest.fixture
def seen(app):
    seen = []

    @app.observe
    async def record(work):
        token = current.set(work.kind)
        app.inside = lambda: seen.append(f"inside {current.get()}")
        try:
            yield
        except BaseException as crash:
            seen.append((work.name.rpartition(".")[2], type(crash)))
        else:
            seen.append((work.name.rpartition(".")[2], None))
        current.reset(token)

    return seen


@pytest.mark.parametrize("layered", [False, True])
@pytest.mark.parametrize(
    ("path", "name", "crash"),
    [
        ("/do/fine", "GET /do/{how}", None),
        ("/do/404", "GET /do/{how}", None),
        ("/do/crash", "GET /do/{how}", ValueError),
        ("/do/exit", "GET /do/{how}", SystemExit),
        ("/stream/fine", "GET /stream/{how}", None),
        ("/stream/crash", "GET /stream/{how}", ValueError),
        ("/inner/items/fine", "GET /inner/items/{how}", None),
        ("/inner/items/crash", "GET /inner/items/{how}", ValueError),
    ],
)
def test_an_observer_is_around_a_whole_request(app, start, seen, path, name, crash, layered):
    if layered:
        app.exception_handler(Exception)(lambda request, error: Response("sorry", 500))
    with suppress(httpx.RemoteProtocolError):
        start(app).get(path)
    wait_for(lambda: len(seen) == 2)
    assert seen == ["inside request", (name, crash)]


@pytest.mark.parametrize(("how", "crash"), [("fine", None), ("crash", ValueError)])
def test_an_observer_is_around_a_socket_and_a_background_task(app, start, seen, how, crash):
    client = start(app)
    with client.websocket_connect("/ws") as ws, pytest.raises(WebSocketClosed):
        ws.send(how)
        ws.receive()
    client.get(f"/later/{how}")
    wait_for(lambda: len(seen) == 5)
    assert seen[:3] == ["inside websocket", ("GET /ws", crash), ("GET /later/{how}", None)]
    assert seen[3:] == ["inside background", ("act", crash)]


def test_observers_cannot_change_the_outcome_or_blind_each_other(app, start, seen, caplog):
    @app.observe
    async def early(work):
        raise KeyError("early")
        yield

    @app.observe
    async def uninterested(work):
        return
        yield

    @app.observe
    async def twice(work):
        with suppress(ValueError):
            yield
        yield

    client = start(app)
    assert [client.get(f"/do/{how}").status_code for how in ("fine", "crash")] == [200, 500]
    wait_for(lambda: len(seen) == 4)
    assert seen[3][1] is ValueError
    assert [caplog.text.count(f"observer {name} failed") for name in ("early", "uninterested", "twice")] == [
        2,
        0,
        2,
    ]


def test_what_is_not_an_observer_is_refused(app):
    async def no_yield(work):
        pass

    async def no_parameter():
        yield

    for mistake, words in [(no_yield, "with a yield"), (no_parameter, r"take \(work\)"), (dict, r"dict\(\)")]:
        with pytest.raises(TypeError, match=words):
            app.observe(mistake)
