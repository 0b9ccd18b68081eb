"""The order of requests and the ends of a connection, on the embedded channel."""

import json
import random

import pytest

from framework import HTTPException
from framework.channel import EmbeddedChannel
from framework.gateway import wire
from framework.gateway.protocol import HELLO_TIMEOUT, GatewayProtocol
from framework.http.config import GoAway
from framework.http.limits import Limits
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import Close


class FakeOperation:
    resumable = False

    def __init__(self, socket, ask):
        self.socket = socket
        self.concurrent = getattr(ask, "name", "") == "beside"
        self.is_gate = isinstance(ask, wire.Hello | wire.Subscribe)
        self.credit, self.cancelled = 0, False

    def start(self):
        self.socket.started.append(self.id)
        self.socket.running.append(self)

    def allow(self, count):
        self.credit += count

    def cancel(self):
        self.cancelled = True


class Socket:
    """The client's end, and the handlers, both in the hands of the test."""

    def __init__(self, stack, max_open=5):
        self.started, self.running, self.operations, self.last_id = [], [], {}, 0
        connection = WebSocketConnection(Limits())
        self.channel = stack.enter_context(
            EmbeddedChannel(lambda pipeline: pipeline.add_last("handler", connection))
        )
        self.protocol = GatewayProtocol(connection, self.prepare, max_open)
        self.act(self.channel.pipeline.add_before, "handler", "gateway", self.protocol)

    def prepare(self, ask):
        if getattr(ask, "name", "") == "unknown":
            raise HTTPException(404)
        return self.operations.setdefault(ask.id, FakeOperation(self, ask))

    def act(self, function, *arguments):
        self.channel.loop.call_soon(function, *arguments)
        self.channel.run_pending()

    def send(self, **message):
        self.channel.write_inbound(json.dumps(message))

    def ask(self, type, **fields):
        self.last_id += 1
        self.send(id=self.last_id, type=type, **fields)
        return self.last_id

    def call(self, name="in turn", **fields):
        return self.ask("call", name=name, key="k" * 16, **fields)

    def finish(self, id):
        self.running.remove(self.operations[id])
        self.act(self.protocol.answer, id, wire.result(id))

    def go_away(self):
        self.act(self.channel.pipeline.head.fire_user_event, GoAway(restart=True))

    def heard(self):
        sent, self.channel.outbound = self.channel.outbound, []
        return [{"type": "close", "code": it.code} if type(it) is Close else json.loads(it) for it in sent]


@pytest.fixture
def socket(stack):
    socket = Socket(stack)
    socket.finish(socket.ask("hello"))
    socket.heard()
    return socket


def test_a_concurrent_call_passes_calls_but_waits_for_a_subscription(socket):
    slow, beside = socket.call(), socket.call("beside")
    room, later = socket.ask("subscribe", room="a"), socket.call("beside")
    assert socket.started[1:] == [slow, beside]
    socket.finish(slow)
    assert socket.started[3:] == [room]
    socket.finish(room)
    assert socket.started[4:] == [later]


def test_a_leaving_server_finishes_the_turn_and_names_what_still_runs(socket):
    first, beside, _ = socket.call(), socket.call("beside"), socket.call()
    socket.go_away()
    socket.call("beside")
    assert socket.heard() == [{"type": "moving"}]
    socket.finish(first)
    assert socket.heard()[1:] == [{"type": "leaving", "running": [beside]}]
    socket.finish(beside)
    assert (socket.heard()[1:], socket.started[1:]) == ([{"type": "close", "code": 1012}], [first, beside])


@pytest.mark.parametrize(
    "message",
    ["", "{", "[]", b"{}", '{"type":"ping","x":1}', '{"type":"call"}', '{"id":1.5}', "[" * 100_000,
     '{"type":"unsubscribe","id":1,"room":"a"}', '{"type":"credit","id":1,"count":-1}'],
    ids=lambda message: repr(message)[:40],
)  # fmt: skip
def test_what_cannot_be_answered_ends_the_connection(socket, message):
    socket.act(socket.channel.pipeline.head.fire_channel_read, message)
    goodbye, close = socket.heard()
    assert (goodbye["type"], goodbye["status"], close["code"]) == ("goodbye", 400, 1008)


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"type": "shout"}, 400), ({"type": "hello"}, 400), ({"type": "call", "name": 7}, 400),
     ({"type": "subscribe", "room": "\ud800"}, 400), ({"type": "call", "name": "a", "key": "short"}, 400),
     ({"type": "call", "name": "unknown", "key": "k" * 16}, 404)],
)  # fmt: skip
def test_a_wrong_request_costs_only_itself(socket, fields, status):
    id = socket.ask(**fields)
    [error] = socket.heard()
    assert (error["id"], error["status"]) == (id, status)
    assert socket.call() in socket.started


