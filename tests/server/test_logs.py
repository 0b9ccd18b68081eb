"""The access log, the two formats, and apps that set logging up themselves."""

import json
import logging
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from framework.server.logs import JsonFormatter, TextFormatter
from tests.server.support import edit, get

DICT_CONFIG = """logging.config.dictConfig({
    "version": 1,
    "formatters": {"own": {"format": "own %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "own"}},
    "root": {"handlers": ["console"]},
})"""


def test_the_access_log_has_a_line_per_request(run_in_threads):
    server = run_in_threads("--access-log")
    get(server.port, "/no%0Awhere?q=abc")
    server.expect(r"INFO +127\.0\.0\.1 GET /no%0Awhere\?q=REDACTED 404 [\d.]+ms\n")


def test_json_logs_are_one_object_a_line(run, project):
    edit(project / "main.py", "os.write(1,", "(1,")
    server = run("--access-log", "--log-format", "json")
    get(server.port, "/crash?message=two%0Alines")
    server.expect("duration_ms.*\n")
    server.expect("ValueError")
    entries = {entry["logger"]: entry for entry in map(json.loads, server.output.splitlines())}
    assert entries["framework.http"]["exception"].endswith("ValueError: two\nlines")
    assert entries["framework.access"].items() >= {"level": "info", "method": "GET", "status": 500}.items()
    assert entries["framework.server"]["pid"] == server.process.pid


@pytest.mark.parametrize(
    ("line", "worker_type"),
    [("VERSION = ", "process"), ("VERSION = ", "thread"), ('say(f"starting', "thread")],
    ids=["at import", "at import with threads", "in the lifespan"],
)
def test_dict_config_does_not_silence_the_server(run, project, line, worker_type):
    edit(project / "main.py", "import os", "import logging.config, os")
    edit(project / "main.py", line, f"{DICT_CONFIG}; {line}")
    server = run("--access-log", "--worker-type", worker_type)
    get(server.port, "/crash")
    server.expect("own 127.0.0.1 GET /crash 500")
    server.expect("ValueError: on purpose")
    assert server.output.count("GET /crash 500") == 1


def test_a_logger_that_the_app_disables_by_name_stays_disabled(run_in_threads, project):
    edit(
        project / "main.py",
        "import os",
        "import logging, os\nlogging.getLogger('framework.access').disabled = True",
    )
    server = run_in_threads("--access-log")
    get(server.port, "/pid")
    get(server.port, "/crash")
    server.expect("on purpose")
    assert "GET /pid" not in server.output


def as_json(**extra):
    record = logging.getLogger("shop").makeRecord("shop", logging.INFO, "", 0, "x", (), None, extra=extra)
    line = JsonFormatter().format(record)
    assert b"\n" not in line.encode()
    return json.loads(line)


def test_extra_fields_are_kept_in_json():
    entry = as_json(request_id=1, user={"id": uuid.UUID(int=0), "roles": ["a\nb"]}, file=Path("a"), level=9)
    assert list(entry)[:5] == ["time", "level", "logger", "pid", "message"]
    assert entry["level"] == "info"
    assert dict(list(entry.items())[5:]) == {
        "request_id": 1,
        "user": {"id": str(uuid.UUID(int=0)), "roles": ["a\nb"]},
        "file": "a",
        "extra_level": 9,
    }


def test_an_extra_field_that_json_cannot_hold_becomes_text():
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    circle = []
    circle.append(circle)
    entry = as_json(circle=circle, half="\ud83d", odd=Unprintable(), fine=1)
    assert (entry["half"], entry["fine"]) == ("\\ud83d", 1)
    assert entry["circle"].startswith("[[")
    assert "Unprintable" in entry["odd"]


def test_an_extra_dataclass_keeps_its_hidden_fields_hidden():
    @dataclass
    class Login:
        user: str
        password: str = field(repr=False)

    assert as_json(logins=[Login("ann", "secret")])["logins"][0].endswith("Login(user='ann')")


def test_a_message_can_neither_act_on_a_terminal_nor_forge_a_record():
    message = "a\x1b[2J\x9b\rb\n2026-01-01 00:00:00 INFO    forged\n  a second line"
    record = logging.makeLogRecord({"msg": message, "levelname": "ERROR", "name": "shop"})
    first, second = TextFormatter().format(record).splitlines()
    assert first.isprintable() and second == "  a second line"
    line = JsonFormatter().format(record)
    assert line.isprintable() and json.loads(line)["message"] == message
