"""One process's work as a worker, alone or under a supervisor."""

import asyncio
import gc
import signal
import sys
from contextlib import AbstractAsyncContextManager, suppress

import uvloop

from stateflows_es.app import App
from stateflows_es.cli.output import progress_bar
from stateflows_es.model.topics import Place
from stateflows_es.monitoring.worker import Monitor
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.ports import LogError
from stateflows_es.settings import Settings
from stateflows_es.worker import open_owner

_BAR_PERIOD = 0.5
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def stop_on_signals(*, hurried: bool) -> asyncio.Event:
    """If `hurried`, a second signal ends the process at once."""
    stop = asyncio.Event()

    def on_signal() -> None:
        stop.set()
        if hurried:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    return stop


def work(
    app: App, settings: Settings, monitoring: AbstractAsyncContextManager[Monitor], *, until_idle: bool, is_alone: bool
) -> None:
    """A signal during the start is a `KeyboardInterrupt`. A later one drains the partitions."""

    async def run() -> None:
        async with monitoring as monitor, open_owner(app, settings) as owner:
            # A service manager may signal a supervisor's processes as well as the supervisor.
            stop = stop_on_signals(hurried=is_alone)
            monitor.watch(owner)
            has_bar = until_idle and is_alone and sys.stderr.isatty()
            bars = [asyncio.create_task(_show_backlog(owner))] if has_bar else []
            try:
                await owner.run(stop, until_idle=until_idle)
            finally:
                for bar in bars:
                    bar.cancel()
                await asyncio.gather(*bars, return_exceptions=True)

    # Turns make many short-lived objects and few cycles, and this process is ours to tune.
    gc.freeze()
    gc.set_threshold(50_000)
    uvloop.run(run())


async def _show_backlog(owner: Owner) -> None:
    first: dict[Place, int] = {}
    with progress_bar("Running events") as show:
        while True:
            await asyncio.sleep(_BAR_PERIOD)
            positions = owner.positions
            first = positions | first
            with suppress(LogError):
                total = sum([await owner.host.log.end(place) - first[place] for place in positions])
                show(sum(position - first[place] for place, position in positions.items()), total or 1)
