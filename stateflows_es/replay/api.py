"""The commands on the journal, for Python. Settings that are not given come from `STATEFLOWS_*`."""

import json
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from stateflows_es.app import App
from stateflows_es.behaviors.services import Services
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import Target, canonical
from stateflows_es.model.times import from_text
from stateflows_es.replay.causes import trace_causes
from stateflows_es.replay.differences import Difference
from stateflows_es.replay.judge import Code
from stateflows_es.replay.lines import as_text
from stateflows_es.replay.past import read_history, read_state, unknown_key
from stateflows_es.replay.rebuilding.job import Plan, Rebuilt, rebuild_deployment
from stateflows_es.replay.replaying import plan_replay, replay_partition
from stateflows_es.replay.review import Tally
from stateflows_es.replay.saved import replay_file
from stateflows_es.replay.verification import Checked, Mismatch, require_verifiable, verify_partition
from stateflows_es.settings import Settings

_Services: TypeAlias = Iterable[object] | Mapping[Any, object]


async def history(
    app: App,
    key: Target | str,
    *,
    causes: bool = False,
    bootstrap_servers: str | None = None,
    prefix: str | None = None,
) -> list[dict[str, Any]]:
    """An instance's turns, as `stateflows history --json` has them. Fractions are `Decimal`s."""
    async with _open(app, bootstrap_servers, prefix) as log:
        layout = await log.layout()
        lines = [line async for line in read_history(log, layout, _key(key)) if isinstance(line, dict)]
        if causes:
            await trace_causes(log, layout, [line["cause"] for line in lines])
    return [_plain(line) for line in lines]


async def state_at(
    app: App, key: Target | str, at: int | datetime, *, bootstrap_servers: str | None = None, prefix: str | None = None
) -> dict[str, Any]:
    """An instance's line of `stateflows export`, as of a revision or a time."""
    if type(at) is not int and not isinstance(at, datetime):
        raise UsageError(f"at= takes a revision or a datetime, not {at!r}")
    when = (None, from_text(at.isoformat())) if isinstance(at, datetime) else (at, None)
    async with _open(app, bootstrap_servers, prefix) as log:
        return _plain(await read_state(log, await log.layout(), _key(key), *when))


async def verify(
    app: App, *, bootstrap_servers: str | None = None, prefix: str | None = None
) -> AsyncGenerator[Mismatch, None]:
    """The stored records on which the snapshots and their tail disagree with the whole journal."""
    async with _open(app, bootstrap_servers, prefix) as log:
        await require_verifiable(log, layout := await log.layout())
        for partition in range(layout.partitions):
            async with aclosing(verify_partition(log, layout, partition, Checked())) as mismatches:
                async for mismatch in mismatches:
                    yield mismatch


async def replay(
    app: App,
    key: Target | str | None = None,
    *,
    services: _Services = (),
    newest: bool = False,
    partial: bool = False,
    partitions: Iterable[int] | None = None,
    bootstrap_servers: str | None = None,
    prefix: str | None = None,
) -> AsyncGenerator[Difference, None]:
    """Each instance's first difference. It writes nothing, and does not enter the app's lifespan.

    `services` are for handlers that use one outside `ctx.run`. With `partitions`, processes can share the work.
    """
    only, tally = None if key is None else _key(key), Tally()
    async with _open(app, bootstrap_servers, prefix) as log:
        code = replace(_code(app, services, newest), patience=log.settings.turn_timeout)
        layout, numbers, code = await plan_replay(log, code, only, partitions, is_partial=partial)
        for number in numbers:
            async with aclosing(replay_partition(log, layout, number, code, tally, only)) as differences:
                async for difference in differences:
                    yield difference
        if only is not None and not tally.turns:
            raise await unknown_key(log, layout, only)


async def replay_saved(
    app: App, path: str | PathLike[str], *, services: _Services = (), newest: bool = False
) -> list[Difference]:
    """`replay` for a file that `stateflows history KEY --json` has written. It needs no Kafka."""
    return await replay_file(Path(path), _code(app, services, newest), Tally())


async def rebuild(
    app: App,
    to: str,
    *,
    partitions: int | None = None,
    replicas: int | None = None,
    as_recorded: bool = False,
    accept_changes: bool = False,
    services: _Services = (),
    newest: bool = False,
    bootstrap_servers: str | None = None,
    prefix: str | None = None,
) -> Rebuilt:
    """Writes the replay as a new deployment under the prefix `to`. Call it again while the result is `waiting_for`."""
    async with _open(app, bootstrap_servers, prefix) as log:
        code = replace(_code(app, services, newest), patience=log.settings.turn_timeout)
        return await rebuild_deployment(log, code, Plan(to, partitions, replicas, accept_changes, as_recorded))


def _open(app: App, bootstrap_servers: str | None, prefix: str | None) -> AbstractAsyncContextManager[KafkaLog]:
    return open_log(Settings.read(bootstrap_servers=bootstrap_servers, prefix=prefix), _require_app(app).name)


def _code(app: App, services: _Services, newest: bool) -> Code:
    if not isinstance(services, Iterable):
        raise UsageError(f"services= takes a list, or a mapping from class to service, not {services!r}")
    return Code(_require_app(app), Services(services, are_fakes=True), newest)


def _require_app(app: object) -> App:
    if not isinstance(app, App):
        raise UsageError(f"the first argument is the App, not {app!r}")
    return app


def _key(key: object) -> str:
    if not isinstance(key, Target | str):
        raise UsageError(f'expected an instance, such as behavior["42"], or its key; not {key!r}')
    return canonical(str(key))


def _plain(line: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(as_text(line), parse_float=Decimal)
    return plain
