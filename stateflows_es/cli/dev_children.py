"""The processes of `stateflows dev`: their labelled output, and their end if ours comes without warning."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import typer

_COLORS = {"worker": "green", "projector": "magenta", "gateway": "cyan"}
_SECONDS_FOR_LAST_LINES = 1.0


def say(line: str, label: str = "dev") -> None:
    with suppress(OSError):  # A closed pipe or terminal must not keep the children from being stopped.
        typer.echo(f"{typer.style(f'{label:<9} |', fg=_COLORS.get(label, 'yellow'))} {line}")


@contextmanager
def last_will(*command: str) -> Iterator[None]:
    """Has the command run if this process ends inside the block, even by SIGKILL, or if the block raises."""
    # `read` fails when the kernel closes our end of the pipe.
    shell = ["/bin/sh", "-c", 'read -r _ || "$@"', "sh", *command]
    silence = subprocess.DEVNULL
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=silence, stderr=silence, start_new_session=True) as heir:
        yield
        heir.communicate(b"revoked\n")


class Child:
    """A Python module, run in a session of its own, so that Ctrl-C reaches only us and a signal all that it starts."""

    def __init__(self, label: str, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.label = label
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-P", "-m", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._will = ExitStack()
        self._will.enter_context(last_will("kill", "-s", "KILL", "--", f"-{self._process.pid}"))
        self._relay = threading.Thread(target=self._relay_lines, daemon=True)
        self._relay.start()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies
            os.killpg(self._process.pid, number)

    def finish(self, seconds: float = 0) -> None:
        """Gives it this long to end, and then kills whatever is left of it."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self.signal(signal.SIGKILL)
        self._process.wait()
        self._relay.join(_SECONDS_FOR_LAST_LINES)
        self._will.close()

    def _relay_lines(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                say(line.rstrip(), self.label)


def stop_all(children: Iterable[Child], seconds: float) -> None:
    children, deadline = list(children), time.monotonic() + seconds
    for child in children:
        child.signal(signal.SIGTERM)
    for child in children:
        child.finish(max(deadline - time.monotonic(), 0))
