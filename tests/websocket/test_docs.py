"""The handlers on the WebSockets page do what it says."""

import re

import pytest

from framework.websocket import Close
from tests.support.command import ROOT
from tests.support.wire import Peer, close_frame, handshake, message


@pytest.fixture
def peer(stack):
    names = {"__name__": __name__}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/websockets.md").read_text(), re.S)), names)
    return stack.enter_context(Peer(names["app"]))


def test_the_game_reports_a_bad_move_and_goes_on(peer):
    peer.upgrade(handshake("/game")).send(message('{"x": 1}') + message('{"x": 1, "y": 2}'))
    error, moved = peer.received()
    assert ("`y`" in error, moved) == (True, '{"moved":{"x":1,"y":2}}')


def test_the_feed_wants_its_subprotocol(peer):
    assert peer.ask(handshake("/feed")).status == 400
    peer.upgrade(handshake("/feed", sec_websocket_protocol="feed.v2"))
    assert peer.received() == ["welcome", Close(1000)]


def test_the_clock_ends_with_its_socket(peer):
    assert peer.upgrade(handshake("/clock")).received() == ["tick"]
    peer.send(close_frame(1000))
    assert peer.leftovers() == {}
