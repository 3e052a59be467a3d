"""The targets, and how the figures stand to them."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from comparison.figures import ASYNC, DBOS, DEFAULT, FAUST, KAFKA_STREAMS, PLAIN, QUIX, TEMPORAL, WIDE, Figures

TIMES = "\N{MULTIPLICATION SIGN}"
AT_LEAST, AT_MOST, UNDER = "at least", "at most", "under"


class Target(NamedTuple):
    title: str
    rounds: list[float]
    """A ratio is taken within each round, so that a drift in the machine's speed cancels out."""
    bound: str
    limit: float
    aim: float | None = None
    unit: str = TIMES

    @property
    def value(self) -> float:
        return statistics.median(self.rounds)

    @property
    def is_met(self) -> bool:
        return self.reaches(self.limit)

    def reaches(self, limit: float) -> bool:
        return {AT_LEAST: self.value >= limit, AT_MOST: self.value <= limit, UNDER: self.value < limit}[self.bound]


def measured(figures: Figures) -> list[Target]:
    return [target for target in _all(figures) if target.rounds]


def _all(figures: Figures) -> Iterator[Target]:
    def rates(one: str, other: str) -> list[float]:
        pairs = zip(figures.runs.get(one, []), figures.runs.get(other, []), strict=False)
        return [first.rate / second.rate for first, second in pairs]

    yield Target("Throughput, `publish_info=False`, to Quix Streams", rates(PLAIN, QUIX), AT_LEAST, 1.25)
    yield Target("Throughput, `publish_info=False`, to Kafka Streams", rates(PLAIN, KAFKA_STREAMS), AT_LEAST, 0.7, 1)
    yield Target("Throughput, default settings, to Quix Streams", rates(DEFAULT, QUIX), AT_LEAST, 0.8, 1)
    yield Target("Throughput, default settings, to Faust", rates(DEFAULT, FAUST), AT_LEAST, 10)
    yield Target("Throughput, default settings, to DBOS", rates(DEFAULT, DBOS), AT_LEAST, 50)
    yield Target("Throughput, default settings, to Temporal", rates(DEFAULT, TEMPORAL), AT_LEAST, 100)
    yield Target("Throughput, `async def` handlers that do not suspend, to plain", rates(ASYNC, PLAIN), AT_LEAST, 0.7)

    ratios = [idle.p50_ms / idle.bare_p50_ms for idle in figures.idle]
    yield Target("Send to reply when idle, p50, to a bare transactional round trip", ratios, AT_MOST, 1.5, 1.2)
    pairs = zip(figures.paced.get(PLAIN, []), figures.paced.get(KAFKA_STREAMS, []), strict=False)
    ratios = [own.p99_ms / peer.p99_ms for own, peer in pairs]
    yield Target("Send to committed output at half load, p99, to Kafka Streams", ratios, AT_MOST, 1, 0.3)
    ratios = [change.large_bytes / change.small_bytes for change in figures.changes]
    yield Target("Journal bytes for one field of a 100 KB instance, to a 100 B one", ratios, AT_MOST, 2)
    yield Target("Throughput, 64 partitions, to 4", rates(WIDE, PLAIN), AT_LEAST, 0.8)
    ratios = [
        cold.seconds / run.seconds for cold, run in zip(figures.recoveries, figures.runs.get(PLAIN, []), strict=False)
    ]
    yield Target("Cold recovery, to the time that its events took", ratios, AT_MOST, 0.2, 0.1)
    yield Target("An idle worker's CPU", [idle.cpu_percent for idle in figures.idle], UNDER, 2, unit="%")
