"""`stateflows load`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
import uvloop
from pydantic import BaseModel

from stateflows_es.app import App
from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.upcasting import leading_to
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    app_from,
    settings_from,
)
from stateflows_es.cli.output import print_json, print_text, progress_bar
from stateflows_es.kafka.log import open_log
from stateflows_es.loading.rows import Row, UnreadableFile, read_rows
from stateflows_es.loading.sender import Load
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.events import wire_name
from stateflows_es.model.keys import class_key
from stateflows_es.model.tokens import TokensInput, write_batch
from stateflows_es.model.values import subclasses_of, type_name
from stateflows_es.runtime.ports import LogError

_Models = dict[str, type[BaseModel]]


def load(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="CSV or JSON Lines, gzipped or not.")],
    behavior: Annotated[str, typer.Option(help="Such as StateMachine/Fine.")],
    instance_column: Annotated[str, typer.Option(help="The column that names the instance.")],
    type_column: Annotated[str, typer.Option(help="The column that names the event.")],
    name: Annotated[str | None, typer.Option(help="Of the load; by default the file's name.")] = None,
    encoding: Annotated[str, typer.Option(help="Of the file's text.")] = "utf-8-sig",
    day_first: Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2030.")] = None,
    decimal_mark: Annotated[str | None, typer.Option(help="A dot or a comma: how to read 1,234.")] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send each row of a file as an event or a token. Run again under the same name, it sends only the rest."""
    settings, loaded = settings_from(servers, prefix), app_from(app)
    target, events, tokens = _find_behavior(loaded, behavior)
    events, earlier = _with_upcast(loaded, target, events)
    name = name or file.name
    if not file.is_file():
        raise UsageError(f"{file} is not a regular file; save it as one first, so that the load can resume")

    async def run() -> Load:
        async with open_log(settings, loaded.name) as log:
            job = Load(log, name, target)
            with file.open("rb") as source, progress_bar(f"Loading {file.name}") as show:
                rows = read_rows(
                    source,
                    instance_column=instance_column,
                    type_column=type_column,
                    types=tokens | events,
                    earlier=earlier,
                    encoding=encoding,
                    day_first=day_first,
                    decimal_mark=decimal_mark,
                )
                rows = (row if row.type in events else _as_input(row) for row in rows)
                try:
                    await job.run(rows, lambda: show(source.tell(), os.fstat(source.fileno()).st_size))
                except (UnreadableFile, LogError) as error:
                    raise StateflowsError(
                        f"{file}: {error}\n{_rows(job.earlier + job.sent)} had been sent. Once that is put right, run "
                        "the same command again: it goes on from there, and sends no row twice."
                    ) from None
            return job

    job = uvloop.run(run())
    if as_json:
        print_json({"name": name, "sent": job.sent, "sent_earlier": job.earlier})
    else:
        before = f" The load {name!r} had already sent the first {_rows(job.earlier)}." if job.earlier else ""
        print_text(f"Sent {_rows(job.sent)}.{before}")


def _find_behavior(app: App, behavior: str) -> tuple[str, _Models, _Models]:
    """Its class key, its events, and the tokens that its input pins take."""
    kind, _, name = behavior.partition("/")
    for target in behavior, class_key(kind, name):
        if pipeline := app._pipelines.get(target):
            engines = [pipeline.engines[version] for version in sorted(pipeline.engines)]
            events: _Models = {name: event for engine in engines for name, event in engine.event_types.items()}
            return target, events, _token_models(engines)
    raise UsageError(f"the app {app.name} has no behavior {behavior}; it has {', '.join(app._pipelines) or 'none'}")


def _with_upcast(app: App, target: str, events: _Models) -> tuple[_Models, dict[str, list[type[BaseModel]]]]:
    """The newest model of each name that the behavior or an upcaster takes, and the other models of those names."""
    engines = app._pipelines[target].engines.values()
    newest: _Models = dict(events)
    earlier: dict[str, list[type[BaseModel]]] = {}
    for upcaster in leading_to(
        (each for engine in engines for each in engine.event_types.values()), app._hooks.upcasters
    ):
        if newest.setdefault(upcaster.name, upcaster.old) is not upcaster.old:
            earlier.setdefault(upcaster.name, []).append(upcaster.old)
    return newest, earlier


def _token_models(engines: Iterable[object]) -> _Models:
    pins = [pin for each in engines if isinstance(each, ActivityEngine) for pin in each.graph.root.inner("input")]
    models = [kind for pin in pins for kind in pin.types if issubclass(kind, BaseModel)]
    return {type_name(kind): kind for model in models for kind in (*subclasses_of(model), model)}


def _as_input(row: Row) -> Row:
    return row._replace(type=wire_name(TokensInput), data=write_batch([(row.type, row.data)]))


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
