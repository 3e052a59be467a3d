"""`stateflows list`, which asks the read model."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.options import (
    AppOption,
    DatabaseOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    app_if_given,
    name_of_app,
    settings_from,
)
from stateflows_es.cli.output import counted, print_json, print_text
from stateflows_es.cli.projector import require_database
from stateflows_es.cli.selection import BehaviorOption, Selection, VersionOption
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.readmodel.filters import MAX_LIMIT, Condition, Filter, parse_age
from stateflows_es.readmodel.results import Lag, Listed

if TYPE_CHECKING:
    from stateflows_es.readmodel.queries import ReadModel

_AgeOption = Annotated[str | None, typer.Option(metavar="AGE", help="Since the last turn, such as 90s, 15m or 3d.")]


def list_(
    behavior: BehaviorOption = None,
    state: Annotated[str | None, typer.Option(metavar="NAME", help="An active state, at any depth.")] = None,
    status: Annotated[
        str | None, typer.Option(metavar="NAME", help="Initialized, Finalized or NotInitialized.")
    ] = None,
    version: VersionOption = None,
    older_than: _AgeOption = None,
    newer_than: _AgeOption = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="CONDITION", help="Such as 'total>=100'. All that are given must hold.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="By default, all.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="The start of the instance's name.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=0, help="Instances to print; 0 for all.")] = 100,
    after: Annotated[str | None, typer.Option(metavar="KEY", help="The last key of the page before.")] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    _database: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a page of instances from PostgreSQL, in the order of their keys, and how far behind it is."""
    settings = settings_from(servers, prefix)
    older, newer = (None if age is None else parse_age(age) for age in (older_than, newer_than))
    conditions = [Condition.parse(text) for text in data or ()]
    wanted = Filter(
        tenant=tenant,
        state=state,
        status=status,
        version=version,
        older_than=older,
        newer_than=newer,
        data=conditions,
        search=search,
    )
    require_database(settings)
    from stateflows_es.readmodel.queries import open_read_model

    loaded = app_if_given(app, settings)

    async def run() -> None:
        async with (
            open_log(settings, name_of_app(loaded)) as log,
            open_read_model(settings, log, await log.layout()) as model,
        ):
            # Taken first, so that the page is at least as new as it says.
            lag = await model.lag()
            classes = None if behavior is None else await _classes_named(behavior, loaded, log, model)
            last = await _print_pages(model, replace(wanted, classes=classes), after, limit, as_json)
        sys.stdout.flush()  # a full disk must fail the command
        print(*_describe_lag(lag), *[f"There are more: --after {last}"] * bool(last), sep="\n", file=sys.stderr)

    uvloop.run(run())


async def _classes_named(behavior: str, app: App | None, log: KafkaLog, model: "ReadModel") -> Collection[str]:
    selection = Selection(None, behavior, None, None)
    known = {*(app._pipelines if app else ()), *(name for name, _ in log.catalog.definitions)}
    if not (named := selection.classes_among(known)):
        known |= (await model.counts(None)).keys()  # One that is no longer deployed may have left instances.
        if not (named := selection.classes_among(known)):
            raise UsageError(
                f"there is no behavior {excerpt(behavior)}; there are {', '.join(sorted(known)) or 'none'}"
            )
    return named


async def _print_pages(model: "ReadModel", wanted: Filter, after: str | None, limit: int, as_json: bool) -> str | None:
    """Gives the last key, if more follow."""
    left = limit or sys.maxsize
    while True:
        page = await model.page(wanted, after, min(left, MAX_LIMIT))
        for instance in page.instances:
            print_json(instance) if as_json else print_text(_describe(instance))
        after, left = page.next, left - len(page.instances)
        if after is None or not left:
            return after


def _describe(it: Listed) -> str:
    states = [f"[{', '.join(it.states)}]"] * bool(it.states)
    return "  ".join(
        [it.key, it.status, f"v{it.version}", f"revision {it.revision}", it.updated or "-", *states, *it.halts]
    )


def _describe_lag(lag: Lag) -> Iterator[str]:
    for error in filter(None, (each.error for each in lag.partitions)):
        yield f"warning: {error}"
    if not lag.behind:
        yield "Lag: 0. The read model has the whole journal."
        return
    behind = [each for each in lag.partitions if each.behind]
    oldest = max((each.age for each in behind if each.age is not None), default=None)
    age = "" if oldest is None else f" The slowest partition is as of {oldest / 1000:,.1f} s ago."
    advice = "" if lag.projectors else " No projector is running: start `stateflows projector`."
    yield f"Lag: {counted(lag.behind, 'record')} of the journal, in {counted(len(behind), 'partition')}.{age}{advice}"
