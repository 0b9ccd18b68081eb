"""The client's side of a job.

Following one is a subscription to its room, which gives the permission, and a stream of updates. Whenever
that stream ends before the job has, another is opened from the last cursor.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any, Literal

from framework.client.errors import CallError, is_worth_retrying, retry_delay
from framework.client.pending import PendingRequests
from framework.client.subscription import Arguments
from framework.gateway.wire import FOLLOW


class FollowedJob:
    """Iterating gives every item from the first, and raises `CallError` unless the job ends as done."""

    def __init__(self, pending: PendingRequests, room: str, args: Arguments) -> None:
        self.id = ""
        self.name = ""  # of the job's function on the server
        self.status: Literal["running", "done", "failed", "cancelled", "interrupted"] = "running"
        self.items: list[Any] = []  # all that it has yielded so far
        self.error: CallError | None = None  # why it did not end as done, or why it is no longer followed
        self._cursor: str | None = None
        self._changed = asyncio.Event()
        self._pending, self._room, self._args = pending, room, args
        self._subscribe()
        self._task = pending.spawn(self._follow())
        self._task.add_done_callback(self._ended)

    def __repr__(self) -> str:
        return f"<FollowedJob {self.name!r}, {self.status} with {len(self.items)} items>"

    async def __aiter__(self) -> AsyncIterator[Any]:
        index = 0
        while True:
            if index < len(self.items):
                yield self.items[index]
                index += 1
            elif self.error:
                raise self.error
            elif self.status == "done":
                return
            else:
                await self._changed.wait()

    async def close(self) -> None:
        """Stop following. The job goes on."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def wait_begun(self) -> None:
        """Wait for the first update."""
        try:
            await self._changed.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if self.error and not self.id:
            raise self.error

    def _subscribe(self) -> None:
        self._subscription = self._pending.subscribe(self._room, "now", self._args)
        self._subscription.on_error = self._refused

    def _refused(self, error: CallError) -> None:
        self.error = error
        self._task.cancel()

    async def _follow(self) -> None:
        while True:
            if self._subscription.has_ended:  # a job outlasts its room's end
                self._subscribe()
            args = {"room": self._room, "since": self._cursor}
            try:
                async with aclosing(self._pending.stream(FOLLOW, args)) as updates:
                    async for update in updates:
                        self._update(update)
                        if self.status != "running":
                            return
            except CallError as error:
                if not is_worth_retrying(error, has_worked=bool(self.id)):
                    self.error = error
                    return
                await asyncio.sleep(retry_delay(error, self._pending.max_delay))

    def _update(self, update: Mapping[str, Any]) -> None:
        self.id, self.name = update["id"], self.name or update["job"]
        self._cursor, self.status = update["cursor"], update["status"]
        self.items += update["items"]
        self._notify(CallError.of(update["error"]) if update.get("error") else None)

    def _ended(self, _: asyncio.Task[None]) -> None:
        self._subscription.release()
        if self.status == "running":
            self._notify(
                self.error or self._pending.error or CallError(503, "The job is no longer followed.")
            )

    def _notify(self, error: CallError | None) -> None:
        self.error = error
        self._changed.set()
        self._changed.clear()
