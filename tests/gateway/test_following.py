"""Who may follow a room's job, and how that stream ends."""

import asyncio
from collections import deque

import pytest

from framework import HTTPException, Peer, Room
from tests.gateway.peers import WirePeer
from tests.support.waiting import wait_for


class Site:
    """The job yields what is put in `words`, and ends at `None`. The room's handler waits while `held`."""

    def __init__(self, app, live):
        self.words, self.banned, self.held = deque(), set(), False

        @app.job
        async def dictate():
            while True:
                while not self.words:
                    await asyncio.sleep(0.002)
                if (word := self.words.popleft()) is None:
                    return
                yield word

        @live.connect
        async def connect(peer: Peer, user: str):
            peer.identify(user)

        @live.room("memo", job=dictate)
        async def memo(peer: Peer, room: Room):
            while self.held:
                await asyncio.sleep(0.002)
            if peer.id in self.banned:
                raise HTTPException(403)
            await room.join(peer)

        @live.call
        async def do(action: str):
            room = app.room("memo")
            actions = {"start": lambda: dictate.start("memo"), "remove": lambda: room.remove("ann")}
            await actions.get(action, getattr(room, action, None))()


@pytest.fixture
def site(app, live, serve, stack):
    site = Site(app, live)
    site.server = serve(app, workers=2)
    site.ann, admin = (WirePeer(stack, site.server, user=user) for user in ("ann", "admin"))
    site.do = lambda action: admin.call("do", action=action)
    yield site
    site.words.append(None)


def follow(peer, **args):
    peer.ask("call", name="$follow", key="k" * 16, args={"room": "memo", **args}, credit=100)


def rest_of(peer):
    """The items up to the stream's answer, and that answer's status."""
    items = []
    while (message := peer.next())["type"] not in ("result", "error"):
        items += message["data"]["items"] if message["type"] == "item" else []
    return items, message.get("status")


def test_only_a_subscriber_learns_anything_of_a_job(site):
    follow(site.ann)
    assert rest_of(site.ann) == ([], 403)
    site.ann.subscribe("memo")
    follow(site.ann)
    assert rest_of(site.ann) == ([], 404)
    site.do("start")
    site.words += ["a", "b", None]
    follow(site.ann)
    assert rest_of(site.ann) == (["a", "b"], None)


@pytest.mark.parametrize("actions", [["remove"], ["refresh"], ["end", "remove"]])
def test_a_follower_hears_nothing_after_access_is_revoked(site, actions):
    site.do("start")
    site.ann.subscribe("memo")
    follow(site.ann)
    site.ann.until("item")
    site.banned, site.held = {"ann"}, True
    for action in actions:
        site.do(action)
    site.words.append("secret")
    wait_for(lambda: not site.words)
    site.do("members")  # a round trip, in which the item reaches a follower that has to wait
    site.held = False
    assert rest_of(site.ann) == ([], 403)


def test_after_its_room_has_ended_a_job_is_followed_until_a_refresh(site):
    site.do("start")
    site.do("end")
    site.ann.subscribe("memo")
    site.ann.until("end")
    follow(site.ann)
    site.ann.until("item")
    site.words.append("a")
    assert site.ann.until("item")["data"]["items"] == ["a"]
    site.do("refresh")
    site.words += ["b", None]
    assert rest_of(site.ann) == ([], 503)
    site.ann.subscribe("memo")  # as a client does, and the handler admits her again
    follow(site.ann)
    assert rest_of(site.ann) == (["a", "b"], None)


def test_a_follower_holds_up_no_deploy(site):
    site.ann.subscribe("memo")
    follow(site.ann, watch=True)
    assert site.ann.until("item")["data"]["status"] is None
    site.server.replace_thread_workers().result()
    assert rest_of(site.ann) == ([], None)


def test_a_call_cannot_take_a_reserved_name(live):
    with pytest.raises(ValueError, match="the gateway's own"):
        live.call("$follow")(lambda: None)
