"""Patterns of rooms' names, such as `ticket:{id}`."""

import re

from framework.web.route import PLACEHOLDER

_COLON_OUTSIDE_BRACES = re.compile(r":(?!path\})")


class RoomPattern:
    """Colons divide a name as slashes do a path. `{name}` stays within its part, and `{name:path}` does not.

    A part has at most one placeholder, so a name can match in only one way, and matching takes linear time.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not text:
            raise TypeError('A room handler needs a pattern, as in @live.room("ticket:{id}").')
        self.text = text
        self.names: list[str] = []
        self.rank: list[tuple[int, int]] = []  # of two patterns that match, the lower is more specific
        parts = _COLON_OUTSIDE_BRACES.split(text)
        regexes = [self._add(part, is_last=index == len(parts)) for index, part in enumerate(parts, 1)]
        self.regex = "(?s)" + ":".join(regexes)
        self._regex = re.compile(self.regex)
        self.shape = PLACEHOLDER.sub(r"{\2}", text)

    def match(self, name: str) -> dict[str, str] | None:
        return match.groupdict() if (match := self._regex.fullmatch(name)) else None

    def _add(self, part: str, is_last: bool) -> str:
        match = PLACEHOLDER.search(part)
        before, after = (part[: match.start()], part[match.end() :]) if match else (part, "")
        if {*"{}*"} & set(before + after):
            raise ValueError(
                f"In {self.text!r}, {part!r} may hold one placeholder like {{name}}, and no *. "
                "Put colons between placeholders."
            )
        self.rank.append((0 if not match else 2 if match[2] else 1, -len(before + after)))
        if not match:
            return re.escape(part)
        if match[1] in self.names:
            raise ValueError(f"{self.text!r} uses the name {match[1]!r} twice.")
        if match[2] and not is_last:
            raise ValueError(f"In {self.text!r}, {match[0]} takes the rest of a name, so it must come last.")
        self.names.append(match[1])
        return f"{re.escape(before)}(?P<{match[1]}>{'.' if match[2] else '[^:]'}+){re.escape(after)}"
