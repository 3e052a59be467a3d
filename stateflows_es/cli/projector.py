"""`stateflows projector`, and its `drop`."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack, suppress
from typing import Annotated

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.extras import require_extra
from stateflows_es.cli.interrupts import require_consent
from stateflows_es.cli.options import (
    AppOption,
    DatabaseOption,
    PrefixOption,
    ServersOption,
    YesOption,
    app_if_given,
    app_name_from,
    given_before_command,
    name_of_app,
    settings_from,
)
from stateflows_es.cli.service import MetricsPortOption, running_service
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import UsageError
from stateflows_es.readmodel import NO_DATABASE
from stateflows_es.settings import Settings

_commands = typer.Typer(rich_markup_mode=None, subcommand_metavar="[drop]")


def register(commands: typer.Typer) -> None:
    commands.add_typer(_commands, name="projector")


def require_database(settings: Settings) -> None:
    require_extra("postgres")
    if settings.database_url is None:
        raise UsageError(NO_DATABASE)


@_commands.callback(invoke_without_command=True)
def projector(
    context: typer.Context,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit once the whole journal is projected.")] = False,
    metrics_port: MetricsPortOption = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    _database: DatabaseOption = None,
) -> None:
    """Project the journal into PostgreSQL, sharing the partitions with other projectors."""
    if context.invoked_subcommand:
        given = {"app": app, "servers": servers, "prefix": prefix}
        given_before_command.update({name: value for name, value in given.items() if value})
        return
    require_database(settings := settings_from(servers, prefix, metrics_port=metrics_port))
    loaded = app_if_given(app, settings)
    # Decoding makes many short-lived objects and no cycles.
    gc.freeze()
    gc.set_threshold(200_000)
    with running_service("projector", settings, name_of_app(loaded)):
        uvloop.run(_project(loaded, settings, until_idle))


async def _project(app: App | None, settings: Settings, until_idle: bool) -> None:
    from stateflows_es.readmodel.projector import open_projector

    projections = [] if app is None else list(app._projections.values())
    async with AsyncExitStack() as stack:
        subject = None
        if settings.metrics_port is not None:
            from stateflows_es.readmodel.probes import ProjectorSubject

            stack.enter_context((subject := ProjectorSubject(settings, name_of_app(app))).serving())
        log = await stack.enter_async_context(open_log(settings, name_of_app(app)))
        opened = await stack.enter_async_context(open_projector(log, projections))
        if subject is not None:
            await stack.enter_async_context(subject.watching(opened))
        running = asyncio.create_task(opened.run(until_idle=until_idle))
        # What has not committed is simply done again, so there is nothing to wait for.
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        with suppress(asyncio.CancelledError):
            await running


@_commands.command()
def drop(
    projection: Annotated[str | None, typer.Option(metavar="NAME", help="Only this projection of the app's.")] = None,
    yes: YesOption = False,
    app: AppOption = None,
    prefix: PrefixOption = None,
    _database: DatabaseOption = None,
) -> None:
    """Drop the read model. A projector, running or started later, builds it again from Kafka."""
    require_database(settings := settings_from(None, prefix))
    from stateflows_es.readmodel import schema
    from stateflows_es.readmodel.database import Database

    database = Database(settings, settings.prefix or app_name_from(app, settings) or "", "stateflows", 1)
    what = f"the schema {database.schema}" if projection is None else f"the projection {projection}"
    if not yes:
        require_consent(f"Drop {what}, with its tables and any views that rest on them?")

    async def run() -> bool:
        async with database:
            if projection is None:
                return await schema.drop(database)
            await schema.drop_projection(database, projection)
            return True

    print(f"Dropped {what}." if uvloop.run(run()) else f"There is no read model {database.schema}.")
