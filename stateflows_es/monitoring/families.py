"""Makes Prometheus's metric families of plain numbers."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from stateflows_es.runtime.meter import BOUNDS, Timing

_UPPER_ENDS = (*map(str, BOUNDS), "+Inf")

Values = Mapping[Any, float]
"""By the value of the one label, or by a tuple of the values of none or several."""


def gauge(name: str, meaning: str, labels: Sequence[str], values: Values) -> Metric:
    return _filled(GaugeMetricFamily(f"stateflows_{name}", meaning, labels=labels), values)


def counter(name: str, meaning: str, labels: Sequence[str], values: Values) -> Metric:
    return _filled(CounterMetricFamily(f"stateflows_{name}", meaning, labels=labels), values)


def histogram(name: str, meaning: str, labels: Sequence[str], timings: Mapping[Any, Iterable[Timing]]) -> Metric:
    """Each series is the sum of its timings."""
    family = HistogramMetricFamily(f"stateflows_{name}", meaning, labels=labels)
    for key, parts in timings.items():
        read = [(part.counts.copy(), part.seconds) for part in (Timing(), *parts)]
        totals = accumulate(map(sum, zip(*(counts for counts, _ in read), strict=True)))
        family.add_metric(_texts(key), list(zip(_UPPER_ENDS, totals, strict=True)), sum(seconds for _, seconds in read))
    return family


def partition_count(count: int) -> Metric:
    return gauge("partitions", "The app's partition count.", (), {(): count})


def reachable(found: Mapping[str, bool]) -> Metric:
    return gauge("reachable", "1 if it answers this process.", ["dependency"], found)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> Metric:
    for key, value in values.items():
        family.add_metric(_texts(key), value)
    return family


def _texts(key: object) -> list[str]:
    return [str(part) for part in (key if isinstance(key, tuple) else [key])]
