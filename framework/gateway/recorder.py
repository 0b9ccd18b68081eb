"""Writes what goes wrong for a gateway's client to the inspector's trail, the log and the metrics."""

import logging
from collections.abc import Iterable

import msgspec

from framework.counters import count
from framework.gateway.wire import Arguments
from framework.http.errors import HTTPException
from framework.inspector.report import Kind
from framework.inspector.trail import without_quotes_from
from framework.inspector.worker import Inspector
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import DROPPED, RESTARTING

logger = logging.getLogger("framework.gateway")

_MAX_LOG_LINES = 20  # for one socket, so that no client can fill the log


def text_of(arguments: Arguments) -> str:
    """Their values as JSON in which no letter is escaped, so that a word can be found in it."""
    try:
        return msgspec.json.encode([msgspec.json.decode(each) for each in arguments.values()]).decode()
    except (msgspec.DecodeError, RecursionError):  # as for a number that no float can hold
        return b" ".join(arguments.values()).decode()


class Recorder:
    """Each socket has one. It does not refer to the session, so that it is no part of a cycle."""

    __slots__ = ("inspector", "address", "user", "auth", "_log_lines", "_log_in_failed")

    def __init__(self, inspector: Inspector, address: str) -> None:
        self.inspector, self.address = inspector, address
        self.user: object = None
        self.auth = ""  # kept only to hide it, should a room's handler quote it in a refusal
        self._log_lines = 0
        self._log_in_failed = False  # if so, the close that follows is no news

    def add(self, kind: Kind, reason: str, room: str | None = None) -> None:
        self.inspector.trail.add(kind, reason, self.user, self.address, room)

    def refused(self, handler: str, room: str | None, error: HTTPException, sent: Iterable[str]) -> None:
        """A subscription to `room` was refused, or else the log-in. No word that was `sent` is recorded."""
        detail = without_quotes_from(" ".join(sent), error.detail) if isinstance(error.detail, str) else ""
        what, outcome = "log-in" if room is None else "subscription", f"{error.status_code} {detail}".rstrip()
        reason = f"The {what} was refused: {outcome}"
        self.inspector.trail.add("refused", reason, self.user, self.address, room, is_log_in=room is None)
        self._log_in_failed |= room is None
        count("refusals", handler, str(error.status_code))
        if self._log_lines < _MAX_LOG_LINES:
            self._log_lines += 1
            what += "" if room is None else f" to {room!r:.200}"
            whose = "" if self.user is None else f" for {str(self.user)!r:.200}"
            logger.info("Refused a %s%s from %s: %r", what, whose, self.address or "-", outcome)

    def crashed(self, handler: str, room: str | None, error: BaseException, is_log_in: bool) -> None:
        """An exception's text may quote anything, so it is left to the log."""
        reason = f"The handler for {handler!r} raised {type(error).__name__}. The log has the traceback."
        traceback = self.inspector.format_crash(error)
        self.inspector.trail.add("crashed", reason, self.user, self.address, room, traceback, is_log_in)
        self._log_in_failed |= is_log_in

    def sent_to_log_in(self, has_expired: bool) -> None:
        if has_expired:
            self.add("expired", "Its credentials expired. Events stop until it logs in with new ones.")
        else:
            self.add("closed", "A live.disconnect may have been missed, so it has to log in again.")

    def closed(self, connection: WebSocketConnection, goodbye_reason: str) -> None:
        if self._log_in_failed or not (close := connection.outcome):
            return
        if goodbye_reason:
            self.add("closed", f"The server disconnected it: {goodbye_reason}")
        elif close.reason == "too far behind":
            self.add("slow", "It was too slow to read its events, and was closed at --ws-max-backlog.")
        elif close.code == DROPPED and not connection.channel.writable:
            self.add("slow", "It was too slow to read its events, and the connection broke or timed out.")
        elif close.reason == "ping timeout":
            self.add("closed", "It answered no ping, so it has lost its network or has stopped reading.")
        elif close.code == DROPPED:
            self.add("closed", "The connection broke.")
        elif close.code == RESTARTING:
            self.add("closed", "The worker is stopping, and sent it on to another.")
        else:
            self.add("closed", f"It closed with code {close.code}.")
