"""Where in a room's order a subscriber begins, given the `since` that its client has sent.

History that the app did not ask for is *private*: it serves only to resume. So the backplane remembers where
the room stood when each user was first admitted, and that user is given nothing from before.
"""

from urllib.parse import parse_qsl

from framework.rooms.backplane import NOWHERE, Cursor
from framework.rooms.events import RoomEvent, cursor_event
from framework.rooms.feed import Feed

START, NOW = "start", "now"


def since_for(room: str, since: str | None) -> str | None:
    """A socket in several rooms sends `room=cursor&...`. A part like `=start` covers any other room."""
    if since and "=" in since:
        cursors = dict(parse_qsl(since))
        return cursors.get(room) or cursors.get("", NOW)
    return since


async def find_start(
    feed: Feed, user: str | None, since: str | None, now: Cursor
) -> tuple[Cursor, RoomEvent | None]:
    """The cursor from which a subscriber is to get messages, and any event that it must get before those.

    `now` is where a subscriber begins that wants only new messages. If `user` is None, then each admission is
    a first one.
    """
    first = await first_admission(feed, user, now)
    if not since:
        return now, None
    if since in (START, NOW):
        cursor = now if since == NOW else first or (await feed.backplane.history(feed.name, NOWHERE, 0)).start
        return cursor, cursor_event(feed.name, cursor)
    cursor = Cursor.parse(since)
    if first:
        if cursor.epoch == feed.position.epoch and cursor > feed.position:
            await feed.backplane.sync()  # the cursor is either made up, or from a worker that is ahead
        if not (cursor.epoch == first.epoch == feed.position.epoch and first <= cursor <= feed.position):
            return first, RoomEvent("gap", feed.name, first)
    return cursor, None


async def first_admission(feed: Feed, user: str | None, now: Cursor) -> Cursor | None:
    """Where the room stood when `user` was first admitted, or None if its history is not private.

    If this is the first time, `now` is stored and returned.
    """
    if not feed.options.private_history:
        return None
    stored = Cursor.parse(await feed.backplane.remember(feed.name, user, str(now), False)) if user else now
    return stored if stored.epoch == now.epoch else now


def forget_admission(feed: Feed, user: str | None) -> None:
    """The user has lost access. If they regain it, they get nothing from the time in between.

    A removal deletes the admission too, but a join that raced with it may have stored that again.
    """
    if feed.options.private_history and user:
        feed.backplane.store(feed.name, user, "")
