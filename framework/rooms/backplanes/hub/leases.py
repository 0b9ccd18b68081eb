"""Which worker runs each singleton."""

from framework.rooms.backplanes.hub.messages import Reply
from framework.rooms.backplanes.hub.peer import Peer


class Leases:
    def __init__(self) -> None:
        self._lines: dict[str, list[tuple[Peer, int]]] = {}  # the first in line holds it

    def acquire(self, peer: Peer, name: str, call: int) -> None:
        self._lines.setdefault(name, []).append((peer, call))
        if len(self._lines[name]) == 1:
            peer.send(Reply(call))

    def release(self, peer: Peer, name: str) -> None:
        line = self._lines.pop(name, [])
        if rest := [place for place in line if place[0] is not peer]:
            self._lines[name] = rest
            if rest[0] is not line[0]:
                heir, call = rest[0]
                heir.send(Reply(call))

    def release_all(self, peer: Peer) -> None:
        for name in list(self._lines):
            self.release(peer, name)
