"""Results go to standard output. Progress goes to standard error, and only to a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_text(line: str) -> None:
    """Control characters are spelt out, since the line may hold text from any sender."""
    print("".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line), flush=True)


@contextmanager
def app_prints_aside() -> Iterator[IO[bytes]]:
    """Gives standard output, for results. Whatever else writes there, even a child process, reaches standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        try:
            yield results
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)


def as_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


@contextmanager
def progress_bar(label: str, *, beside_results: bool = False) -> Iterator[Callable[[float, float], None]]:
    """Gives a function of the amount done and the total. Results that stream to the terminal get no bar."""
    hidden = not sys.stderr.isatty() or (beside_results and sys.stdout.isatty())
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
