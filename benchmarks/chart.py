"""The comparison as an SVG: one panel of sorted bars for each workload, with no log and no TLS."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from benchmarks.contestants import DEPLOYED
from benchmarks.harness.results import Result, show
from benchmarks.workloads import WORKLOADS

COLUMNS = 3
MARGIN, HEADER, GAP = 24, 84, 26
PANEL_WIDTH, PANEL_HEADER, ROW = 268, 28, 19
NAME_WIDTH, BAR_WIDTH = 122, 108
WIDTH = 2 * MARGIN + COLUMNS * PANEL_WIDTH + (COLUMNS - 1) * GAP

KINDS = {"framework": "fast", "fastapi-on-ours": "fast", "framework-standard": "standard", "floor": "floor"}
LEGEND = {
    "fast": "with the speed extra",
    "standard": "standard codecs",
    "peer": "peers",
    "floor": "no parsing: the limit",
}

# The chart brings its own background, since a page's theme need not be the one that the browser prefers.
STYLE = """
svg { --paper: #fff; --line: #d5dae1; --ink: #1c2330; --soft: #596273;
      --fast: #1a5fe0; --standard: #74a9f7; --peer: #b4bcc9;
      font: 12px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; }
@media (prefers-color-scheme: dark) {
  svg { --paper: #11161f; --line: #323b4a; --ink: #e9edf3; --soft: #9ca6b6;
        --fast: #6cb0ff; --standard: #2d66c4; --peer: #505a6b; }
}
text { fill: var(--soft); }
line { stroke: var(--line); }
.paper { fill: var(--paper); stroke: var(--line); }
.title { fill: var(--ink); font-size: 17px; font-weight: 650; }
.heading, .fast text, .standard text { fill: var(--ink); font-weight: 600; }
.fast rect { fill: var(--fast); }
.standard rect { fill: var(--standard); }
.peer rect { fill: var(--peer); }
.floor rect { fill: none; stroke: var(--soft); }
"""


class Panel(NamedTuple):
    title: str
    unit: str
    values: dict[str, float]

    @property
    def height(self) -> int:
        return PANEL_HEADER + ROW * len(self.values)

    def draw(self) -> Iterator[str]:
        yield f'<text class="heading" y="12">{escape(self.title)}</text>'
        yield f'<text x="{PANEL_WIDTH}" y="12" text-anchor="end">{self.unit}</text>'
        yield f'<line x2="{PANEL_WIDTH}" y1="19.5" y2="19.5"/>'
        most = max(self.values.values()) or 1
        for row, (name, value) in enumerate(sorted(self.values.items(), key=lambda item: item[1])):
            length, y = max(1, BAR_WIDTH * value / most), PANEL_HEADER + row * ROW
            yield (
                f'<g class="{KINDS.get(name, "peer")}" transform="translate({NAME_WIDTH} {y})">'
                f'<text x="{-NAME_WIDTH}" y="10.5">{escape(name)}</text>'
                f'<rect x="6" width="{length:.1f}" height="13" rx="2"/>'
                f'<text x="{length + 11:.1f}" y="10.5">{show(value)}</text></g>'
            )


def _panels(result: Result) -> Iterator[Panel]:
    for name, workload in WORKLOADS.items():
        table, unit = (
            (result.tables.get("memory"), "KiB") if name == "memory" else (result.tables.get("cpu"), "µs")
        )
        found = table.column(name) if table and name in table.columns else {}
        if values := {server: value for server, value in found.items() if server not in DEPLOYED}:
            yield Panel(workload.title, unit, values)


def _legend() -> Iterator[str]:
    x = MARGIN
    for kind, label in LEGEND.items():
        yield f'<g class="{kind}"><rect x="{x}" y="50" width="11" height="11" rx="2"/></g>'
        yield f'<text x="{x + 17}" y="60">{label}</text>'
        x += 40 + 7 * len(label)


def draw(result: Result) -> str:
    title = "CPU per operation, and memory per socket. Shorter is better."
    panels, y = list(_panels(result)), HEADER
    parts = [f'<text class="title" x="{MARGIN}" y="36">{title}</text>', *_legend()]
    for start in range(0, len(panels), COLUMNS):
        row = panels[start : start + COLUMNS]
        for column, panel in enumerate(row):
            x = MARGIN + column * (PANEL_WIDTH + GAP)
            parts += [f'<g transform="translate({x} {y})">', *panel.draw(), "</g>"]
        y += max(panel.height for panel in row) + GAP
    parts.append(f'<text x="{MARGIN}" y="{y}">One worker on one core. {escape(result.machine)}.</text>')
    height = y + MARGIN - 4
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{title}</title><style>{STYLE}</style>",
        f'<rect class="paper" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="10"/>',
        *parts,
        "</svg>\n",
    ])  # fmt: skip
