"""The seam for a protocol that carries many rooms over one socket."""

import json

import pytest

from framework import App, RoomOptions, WebSocket
from framework.rooms.guest import Guest
from framework.testing import TestClient


class Visitor(Guest):
    """Starts a seat only when its client says so, and reports what it is told."""

    def __init__(self, socket):
        self.socket, self.cursors, self.seats, self.told = socket, {}, {}, []

    def since(self, room):
        return self.cursors[room]

    def seated(self, seat):
        self.seats[seat.room] = seat

    def missed(self, seat):
        self.told.append(["missed", seat.room])

    def unseated(self, seat, why):
        self.told.append([why, seat.room])


@pytest.fixture
def app():
    app = App(rooms={"*": RoomOptions(history=2)})

    @app.websocket("/")
    async def visit(ws: WebSocket):
        guest = Visitor(ws)
        async for text in ws:
            command, name, argument = json.loads(text)
            room, result = app.room(name), None
            match command:
                case "join":
                    guest.cursors[name] = argument
                    await room.join(guest, member="ann", meta="here")
                    await room.members()
                case "start":
                    await ws.send_json({"type": "present", "data": guest.seats[name].presence_json()})
                    guest.seats[name].start()
                    continue
                case "publish":
                    result = await room.publish(argument)
                case "whisper":
                    await room.publish(argument, exclude=guest)
                case "told":
                    result = guest.told
                case "remove":
                    await room.remove(argument)
                case "end":
                    await room.end()
                case "leave":
                    await room.leave(guest)
            await ws.send_json({"type": "done", "data": result})

    return app


class Client:
    def __init__(self, ws):
        self.ws = ws

    def do(self, command, room="", argument=None):
        """Returns the result. Events that came before it are left in `events`."""
        self.ws.send_json([command, room, argument])
        self.events = []
        while (event := self.next())[0] != "done":
            self.events.append(event)
        return event[1]

    def start(self, room, count):
        self.ws.send_json(["start", room, None])
        assert self.next() == ("present", '[["ann","here"]]')
        return [self.next() for _ in range(count)]

    def next(self):
        event = self.ws.receive_json()
        return event["type"], event["data"]


@pytest.fixture
def client(app):
    with TestClient(app) as http, http.websocket_connect("/") as ws:
        yield Client(ws)


def test_each_room_goes_on_from_its_own_cursor_once_it_is_started(client):
    for room in "ab":
        client.do("join", room, client.do("publish", room, "seen"))
        client.do("publish", room, f"new in {room}")
        assert client.events == []
    assert client.start("b", 1) == [("message", "new in b")]
    assert client.start("a", 1) == [("message", "new in a")]


def test_a_gap_pauses_the_seat_until_it_is_started_again(client):
    cursors = [client.do("publish", "a", number) for number in range(4)]
    client.do("join", "a", cursors[0])
    assert client.start("a", 1) == [("gap", None)]
    assert (client.do("told"), client.events) == ([["missed", "a"]], [])
    assert client.start("a", 2) == [("message", 2), ("message", 3)]
    client.do("publish", "a", "live")
    assert client.events == [("message", "live")]


def test_a_guest_can_be_excluded(client):
    client.do("join", "a")
    client.start("a", 0)
    client.do("whisper", "a", "not for me")
    assert client.events == [("join", None)]


@pytest.mark.parametrize(
    ("command", "why", "events"),
    [("remove", "removed", [("leave", "ann")]), ("end", "ended", [("end", None)]), ("leave", "left", [])],
)
def test_a_guest_is_told_why_it_is_out_of_a_room(client, command, why, events):
    client.do("join", "a")
    client.start("a", 0)
    client.do(command, "a", "ann")
    assert client.events == events
    assert client.do("told") == [[why, "a"]]
