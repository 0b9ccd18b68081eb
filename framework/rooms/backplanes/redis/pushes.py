"""The connection on which a worker hears of its rooms.

It works in rounds: some changes of subscription, then a PING. The answer to that comes after the changes'
own, and after every push that Redis had sent by then.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError

from framework.rooms.backplane import BackplaneUnavailable, Push
from framework.rooms.backplanes.redis.calls import abort, send
from framework.rooms.backplanes.redis.script import decode_push

_CHANGES_PER_ROUND = 500
_TURN = 0.02  # seconds for which pushes are dealt with before anything else may run

Then = Callable[[str, bool], None]  # is given the room, and whether Redis has made the change


class Pushes:
    def __init__(
        self, connection: AbstractConnection, prefix: str, worker: str, receive: Callable[[Push], None]
    ) -> None:
        self.silence = 0.0  # counted up by the session, and reset by whatever arrives
        self.heard_until = time.monotonic()  # every push from before this has been received
        self._connection = connection
        self._prefix = prefix
        self._worker = worker
        self._receive = receive
        self._changes: OrderedDict[str, tuple[bool, Then]] = OrderedDict()
        self._flushes: list[asyncio.Future[None]] = []
        self._due, self._answered = asyncio.Event(), asyncio.Event()
        self._refused = self._closed = False

    async def open(self) -> None:
        """A user who may not subscribe is found out here. A full Redis may refuse too, but only for now."""
        await self._connection.send_command("SUBSCRIBE", f"{self._prefix}worker:{self._worker}")
        try:
            await self._connection.read_response()
        except OutOfMemoryError:
            pass

    async def close(self) -> None:
        self._closed = True
        for flush in self._flushes:
            if not flush.done():
                flush.set_exception(BackplaneUnavailable())
        await abort(self._connection)

    def channel(self, room: str) -> str:
        return f"{self._prefix}room:{room}"

    def change(self, room: str, wanted: bool, then: Then) -> None:
        """Start or stop getting a room's pushes. It replaces a change to that room that is still unsent."""
        self._changes[room] = wanted, then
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
            for room, (wanted, then) in changes:
                then(room, not (wanted and self._refused))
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
                if push := decode_push(reply[2], self._worker):
                    self._receive(push)
            elif reply[0] == b"pong" or reply == b"PONG":  # the latter while there are no subscriptions
                self._answered.set()
            if (spent := spent + time.monotonic() - began) > _TURN:
                spent = 0.0
                await asyncio.sleep(0)  # reading what is buffered never lets anything else run

    async def _round(self, changes: list[tuple[str, bool]]) -> None:
        commands: list[tuple[str, ...]] = []
        if unwanted := [self.channel(room) for room, wanted in changes if not wanted]:
            commands.append(("UNSUBSCRIBE", *unwanted))
        if channels := [self.channel(room) for room, wanted in changes if wanted]:
            # The worker's own channel, for snapshots, is named again in case it was refused before.
            commands.append(("SUBSCRIBE", f"{self._prefix}worker:{self._worker}", *channels))
        sent, self._refused = time.monotonic(), False
        self._answered.clear()
        await send(self._connection, [*commands, ("PING",)])
        await self._answered.wait()
        self.heard_until = sent
