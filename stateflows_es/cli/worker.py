"""`stateflows worker`."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.options import AppOption, PrefixOption, ServersOption, app_from, settings_from
from stateflows_es.cli.output import progress_bar
from stateflows_es.model.topics import Place
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.ports import LogError
from stateflows_es.settings import Settings
from stateflows_es.worker import open_owner

_BAR_PERIOD = 0.5


def worker(
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit once the input is drained.")] = False,
    state_dir: Annotated[Path | None, typer.Option(help="For the local cache. [STATEFLOWS_STATE_DIR]")] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
) -> None:
    """Run the app's instances, sharing the partitions with its other workers."""
    settings = settings_from(servers, prefix, state_dir=state_dir)
    loaded = app_from(app)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[_AboveTheBar()])
    # Turns make many short-lived objects and few cycles, and this process is ours to tune.
    gc.freeze()
    gc.set_threshold(50_000)
    uvloop.run(_work(loaded, settings, until_idle))


class _AboveTheBar(logging.Handler):
    """Looks `sys.stderr` up each time, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


async def _work(app: App, settings: Settings, until_idle: bool) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once

    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, on_signal, number)
    async with open_owner(app, settings) as owner:
        bars = [asyncio.create_task(_show_backlog(owner))] if until_idle and sys.stderr.isatty() else []
        try:
            await owner.run(stop, until_idle=until_idle)
        finally:
            for bar in bars:
                bar.cancel()
            await asyncio.gather(*bars, return_exceptions=True)


async def _show_backlog(owner: Owner) -> None:
    first: dict[Place, int] = {}
    with progress_bar("Running events") as show:
        while True:
            await asyncio.sleep(_BAR_PERIOD)
            positions = owner.positions
            first = positions | first
            with suppress(LogError):
                total = sum([(await owner.host.log.bounds(place))[1] - first[place] for place in positions])
                show(sum(position - first[place] for place, position in positions.items()), total or 1)
