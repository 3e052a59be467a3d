"""A worker: the runtime, wired to Kafka, RocksDB and the system clock."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self

from stateflows_es.app import App
from stateflows_es.cache import open_cache, require_writable
from stateflows_es.client.channel import open_channel
from stateflows_es.hosting import open_services, restored_partitions, start_default_instances
from stateflows_es.kafka.admin import write_catalog
from stateflows_es.kafka.group import join_group, meet_workers
from stateflows_es.kafka.log import open_log
from stateflows_es.kafka.rights import require_worker_rights
from stateflows_es.kafka.sources import begin_sources
from stateflows_es.monitoring.worker import monitor_worker
from stateflows_es.payloads import open_payloads
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.meter import Meter
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.pace import Pace
from stateflows_es.runtime.ports import LogError
from stateflows_es.runtime.versions import Versions
from stateflows_es.settings import Settings
from stateflows_es.tracing.switch import find_tracer
from stateflows_es.versions.additions import Comparer
from stateflows_es.versions.admission import admit, require_compatible
from stateflows_es.watchdog import watch_for_blocking

logger = logging.getLogger("stateflows")

_START_BACKOFF = 5.0


class Worker:
    """Runs an app's instances in this process for the length of an `async with` block.

    Entering raises if Kafka or the topics are not usable, and `DefinitionError` if the code does not fit
    what is deployed. Leaving lets running turns finish and commit.
    """

    def __init__(
        self,
        app: App,
        *,
        bootstrap_servers: str | None = None,
        prefix: str | None = None,
        state_dir: str | Path | None = None,
    ) -> None:
        self._app = app
        self._settings = Settings.read(bootstrap_servers=bootstrap_servers, prefix=prefix, state_dir=state_dir)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            monitor = await stack.enter_async_context(monitor_worker(self._settings, self._app.name))
            self._owner = await stack.enter_async_context(open_owner(self._app, self._settings))
            monitor.watch(self._owner)
            self._exit_stack = stack.pop_all()
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stop.set()
        await self._task

    async def _run(self) -> None:
        async with self._exit_stack:
            try:
                await self._owner.run(self._stop, until_idle=False)
            except Exception as error:
                # The error itself is not raised until the block is left, which may be days away.
                logger.error("the worker has stopped: %s", error)
                raise


@asynccontextmanager
async def open_owner(app: App, settings: Settings) -> AsyncIterator[Owner]:
    require_writable(settings.state_dir)
    async with open_log(settings, app.name) as log, AsyncExitStack() as stack:
        layout = await log.layout()  # nothing is written to topics that are not this app's
        require_compatible(app, await log.read_catalog(wait=True))
        await require_worker_rights(log, list(app._sources))
        # These come before the admission, which records the code as deployed and may lock earlier code out.
        services = await stack.enter_async_context(open_services(app))
        payloads = await stack.enter_async_context(open_payloads(app, settings, log.catalog))
        live, stored = partial(meet_workers, settings, layout), partial(restored_partitions, log, layout)
        amendments, offer = await admit(app, await log.read_catalog(wait=True), live, stored)
        layout = await begin_sources(log, app._sources)
        await write_catalog(log, amendments)
        versions = [f"{name} v{version}" for name, pipeline in app._pipelines.items() for version in pipeline.engines]
        logger.info(
            "app %s (%s) on %s, topics %s.* with %d partitions",
            app.name,
            ", ".join(versions),
            settings.bootstrap_servers,
            layout.prefix,
            layout.partitions,
        )
        async with join_group(settings, layout, offer) as group:
            known = Versions(offer, log.catalog, Comparer(app).additions_in, partial(log.read_catalog, wait=True))
            host = Host(
                app._pipelines, settings, log, _system_clock, Pace(), services, app.name, app._sources,
                known, payloads, None if settings.metrics_port is None else Meter(app._pipelines, time.perf_counter),
                find_tracer(settings.turn_timeout),
            )  # fmt: skip
            on_start = partial(_start_default_instances, app, settings) if app._default_instances else None
            with watch_for_blocking(settings.watchdog_timeout):
                yield Owner(host, layout, group, partial(open_cache, settings.state_dir), on_start)


async def _start_default_instances(app: App, settings: Settings) -> None:
    while True:
        try:
            async with open_channel(settings, app.name) as channel:
                return await start_default_instances(app, channel)
        except LogError as error:
            logger.warning("the default instances will be started later: %s", error)
            await asyncio.sleep(_START_BACKOFF)


def _system_clock() -> int:
    return time.time_ns() // 1_000_000
