"""Progress on stderr: a live line on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

Report = Callable[[str], None]

_SECONDS_BETWEEN_PLAIN_LINES = 2.0
_board_lock = threading.Lock()


@contextmanager
def step(title: str) -> Iterator[Report]:
    """Show that a slow step is under way. The function it yields says how far the step has got."""
    started = time.monotonic()
    display = _live_line if sys.stderr.isatty() else _plain_lines
    with display(title) as report:
        yield report
    _say(f"{title}: done in {time.monotonic() - started:.1f} s")


@contextmanager
def _live_line(title: str) -> Iterator[Report]:
    with _board_lock:
        board = _board()
        board.start()
        task = board.add_task(title, detail="")
    try:
        yield lambda detail: board.update(task, detail=detail)
    finally:
        with _board_lock:
            board.remove_task(task)
            if not board.tasks:
                board.stop()
                _board.cache_clear()


@cache
def _board() -> Progress:
    """Steps that run side by side share it, as two displays would draw over each other."""
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", style="dim", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


@contextmanager
def _plain_lines(title: str) -> Iterator[Report]:
    _say(f"{title}...")
    last_line_at = time.monotonic()

    def report(detail: str) -> None:
        nonlocal last_line_at
        if time.monotonic() - last_line_at >= _SECONDS_BETWEEN_PLAIN_LINES:
            last_line_at = time.monotonic()
            _say(f"  {detail}")

    yield report


def _say(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one write, so that threads do not mix their lines
