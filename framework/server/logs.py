"""The server's logging: its two formats, and the access log."""

import logging
import os
import reprlib
import sys
import time
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, TextIO

import msgspec

from framework.http.request import Request
from framework.redaction import redact_target
from framework.server.log_stream import LogStream
from framework.server.settings import Settings

_parent_logger = logging.getLogger("framework")
logger = logging.getLogger("framework.server")
access_logger = logging.getLogger("framework.access")

_ACCESS_FORMAT = "%(client)s %(method)s %(target)s %(status)d %(duration_ms).1fms"
_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}  # any other is from `extra=`
_encode = msgspec.json.Encoder(enc_hook=str).encode
_handler: "logging.StreamHandler[Any]" = logging.StreamHandler()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return super().format(record) if record.exc_info or record.stack_info else self.formatMessage(record)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_local_time(int(record.created))} {record.levelname:7} {record.getMessage()}"


@lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = valid_text(record.getMessage())
        entry = _entry(record.created, record.levelname.lower(), record.name, record.process, message)
        if record.name == access_logger.name and isinstance(record.args, dict):
            entry.update(record.args)
        if record.exc_info:
            entry["exception"] = valid_text(self.formatException(record.exc_info))
        if record.stack_info:
            entry["stack"] = valid_text(record.stack_info)
        for name in sorted(vars(record).keys() - _RECORD_ATTRIBUTES, key=str):
            key = f"extra_{name}" if name in entry else valid_text(str(name))
            entry[key] = _encode_extra(vars(record)[name])
        return _encode(entry).decode()


def _entry(created: float, level: str, name: str, pid: int | None, message: str) -> dict[str, object]:
    when = datetime.fromtimestamp(created, UTC)
    return {"time": when, "level": level, "logger": name, "pid": pid, "message": message}


def _encode_extra(value: object) -> msgspec.Raw | str:
    """A value that JSON cannot hold is written as text, so that the rest of the record is not lost."""
    try:
        return msgspec.Raw(_encode(value))
    except Exception:
        return valid_text(value if isinstance(value, str) else reprlib.repr(value))


def valid_text(text: str) -> str:
    """`text` with any lone surrogate escaped, since UTF-8 cannot encode one."""
    return text.encode(errors="backslashreplace").decode()


def configure_logging(settings: Settings) -> None:
    """Log to standard error, unless the program has set up the root logger itself."""
    _handler.stream = sys.stderr
    _handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[_handler])
    _parent_logger.setLevel(settings.log_level.upper())
    mend_logging()


def mend_logging() -> None:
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
    if _handler.formatter:  # otherwise this process belongs to another program, such as a test runner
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


def log_access(request: Request, status: int) -> None:
    if not access_logger.isEnabledFor(logging.INFO):
        return
    # The codecs admit only visible ASCII in a method or target, so a client cannot forge a line of the log.
    exchange = request.exchange
    client, method, target = exchange.client_host or "-", exchange.head.method, exchange.head.target
    if "?" in target or "#" in target:
        target = redact_target(target)
    duration = int((exchange.channel.loop.time() - exchange.started) * 1e6) / 1000
    stream = _sole_stream()
    if stream and type(_handler.formatter) is TextFormatter:
        stream.write(
            f"{_local_time(int(time.time()))} INFO    {client} {method} {target} {status} {duration:.1f}ms\n"
        )
        return
    fields = {"client": client, "method": method, "target": target, "status": status, "duration_ms": duration}
    if stream and type(_handler.formatter) is JsonFormatter:
        entry = _entry(time.time(), "info", access_logger.name, os.getpid(), _ACCESS_FORMAT % fields)
        stream.write(_encode(entry | fields).decode() + "\n")
        return
    access_logger.info(_ACCESS_FORMAT, fields)


def _sole_stream() -> LogStream | None:
    """The server's own stream, if no handler or filter of the app's would see an access record.

    The line can then be written directly. Going through `logging` costs about as much as the whole request.
    """
    access, parent, stream = access_logger, _parent_logger, _handler.stream
    if access.handlers or access.filters or parent.handlers or _handler.filters or _handler.level:
        return None
    plain = access.propagate and parent.propagate and logging.getLogRecordFactory() is logging.LogRecord
    return stream if plain and logging.root.handlers == [_handler] and type(stream) is LogStream else None
