"""What can be done to a room, as plain data, so that it can be held until a commit or stored in an outbox."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass
from typing import Any, Literal

from framework.effects import Effect, current_invocation, hold
from framework.rooms.backplane import (
    JSON,
    RETRY_TIME,
    Backplane,
    BackplaneUnavailable,
    OutcomeUnknown,
    RoomEnded,
)
from framework.rooms.limits import digest_key, spellings
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.options import RoomOptions
from framework.rooms.registry import RoomRegistry

logger = logging.getLogger("framework.rooms")

Action = Literal["publish", "end", "remove", "refresh"]

_RETRY_PAUSE = 0.25


@dataclass(slots=True)
class RoomEffect(Effect):
    """For a publish, `kind` and `data` are the message. For a removal, `data` is the member's JSON.

    - `key` is the digest of a publisher's key, or empty.
    - `exclude` is the tag of a membership that does not get the message, or empty.
    - `once` is a digest that makes any action happen only once, however often it is applied.
    - `retry_age` is set if this publish may have been tried before, up to that many seconds ago.
    - `revokes` says that it takes someone's access away.
    """

    registry: RoomRegistry
    action: Action
    room: str
    options: RoomOptions
    kind: str = JSON
    data: bytes = b""
    key: bytes = b""
    exclude: str = ""
    once: bytes = b""
    retry_age: float | None = None
    revokes: bool = False

    @property
    def size(self) -> int:
        return len(self.data)

    def apply(self) -> Awaitable[str | None]:
        """Make it happen now, and return a publish's cursor. Raises `BackplaneUnavailable` or `RoomEnded`."""
        return self.registry.run(self.apply_to)

    def apply_to(self, rooms: LoopRooms) -> Coroutine[Any, Any, str | None]:
        """As `apply`, for code that already runs on the loop of `rooms`."""
        if self.action != "publish":
            return self._change_room(rooms.backplane)
        return rooms.publish(
            self.room, self.options, self.kind, self.data, self.key, self.exclude, self.once, self.retry_age
        )

    async def _change_room(self, backplane: Backplane) -> None:
        if self.action == "end":
            await backplane.end(self.room, self.options, self.once)
        elif self.action == "refresh":
            await backplane.refresh(self.room, self.once)
        else:
            for member in spellings(self.data.decode()):
                once = self.once and hashlib.blake2b(self.once + member.encode(), digest_size=16).digest()
                await backplane.remove(self.room, member, once)

    async def hold_or_apply(self, now: bool) -> None:
        if now or not hold(self):
            await self.apply()

    async def release(self) -> None:
        """The commit cannot be undone, so the answer waits for a backplane that is out of reach."""
        self.key = self.key or secrets.token_bytes(16)
        began, first_age = time.monotonic(), self.retry_age
        while True:
            try:
                await self.apply()
                return
            except (BackplaneUnavailable, RoomEnded, OutcomeUnknown) as error:
                if isinstance(error, OutcomeUnknown) and first_age is not None:
                    raise  # whoever repeats a call must learn that its message may be missing
                if not isinstance(error, BackplaneUnavailable) or time.monotonic() > began + RETRY_TIME:
                    logger.error("A committed %s in %r failed: %s", self.action, self.room, error.detail)
                    return
            await asyncio.sleep(_RETRY_PAUSE)
            self.retry_age = (first_age or 0.0) + time.monotonic() - began

    def set_key(self, key: str | None, repeat: bool) -> None:
        """Give a publish the digest under which the backplane is to remember it.

        A call that publishes to one room twice with `key=call.id` means two messages. So each further use of
        that key is numbered, and a repeat of the call arrives at the same numbers.
        """
        self.key, invocation = digest_key(self.room, key, repeat), current_invocation.get()
        if repeat or (invocation and invocation.repeat):
            self.retry_age = RETRY_TIME  # no retry comes later than this after the first attempt
        if not invocation or key != invocation.call_id:
            pass
        elif failed := invocation.failed_keys.get(self.room):
            self.key = failed.pop(0)
        else:
            uses = invocation.key_uses[self.room] = invocation.key_uses.get(self.room, 0) + 1
            self.key = digest_key(self.room, f"{key}#{uses}") if uses > 1 else self.key

    async def apply_keeping_key(self, key: str, rooms: LoopRooms) -> str | None:
        """A publish that fails may or may not have happened, so a retry must have the number that it had."""
        try:
            return await self.apply_to(rooms)
        except BaseException:
            if (invocation := current_invocation.get()) and key == invocation.call_id:
                invocation.failed_keys.setdefault(self.room, []).append(self.key)
            raise
