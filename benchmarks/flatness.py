"""The rule by which soak.py calls a series of readings flat."""

import itertools
import statistics
from collections.abc import Sequence

LEAST_READINGS = 4


def levels(readings: Sequence[float]) -> list[float]:
    """The medians of the second, third and last quarter. The first is for buffers to fill."""
    ends = [len(readings) * quarter // 4 for quarter in range(1, 5)]
    return [statistics.median(readings[start:end]) for start, end in itertools.pairwise(ends)]


def growth(readings: Sequence[float]) -> float:
    """How far the last quarter is above the lower of the two before it."""
    *earlier, last = levels(readings)
    return last - min(earlier)
