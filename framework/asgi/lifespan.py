"""An ASGI application's lifespan, as a context manager."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from framework.asgi.types import AsgiApp, Message

logger = logging.getLogger("framework.asgi")


@asynccontextmanager
async def lifespan(application: AsgiApp, label: str) -> AsyncIterator[dict[str, Any]]:
    """Yields the application's state. If it raises or returns without answering, it has no lifespan."""
    state: dict[str, Any] = {}
    events: asyncio.Queue[Message] = asyncio.Queue()
    answers: asyncio.Queue[Message | Exception | None] = asyncio.Queue()

    async def run() -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": state}
        try:
            await application(scope, events.get, answers.put)
        except Exception as error:
            answers.put_nowait(error)
        finally:
            answers.put_nowait(None)

    async def ask(phase: str) -> Exception | bool:
        events.put_nowait({"type": f"lifespan.{phase}"})
        answer = await answers.get()
        if answer is None or isinstance(answer, Exception):
            return answer or False
        if answer["type"] == f"lifespan.{phase}.failed":
            raise RuntimeError(f"The {phase} of {label} failed:\n{answer.get('message', '')}")
        return bool(answer["type"] == f"lifespan.{phase}.complete")

    task = asyncio.create_task(run())
    try:
        if (outcome := await ask("startup")) is not True:
            logger.info("Running %s without a lifespan%s", label, f": {outcome!r}" if outcome else ".")
        try:
            yield state
        finally:
            if outcome is True and isinstance(failure := await ask("shutdown"), Exception):
                raise failure
    finally:
        task.cancel()
        await asyncio.wait([task])
