"""Which messages were published with `exclude=`, and for which of this loop's subscribers."""

import secrets
from collections import OrderedDict

from framework.rooms.backplane import Cursor
from framework.rooms.subscriber import Subscriber

_MAX_SKIPS = 10_000  # for one subscriber that is behind


class Exclusions:
    """A message carries its subscriber's tag through the backplane, but not into history.

    So for a subscriber that is behind, the cursors that it is to skip are noted here.
    """

    __slots__ = ("by_tag", "_tags", "_skips")

    def __init__(self) -> None:
        self.by_tag: dict[str, Subscriber] = {}
        self._tags: dict[Subscriber, str] = {}
        self._skips: dict[Subscriber, OrderedDict[Cursor, None]] = {}

    def tag(self, subscriber: Subscriber) -> str:
        if subscriber not in self._tags:
            tag = self._tags[subscriber] = secrets.token_hex(8)
            self.by_tag[tag] = subscriber
        return self._tags[subscriber]

    def note(self, subscriber: Subscriber, cursor: Cursor) -> None:
        skips = self._skips.setdefault(subscriber, OrderedDict())
        skips[cursor] = None
        if len(skips) > _MAX_SKIPS:
            skips.popitem(last=False)

    def take(self, subscriber: Subscriber, cursor: Cursor) -> bool:
        """Whether the subscriber is to skip this message. The note of it is then dropped."""
        if found := cursor in self._skips.get(subscriber, ()):
            del self._skips[subscriber][cursor]
        return found

    def forget(self, subscriber: Subscriber) -> None:
        self.by_tag.pop(self._tags.pop(subscriber, ""), None)
        self._skips.pop(subscriber, None)
