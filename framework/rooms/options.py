"""A room's options, and the rules that say which options apply to a name."""

import fnmatch
import re
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import UNSET, Struct, UnsetType

from framework.rooms.limits import INTERNAL_PREFIX

_LONGEST = 10**9  # seconds
_RESUME_HISTORY = 1000  # messages that a gateway's room keeps by default, so that a reconnect is no gap


@dataclass(frozen=True, init=False, slots=True)
class RoomOptions:
    """Keep the last `history` messages, each for up to `ttl` seconds.

    A member whose last socket closes still counts as present for `leave_grace` seconds.
    Without `announce`, nobody is sent joins, leaves or changes of meta.

    An option that is not given keeps the room's default. That is an hour's `ttl`, no `leave_grace`, and
    announcements. A gateway's room keeps history for resuming only, and any other room keeps none.
    """

    history: int
    ttl: float
    leave_grace: float
    announce: bool
    # The names of the options that were given, and the pattern that chose them for a room.
    given: tuple[str, ...] = field(init=False, repr=False, compare=False)
    pattern: str = field(init=False, repr=False, compare=False)

    def __init__(
        self,
        *,
        history: int | UnsetType = UNSET,
        ttl: float | UnsetType = UNSET,
        leave_grace: float | UnsetType = UNSET,
        announce: bool | UnsetType = UNSET,
    ) -> None:
        values = {"history": history, "ttl": ttl, "leave_grace": leave_grace, "announce": announce}
        given = {name: value for name, value in values.items() if value is not UNSET}
        defaults = {"history": 0, "ttl": 3600.0, "leave_grace": 0.0, "announce": True}
        for name, value in (defaults | given | {"given": tuple(given), "pattern": ""}).items():
            object.__setattr__(self, name, value)
        if type(self.history) is not int or not 0 <= self.history < 2**53:
            raise ValueError(f"history is a number of messages, 0 or more, not {self.history!r}.")
        if not (isinstance(self.ttl, int | float) and 0 < self.ttl <= _LONGEST):
            raise ValueError(f"ttl is a number of seconds, above 0 and up to {_LONGEST:,}, not {self.ttl!r}.")
        if not (isinstance(self.leave_grace, int | float) and 0 <= self.leave_grace <= _LONGEST):
            raise ValueError(f"leave_grace is from 0 to {_LONGEST:,} seconds, not {self.leave_grace!r}.")
        if not isinstance(self.announce, bool):
            raise ValueError(f"announce is True or False, not {self.announce!r}.")

    @property
    def private_history(self) -> bool:
        """Whether history is kept that the app did not ask for, which serves only to resume."""
        return self.history > 0 and "history" not in self.given


class HandlerRule(Struct, frozen=True):
    """The rooms of one `@live.room` handler. Of two rules that match a name, the lower `rank` counts."""

    regex: str
    rank: list[tuple[int, int]]
    options: RoomOptions


class RoomRules(Struct, dict=True):
    """All that an app says about its rooms' options. It is plain data, so a backplane can share it."""

    patterns: dict[str, RoomOptions] = {}  # from `App(rooms=)`: shell-style, and the first match counts
    handlers: list[HandlerRule] = []  # in order of rank

    def handler_for(self, name: str) -> HandlerRule | None:
        for rule in self.handlers:
            if re.fullmatch(rule.regex, name) and not name.startswith(INTERNAL_PREFIX):
                return rule
        return None

    def options_for(self, name: str) -> RoomOptions:
        """Each option comes from the room's handler, or else from `App(rooms=)`, or else is the default."""
        pattern = next((each for each in self.patterns if fnmatch.fnmatchcase(name, each)), None)
        rule = self.handler_for(name)
        if (options := self._resolved.get(key := (pattern, rule.regex if rule else None))) is None:
            options = self._resolved[key] = self._resolve(pattern, rule)
        return options

    @cached_property
    def _resolved(self) -> dict[tuple[str | None, str | None], RoomOptions]:
        return {}

    def _resolve(self, pattern: str | None, rule: HandlerRule | None) -> RoomOptions:
        layers = [] if pattern is None else [self.patterns[pattern]]
        layers += [rule.options] if rule else []
        options = RoomOptions(**{option: getattr(each, option) for each in layers for option in each.given})
        object.__setattr__(options, "pattern", rule.regex if rule else pattern or "")
        if rule and "history" not in options.given:
            object.__setattr__(options, "history", _RESUME_HISTORY)
        return options
