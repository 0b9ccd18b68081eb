"""`framework inspect`: a report as tables for a terminal, or as JSON."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import click
import msgspec

from framework.inspector.control import InspectError, find_server, request
from framework.inspector.report import DEFAULT_LIMIT, Incident, Query, Report, Section

_SAMPLE = 1.0  # seconds over which rates are measured
_FOLLOW_INTERVAL = 1.0
_MAX_CELL = 60  # characters, in all but a table's last column


def inspect(
    user: str | None, room: str | None, follow: bool, as_json: bool, limit: int, pid: int | None
) -> None:
    if user is not None and room is not None:
        raise click.UsageError("Give --user or --room, and not both.")
    try:
        server, query = find_server(pid), Query(user, room, limit=limit, sample=_SAMPLE)
        report = request(server, query)
        click.echo(_json(report) if as_json else "\n".join(render(report, query)))
        if follow:
            with suppress(KeyboardInterrupt):
                for incident in _follow(server, Query(user, room, sections=("trail",)), report):
                    click.echo(_json(incident) if as_json else _line(_incident_row(incident), ()))
    except (InspectError, PermissionError) as error:
        raise click.ClickException(str(error)) from None


def _follow(server: int, query: Query, shown: Report) -> Iterator[Incident]:
    """Each new incident. The hosts' clocks may differ, so each worker's latest time is kept by itself."""
    floor = shown.trail[-1].time if "trail" in shown.truncated else 0.0
    latest = {each.worker: each.time for each in reversed(shown.trail)}
    while True:
        time.sleep(_FOLLOW_INTERVAL)
        try:
            trail = request(server, query).trail
        except InspectError:  # `framework dev` has no worker for a moment in each reload
            time.sleep(5 * _FOLLOW_INTERVAL)
            trail = request(server, query).trail
        new = [each for each in reversed(trail) if each.time > latest.get(each.worker, floor)]
        if len(new) == DEFAULT_LIMIT:
            click.echo(f"Over {DEFAULT_LIMIT:,} incidents came at once, so some are left out.", err=True)
        latest |= {each.worker: each.time for each in new}
        yield from new


def render(report: Report, query: Query) -> Iterator[str]:
    def table(section: Section, columns: str, rows: Iterable[Sequence[object]], if_empty: str) -> list[str]:
        more = " (there are more: raise --limit, or narrow with --user or --room)"
        title = section.capitalize() + more * (section in report.truncated)
        return ["", title, *(_table(columns, rows) or [f"  {if_empty}"])]

    workers = [(it.name, it.peers, "draining" if it.is_draining else "serving") for it in report.workers]
    yield "Workers"
    yield from _table("WORKER PEERS STATE", workers + [(it, None, "DID NOT ANSWER") for it in report.silent])
    peers = [
        (it.id, it.state, it.address, _clock(it.connected), _clock(it.expires), f"{it.unread:,}",
         it.request_rate, it.worker, ", ".join(it.rooms + [f"{name} (pending)" for name in it.pending]))
        for it in report.peers
    ]  # fmt: skip
    nobody = "None." if query.user is None else "This user is not connected. The trail may say why."
    columns = "USER STATE ADDRESS SINCE EXPIRES UNREAD REQUESTS/S WORKER ROOMS"
    yield from table("peers", columns, peers, nobody)
    rooms = [(it.subscribers, it.message_rate, it.refresh_rate, it.name) for it in report.rooms]
    yield from table("rooms", "SUBSCRIBERS MESSAGES/S REFRESHES/S ROOM", rooms, "None.")
    jobs = [(it.name, it.attempt, round(it.seconds), it.items, it.worker, it.room) for it in report.jobs]
    yield from table("jobs", "JOB ATTEMPT SECONDS ITEMS WORKER ROOM", jobs, "None.")
    columns, trail = "TIME WHAT USER ADDRESS ROOM REASON", report.trail[::-1]
    unknown = [it for it in trail if query.user is not None and it.user is None]
    yield from table("trail", columns, [_incident_row(it) for it in trail if it not in unknown], "Nothing.")
    if unknown:
        yield "\nLog-ins that failed before their user was known. They may be someone else's."
        yield from _table(columns, map(_incident_row, unknown))


def _incident_row(it: Incident) -> Sequence[object]:
    user, times = it.user or "(unknown)" * it.is_log_in, f" ({it.count} times)" * (it.count > 1)
    return _clock(it.time), it.kind, user, it.address, it.room, it.reason + times


def _clock(moment: float | None) -> str | None:
    if moment is None:
        return None
    is_near = abs(moment - time.time()) < 12 * 3600
    return time.strftime("%H:%M:%S" if is_near else "%Y-%m-%d %H:%M", time.localtime(moment))


def _table(columns: str, rows: Iterable[Sequence[object]]) -> list[str]:
    lines: list[Sequence[object]] = [columns.split(), *rows]
    widths = [min(max(len(_text(cell)) for cell in column), _MAX_CELL) for column in zip(*lines, strict=True)]
    return [_line(line, widths) for line in lines] if lines[1:] else []


def _line(cells: Sequence[object], widths: Sequence[int]) -> str:
    *first, last = map(_text, cells)
    short = [text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 1] + "…" for text in first]
    return "  ".join(["", *(map(str.ljust, short, widths) if widths else short), last])


def _text(value: object) -> str:
    """Users choose ids and rooms' names, so no character may move the cursor or reverse the text's order."""
    text = "-" if value is None or value == "" else str(value)
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _json(value: Report | Incident) -> str:
    """The standard library escapes all but printable ASCII, so this too is safe in a terminal."""
    return json.dumps(msgspec.to_builtins(value))