def test_nothing_runs_before_the_hello_which_must_come_in_time(stack):
    socket = Socket(stack)
    socket.call("beside")
    socket.channel.advance(HELLO_TIMEOUT)
    assert ([message.get("status") for message in socket.heard()], socket.started) == ([401, 408, None], [])


def test_unanswered_requests_are_bounded(socket):
    ids = [socket.call() for _ in range(6)]
    assert [(each["id"], each["status"]) for each in socket.heard()] == [(ids[-1], 429)]


def test_reading_pauses_while_much_waits_for_its_turn(socket):
    first = socket.call()
    socket.call(args={"text": "x" * 2**20})
    socket.channel.advance(2)
    assert (socket.channel.reading, socket.heard()) == (False, [{"type": "pong"}] * 2)
    socket.finish(first)
    assert (socket.channel.reading, socket.channel.pending_timers) == (True, 0)


def test_a_request_that_is_nested_too_deeply_costs_only_itself(socket):
    socket.channel.write_inbound('{"id":2,"type":"call","args":{"a":' + "[" * 100_000)
    assert [(each["type"], each["status"]) for each in socket.heard()] == [("error", 400)]


def test_a_client_that_does_not_read_is_neither_read_nor_served(socket):
    first, second = socket.call(), socket.call()
    socket.act(socket.channel.set_writable, False)
    socket.finish(first)
    assert not socket.channel.reading and second not in socket.started
    socket.act(socket.channel.set_writable, True)
    assert socket.channel.reading and second in socket.started


def test_credit_and_cancel_reach_their_stream_and_a_break_cancels_too(socket):
    one, other = (socket.operations[socket.call("beside", credit=1)] for _ in range(2))
    socket.send(type="credit", id=one.id, count=3)
    socket.send(type="cancel", id=one.id)
    socket.send(type="cancel", id=99)
    assert (one.credit, one.cancelled, other.cancelled, socket.heard()) == (3, True, False, [])
    socket.channel.reset()
    assert other.cancelled


@pytest.mark.parametrize("seed", range(60))
def test_each_request_is_answered_once_or_is_known_never_to_have_started(stack, seed):
    rng, socket = random.Random(seed), Socket(stack, max_open=8)
    leave_at = rng.randrange(80)
    socket.ask("hello")
    for step in range(60):
        if step == leave_at:
            socket.go_away()
            started_before_leaving = list(socket.started)
        match rng.randrange(8):
            case 0:
                socket.ask("subscribe", room="a")
            case 1 | 2:
                socket.call(rng.choice(["in turn", "beside", "unknown"]))
            case 3:
                socket.ask(rng.choice(["unsubscribe", "call", 1]), room=rng.choice(["a", None, [[]]]))
            case 4:
                socket.act(socket.channel.set_writable, rng.random() < 0.8)
            case _ if socket.running:
                socket.finish(rng.choice(socket.running).id)
        assert sum(not each.concurrent for each in socket.running) <= 1
        for each in socket.running:
            gates = [gate for gate in socket.operations.values() if gate.is_gate and gate.id < each.id]
            assert all(gate.id in socket.started and gate not in socket.running for gate in gates)
    socket.act(socket.channel.set_writable, True)
    while socket.running:
        socket.finish(socket.running[0].id)

    heard = socket.heard()
    in_turn = [id for id in socket.started if not socket.operations[id].concurrent]
    answered = [message["id"] for message in heard if "id" in message]
    assert in_turn == sorted(in_turn) and len(set(answered)) == len(answered)
    assert sorted(message["id"] for message in heard if message["type"] == "result") == sorted(socket.started)
    if leave_at >= 60:
        assert sorted(answered) == list(range(1, socket.last_id + 1))
    else:
        [at] = [index for index, message in enumerate(heard) if message["type"] == "leaving"]
        assert sorted(heard[at]["running"]) == sorted(message["id"] for message in heard[at + 1 : -1])
        assert (socket.started, heard[-1]["code"]) == (started_before_leaving, 1012)


def test_a_hello_that_is_still_open_takes_no_requests_place(stack):
    socket = Socket(stack, max_open=2)
    socket.ask("hello")
    last = [socket.call() for _ in range(3)][-1]
    assert [(each["id"], each["status"]) for each in socket.heard()] == [(last, 429)]
