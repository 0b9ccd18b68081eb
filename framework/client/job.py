"""The client's side of a job.

Following one is a subscription to its room, which gives the permission, and a stream of updates. Whenever
that stream ends before the job has, another is opened from the last cursor.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any, Literal

from framework.client.errors import CallError, is_worth_retrying, retry_delay
from framework.client.pending import FOLLOW, PendingRequests
from framework.client.subscription import Arguments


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
        self._subscription = pending.subscribe(room, "now", args)
        self._task = pending.spawn(self._follow(pending, room, args))
        self._task.add_done_callback(lambda task: self._ended(task, pending.error))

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
        try:
            await self._changed.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if self.error and not self.id:
            raise self.error

    async def _follow(self, pending: PendingRequests, room: str, args: Arguments) -> None:
        while True:
            try:
                async with aclosing(pending.stream(FOLLOW, {"room": room, "since": self._cursor})) as updates:
                    async for update in updates:
                        self._update(update)
                        if self.status != "running":
                            return
            except CallError as error:
                self._check_refusal()
                if not is_worth_retrying(error, has_worked=bool(self.id)):
                    raise
                await asyncio.sleep(retry_delay(error, pending.max_delay))
            self._check_refusal()
            if self._subscription.has_ended:  # a job outlasts its room's end
                self._subscription = pending.subscribe(room, "now", args)

    def _check_refusal(self) -> None:
        """The room's handler has the better reason, since the stream says only that we are not subscribed."""
        if self._subscription.has_ended and self._subscription.error:
            raise self._subscription.error

    def _update(self, update: Mapping[str, Any]) -> None:
        self.id, self.name = update["id"], self.name or update["job"]
        self._cursor, self.status = update["cursor"], update["status"]
        self.items += update["items"]
        self._notify(CallError.of(update["error"]) if update.get("error") else None)

    def _ended(self, task: asyncio.Task[None], client_error: CallError | None) -> None:
        self._subscription.release()
        cause = None if task.cancelled() else task.exception()
        if self.status == "running":
            stopped = client_error or CallError(503, "The job is no longer followed.")
            self._notify(cause if isinstance(cause, CallError) else stopped)

    def _notify(self, error: CallError | None) -> None:
        self.error = error
        self._changed.set()
        self._changed.clear()
