"""A table of due times. An entry names another record that needs attention at that time."""

import heapq
import math
from itertools import islice

from stateflows_es.runtime.ledger import Ledger, Write

DUE_TIMES = "due/"

_DIGITS = 15
_WINDOW = 1000


class Schedule:
    """Only the earliest entries are in memory, so a turn's cost does not depend on how many are pending."""

    def __init__(self, ledger: Ledger, table: str) -> None:
        self._ledger = ledger
        self._table = table
        self._past_all = table + "~"
        self._window: list[str] = []
        """A heap with every entry up to `_cursor` that has not been taken, and some that were removed."""
        self._cursor = table

    @property
    def earliest(self) -> float:
        """No entry that is still to be taken is due before this."""
        if not self._window and self._cursor != self._past_all:
            self._refill()
        return self._time_of(self._window[0]) if self._window else math.inf

    def entry(self, time: int, record: str, *, is_new: bool = False) -> Write:
        """The write that makes `record` due at `time`. A caller that knows it to be new saves a lookup."""
        name = self._name(time, record)
        if name <= self._cursor:
            heapq.heappush(self._window, name)
            if len(self._window) > 2 * _WINDOW:
                self._window = sorted(self._window)[:_WINDOW]
                self._cursor = self._window[-1]
        return name, None if is_new else self._ledger.get(name), b""

    def removal(self, time: int, record: str) -> Write:
        """For an entry that exists."""
        return self._name(time, record), b"", None

    def take(self, until: int) -> tuple[int, str] | None:
        """The earliest due entry. It stays stored until it is removed, so the next owner would take it again."""
        while (time := self.earliest) <= until:
            name = heapq.heappop(self._window)
            while self._window and self._window[0] == name:
                heapq.heappop(self._window)
            if self._ledger.get(name) is not None:
                return int(time), name[len(self._table) + _DIGITS + 1 :]
        return None

    def _refill(self) -> None:
        after = self._cursor
        committed = [name for name, _ in islice(self._ledger.cache.scan(self._table, after + "\0"), _WINDOW)]
        self._cursor = committed[-1] if len(committed) == _WINDOW else self._past_all
        uncommitted = (name for name in self._ledger.uncommitted() if after < name <= self._cursor)
        self._window = sorted({*committed, *uncommitted})

    def _name(self, time: int, record: str) -> str:
        return entry_name(self._table, time, record)

    def _time_of(self, name: str) -> int:
        return int(name[len(self._table) : len(self._table) + _DIGITS])


def entry_name(table: str, time: int, record: str) -> str:
    return f"{table}{time:0{_DIGITS}d}/{record}"
