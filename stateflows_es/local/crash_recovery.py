"""Makes a start after a crash safe for transactions.

A lone node that crashed starts out believing that it still leads its partitions, and queues the markers of
any commit that was under way. When the controller then fences its former self, Kafka 4.3 takes the leaderless
partitions for deleted, drops the markers and records the commit as complete. The transaction stays open in
those partitions, and their read-committed consumers stall. So the controller first runs alone, to do the
fencing while no transaction coordinator exists.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from stateflows_es.local.configuration import DATA_DIRECTORY, write_lone_controller_configuration
from stateflows_es.local.daemon import Daemon
from stateflows_es.local.ports import choose_ports

_FENCED = "because its session has timed out"
# Waited out in full only if the crash came when the broker was fenced already, as it is while starting.
_SECONDS_TO_FENCE = 20.0
_POLL_SECONDS = 0.05


class CrashRecovery:
    def __init__(self, directory: Path) -> None:
        self._data = directory / DATA_DIRECTORY
        self._configuration = directory / "recovery.properties"
        self._controller = Daemon(
            directory / "recovery.pid", directory / "recovery.log", f"kafka.Kafka {self._configuration}"
        )

    def is_needed(self) -> bool:
        stopped_cleanly = (self._data / ".kafka_cleanshutdown").exists()
        return not stopped_cleanly and any(self._data.glob("__transaction_state-*"))

    def run(self, java: Sequence[str], env: Mapping[str, str]) -> None:
        write_lone_controller_configuration(self._configuration, choose_ports([]))
        try:
            self._controller.spawn([*java, "kafka.Kafka", str(self._configuration)], env)
            deadline = time.monotonic() + _SECONDS_TO_FENCE
            # If the controller dies, the broker's own start will meet the same fault and report it.
            while self._controller.is_running() and not self._has_fenced() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        finally:
            self._controller.stop()

    def abandon(self) -> None:
        """End the controller that a killed `run` has left behind, if any."""
        self._controller.kill()

    def _has_fenced(self) -> bool:
        return _FENCED in self._controller.log.read_text(errors="replace")
