"""What can be done to a room, as plain data, so that it can be held until a commit or stored in an outbox."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Literal

from framework.effects import Effect, current_invocation
from framework.rooms.backplane import JSON, KEY_LIFE, BackplaneUnavailable, RoomEnded, RoomOptions
from framework.rooms.limits import digest_key
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.registry import RoomRegistry

logger = logging.getLogger("framework.rooms")

Action = Literal["publish", "end", "remove"]

_RETRY_PAUSE = 0.25
_RETRY_TIME = KEY_LIFE - 60  # a retry is harmless only for as long as the backplane remembers its key


@dataclass(slots=True)
class RoomEffect(Effect):
    """For a publish, `kind` and `data` are the message. For a removal, `data` is the member's JSON.

    `key` is a digest, or empty. `exclude` is a socket of `loop`, so those two cannot be stored.
    """

    registry: RoomRegistry
    action: Action
    room: str
    options: RoomOptions
    kind: str = JSON
    data: bytes = b""
    key: bytes = b""
    exclude: object = None
    loop: asyncio.AbstractEventLoop | None = None

    @property
    def size(self) -> int:
        return len(self.data)

    def apply(self) -> Awaitable[str | None]:
        """Make it happen now, and return a publish's cursor. Raises `BackplaneUnavailable` or `RoomEnded`."""
        return self.registry.run(self.apply_to, self.loop)

    async def apply_to(self, rooms: LoopRooms) -> str | None:
        """As `apply`, for code that already runs on the loop of `rooms`."""
        options = self.options
        match self.action:
            case "publish":
                return await rooms.publish(self.room, options, self.kind, self.data, self.key, self.exclude)
            case "end":
                await rooms.backplane.end(self.room, options)
            case "remove":
                await rooms.backplane.remove(self.room, self.data.decode())
        return None

    async def release(self) -> None:
        """The commit cannot be undone, so the answer waits for a backplane that is out of reach."""
        self.key = self.key or secrets.token_bytes(16)
        deadline = time.monotonic() + _RETRY_TIME
        while True:
            try:
                await self.apply()
                return
            except (BackplaneUnavailable, RoomEnded) as error:
                if isinstance(error, RoomEnded) or time.monotonic() > deadline:
                    logger.error(
                        "A committed %s in %r did not happen: %s", self.action, self.room, error.detail
                    )
                    return
            await asyncio.sleep(_RETRY_PAUSE)


def publish_key(room: str, key: str | None) -> bytes:
    """The digest under which the backplane remembers a publish.

    A call that publishes to one room twice with `key=call.id` means two messages. So each further use of that
    key is numbered, and a repeat of the call arrives at the same numbers.
    """
    if key and (invocation := current_invocation.get()) and key == invocation.call_id:
        uses = invocation.key_uses = invocation.key_uses or Counter()
        uses[room] += 1
        if uses[room] > 1:
            key = f"{key}#{uses[room]}"
    return digest_key(room, key)


def give_back_key(room: str, key: str | None) -> None:
    """The publish failed, and may or may not have happened. A retry must have the number that it had."""
    if (invocation := current_invocation.get()) and invocation.key_uses and key == invocation.call_id:
        invocation.key_uses[room] -= 1
