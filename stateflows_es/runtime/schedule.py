"""The table of due times. An entry names another record that needs attention at that time."""

from itertools import islice

from stateflows_es.runtime.ledger import Ledger, Write

TABLE = "due/"
_DIGITS = 15


class Schedule:
    """Only the earliest due time is in memory, so a turn's cost does not depend on how much is pending."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._earliest: float = 0
        # Scans start here, past the deleted entries that would slow them.
        self._cursor = TABLE

    def entry(self, time: int, record: str) -> Write:
        """The write that makes `record` due at `time`, which must be in the future."""
        self._earliest = min(self._earliest, time)
        name = f"{TABLE}{time:0{_DIGITS}d}/{record}"
        return name, self._ledger.get(name), b""

    def take_due(self, committed_until: int, limit: int) -> list[tuple[str, Write]]:
        """Due records, each with the write that removes its entry.

        The scan sees only committed entries, so all made before `committed_until` must be committed.
        """
        if committed_until < self._earliest:
            return []
        due: list[tuple[str, Write]] = []
        earliest = float("inf")
        for name, value in islice(self._ledger.cache.scan(TABLE, self._cursor), limit + 1):
            time = _time_of(name)
            if time > committed_until or len(due) == limit:
                earliest = time
                break
            due.append((name[len(TABLE) + _DIGITS + 1 :], (name, value, None)))
            self._cursor = name
        uncommitted = (_time_of(name) for name in self._ledger.batch.writes if name.startswith(TABLE))
        self._earliest = min([earliest, *uncommitted])
        return due


def _time_of(name: str) -> int:
    return int(name[len(TABLE) : len(TABLE) + _DIGITS])
