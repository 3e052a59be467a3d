"""A worker's process, seen through /proc. Linux only."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

HERE = Path(__file__).parent
LOOK_SECONDS = 0.02


class Watched:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process, self.log = process, log
        self._proc = Path(f"/proc/{process.pid}")
        self._is_stopping = False

    def status(self, field: str) -> int:
        found = re.search(rf"^{field}:\s*(\d+)", (self._proc / "status").read_text(), re.MULTILINE)
        return int(found[1]) if found else 0  # A process that has ended has no memory to tell of.

    @property
    def megabytes(self) -> float:
        return self.status("VmRSS") * 1024 / 1e6

    @property
    def peak_megabytes(self) -> float:
        return self.status("VmHWM") * 1024 / 1e6

    @property
    def cpu_seconds(self) -> float:
        """Of all its threads."""
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def logged(self, pattern: str) -> list[str]:
        return re.findall(pattern, self.log.read_text())

    async def stop(self) -> int:
        """Gives its exit code."""
        self._is_stopping = True
        self.process.terminate()
        return await asyncio.to_thread(self.process.wait)

    async def guard(self, most_megabytes: float) -> None:
        while not self._is_stopping:
            if self.process.poll() is not None:
                sys.exit(f"The worker has ended:\n{self.log.read_text()[-5000:]}")
            if (peak := self.peak_megabytes) > most_megabytes:
                self.process.kill()
                sys.exit(f"The worker was killed at {peak:,.0f} MB: the cap of {most_megabytes:,.0f} MB is MISSED.")
            await asyncio.sleep(LOOK_SECONDS)


@asynccontextmanager
async def watched_worker(
    app: str, directory: Path, settings: Mapping[str, object], most_megabytes: float = float("inf")
) -> AsyncIterator[Watched]:
    """`app` is a file beside this one. The worker is killed at the end, or as soon as its memory has passed the cap."""
    directory.mkdir(exist_ok=True)
    settings = {**settings, "state_dir": directory / "state"}
    variables = {name: value for name, value in os.environ.items() if not name.startswith("STATEFLOWS_")}
    variables |= {f"STATEFLOWS_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "stateflows_es", "worker", "-A", f"{HERE / app}:app"]
    with (log := directory / "log").open("w") as sink:
        worker = Watched(subprocess.Popen(command, env=variables, stderr=sink), log)
    guard = asyncio.create_task(worker.guard(most_megabytes))
    try:
        yield worker
    finally:
        guard.cancel()
        worker.process.kill()
        worker.process.wait()
