"""How much history a publish leaves in a room, which is the most that any server asks for.

A publisher may have other options than the servers whose clients read the room, or it may have none. So each
server keeps its policy in Redis, and each publisher reads them all.
"""

import msgspec

from framework.rooms.backplanes.bounds import max_keys
from framework.rooms.backplanes.redis.script import milliseconds
from framework.rooms.options import RoomOptions, RoomRules


class Policy(msgspec.Struct):
    history_size: int
    rules: RoomRules


class Retention:
    def __init__(self, history_size: int, rules: RoomRules, serving: bool) -> None:
        self.policy = msgspec.json.encode(Policy(history_size, rules)) if serving else b""
        self.history_size = self._own_history_size = history_size
        self._known: set[bytes] = set()
        self._others: list[Policy] = []

    def learn(self, policies: list[bytes]) -> None:
        if set(policies) != self._known:
            self._known = set(policies)
            self._others = [msgspec.json.decode(each, type=Policy) for each in self._known - {self.policy}]
            self.history_size = max([self._own_history_size, *(each.history_size for each in self._others)])

    def batch_limits(self) -> tuple[int, int, int]:
        """The first arguments of the script's `publish`: `max_size`, `max_keys` and `informed`."""
        return self.history_size, max_keys(self.history_size), int(bool(self._known))

    def room_limits(self, room: str, own: RoomOptions) -> tuple[int, int, str]:
        """A room's `history`, its `ttl` in milliseconds, and the pattern whose share it counts against."""
        history, ttl, pattern = (own.history, own.ttl, own.pattern) if own.history else (0, 0.0, "")
        for policy in self._others:
            if (options := policy.rules.options_for(room)).history:
                history, ttl = max(history, options.history), max(ttl, options.ttl)
                pattern = pattern or options.pattern
        return history, milliseconds(ttl), pattern

    def end_life(self, room: str, own: RoomOptions) -> int:
        """For how many milliseconds a room stays ended. That is its `ttl`, as for its last message."""
        return self.room_limits(room, own)[1] or milliseconds(own.ttl)
