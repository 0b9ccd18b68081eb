"""A mock of a language model, which streams a long answer a word at a time."""

import asyncio
import os
from collections.abc import AsyncIterator

WORDS_A_SECOND = float(os.environ.get("WORDS_A_SECOND", 12))

ANSWER = """You asked: “{prompt}”

I am only a mock model, so let me tell you about this page instead. My answer is a job. It belongs to a \
room, and not to your connection, so there is little that you can do to lose it.

Refresh the page now. You get all that I have said so far, and I go on from there. Open the same address \
in a second tab, and both show the same words at the same time. The Stop button works in either.

Next, send the server a SIGHUP. Your connection moves to a new worker, while the old one stays until I have \
finished. Or kill my worker outright. After a pause of a few seconds another takes over, is given the words \
so far, and continues with the very next one.

That is all I know. A real model would go where I am, in model.py."""


def words(prompt: str) -> list[str]:
    return [f"{word} " for word in ANSWER.format(prompt=prompt).split(" ")]


async def generate(prompt: str, so_far: list[str]) -> AsyncIterator[str]:
    """A real model would be given `so_far` as the beginning of its answer, and be asked to continue."""
    for word in words(prompt)[len(so_far) :]:
        await asyncio.sleep(1 / WORDS_A_SECOND)
        yield word
