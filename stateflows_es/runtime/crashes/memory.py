"""Tells a process that was killed for its memory from one that an operator killed: by what it was doing just then."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

_PERIOD = 0.01
# A suspect is blamed only while it has taken this much, which is also half of all, and has not stopped.
_LEAST_BYTES = 128 << 20
_PERIODS_OF_CALM = 100
_STEP_BYTES = 1 << 20
_STATM = Path("/proc/self/statm")


class Gauge:
    """Charges the process's growth to the suspect whose thread has touched the most new pages. It needs Linux."""

    def __init__(self, running: Mapping[int, str], blame: Callable[[str], None]) -> None:
        """`running` has the suspects by their threads' native ids. `blame` gets a suspect and a cause, or nothing."""
        self._running = running
        self._blame = blame
        self._size, self._faults = _resident_bytes(), _faults_by_thread()
        self._charges: Counter[str] = Counter()
        self._calm = 0
        self._lock = threading.Lock()
        self._stop = threading.Event()
        if self._size:
            threading.Thread(target=self._watch, name="stateflows-gauge", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def look(self) -> None:
        if not self._size or not self._lock.acquire(blocking=False):
            return
        try:
            if abs(growth := (size := _resident_bytes()) - self._size) >= _STEP_BYTES:
                self._size = size
                self._charge(growth)
        finally:
            self._lock.release()

    def _charge(self, growth: int) -> None:
        before, now = self._faults, _faults_by_thread()
        self._faults = now
        busiest = max(now, key=lambda thread: now[thread] - before.get(thread, 0), default=0)
        if growth < 0:  # Nobody knows whose that was.
            self._charges = +Counter({suspect: taken + growth for suspect, taken in self._charges.items()})
        elif suspect := self._running.get(busiest):
            self._charges[suspect] = taken = self._charges[suspect] + growth
            if taken >= max(_LEAST_BYTES, self._size // 2):
                self._calm = 0
                self._blame(
                    f"{suspect} the process was killed when it had taken {taken >> 20:,} MiB, and was taking more"
                )

    def _watch(self) -> None:
        while not self._stop.wait(_PERIOD):
            self.look()
            self._calm += 1
            if self._calm == _PERIODS_OF_CALM:
                self._blame("")


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(_STATM.read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _faults_by_thread() -> dict[int, int]:
    faults = {}
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError, IndexError):  # it has ended meanwhile
            faults[int(thread.name)] = int((thread / "stat").read_bytes().rpartition(b") ")[2].split()[7])
    return faults
