"""The app's own metrics: what it has registered with prometheus_client, summed across workers."""

from collections.abc import Iterable

from prometheus_client import REGISTRY
from prometheus_client.samples import Sample

from framework.server.ipc.link import Family
from framework.server.logs import logger, valid_text
from framework.throttle import ThrottledWarning

MAX_SERIES = 10_000

# Our own prefix, and those of prometheus_client's built-in metrics, which mean nothing when summed.
_RESERVED = ("framework_", "process_", "python_")
_CUMULATIVE = ("counter", "histogram", "summary")

_warn_of_series = ThrottledWarning(
    logger, "The app has over %d series of metrics, so some of %s are left out."
)
_warn_of_failure = ThrottledWarning(logger, "Collecting the app's metrics failed: %r")


def read_registry() -> list[Family]:
    families, space = [], MAX_SERIES
    try:
        for metric in REGISTRY.collect():
            if not metric.name.startswith(_RESERVED):
                samples = [_sample(each) for each in metric.samples if each.name != f"{metric.name}_created"]
                if len(samples) > space:
                    _warn_of_series(MAX_SERIES, metric.name)
                families.append(Family(metric.name, metric.type, metric.documentation, samples[:space]))
                space -= len(families[-1].samples)
    except Exception as error:  # raised by one of the app's collectors
        _warn_of_failure(error)
    return families


def _sample(sample: Sample) -> tuple[str, tuple[tuple[str, str], ...], float]:
    """A label may hold a client's text, which must not make the message to the boss impossible to encode."""
    labels = tuple((name, valid_text(str(text))) for name, text in sample.labels.items())
    return sample.name, labels, float(sample.value)


def summed(families: Iterable[Family]) -> list[Family]:
    """The total of each metric. If a reload has changed its type or its buckets, only the new form counts."""
    latest: dict[str, Family] = {}
    buckets: dict[str, set[str | None]] = {}
    totals: dict[str, dict[tuple[str, tuple[tuple[str, str], ...]], float]] = {}
    for family in families:
        earlier, latest[family.name] = latest.get(family.name), family
        bounds = {
            dict(labels).get("le") for name, labels, _ in family.samples if name == f"{family.name}_bucket"
        }
        if not earlier or earlier.kind != family.kind or (bounds and bounds != buckets[family.name]):
            totals[family.name], buckets[family.name] = {}, bounds
        sums = totals[family.name]
        for name, labels, value in family.samples:
            sums[name, labels] = 1.0 if family.kind == "info" else sums.get((name, labels), 0) + value
    return [
        Family(name, each.kind, each.help, [(*key, value) for key, value in totals[name].items()])
        for name, each in latest.items()
    ]


def retired_totals(earlier: list[Family], last_report: list[Family]) -> list[Family]:
    """Add the counts of a worker that has exited to those of earlier ones, so that a total never falls."""
    kept, space = summed([*earlier, *(each for each in last_report if each.kind in _CUMULATIVE)]), MAX_SERIES
    for family in kept:
        del family.samples[space:]
        space -= len(family.samples)
    return kept
