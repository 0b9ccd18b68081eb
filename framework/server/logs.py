"""The server's logging: its two formats, and the access log."""

import json
import logging
import os
import re
import reprlib
import sys
import time
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, TextIO

import msgspec

from framework.http.request import Request
from framework.loop import EventLoop
from framework.redaction import redact_target
from framework.server.log_stream import LogStream
from framework.server.settings import Settings

_parent_logger = logging.getLogger("framework")
logger = logging.getLogger("framework.server")
access_logger = logging.getLogger("framework.access")

_ACCESS_FORMAT = "%(client)s %(method)s %(target)s %(status)d %(duration_ms).1fms"
_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}  # any other is from `extra=`
# A message may quote a client's input. It must not act on a terminal, or start what looks like a new record.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]|\n(?=\d{4}-\d\d-\d\d )")
_encode = msgspec.json.encode
_handler: "logging.StreamHandler[Any]" = logging.StreamHandler()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record) if record.exc_info or record.stack_info else self.formatMessage(record)
        return _escape_controls(text)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_local_time(int(record.created))} {record.levelname:7} {record.getMessage()}"


@lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _entry(record.created, record.levelname.lower(), record.name, record.process)
        entry["message"] = valid_text(record.getMessage())
        if record.name == access_logger.name and isinstance(record.args, dict):
            entry.update(record.args)
        if record.exc_info:
            entry["exception"] = valid_text(self.formatException(record.exc_info))
        if record.stack_info:
            entry["stack"] = valid_text(record.stack_info)
        for name in sorted(vars(record).keys() - _RECORD_ATTRIBUTES, key=str):
            key = f"extra_{name}" if name in entry else valid_text(str(name))
            entry[key] = _encode_extra(vars(record)[name])
        return _escape_controls(_encode(entry).decode())


def _entry(created: float, level: str, name: str, pid: int | None) -> dict[str, object]:
    return {"time": datetime.fromtimestamp(created, UTC), "level": level, "logger": name, "pid": pid}


def _encode_extra(value: object) -> msgspec.Raw | str:
    """A value that JSON cannot hold is written as text, so that the rest of the record is not lost.

    That includes a dataclass, whose text may leave out a secret field that msgspec would write.
    """
    try:
        return msgspec.Raw(json.dumps(value, default=str, ensure_ascii=False, allow_nan=False).encode())
    except Exception:
        return valid_text(value if isinstance(value, str) else reprlib.repr(value))


def _escape_controls(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def valid_text(text: str) -> str:
    """`text` with any lone surrogate escaped, since UTF-8 cannot encode one."""
    return text.encode(errors="backslashreplace").decode()


def configure_logging(settings: Settings) -> None:
    """Log to standard error whatever reaches no other handler. Call this before the app is imported."""
    _handler.stream = _queued(sys.stderr) if sys.stderr is sys.__stderr__ else sys.stderr
    _handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.lastResort = _handler
    _parent_logger.setLevel(settings.log_level.upper())
    repair_logging()


def claim_root_logger() -> None:
    """Give the root logger our handler, unless it has one already. From then on, `basicConfig` does nothing.

    Without this, a call such as `logging.warning()` would install a handler with the default format.
    """
    if logging.lastResort is _handler:
        logging.basicConfig(handlers=[_handler])


def repair_logging() -> None:
    """Call this after any of the app's code that may have configured logging: its import and its lifespan.

    Every handler that writes to standard error or output is given a `LogStream`, since a reader that stalls
    would otherwise stop the event loop. And by default `dictConfig` and `fileConfig` disable all loggers that
    exist, which would hide the server's tracebacks, so those are enabled again.
    """
    loggers = [
        each for each in list(logging.root.manager.loggerDict.values()) if isinstance(each, logging.Logger)
    ]
    if _parent_logger.disabled:  # otherwise, the app has disabled a logger by name, and means it
        for each in loggers:
            if each.name.partition(".")[0] in ("framework", "asyncio"):
                each.disabled = False
    if logging.lastResort is _handler:  # otherwise this process belongs to another program, such as pytest
        for handler in [handler for each in (logging.root, *loggers) for handler in each.handlers]:
            stream = vars(handler).get("stream")
            if (
                isinstance(handler, logging.StreamHandler)
                and stream
                and stream in (sys.__stderr__, sys.__stdout__)
            ):
                handler.setStream(_queued(stream))


@cache
def _queued(stream: TextIO) -> LogStream:
    return LogStream(stream.fileno(), stream.encoding)


class AccessLog:
    """The access log of one loop.

    Going through `logging` costs about as much as a whole request. So if only the server's own handler would
    see the records, this formats the lines itself, and writes those of one turn of the loop together.
    """

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._lines: list[str] = []
        self._prefix = ""  # how this turn's lines start, which includes the time
        self._json = False

    def record(self, request: Request, status: int) -> None:
        # The codecs admit only visible ASCII in a method or target, so a client cannot forge a line.
        exchange = request.exchange
        client = (exchange.direct_client or exchange.source.client)[0] or "-"
        method, target = exchange.head.method, exchange.head.target
        if "?" in target or "#" in target:
            target = redact_target(target)
        seconds = self._loop.time() - exchange.started
        batched = self._lines or self._start_batch()
        if batched and not self._json:
            ending = _line_ending(status, seconds // 1e-4)
            self._lines.append(f"{self._prefix}{client} {method} {target}{ending}")
            return
        ms = int(seconds * 1e6) / 1000
        fields = {"client": client, "method": method, "target": target, "status": status, "duration_ms": ms}
        if batched:
            entry = _encode({"message": _ACCESS_FORMAT % fields, **fields}).decode()
            self._lines.append(f"{self._prefix}{entry[1:]}\n")
        else:
            access_logger.info(_ACCESS_FORMAT, fields)

    def _start_batch(self) -> bool:
        """Returns false if the record has to go through `logging` instead."""
        if not (access_logger.isEnabledFor(logging.INFO) and _only_our_handler_listens()):
            return False
        self._json = type(_handler.formatter) is JsonFormatter
        if self._json:
            entry = _entry(time.time(), "info", access_logger.name, os.getpid())
            self._prefix = _encode(entry).decode()[:-1] + ","
        else:
            self._prefix = f"{_local_time(int(time.time()))} INFO    "
        self._loop.after_turn(self._write_batch)
        return True

    def _write_batch(self) -> None:
        lines, self._lines = self._lines, []
        _handler.stream.write("".join(lines), len(lines))


@lru_cache(maxsize=1024)
def _line_ending(status: int, tenths_of_ms: float) -> str:
    """Formatting these two numbers would cost more than all the rest of a line."""
    return f" {status} {tenths_of_ms / 10:.1f}ms\n"


def _only_our_handler_listens() -> bool:
    """Whether an access record would reach the server's handler, as it was made, and nothing of the app's."""
    access, parent = access_logger, _parent_logger
    if access.handlers or access.filters or parent.handlers or _handler.filters or _handler.level:
        return False
    return (
        access.propagate
        and parent.propagate
        and logging.root.handlers in ([], [_handler])
        and logging.getLogRecordFactory() is logging.LogRecord
        and type(_handler.formatter) in (TextFormatter, JsonFormatter)
        and type(_handler.stream) is LogStream
    )
