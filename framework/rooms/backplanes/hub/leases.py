"""Which worker runs each singleton."""

from framework.rooms.backplanes.hub.messages import Reply
from framework.rooms.backplanes.hub.worker import Worker


class Leases:
    def __init__(self) -> None:
        self._lines: dict[str, list[tuple[Worker, int]]] = {}  # the first in line holds it

    def acquire(self, worker: Worker, name: str, call: int) -> None:
        self._lines.setdefault(name, []).append((worker, call))
        if len(self._lines[name]) == 1:
            worker.send(Reply(call))

    def release(self, worker: Worker, name: str) -> None:
        line = self._lines.pop(name, [])
        if rest := [place for place in line if place[0] is not worker]:
            self._lines[name] = rest
            if rest[0] is not line[0]:
                heir, call = rest[0]
                heir.send(Reply(call))

    def release_all(self, worker: Worker) -> None:
        for name in list(self._lines):
            self.release(worker, name)
