"""`worker --processes`: starts the processes, starts again those that die, and stops them together."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from uuid import uuid4

from stateflows_es.cli.dev_children import last_will
from stateflows_es.cli.supervisor_lines import Failure, Inquirer, Loaded, Orders, Started
from stateflows_es.cli.supervisor_probes import Ensemble, Standing
from stateflows_es.cli.working import stop_on_signals
from stateflows_es.monitoring.server import serve_probes
from stateflows_es.settings import Settings

logger = logging.getLogger("stateflows")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 5.0
# After a life this long, a death is no longer one of a series.
_SETTLED_SECONDS = 30.0


async def supervise(app: str | None, settings: Settings, *, until_idle: bool) -> None:
    stop = stop_on_signals(hurried=True)
    # With an id, a process that is started again need not wait for its dead self's session to expire.
    stem = settings.instance_id or uuid4().hex
    orders = [
        Orders(app, settings.model_copy(update={"instance_id": f"{stem}.{number}"}), number, until_idle, until_idle)
        for number in range(settings.processes)
    ]
    ensemble = Ensemble(settings, stop.is_set)
    with ExitStack() as stack:
        if settings.metrics_port is not None:
            stack.enter_context(serve_probes(ensemble, settings.metrics_host, settings.metrics_port))
        await _keep_all(orders, ensemble.standings, stop)
        if until_idle and not stop.is_set():
            # Each was idle at its own moment, and may have been sent more since. One that has every partition can tell.
            await _keep_all([replace(orders[0], has_last_pass=False)], ensemble.standings, stop)


async def _keep_all(orders: Sequence[Orders], standings: Sequence[Standing], stop: asyncio.Event) -> None:
    """The first failure stops the others, and is raised when they have drained."""
    failures: list[Failure] = []

    async def keep(seat: _Seat) -> None:
        if failure := await seat.keep():
            failures.append(failure)
            stop.set()

    await asyncio.gather(*(keep(_Seat(each, standings[each.number], stop)) for each in orders))
    if failures:
        raise failures[0].error


class _Seat:
    """One process, through all of its lives."""

    def __init__(self, orders: Orders, standing: Standing, stop: asyncio.Event) -> None:
        self._orders, self._standing, self._stop = orders, standing, stop
        self._has_started = False
        self._failure: Failure | None = None

    async def keep(self) -> Failure | None:
        backoff = _FIRST_BACKOFF
        while not self._stop.is_set():
            began, self._failure = time.monotonic(), None
            code = await self._live()
            # SIGTERM itself ends a process only before it has begun, or after it has drained.
            if (self._stop.is_set() and code in (0, -signal.SIGTERM)) or (self._orders.until_idle and code == 0):
                break
            failure = self._failure or Failure(f"process {self._orders.number} {_describe(code)}", may_pass=True)
            if self._stop.is_set() or not (self._has_started and failure.may_pass):
                return failure
            if time.monotonic() - began > _SETTLED_SECONDS:
                backoff = _FIRST_BACKOFF
            logger.warning("%s. Process %d starts again in %g s", failure.message, self._orders.number, backoff)
            self._standing.restarts += 1
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF)
        return None

    async def _live(self) -> int:
        loop, (news, its_news), (probes, its_probes) = asyncio.get_running_loop(), Pipe(), Pipe()
        with news:
            news.send(self._orders)
            with its_news, its_probes:
                process = await _spawn(its_news.fileno(), its_probes.fileno())
            with last_will("kill", "-s", "KILL", "--", f"-{process.pid}"):
                logger.info("process %d has the pid %d", self._orders.number, process.pid)
                loop.add_reader(news.fileno(), self._hear, news, probes)
                stopping = asyncio.create_task(self._pass_on_stop(process))
                code = await process.wait()
            stopping.cancel()
            self._hear(news, probes)
            loop.remove_reader(news.fileno())
        self._standing.inquirer = None
        return code

    async def _pass_on_stop(self, process: asyncio.subprocess.Process) -> None:
        await self._stop.wait()
        # `terminate` would poll first, and so could take the exit code that asyncio waits for.
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)

    def _hear(self, news: Connection, probes: Connection) -> None:
        try:
            while news.poll():
                match news.recv():
                    case Loaded(app_name):
                        self._standing.app_name, self._standing.inquirer = app_name, Inquirer(probes)
                    case Started():
                        self._has_started = True
                    case failure:
                        self._failure = failure
        except (EOFError, ConnectionError):
            asyncio.get_running_loop().remove_reader(news.fileno())


async def _spawn(*lines: int) -> asyncio.subprocess.Process:
    """In a session of its own, so that Ctrl-C at a terminal reaches only the supervisor."""
    command = sys.executable, "-P", "-m", "stateflows_es.cli.supervised", *map(str, lines)
    silence = asyncio.subprocess.DEVNULL
    return await asyncio.create_subprocess_exec(*command, stdin=silence, pass_fds=lines, start_new_session=True)


def _describe(code: int) -> str:
    return f"has exited with the code {code}" if code >= 0 else f"was ended by a signal ({signal.strsignal(-code)})"
