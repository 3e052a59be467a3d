"""Due times that live only as long as a tenure: those of waits, which a takeover ends anyway."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(slots=True, order=True)
class Deadline:
    time: int
    action: Callable[[], None] | None = field(compare=False)

    def cancel(self) -> None:
        self.action = None


class Deadlines:
    def __init__(self) -> None:
        self._heap: list[Deadline] = []

    @property
    def earliest(self) -> float:
        heap = self._heap
        while heap and heap[0].action is None:
            heapq.heappop(heap)
        return heap[0].time if heap else math.inf

    def at(self, time: int, action: Callable[[], None]) -> Deadline:
        heapq.heappush(self._heap, deadline := Deadline(time, action))
        return deadline

    def run_due(self, now: int) -> None:
        while self.earliest <= now:
            if action := heapq.heappop(self._heap).action:
                action()
