"""A detached process that any later process can find and stop.

The process inherits a lock on its pid file, and so runs exactly as long as that lock is held. A pid left
by a crash or a reboot has no lock, and is never signalled.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stateflows_es.local.account import Account
from stateflows_es.local.errors import LocalServiceError, failure
from stateflows_es.local.locks import exclusive, is_held

# The shell ends at once: the caller has no child to reap, and the pid is recorded even if the caller dies.
_DETACH = '"$@" >&2 & echo $!'
_SECONDS_TO_START = 120.0
_SECONDS_TO_END = 30.0
_SECONDS_UNNAMED = 1.0
_POLL_SECONDS = 0.02
_READINESS_POLL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Daemon:
    pid_file: Path
    log: Path
    signature: str
    """Text that is in this process's command line and in no other's."""

    def is_running(self) -> bool:
        return is_held(self.pid_file)

    def pid(self) -> int | None:
        """None unless the process is running, and is the one that this number means here."""
        recorded = self.pid_file.read_text().strip() if self.is_running() else ""
        # A container that shares the directory sees the lock, but has other processes under the same numbers.
        return int(recorded) if recorded.isdigit() and self.signature in _command_line(recorded) else None

    def spawn(self, command: Sequence[str], env: Mapping[str, str], account: Account | None = None) -> None:
        place: Account = account or {"cwd": str(self.pid_file.parent)}
        with exclusive(self.pid_file, waiting_for="the pid file") as lock, self.log.open("w") as log:
            os.ftruncate(lock, 0)
            subprocess.run(
                ["/bin/sh", "-c", _DETACH, "sh", *command],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=lock,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
                check=True,
                **place,
            )

    def becomes_ready(self, name: str, is_ready: Callable[[], bool]) -> bool:
        """Wait until the process is ready (True) or has ended (False)."""
        deadline = time.monotonic() + _SECONDS_TO_START
        while self.is_running():
            if is_ready():
                return True
            if time.monotonic() > deadline:
                raise failure(f"{name} was not ready after {_SECONDS_TO_START:.0f} s", self.log)
            time.sleep(_READINESS_POLL_SECONDS)
        return False

    def stop(self, request: signal.Signals = signal.SIGTERM) -> None:
        """Ask the process to end, and kill it if it does not."""
        self._end_with(request, signal.SIGKILL)

    def kill(self) -> None:
        self._end_with(signal.SIGKILL)

    def _end_with(self, *signals: signal.Signals) -> None:
        for signal_number in signals:
            pid = self._awaited_pid()
            if pid is not None:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal_number)
            if self._ends_within(_SECONDS_TO_END if pid else 0):
                return
        raise LocalServiceError(
            f"Could not stop the process that holds {self.pid_file}. Was it started in another container?"
        )

    def _awaited_pid(self) -> int | None:
        """A process holds its lock, but has no command line, for a moment as it starts and as it ends."""
        deadline = time.monotonic() + _SECONDS_UNNAMED
        while (pid := self.pid()) is None and self.is_running() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return pid

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_running():
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True


def _command_line(pid: str) -> str:
    # Slim Linux images have no ps, and macOS has no /proc.
    if sys.platform == "linux":
        try:
            return os.fsdecode(Path("/proc", pid, "cmdline").read_bytes()).replace("\0", " ")
        except OSError:
            return ""
    return os.fsdecode(subprocess.run(["/bin/ps", "-ww", "-o", "command=", "-p", pid], capture_output=True).stdout)
