"""The connection on which a worker receives pushes.

It works in rounds: some changes of subscription, and then a PING. Redis answers in order, so when the PING's
answer comes, the changes are made and every earlier push has been received.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError

from framework.rooms.backplane import BackplaneUnavailable, Push
from framework.rooms.backplanes.redis.calls import abort, send
from framework.rooms.backplanes.redis.script import NumberedRemoval, decode_push

_CHANGES_PER_ROUND = 500
_TIME_SLICE = 0.02  # seconds for which pushes are handled before other tasks get to run

OnChanged = Callable[[str, bool], None]  # is given the room, and whether Redis has made the change


class PushConnection:
    def __init__(
        self, connection: AbstractConnection, prefix: str, worker: str, receive: Callable[[Push], None]
    ) -> None:
        self.silence = 0.0  # in seconds; the session counts it up, and whatever arrives resets it
        self.last_removal = 0  # the number of the last removal that the receiver has had
        self._connection = connection
        self._prefix = prefix
        self._receive = receive
        self._changes: OrderedDict[str, tuple[bool, OnChanged]] = OrderedDict()
        self._flushes: list[asyncio.Future[None]] = []
        self._due, self._answered = asyncio.Event(), asyncio.Event()
        self._own_channels = f"{prefix}worker:{worker}", f"{prefix}all"  # for snapshots, and for removals
        self._subscribed = False  # to those two
        self._refused = self._closed = False

    async def open(self) -> None:
        """This fails for a Redis user who may not subscribe.

        A full Redis may refuse too. The session then goes on without pushes, as its heartbeats free memory.
        """
        await self._connection.send_command("SUBSCRIBE", *self._own_channels)
        with suppress(OutOfMemoryError):
            for _ in self._own_channels:
                await self._connection.read_response()
            self._subscribed = True

    async def close(self) -> None:
        self._closed = True
        for flush in self._flushes:
            if not flush.done():
                flush.set_exception(BackplaneUnavailable())
        await abort(self._connection)

    def channel(self, room: str) -> str:
        return f"{self._prefix}room:{room}"

    def change(self, room: str, wanted: bool, on_changed: OnChanged) -> None:
        """Start or stop getting a room's pushes. It replaces a change to that room that is still unsent."""
        self._changes[room] = wanted, on_changed
        self._due.set()

    def ping(self) -> None:
        self._due.set()

    def flush(self) -> asyncio.Future[None]:
        """Completes when the changes so far are made, and the pushes so far received."""
        if self._closed:
            raise BackplaneUnavailable
        self._flushes.append(flush := asyncio.get_running_loop().create_future())
        self._due.set()
        return flush

    async def write(self) -> None:
        while await self._due.wait():
            count = min(len(self._changes), _CHANGES_PER_ROUND)
            changes = [self._changes.popitem(last=False) for _ in range(count)]
            flushes = 0 if self._changes else len(self._flushes)
            if not self._changes:
                self._due.clear()
            await self._round([(room, wanted) for room, (wanted, _) in changes])
            for room, (wanted, on_changed) in changes:
                on_changed(room, not (wanted and self._refused))
            for flush in self._flushes[:flushes]:
                if not flush.done():
                    flush.set_result(None)
            del self._flushes[:flushes]

    async def read(self) -> None:
        spent = 0.0
        while True:
            try:
                reply = await self._connection.read_response(disconnect_on_error=False)  # see `abort`
            except OutOfMemoryError:  # some versions refuse SUBSCRIBE when they are full
                self._refused = True
                continue
            self.silence, began = 0.0, time.monotonic()
            if reply[0] == b"message":
                self._handle(decode_push(reply[2]))
            elif reply[0] == b"subscribe" and not self._subscribed:
                raise ConnectionError("It was full, and now has space.")  # a new session gets what was missed
            elif reply[0] == b"pong" or reply == b"PONG":  # it is PONG if there is no subscription
                self._answered.set()
            if (spent := spent + time.monotonic() - began) > _TIME_SLICE:
                spent = 0.0
                await asyncio.sleep(0)  # reading from the buffer never suspends this task

    def _handle(self, push: Push | NumberedRemoval) -> None:
        if isinstance(push, NumberedRemoval):
            self.last_removal = push.number
            self._receive(push.removal)
        else:
            self._receive(push)

    async def _round(self, changes: list[tuple[str, bool]]) -> None:
        commands: list[tuple[str, ...]] = []
        if unwanted := [self.channel(room) for room, wanted in changes if not wanted]:
            commands.append(("UNSUBSCRIBE", *unwanted))
        if channels := [self.channel(room) for room, wanted in changes if wanted]:
            commands.append(("SUBSCRIBE", *channels))
        elif not self._subscribed:
            commands.append(("SUBSCRIBE", *self._own_channels))
        self._refused = False
        self._answered.clear()
        await send(self._connection, [*commands, ("PING",)])
        await self._answered.wait()
