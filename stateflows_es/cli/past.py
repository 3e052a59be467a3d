"""`stateflows history` and `stateflows state`, which read one partition of the journal and need no worker."""

import sys
from contextlib import aclosing
from typing import Annotated, Any

import typer
import uvloop

from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    KeyArgument,
    PrefixOption,
    ServersOption,
    app_name_from,
    settings_from,
)
from stateflows_es.cli.output import print_json, print_text, progress_bar
from stateflows_es.cli.timeline import timeline_of
from stateflows_es.kafka.log import open_log
from stateflows_es.model import times
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.keys import canonical
from stateflows_es.replay.causes import trace_causes
from stateflows_es.replay.following import Release, describe_cut
from stateflows_es.replay.past import read_history, read_state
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
                async with aclosing(read_history(log, layout, key, on_progress)) as entries:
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
    as_json: JsonOption = True,
) -> None:
    """Print an instance's line of `export` as it was at a time, or after a revision."""
    key, settings, when = canonical(key), settings_from(servers, prefix), _read_moment(at)

    async def run() -> dict[str, Any]:
        async with open_log(settings, app_name_from(app, settings)) as log:
            with progress_bar("Reading the journal") as on_progress:
                return await read_state(log, await log.layout(), key, *when, on_progress)

    print_json(uvloop.run(run()))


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
