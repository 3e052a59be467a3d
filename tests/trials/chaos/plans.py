"""The order in which a seed deals the faults. `rounds` gives each round with the share of the run that is over."""

import math
import time
from random import Random
from typing import NamedTuple

from tests.trials.chaos.faults import KINDS, OF_CONNECTIONS, OF_WORKERS, OUTAGES

_FAULTS_PER_HALF_HOUR = 100
_SHARE_OF_OVERLAPS = 0.4
_LONGEST_DELAY = 0.3
# Each harm and each role once, and in pairs to save time.
_SHORT_RUN = (
    ("kill worker", "reset connections"),
    ("freeze worker", "deliver late"),
    ("kill all brokers",),
    ("kill and wipe worker", "kill and wipe leader"),
    ("pause worker", "freeze transaction coordinator"),
    ("pause group coordinator", "lose answers"),
    ("black hole",),
)


class Fault(NamedTuple):
    name: str
    step: str
    seconds: float
    delay: float


class Short(NamedTuple):
    """The same faults however slow the machine is."""

    seed: int
    least_faults = sum(map(len, _SHORT_RUN))

    def rounds(self):
        random = Random(self.seed)
        for number, names in enumerate(_SHORT_RUN):
            yield number / len(_SHORT_RUN), _draw(names, random)


class Timed(NamedTuple):
    seed: int
    minutes: float

    @property
    def least_faults(self):
        return math.ceil(self.minutes * _FAULTS_PER_HALF_HOUR / 30)

    def rounds(self):
        random, began, deck = Random(self.seed), time.monotonic(), []
        while (progress := (time.monotonic() - began) / (60 * self.minutes)) < 1:
            # Dealt like cards, so that no kind is left out.
            deck = deck or random.sample(list(KINDS), len(KINDS))
            names = [name := deck.pop()]
            if name not in OUTAGES and random.random() < _SHARE_OF_OVERLAPS:
                others = [other for group in (OF_WORKERS, OF_CONNECTIONS) if name not in group for other in group]
                names.append(random.choice(others))
            yield progress, _draw(names, random)


def _draw(names, random):
    return [
        Fault(name, random.choice(kind.steps), random.uniform(*kind.seconds), random.uniform(0, _LONGEST_DELAY))
        for name, kind in zip(names, map(KINDS.get, names), strict=True)
    ]
