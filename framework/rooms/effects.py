"""What can be done to a room, as plain data, so that it can be held until a commit or stored in an outbox."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass
from typing import Any, Literal

from framework.effects import Effect, current_invocation
from framework.rooms.backplane import JSON, RETRY_TIME, BackplaneUnavailable, OutcomeUnknown, RoomEnded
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
            return self._change_room(rooms)
        return rooms.publish(
            self.room, self.options, self.kind, self.data, self.key, self.exclude, self.once, self.retry_age
        )

    async def _change_room(self, rooms: LoopRooms) -> None:
        room, options, once = self.room, self.options, self.once
        match self.action:
            case "end":
                await rooms.backplane.end(room, options, once)
            case "refresh":
                await rooms.backplane.refresh(room, once)
            case "remove":
                for member in spellings(self.data.decode()):
                    await rooms.backplane.remove(room, member, once and _digest(once, member))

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


def _digest(once: bytes, member: str) -> bytes:
    return hashlib.blake2b(once + member.encode(), digest_size=16).digest()


def is_repeated_call() -> bool:
    invocation = current_invocation.get()
    return invocation is not None and invocation.repeat


def publish_key(room: str, key: str | None) -> bytes:
    """The digest under which the backplane remembers a publish.

    A call that publishes to one room twice with `key=call.id` means two messages. So each further use of that
    key is numbered, and a repeat of the call arrives at the same numbers.
    """
    if key and (invocation := current_invocation.get()) and key == invocation.call_id:
        if failed := invocation.failed_keys.get(room):
            return failed.pop(0)
        uses = invocation.key_uses[room] = invocation.key_uses.get(room, 0) + 1
        if uses > 1:
            key = f"{key}#{uses}"
    return digest_key(room, key)


def keep_key_for_retry(effect: RoomEffect, key: str | None) -> None:
    """The publish failed, and may or may not have happened. A retry must have the number that it had."""
    if (invocation := current_invocation.get()) and invocation.key_uses and key == invocation.call_id:
        invocation.failed_keys.setdefault(effect.room, []).append(effect.key)
