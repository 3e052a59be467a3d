"""`stateflows schemas`. What does the work is imported by the commands, so that no other command waits for it."""

import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, app_from, settings_from
from stateflows_es.cli.output import print_json, print_text
from stateflows_es.hosting import restored_partitions
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import StateflowsError, UsageError, excerpt
from stateflows_es.model.topics import Topic
from stateflows_es.settings import Settings

if TYPE_CHECKING:
    from stateflows_es.contracts.judging import Finding


class Format(StrEnum):
    AVRO = "avro"
    JSON_SCHEMA = "json-schema"
    ASYNCAPI = "asyncapi"


def register(commands: typer.Typer) -> None:
    group = typer.Typer(help="Export an app's schemas, or check a change to them.", no_args_is_help=True)
    group.command()(export)
    group.command()(check)
    commands.add_typer(group, name="schemas")


def export(
    name: Annotated[
        str | None, typer.Argument(metavar="[TYPE]", help="Print only this type's schema.", show_default=False)
    ] = None,
    to: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Write files there.")] = None,
    formats: Annotated[
        list[Format] | None, typer.Option("--format", case_sensitive=False, help="May be given several times.")
    ] = None,
    app: AppOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give the app's Avro schemas, JSON Schemas and AsyncAPI document. It needs no Kafka.

    With --to or --json it gives all three. Otherwise it prints the AsyncAPI document, or a type's JSON Schema.
    """
    from stateflows_es.contracts.export import Directory, files_of
    from stateflows_es.contracts.messages import messages_of

    if name is not None and (to is not None or Format.ASYNCAPI in (formats or ())):
        raise UsageError("a directory and an AsyncAPI document are of the whole app, so leave out the type")
    loaded = app_from(app)
    messages = messages_of(loaded)
    if name is not None and not any(message.name == name for message in messages):
        known = ", ".join(sorted({excerpt(message.name) for message in messages}))
        raise UsageError(f"the app has no type {excerpt(name)}; it has {known}")
    wanted = formats or (list(Format) if to or as_json else [Format.ASYNCAPI if name is None else Format.JSON_SCHEMA])
    files = files_of(loaded, settings_from(None, prefix).prefix or loaded.name, messages, wanted)
    lacks = [message.avro_error for message in messages if message.avro_error and name in (None, message.name)]

    if to is not None:
        kept = Directory(to, loaded.name).write(files)
        if as_json:
            for path in (*kept, *(file.path for file in files)):
                print_json({"path": path})
        else:
            for path in kept:
                print_text(f"kept a replaced Avro schema as {to / path}")
            print_text(f"wrote {len(files)} files to {to}")
    else:
        files = [file for file in files if file.format in wanted and name in (None, file.name)]
        if not (files or lacks or name is None):
            raise UsageError(f"{excerpt(name or '')} is no incoming event, and only those can be in Avro")
        for file in files:
            if as_json:
                print_json({"path": file.path, "format": file.format, "type": file.name, "schema": file.document})
            else:
                sys.stdout.buffer.write(file.text)
    sys.stdout.flush()  # a full disk must fail the command
    if lacks and Format.AVRO in (formats or ()):
        raise StateflowsError("; ".join(lacks))
    for lack in lacks if wanted != [Format.JSON_SCHEMA] else ():
        print(f"warning: {lack}", file=sys.stderr)


def check(
    against: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="An earlier export; by default, what is deployed.")
    ] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Name each change that senders, readers or stored instances would not survive, and exit 1 if there is any."""
    from stateflows_es.contracts.export import Directory
    from stateflows_es.contracts.judging import judge_export

    loaded = app_from(app)
    if against is not None:
        basis, findings = f"the export in {against}", judge_export(Directory(against, loaded.name), loaded)
    else:
        basis, findings = uvloop.run(_judge_deployment(loaded, settings_from(servers, prefix)))
    for finding in findings:
        if as_json:
            print_json(finding._asdict())
        else:
            print_text(f"{finding.level}: {finding.message}")
    if any(finding.level == "incompatible" for finding in findings):
        raise typer.Exit(1)
    if not as_json:
        print_text(f"{loaded.name} is compatible with {basis}")


async def _judge_deployment(app: App, settings: Settings) -> tuple[str, "list[Finding]"]:
    from stateflows_es.contracts.judging import judge_deployment

    async with open_log(settings, app.name) as log:
        layout = await log.layout()
        basis = Topic.CATALOG.under(layout.prefix) + ("" if log.catalog.definitions else ", which has no version yet")
        return basis, await judge_deployment(log.catalog, partial(restored_partitions, log, layout), app)
