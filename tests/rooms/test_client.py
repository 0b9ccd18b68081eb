"""rooms.js, in a browser."""

import pytest

from framework import App, HTMLResponse, RoomOptions, WebSocket
from framework.rooms import CLIENT_DIRECTORY

PAGE = """<script type="module">
import { RoomSocket } from "/client/rooms.js";
window.start = (url, options) => {
  window.seen = [];
  window.socket = new RoomSocket(url, { minDelay: 10, ...options });
  for (const type of ["message", "gap"]) socket.on(type, (data) => seen.push(data ?? type));
};
</script>"""


@pytest.fixture
def app():
    app = App(rooms={"*": RoomOptions(history=10)})
    app.static("/client", CLIENT_DIRECTORY)

    @app.get("/")
    async def page():
        return HTMLResponse(PAGE)

    @app.websocket("/ws")
    async def member(ws: WebSocket, room: list[str], since: str):
        for name in room:
            await app.room(name).join(ws, since=since, envelope=True)
        async for message in ws:
            if isinstance(message, bytes):
                await app.room(room[0]).publish(list(message))
            else:
                await ws.close(int(message))
                await app.room(room[0]).publish("while away")

    return app


@pytest.fixture
def page(app, serve, browser):
    page = browser.new_page()
    page.goto(serve(app).url)
    return page


def publish(app, room, *values):
    for value in values:
        app.room(room).publish_threadsafe(value).result(20)


def seen(page, count):
    page.wait_for_function(f"seen.length >= {count}")
    return page.evaluate("seen")


def test_a_socket_in_two_rooms_resumes_each_also_after_a_page_load(app, page):
    publish(app, "a", "a1", "a2")
    publish(app, "é &=", "b1")
    url = "/ws?room=a&room=%C3%A9+%26%3D"
    page.evaluate(f"start('{url}&since=start')")
    assert sorted(seen(page, 3)) == ["a1", "a2", "b1"]
    page.evaluate("socket.send('1012')")
    assert seen(page, 4)[3:] == ["while away"]
    cursor = page.evaluate("socket.close(), socket.cursor")
    publish(app, "é &=", "b2")
    page.evaluate(f"since => start('{url}', {{ since }})", cursor)
    assert seen(page, 1) == ["b2"]


def test_a_buffer_may_be_changed_while_it_waits_for_the_connection(page):
    page.evaluate("start('/ws?room=a'); const data = Uint8Array.of(1, 2); socket.send(data); data.fill(0)")
    assert seen(page, 1) == [[1, 2]]


def test_a_close_that_was_meant_is_final(page):
    for code in (1000, 1008, 4000):
        page.evaluate(f"start('/ws?room=a'); socket.send('{code}')")
        page.wait_for_function("socket.state === 'closed'")
        with pytest.raises(Exception, match="is closed"):
            page.evaluate("socket.send('more')")


@pytest.fixture
def visit(app, page):
    """A socket whose client says which rooms to join. `visit(*names)` returns once it is in them."""

    @app.websocket("/visit")
    async def visitor(ws: WebSocket, since: str):
        while name := await ws.receive():
            await app.room(name).join(ws, since=since, envelope=True)
            await ws.send_json({"type": "joined", "data": len(ws.request.url.query)})
        await ws.close(1012)

    def visit(*names):
        script = """names => new Promise((done) => {
          let left = names.length;
          socket.on("joined", (size) => --left || done(size));
          for (const name of names) socket.send(name);
        })"""
        return page.evaluate(script, list(names))

    page.evaluate("start('/visit')")
    return visit


def reconnect(page):
    page.evaluate(
        "new Promise((done) => (socket.on('state', (it) => it === 'open' && done()), socket.send('')))"
    )


def test_a_room_that_is_first_joined_after_a_reconnect_gives_only_new_messages(app, page, visit):
    publish(app, "b", "old")
    visit("a")
    reconnect(page)
    visit("b")
    publish(app, "b", "new")
    assert seen(page, 1) == ["new"]


def test_after_many_rooms_the_url_stays_short_and_an_omitted_room_has_a_gap(app, page, visit):
    visit(*(f"room é {number}" for number in range(260)))
    reconnect(page)
    publish(app, "room é 0", "lost")
    publish(app, "room é 259", "kept")
    assert visit("room é 0", "room é 259") < 2100
    assert seen(page, 2) == ["gap", "kept"]


def test_a_large_integer_is_exact(app, page):
    publish(app, "a", {"id": 2**63 + 1})
    page.evaluate("start('/ws?room=a&since=start')")
    assert seen(page, 1) == [{"id": 2**63 + 1}]
