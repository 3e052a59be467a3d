"""`stateflows history` and `stateflows state`, which read one partition of the journal, or its index in PostgreSQL."""

import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Annotated, Any

import typer
import uvloop

from stateflows_es.cli.extras import has_extra
from stateflows_es.cli.options import (
    AppOption,
    DatabaseOption,
    JsonOption,
    KeyArgument,
    PrefixOption,
    ServersOption,
    app_name_from,
    settings_from,
)
from stateflows_es.cli.output import print_json, print_text, progress_bar
from stateflows_es.cli.timeline import timeline_of
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.model import times
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.keys import canonical
from stateflows_es.model.topics import Layout
from stateflows_es.replay.causes import trace_causes
from stateflows_es.replay.following import Release, describe_cut
from stateflows_es.replay.past import Index, read_history, read_state
from stateflows_es.wire.records import home_of

_LONGEST_REVISION = 18


def history(
    key: KeyArgument,
    causes: Annotated[
        bool, typer.Option("--causes", help="Follow each cause back through other instances and their partitions.")
    ] = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    _database: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print an instance's turns, oldest first."""
    key, settings = canonical(key), settings_from(servers, prefix)

    def show(entry: dict[str, Any] | Release) -> None:
        if not as_json:
            for line in timeline_of(entry):
                print_text(line)
        elif isinstance(entry, dict):
            print_json(entry)

    async def run() -> None:
        async with open_log(settings, app_name_from(app, settings)) as log:
            layout = await log.layout()
            kept: list[dict[str, Any] | Release] = []
            with progress_bar("Reading the journal", beside_results=True) as on_progress:
                async with (
                    _open_index(log, layout) as index,
                    aclosing(read_history(log, layout, key, on_progress, index)) as entries,
                ):
                    async for entry in entries:
                        (kept.append if causes else show)(entry)
            await trace_causes(log, layout, [entry["cause"] for entry in kept if isinstance(entry, dict)])
            for entry in kept:
                show(entry)
            if cut := await describe_cut(log, layout, home_of(key.encode(), layout.partitions)):
                print(f"warning: earlier turns may be missing: {cut}", file=sys.stderr)

    uvloop.run(run())
    sys.stdout.flush()  # a full disk must fail the command


def state(
    key: KeyArgument,
    at: Annotated[
        str | None, typer.Option(metavar="TIME|REVISION", help="Such as 2030-01-31T12:00:00Z or 3; by default now.")
    ] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    _database: DatabaseOption = None,
    as_json: JsonOption = True,
) -> None:
    """Print an instance's line of `export` as it was at a time, or after a revision."""
    key, settings, when = canonical(key), settings_from(servers, prefix), _read_moment(at)

    async def run() -> dict[str, Any]:
        async with open_log(settings, app_name_from(app, settings)) as log:
            layout = await log.layout()
            async with _open_index(log, layout) as index:
                with progress_bar("Reading the journal") as on_progress:
                    return await read_state(log, layout, key, *when, on_progress, index)

    print_json(uvloop.run(run()))


@asynccontextmanager
async def _open_index(log: KafkaLog, layout: Layout) -> AsyncIterator[Index | None]:
    if log.settings.database_url is None or not has_extra("postgres"):
        yield None
        return
    from stateflows_es.readmodel.index import read_indexed
    from stateflows_es.readmodel.queries import open_read_model

    async with open_read_model(log.settings, log, layout) as model:
        yield partial(read_indexed, model)


def _read_moment(text: str | None) -> tuple[int | None, int | None]:
    """A revision or a time."""
    if text is None:
        return None, None
    if (text := text.strip()).isdecimal() and len(text) <= _LONGEST_REVISION:
        return int(text), None
    try:
        return None, times.from_text(text)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--at takes a revision, or a time in RFC 3339 form such as 2030-01-31T12:00:00Z; not {excerpt(text)}"
        ) from None
