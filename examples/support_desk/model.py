"""A mock of a language model. Put your provider's streaming call in its place."""

import asyncio
from collections.abc import AsyncIterator


async def draft_reply(customer: str, subject: str, so_far: list[str]) -> AsyncIterator[str]:
    """Yields a reply word by word, going on from the words in `so_far`."""
    reply = (
        f"Hello {customer}, thank you for writing to us about “{subject}”. I am sorry for the trouble. "
        "We are looking into it now, and you will hear from me again before the end of the day."
    )
    for word in reply.split()[len(so_far) :]:
        await asyncio.sleep(0.08)
        yield f"{word} "
