"""File locks. The kernel frees one when its last holder ends, so none can go stale."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stateflows_es.local.errors import explaining_os_errors
from stateflows_es.local.progress import step


@contextmanager
def exclusive(path: Path, *, waiting_for: str) -> Iterator[int]:
    """Hold the lock. A child that inherits the yielded descriptor holds it too, until it ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with step(f"Waiting for {waiting_for}"):
                fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


@contextmanager
def sole_control(directory: Path, service: str, verb: str) -> Iterator[int]:
    with (
        explaining_os_errors(f"Could not {verb} {service}"),
        exclusive(directory / "control.lock", waiting_for=f"another start or stop of {service}") as lock,
    ):
        yield lock
