"""Finds what makes a checkpoint too large, by running the work since the last one again in smaller laps."""

import math
from collections import deque

from stateflows_es.behaviors.activities.stretch import Ration

_FIRST_FIRINGS = 512
_NARROWING = 8


class Search:
    def __init__(self) -> None:
        self._rations: deque[Ration] = deque()

    def next_ration(self) -> Ration:
        return self._rations.popleft() if self._rations else Ration()

    def separate(self, inputs: int, *, had_work: bool) -> None:
        """The work that was stored gets a lap of its own, and so does each input."""
        self._rations.extendleft([Ration(inputs=1)] * inputs + [Ration(inputs=0)] * had_work)

    def narrow(self, ration: Ration, error: Exception) -> bool:
        """For a lap that had only stored work. Returns False if not even giving up all of that has helped."""
        if ration.firings > 1:
            firings = _FIRST_FIRINGS if ration.firings == math.inf else ration.firings // _NARROWING
            self._rations.appendleft(Ration(0, firings))
        elif ration.firings:
            self._rations.appendleft(Ration(0, 1 if ration.error is None else 0, error))
        return bool(ration.firings)

    def note_checkpoint(self, ration: Ration, *, has_work: bool) -> None:
        if has_work and ration.firings < math.inf and ration.error is None:
            self._rations.appendleft(ration)
