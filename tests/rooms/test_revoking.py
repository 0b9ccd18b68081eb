"""What a gateway's user must not hear once their access is revoked, in the less obvious ways."""

import re
from contextlib import contextmanager

import pytest

from framework import App, EventSourceResponse, Peer, Request, Room
from framework.testing import TestClient


@contextmanager
def open_gateway(client):
    with client.websocket_connect("/live", subprotocols=["framework.v1"]) as ws:
        ws.send_json({"type": "hello", "id": 1})
        ws.receive_json()
        yield ws


def subscribe(ws, id, until, **fields):
    ws.send_json({"type": "subscribe", "id": id, "room": "r", **fields})
    return types_until(ws, until)


def types_until(ws, last):
    return [*iter(lambda: ws.receive_json()["type"], last), last]


@pytest.fixture
def site(backplane, request):
    """Eve's gateway. Her handler takes its next step from `steps`, if there is one."""
    app, steps = App(), []
    live = app.gateway("/live")

    @live.connect
    async def connect(peer: Peer):
        peer.identify("eve")

    @live.room("r")
    async def handler(peer: Peer, room: Room):
        step = steps.pop() if steps else "admit"
        if step == "race":
            await room.remove("eve")  # as another worker might, just after this handler's check
        if step != "refuse":
            await room.join(peer)

    @app.post("/publish")
    async def publish(text: str, after: str = "", history: bool = True):
        if after:
            await (app.room("r").remove("eve") if after == "remove" else app.room("r").refresh())
        await app.room("r").publish(text, history=history)

    @app.get("/events")
    async def events(request: Request, since: str, then: str = "", user: str | None = None):
        """The stream has what history gives it, and then "last"."""
        if steps and steps.pop() == "race":
            await app.room("r").remove("eve")

        async def stream():
            async with app.room("r").subscribe(since, user=user, request=request) as events:
                await app.room("r").publish("last")
                async for event in events:
                    yield event
                    if event.data == "last" and then == "remove":
                        await publish("secret", after="remove")
                    elif event.data == "last":
                        break

        return EventSourceResponse(stream())

    settings = {"backplane": request.getfixturevalue("redis").url} if backplane == "redis" else {}
    with TestClient(app, **settings) as client, open_gateway(client) as ws:
        client.post("/publish?text=first")  # so that the room keeps its epoch
        yield client, ws, steps


def assert_history_has_no_secret(client, ws):
    subscribe(ws, 9, until="state", since="start")
    client.post("/publish?text=last")
    assert "secret" not in list(iter(lambda: ws.receive_json().get("data"), "last"))


@pytest.mark.parametrize("revoke", ["remove", "refresh"])
def test_a_message_without_history_does_not_overtake_a_revocation(site, revoke):
    client, ws, steps = site
    subscribe(ws, 2, until="state")
    steps.append("refuse")
    client.post(f"/publish?text=secret&after={revoke}&history=false")
    assert "message" not in types_until(ws, "unsubscribed")


def test_a_join_that_loses_to_a_removal_opens_no_history(site):
    client, ws, steps = site
    steps.append("race")
    subscribe(ws, 2, until="error")
    client.post("/publish?text=secret")
    assert_history_has_no_secret(client, ws)


def test_a_user_who_was_refused_and_is_admitted_again_gets_nothing_from_between(site):
    client, ws, steps = site
    subscribe(ws, 2, until="state")
    steps.append("refuse")
    client.post("/publish?text=secret&after=refresh")
    types_until(ws, "unsubscribed")
    assert_history_has_no_secret(client, ws)


# Event streams


def read_stream(client, **query):
    """The cursor and the data of each of its events."""
    text = client.get("/events", params=query).text
    return list(zip(re.findall("id: (.*)", text), re.findall("data: (.*)", text), strict=True))


def test_a_stream_reads_private_history_only_from_its_users_first_admission(site):
    client, _, _ = site
    [(cursor, _), _] = read_stream(client, since="now", user="ann")
    for since in "start", cursor.rpartition(".")[0] + ".0", cursor:
        for user in {}, {"user": f"new {since}"}:
            assert [data for _, data in read_stream(client, since=since, **user)] == ["null", "last"]
    assert [data for _, data in read_stream(client, since=cursor, user="ann")] == ["last"]


def test_a_removal_ends_its_users_stream_also_if_it_came_just_after_the_check(site):
    client, _, steps = site
    events = read_stream(client, since="now", user="eve", then="remove")
    assert [data for _, data in events] == ["null", "last"]
    steps.append("race")
    assert read_stream(client, since="now", user="eve") == []
    assert [data for _, data in read_stream(client, since=events[0][0], user="eve")] == ["null", "last"]
