"""All that a client keeps between connections, since the server keeps nothing: its requests and its rooms.

A request is held until a link has a place for it, and is then open on that link. When the link breaks, or
its server leaves, the request is held again, ahead of those that were never sent.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from framework.client.errors import CallError
from framework.client.link import Link, Request
from framework.client.subscription import Subscription

REPEAT_FOR = 240.0  # a minute less than the server remembers a published key


@dataclass(slots=True, eq=False)
class _Room:
    subscription: Subscription
    args: object
    request: Request | None = None  # the latest that subscribes to it
    link: Link | None = None  # the one that has confirmed it


class Ledger:
    def __init__(self, retry_delay: float) -> None:
        self.link: Link | None = None  # the one that takes new requests
        self.held: deque[Request] = deque()
        self.rooms: dict[str, _Room] = {}
        self._retry_delay = retry_delay
        self._leaving: dict[_Room, None] = {}  # until the server has confirmed that

    def hold(self, request: Request) -> None:
        self.held.append(request)
        self.pump()

    def abandon(self, request: Request) -> None:
        request.is_abandoned = True
        if request in self.held:
            self.held.remove(request)
        if request.on_item:
            request.tell(type="cancel")

    def pump(self) -> None:
        while (link := self.link) and self.held and len(link.open) < link.max_calls:
            request = self.held.popleft()
            if not self._has_lapsed(request):
                request.sent_at = request.sent_at if request.is_repeat else time.time()
                link.ask(request)

    def resume(self, link: Link) -> None:
        """Rooms come before the calls that need them, even one that is to be left after those calls."""
        self.link = link
        for room in reversed([*self._leaving, *self.rooms.values()]):
            if room.request and room.request in self.held:
                room.request.fields["since"] = room.subscription.cursor
            else:
                self.held.appendleft(self._subscribing(room))
        self.pump()

    def take_back(self, link: Link, ids: Iterable[int], may_have_run: bool) -> None:
        if self.link is link:
            self.link = None
        for request in reversed([link.release(id) for id in list(ids)]):
            if may_have_run and request.fields["type"] == "call":
                request.fields["repeat"] = True
            if request.has_items:
                request.fail(CallError(503, "The connection broke during the stream."))
            elif not request.is_abandoned and request.fields["type"] != "hello":
                self.held.appendleft(request)
        self.pump()

    def drop_lapsed(self) -> None:
        self.held = deque(request for request in self.held if not self._has_lapsed(request))

    def close(self, error: CallError | None) -> None:
        for room in list(self.rooms.values()):
            self._end(room, error)
        while self.held:
            self.held.popleft().fail(error or CallError(503, "The client is closed."))

    def _has_lapsed(self, request: Request) -> bool:
        if has_lapsed := request.is_repeat and time.time() - request.sent_at > REPEAT_FOR:
            request.fail(CallError(503, "The connection broke, and stayed away for too long."))
        return has_lapsed

    # Rooms

    def subscribe(self, name: str, since: str, args: object) -> Subscription:
        if name in self.rooms:
            raise ValueError(f"Already subscribed to {name!r}. Use that subscription, or unsubscribe.")
        room = self.rooms[name] = _Room(Subscription(name, since, lambda: self._unsubscribe(room)), args)
        self.hold(self._subscribing(room))
        return room.subscription

    def deliver(self, link: Link, message: Mapping[str, Any]) -> None:
        if not (room := self.rooms.get(message["room"])) or room.link is not link:
            pass  # it is for a subscription that has ended
        elif message["type"] == "unsubscribed":
            self._lose(room, CallError.of(message))
        elif message["type"] == "end":
            self._end(room, None)
        else:
            room.subscription.receive(message)

    def _subscribing(self, room: _Room) -> Request:
        def confirmed(_: object) -> None:
            room.link = self.link

        subscription = room.subscription
        fields = {
            "type": "subscribe",
            "room": subscription.name,
            "since": subscription.cursor,
            "args": room.args,
        }
        room.request = Request(fields, confirmed, lambda error: self._lose(room, error))
        return room.request

    def _is_wanted(self, room: _Room) -> bool:
        return self.rooms.get(room.subscription.name) is room

    def _unsubscribe(self, room: _Room) -> None:
        def confirmed(_: object) -> None:
            del self._leaving[room]

        if self._is_wanted(room):
            self._end(room, None)
            self._leaving[room] = None
            self.hold(Request({"type": "unsubscribe", "room": room.subscription.name}, confirmed, confirmed))

    def _lose(self, room: _Room, error: CallError) -> None:
        """A fault of the server's does not end a subscription that has worked."""

        def retry(lost: Request | None) -> None:
            if room.request is lost and self._is_wanted(room):
                self.held.appendleft(self._subscribing(room))
                self.pump()

        if not self._is_wanted(room):
            pass
        elif room.subscription.has_begun and error.status >= 500:
            room.link = None
            delay = random.uniform(0.1, 0.5) * self._retry_delay
            asyncio.get_running_loop().call_later(delay, retry, room.request)
        else:
            self._end(room, error)

    def _end(self, room: _Room, error: CallError | None) -> None:
        del self.rooms[room.subscription.name]
        room.subscription.end(error)
