"""The user cache, where each download is made once and shared by all servers."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stateflows_es.local.errors import failure
from stateflows_es.local.locks import exclusive
from stateflows_es.local.progress import step

# What root fetches, another user may have to run.
_READABLE_BY_ALL = 0o022


def cache_directory() -> Path:
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    # The XDG specification says to ignore an empty or relative value.
    return (configured if configured.is_absolute() else Path.home() / ".cache") / "stateflows"


@dataclass(frozen=True, slots=True)
class Download:
    """One attempt to fill an empty directory of the cache."""

    what: str
    directory: Path
    lock: int

    def run(self, command: Sequence[str | Path], *, env: Mapping[str, str], progress: str) -> None:
        """Run a program in the directory. Where `progress` matches its output, show the first group."""
        log_path = self.directory.with_name(f"{self.directory.name}.log")
        with (
            step(f"Fetching {self.what}") as report,
            log_path.open("w", buffering=1) as log,
            subprocess.Popen(
                command,
                cwd=self.directory,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                # If we are killed, the next attempt must wait until this program stops writing.
                pass_fds=[self.lock],
                umask=_READABLE_BY_ALL,
            ) as program,
        ):
            assert program.stdout is not None
            try:
                for line in program.stdout:
                    log.write(line)
                    if match := re.search(progress, line):
                        report(match[1])
            except BaseException:
                program.kill()
                raise
            if program.wait() != 0:
                raise failure(f"Could not fetch {self.what}", log_path)


def fetch_once(name: str, what: str, fill: Callable[[Download], None], downloads: Path | None = None) -> Path:
    """Return a directory of the cache, having `fill` it unless an earlier call did so to the end."""
    directory = (downloads or cache_directory() / "downloads") / name
    # A marker and not a rename, because conda packages cannot be moved once installed.
    complete = directory / ".complete"
    if complete.exists():
        return directory
    with exclusive(directory.with_name(f"{name}.lock"), waiting_for=f"another download of {what}") as lock:
        if not complete.exists():
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir()
            directory.chmod(0o777 & ~_READABLE_BY_ALL)
            fill(Download(what, directory, lock))
            complete.touch()
    return directory
