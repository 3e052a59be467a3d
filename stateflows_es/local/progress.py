"""Progress on stderr: a live line on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

Report = Callable[[str], None]

_SECONDS_BETWEEN_PLAIN_LINES = 2.0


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
    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", style="dim", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(title, detail="")
        yield lambda detail: progress.update(task, detail=detail)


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
    print(line, file=sys.stderr, flush=True)
