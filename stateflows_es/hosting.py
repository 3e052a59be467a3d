"""What a worker and the test host both do for an app when they start."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from inspect import signature
from typing import Any

from stateflows_es.app import App
from stateflows_es.behaviors.services import Services
from stateflows_es.client.channel import Channel
from stateflows_es.model.errors import DefinitionError, StateflowsError
from stateflows_es.model.events import Event
from stateflows_es.model.keys import Target
from stateflows_es.model.statuses import FAULTS, Status
from stateflows_es.model.topics import Layout
from stateflows_es.model.values import event_to_wire
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.runtime.causes import may_quote
from stateflows_es.runtime.gaps import require_accepted
from stateflows_es.runtime.ports import Cache, Log

logger = logging.getLogger("stateflows")


@asynccontextmanager
async def open_services(app: App) -> AsyncIterator[Services]:
    lifespan: Callable[..., Any] | None = app._lifespan
    if lifespan is None:
        yield Services()
        return
    provider = lifespan(app) if signature(lifespan).parameters else lifespan()
    if not isinstance(provider, AbstractAsyncContextManager):
        raise DefinitionError(f"the lifespan of {app.name} needs the decorator @contextlib.asynccontextmanager")
    async with provider as provided:
        if not isinstance(provided, Iterable | None):
            raise DefinitionError(f"the lifespan of {app.name} must yield a list of services, not {provided!r}")
        yield Services(provided or ())


async def restored_partitions(log: Log, layout: Layout, numbers: Iterable[int] = ()) -> AsyncIterator[Cache]:
    """A temporary copy of each partition in turn, or of these."""
    for number in numbers or range(layout.partitions):
        async with restored_copy(log, layout, number) as (cache, restored):
            require_accepted(restored.gaps, layout)
            yield cache


async def start_default_instances(app: App, channel: Channel) -> None:
    """Logs each outcome. None of them stops the worker."""
    await asyncio.gather(*(_start(channel, target, event) for target, event in app._default_instances))


async def _start(channel: Channel, target: Target, event: Event) -> None:
    try:
        name, data = event_to_wire(event, "default_instance=")
        reply = await channel.send(target.key, name, data, {})
    except StateflowsError as error:
        logger.warning("default instance %s: %s", target, error)
        return
    level = logging.WARNING if reply.status in FAULTS or reply.status is Status.REJECTED else logging.INFO
    reasons = "".join(f" ({problem})" for problem in reply.errors if may_quote())
    logger.log(level, "default instance %s: %s ended %s%s", target, name, reply.status, reasons)
