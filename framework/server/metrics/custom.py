"""The app's own metrics: what it has registered with prometheus_client, summed across workers."""

from collections.abc import Iterable, Iterator

from prometheus_client import REGISTRY
from prometheus_client.core import Metric

from framework.server.ipc.link import Family
from framework.server.logs import logger
from framework.throttle import ThrottledWarning

MAX_SERIES = 10_000

_RESERVED = ("framework_", "process_", "python_")  # ours, and the library's own, whose sums mean nothing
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
                samples = [
                    (
                        each.name,
                        tuple((name, str(text)) for name, text in each.labels.items()),
                        float(each.value),
                    )
                    for each in metric.samples
                    if each.name != f"{metric.name}_created"
                ]
                if len(samples) > space:
                    _warn_of_series(MAX_SERIES, metric.name)
                families.append(Family(metric.name, metric.type, metric.documentation, samples[:space]))
                space -= len(families[-1].samples)
    except Exception as error:  # in a collector of the app's
        _warn_of_failure(error)
    return families


def summed(families: Iterable[Family]) -> list[Family]:
    """If a new release has changed a metric's type, the last one counts."""
    latest: dict[str, Family] = {}
    totals: dict[tuple[str, str], dict[tuple[str, tuple[tuple[str, str], ...]], float]] = {}
    for family in families:
        latest[family.name] = family
        sums = totals.setdefault((family.name, family.kind), {})
        for name, labels, value in family.samples:
            sums[name, labels] = 1.0 if family.kind == "info" else sums.get((name, labels), 0) + value
    return [
        Family(name, each.kind, each.help, [(*key, value) for key, value in totals[name, each.kind].items()])
        for name, each in latest.items()
    ]


def bequeathed(earlier: list[Family], last_words: list[Family]) -> list[Family]:
    """What is kept of workers that have gone: their counts, so that a total never falls."""
    kept, space = summed([*earlier, *(each for each in last_words if each.kind in _CUMULATIVE)]), MAX_SERIES
    for family in kept:
        del family.samples[space:]
        space -= len(family.samples)
    return kept


def as_metrics(families: Iterable[Family]) -> Iterator[Metric]:
    for family in families:
        metric = Metric(family.name, family.help, family.kind)
        for name, labels, value in family.samples:
            metric.add_sample(name, dict(labels), value)
        yield metric
