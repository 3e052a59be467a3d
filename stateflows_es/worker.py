"""A worker: the runtime, wired to Kafka, RocksDB and the system clock."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic.json_schema import GenerateJsonSchema

from stateflows_es.app import App
from stateflows_es.cache import open_cache, require_writable
from stateflows_es.client.channel import open_channel
from stateflows_es.hosting import open_services, start_default_instances
from stateflows_es.kafka.admin import write_catalog
from stateflows_es.kafka.group import join_group
from stateflows_es.kafka.log import open_log
from stateflows_es.kafka.sources import begin_sources
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.pace import Pace
from stateflows_es.runtime.partition import Host
from stateflows_es.runtime.ports import LogError
from stateflows_es.settings import Settings
from stateflows_es.watchdog import watch_for_blocking
from stateflows_es.wire.catalog import Entry, definition_entry

logger = logging.getLogger("stateflows")

_START_BACKOFF = 5.0


class Worker:
    """Runs an app's instances in this process for the length of an `async with` block.

    Entering raises if Kafka or the topics are not usable. Leaving lets running turns finish and commit.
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
        self._exit_stack = AsyncExitStack()
        self._owner = await self._exit_stack.enter_async_context(open_owner(self._app, self._settings))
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
    async with open_log(settings, app.name) as log:
        await log.layout()  # nothing is written to topics that are not this app's
        layout = await begin_sources(log, app._sources)
        await write_catalog(log, [entry for entry in _definitions(app) if entry not in log.catalog])
        versions = [f"{name} v{version}" for name, pipeline in app._pipelines.items() for version in pipeline.engines]
        logger.info(
            "app %s (%s) on %s, topics %s.* with %d partitions",
            app.name,
            ", ".join(versions),
            settings.bootstrap_servers,
            layout.prefix,
            layout.partitions,
        )
        async with open_services(app) as services, join_group(settings, layout) as group:
            host = Host(app._pipelines, settings, log, _system_clock, Pace(), services, app.name, app._sources)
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


class _AnySchema(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def _definitions(app: App) -> Iterator[Entry]:
    for class_key, pipeline in app._pipelines.items():
        for version, engine in pipeline.engines.items():
            events = {
                name: json.dumps(event.model_json_schema(schema_generator=_AnySchema))
                for name, event in engine.event_types.items()
            }
            yield definition_entry(class_key, version, engine.state_names, events)
