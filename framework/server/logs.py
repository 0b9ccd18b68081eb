"""The server's logging: its two formats, and the access log."""

import logging
import time
from datetime import UTC, datetime
from functools import lru_cache

from framework.http.json import encode_json
from framework.http.request import Request
from framework.server.settings import Settings

logger = logging.getLogger("framework.server")
access_logger = logging.getLogger("framework.access")

_ACCESS_FORMAT = "%(client)s %(method)s %(target)s %(status)d %(duration_ms).1fms"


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
        return encode_json(entry).decode()


def valid_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # UTF-8 cannot hold a lone surrogate


def configure_logging(settings: Settings) -> None:
    """Log to standard error, unless the program has set up the root logger itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("framework").setLevel(settings.log_level.upper())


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
