"""One worker's recent refusals, gaps, crashes and disconnects."""

import re
import time
from collections import OrderedDict, defaultdict

from framework.inspector.report import Incident, Kind, Query, with_few_unknown
from framework.redaction import REDACTED

MAX_USERS, MAX_PER_USER = 1000, 5  # for each kind of incident
_MAX_TEXT, _MAX_TRACEBACK = 200, 20_000  # characters
_WORD = re.compile(r"\w{4,}")


class Trail:
    """Each kind of incident is bounded by itself, and so is each user, or each address if there is no user.

    So a crowd that disconnects pushes out no refusal, and a client that retries pushes out only its own past.
    """

    def __init__(self, worker: str) -> None:
        self._worker = worker
        self._by_kind = defaultdict[Kind, OrderedDict[object, tuple[Incident, ...]]](OrderedDict)

    def add(
        self,
        kind: Kind,
        reason: str,
        user: object = None,
        address: str = "",
        room: str | None = None,
        traceback: str | None = None,
        is_log_in: bool = False,
    ) -> None:
        reason, user, room = clip(reason), None if user is None else clip(str(user)), room and clip(room)
        by_user, key = self._by_kind[kind], user or (address,)
        own, count = by_user.pop(key, ()), 1
        if own and (own[-1].reason, own[-1].room) == (reason, room):
            own, count = own[:-1], own[-1].count + 1
        traceback = traceback and clip(traceback[-_MAX_TRACEBACK:], _MAX_TRACEBACK)
        new = Incident(
            time.time(), kind, reason, user, address, room, self._worker, count, is_log_in, traceback
        )
        by_user[key] = (*own, new)[-MAX_PER_USER:]
        if len(by_user) > MAX_USERS:
            by_user.popitem(last=False)

    def find(self, query: Query) -> list[Incident]:
        users, room = (query.user and clip(query.user), None), query.room and clip(query.room)
        every = [each for by_user in self._by_kind.values() for own in by_user.values() for each in own]
        found = [it for it in every if (query.user is None or it.user in users) and room in (None, it.room)]
        return with_few_unknown(found, query)


def clip(text: str, size: int = _MAX_TEXT) -> str:
    """Text of a bounded size, in which any lone surrogate is escaped, since UTF-8 cannot encode one."""
    return text[:size].encode(errors="backslashreplace").decode() + "…" * (len(text) > size)


def without_quotes_from(sent: str, detail: str) -> str:
    """A refusal's `detail`, without the words that the client `sent`. An app may well quote a bad token."""
    return _WORD.sub(lambda word: REDACTED if word[0] in sent else word[0], detail[:_MAX_TEXT])
