"""Tracebacks as web pages."""

import inspect
import linecache
import os
import time
from collections.abc import Callable, Iterator
from html import escape
from importlib import resources
from string import Template

from framework.http.request import Request
from framework.http.responses import HTMLResponse, Response
from framework.server.errors import is_library, users_traceback
from framework.server.logs import valid_text

RELOAD_PATH = "/__framework__/reload"
INSPECTOR_PATH = "/__framework__/inspector"

_PAGE = Template((resources.files(__package__) / "page.html").read_text("utf-8"))
_CONTEXT = 3  # lines of source on each side of the one that failed
_MAX_FRAMES = 50
_MAX_ERRORS = 10


def error_page(request: Request, title: str, text: str, details: str) -> Response:
    """A 500 with `details`, which is HTML, for a browser, and with `text` for any other client."""
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    if "text/html" not in request.headers.get("accept", "").lower():
        return Response(valid_text(text).rstrip() + "\n", 500, headers)
    # The page reloads itself once there is a worker that is newer than the request. It does that only for a
    # GET, because reloading the answer to a POST would repeat the POST.
    began = time.time() - (request.channel.loop.time() - request.started)
    watch = f"{RELOAD_PATH}?since={began}" if request.method == "GET" else ""
    page = _PAGE.substitute(title=escape(title), details=details, text=escape(text), watch=watch)
    return HTMLResponse(valid_text(page), 500, headers)


def explain(message: str) -> str:
    """The HTML for a failure that has no traceback."""
    return f'<section><p class="message">{escape(message)}</p></section>'


def render(error: BaseException, handler: Callable[..., object] | None = None) -> str:
    """The HTML for an error, followed by the errors that led to it.

    If the traceback has no frame of the user's, as when a result cannot be encoded, `handler` is shown.
    """
    sections: list[str] = []
    pending = [("", error)]
    while pending and len(sections) < _MAX_ERRORS:
        relation, error = pending.pop()
        sections.append(
            f"<section>{''.join(_section(relation, error, None if sections else handler))}</section>"
        )
        if error.__cause__:
            pending.append(("Caused by", error.__cause__))
        elif error.__context__ and not error.__suppress_context__:
            pending.append(("While handling", error.__context__))
        if isinstance(error, BaseExceptionGroup):
            pending += [("In the group", each) for each in reversed(error.exceptions)]
    return valid_text("".join(sections))


def _section(relation: str, error: BaseException, handler: Callable[..., object] | None) -> Iterator[str]:
    summary = users_traceback(error)
    message = error.msg if isinstance(error, SyntaxError) else summary
    notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
    if relation:
        yield f'<p class="label">{relation}</p>'
    yield f'<h2>{escape(type(error).__name__)}</h2><p class="message">{escape(f"{message}{notes}")}</p>'
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        yield _frame(error.filename, error.lineno, "")
    code = handler and getattr(inspect.unwrap(handler), "__code__", None)
    if code and not is_library(code.co_filename) and all(is_library(each.filename) for each in summary.stack):
        yield _frame(code.co_filename, code.co_firstlineno, code.co_name)
    for frame in summary.stack[::-1][:_MAX_FRAMES]:
        yield _frame(frame.filename, frame.lineno or 0, frame.name)


def _frame(filename: str, number: int, function: str) -> str:
    """The HTML for one frame and the source around it. Only the user's own frames start expanded."""
    first = max(number - _CONTEXT, 1)
    lines = "".join(
        f'<span class="line{" failed" * (at == number)}" data-number="{at}">{escape(line.rstrip())}\n</span>'
        for at, line in enumerate(linecache.getlines(filename)[first - 1 : number + _CONTEXT], first)
    )
    place = escape(f"{filename.removeprefix(os.getcwd() + os.sep)}:{number}")
    return (
        f"<details{'' if is_library(filename) else ' open'}>"
        f"<summary><span>{place}</span> <b>{escape(function)}</b></summary>"
        f"<pre><code>{lines}</code></pre></details>"
    )
