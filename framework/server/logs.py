"""The server's logging: its two formats, and the access log."""

import logging
import reprlib
import time
from datetime import UTC, datetime
from functools import lru_cache

import msgspec

from framework.http.request import Request
from framework.server.settings import Settings

_parent_logger = logging.getLogger("framework")
logger = logging.getLogger("framework.server")
access_logger = logging.getLogger("framework.access")

_ACCESS_FORMAT = "%(client)s %(method)s %(target)s %(status)d %(duration_ms).1fms"
_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}  # any other is from `extra=`
_encode = msgspec.json.Encoder(enc_hook=str).encode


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
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": valid_text(record.getMessage()),
        }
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


def _encode_extra(value: object) -> msgspec.Raw | str:
    """A value that JSON cannot hold must not cost us the rest of the line."""
    try:
        return msgspec.Raw(_encode(value))
    except Exception:
        return valid_text(value if isinstance(value, str) else reprlib.repr(value))


def valid_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # UTF-8 cannot hold a lone surrogate


def configure_logging(settings: Settings) -> None:
    """Log to standard error, unless the program has set up the root logger itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler])
    _parent_logger.setLevel(settings.log_level.upper())
    revive_loggers()


def revive_loggers() -> None:
    """By default `dictConfig` and `fileConfig` disable every logger that exists, and ours always do by then.

    That shows in the parent of ours being disabled too. One that the app has disabled by name stays so.
    """
    if _parent_logger.disabled:
        for name, each in list(logging.root.manager.loggerDict.items()):
            if name.partition(".")[0] in ("framework", "asyncio") and isinstance(each, logging.Logger):
                each.disabled = False


def log_access(request: Request, status: int) -> None:
    if not access_logger.isEnabledFor(logging.INFO):
        return
    # The codec admits only visible ASCII in a method or target, so neither can forge a line.
    fields = {
        "client": request.client.host or "-",
        "method": request.method,
        "target": request.head.target,
        "status": status,
        "duration_ms": int((request.channel.loop.time() - request.started) * 1e6) / 1000,
    }
    # As `info` would, less its search of the stack for the caller.
    name = access_logger.name
    access_logger.handle(access_logger.makeRecord(name, logging.INFO, "", 0, _ACCESS_FORMAT, (fields,), None))
