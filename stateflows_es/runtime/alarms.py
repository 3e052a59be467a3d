"""Says which timers, scheduled events and retries may run now.

After downtime, a payment that was sent before its deadline should not lose to that deadline's timer. So an owner that
begins with both a backlog and overdue timers runs them merged in the order of their times, for a bounded while.
"""

from collections.abc import Mapping

from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.schedule import Schedule

LONGEST_CATCH_UP_MS = 30_000


class Alarms:
    def __init__(self, due: Schedule, ends: Mapping[Input, int], now: int) -> None:
        self._due = due
        self._ends = ends
        self._patient_until = now + LONGEST_CATCH_UP_MS
        behind = [source for source, end in ends.items() if source.first_unfinished < end]
        self.backlogs = dict.fromkeys(behind if due.earliest <= now else (), 0)
        """For each input that is catching up, the timestamp that it has been read to."""

    @property
    def next_time(self) -> float:
        earliest = self._due.earliest
        if self.backlogs and earliest > min(self.backlogs.values()):
            return max(earliest, self._patient_until)
        return earliest

    def take(self, now: int) -> tuple[int, str] | None:
        if self.backlogs and now >= self._patient_until:
            self.backlogs.clear()
        return self._due.take(min(now, *self.backlogs.values()) if self.backlogs else now)

    def note_next(self, source: Input, timestamp: int) -> None:
        if source in self.backlogs:
            self.backlogs[source] = timestamp

    def holds_back(self, timestamp: int, now: int) -> bool:
        """Whether a record must wait for something that was due before it, which may wait for another input."""
        return bool(self.backlogs) and self._due.earliest <= min(timestamp, now)

    def note_read(self, source: Input, position: int) -> None:
        if position >= self._ends[source]:
            self.backlogs.pop(source, None)
