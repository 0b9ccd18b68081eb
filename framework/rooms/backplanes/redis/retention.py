"""How much history a publish leaves in a room: the most that any server asks for.

Publishers may have other options than the servers whose clients read the room, or none. So each server
keeps its policy in Redis, and each publisher reads them all.
"""

from collections.abc import Mapping

import msgspec

from framework.rooms.backplane import RoomOptions, options_for
from framework.rooms.backplanes.bounds import max_keys
from framework.rooms.backplanes.redis.script import milliseconds


class Policy(msgspec.Struct):
    history_size: int
    patterns: dict[str, RoomOptions]


class Retention:
    def __init__(self, history_size: int, patterns: Mapping[str, RoomOptions], serving: bool) -> None:
        self.policy = msgspec.json.encode(Policy(history_size, dict(patterns))) if serving else b""
        self._history_size = history_size
        self._known: set[bytes] = set()
        self._others: list[Policy] = []

    def learn(self, policies: list[bytes]) -> None:
        if set(policies) != self._known:
            self._known = set(policies)
            self._others = [msgspec.json.decode(each, type=Policy) for each in self._known - {self.policy}]

    def limits(self, room: str, own: RoomOptions) -> tuple[int, ...]:
        """The arguments of the script's `publish`, from `history` to `informed`."""
        history, ttl, size = own.history, own.ttl if own.history else 0, self._history_size
        for policy in self._others:
            size = max(size, policy.history_size)
            if (options := options_for(room, policy.patterns)).history:
                history, ttl = max(history, options.history), max(ttl, options.ttl)
        return history, milliseconds(ttl), size, max_keys(size), int(bool(self._known))

    def end_life(self, room: str, own: RoomOptions) -> int:
        """For how many ms a room stays ended: its `ttl`, which is also as long as its last message lasts."""
        return self.limits(room, own)[1] or milliseconds(own.ttl)
