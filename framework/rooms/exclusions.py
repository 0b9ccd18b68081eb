"""Which messages were published with `exclude=`, and for which of this loop's listeners."""

import secrets
from collections import OrderedDict

from framework.rooms.backplane import Cursor
from framework.rooms.listener import Listener

_MAX_SKIPS = 10_000  # for one listener that is behind


class Exclusions:
    """A message carries its listener's tag through the backplane, but not into history.

    So for a listener that is behind, the cursors that it is to skip are noted here.
    """

    __slots__ = ("by_tag", "_tags", "_skips")

    def __init__(self) -> None:
        self.by_tag: dict[str, Listener] = {}
        self._tags: dict[Listener, str] = {}
        self._skips: dict[Listener, OrderedDict[Cursor, None]] = {}

    def tag(self, listener: Listener) -> str:
        if listener not in self._tags:
            tag = self._tags[listener] = secrets.token_hex(8)
            self.by_tag[tag] = listener
        return self._tags[listener]

    def note(self, listener: Listener, cursor: Cursor) -> None:
        skips = self._skips.setdefault(listener, OrderedDict())
        skips[cursor] = None
        if len(skips) > _MAX_SKIPS:
            skips.popitem(last=False)

    def take(self, listener: Listener, cursor: Cursor) -> bool:
        """Whether the listener is to skip this message. It is asked only once."""
        if found := cursor in self._skips.get(listener, ()):
            del self._skips[listener][cursor]
        return found

    def forget(self, listener: Listener) -> None:
        self.by_tag.pop(self._tags.pop(listener, ""), None)
        self._skips.pop(listener, None)
