"""What may be written down of a request or a URL: in a log, a `repr`, a trace or a crash report.

A secret can have any name, so nothing here tries to recognize one. Every value is hidden unless it is
known to be harmless. Names are kept, because they tell a reader what was sent.
"""

import re
from collections.abc import Iterable

REDACTED = "REDACTED"

HARMLESS_HEADERS = frozenset(
    {"accept", "accept-encoding", "content-length", "content-type", "host", "origin", "user-agent"}
)

# One parameter of a query, and its `name=` if it has a value. A bare token has no name, even if it ends in
# base64's `=`.
_PARAMETER = re.compile(r"([-\w.\[\]%]{1,64}=(?=[^=&]))?[^&]+", re.ASCII)
_HOST = r"(?:[-\w.]*|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"
_SCHEME = re.compile(r"[A-Za-z][-+.\w]*://")
_HOSTS_AND_PATH = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[-\w./~%]*|/:memory:)?")


def redact_query(query: str) -> str:
    """`page=2&token=abc` becomes `page=REDACTED&token=REDACTED`."""
    names = _PARAMETER.findall(query)
    return f"{REDACTED}&".join(names) + REDACTED if names else ""


def redact_target(target: str) -> str:
    """A request's path and query as they were sent, without the query's values or a fragment."""
    path, mark, query = target.partition("#")[0].partition("?")
    return path + mark + redact_query(query) if query else path


def redact_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The names must be in lower case."""
    return [(name, value if name in HARMLESS_HEADERS else REDACTED) for name, value in headers]


def redact_url(url: str) -> str:
    """The URL of a service: `redis://ann:secret@host/0` becomes `redis://REDACTED@host/0`.

    This is for error messages, so the URL may well be malformed, such as by a password with an unescaped
    `#`, `/` or `?`. A URL parser would take a part of that password for the host. Here, whatever cannot be
    told from a password is hidden with it.
    """
    if not (scheme := _SCHEME.match(url)):
        return REDACTED
    credentials, at, rest = url[scheme.end() :].rpartition("@")
    location, mark, query = rest.partition("?")
    # After a `?`, the last `@` may be inside a value of the query, such as `?password=a@b`.
    if "?" in credentials or not _HOSTS_AND_PATH.fullmatch(location):
        return scheme[0] + REDACTED
    return f"{scheme[0]}{REDACTED * bool(at)}{at}{location}{mark}{REDACTED * bool(query)}"
