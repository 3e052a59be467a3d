"""`stateflows versions`, and the commands that go with it."""

from functools import partial

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.changes import ask, say
from stateflows_es.cli.migrate import migrate
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    YesOption,
    app_from,
    app_name_from,
    given_before_command,
    settings_from,
)
from stateflows_es.cli.output import print_json, print_text
from stateflows_es.cli.repair import repair
from stateflows_es.hosting import restored_partitions
from stateflows_es.kafka.admin import write_catalog
from stateflows_es.kafka.log import open_log
from stateflows_es.kafka.member import find_offers
from stateflows_es.model.offers import version_ability
from stateflows_es.settings import Settings
from stateflows_es.versions.admission import acceptance
from stateflows_es.versions.census import Tally, take_census
from stateflows_es.versions.compatibility import describe_app, described_in, incompatibilities
from stateflows_es.wire.catalog import Amendment

versions = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


@versions.callback()
def show(
    context: typer.Context,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the deployed versions, with their instances and the running workers that have them."""
    if context.invoked_subcommand is None:
        settings = settings_from(servers, prefix)
        uvloop.run(_list(settings, app_name_from(app, settings), as_json))
    else:
        given = {"app": app, "servers": servers, "prefix": prefix}
        given_before_command.update({name: value for name, value in given.items() if value})


@versions.command()
def accept(
    yes: YesOption = False, app: AppOption = None, servers: ServersOption = None, prefix: PrefixOption = None
) -> None:
    """Record this code as what is deployed, although a worker would refuse it. No instance is changed."""
    settings, loaded = settings_from(servers, prefix), app_from(app)
    risks, amendments = uvloop.run(_weigh(settings, loaded))
    for risk in risks:
        say(risk)
    if risks:
        ask("Stored values may be lost, and events may fail, or wait for ever. Accept that?", yes)
    uvloop.run(_amend(settings, loaded, amendments))
    print_text("the catalog now describes this code")


async def _list(settings: Settings, app_name: str | None, as_json: bool) -> None:
    async with open_log(settings, app_name) as log:
        tallies = await take_census(partial(restored_partitions, log, await log.layout()))
        offers = await find_offers(log.connection, log.prefix)
    for name, version in sorted({*log.catalog.definitions, *tallies}):
        tally = tallies.get((name, version), Tally(""))
        workers = sum(version in offer.versions.get(name, ()) for offer in offers)
        if as_json:
            counts = {"instances": tally.count, "finalized": tally.finalized, "workers": workers}
            print_json({"behavior": name, "version": version} | counts)
        else:
            print_text(f"{version_ability(name, version)}: {tally}, on {workers} of {len(offers)} workers")


async def _weigh(settings: Settings, app: App) -> tuple[list[str], list[Amendment]]:
    async with open_log(settings, app.name) as log:
        layout = await log.layout()
        own, deployed = describe_app(app), described_in(log.catalog)
        risks = [change for key in own if key in deployed for change in incompatibilities(deployed[key], own[key])]
        if missing := [each for key, each in deployed.items() if key not in own]:
            tallies = await take_census(partial(restored_partitions, log, layout))
            risks += (f"{each} is forgotten, with {tallies.get(each.key, Tally(''))} on it" for each in missing)
        return risks, acceptance(app, log.catalog)


async def _amend(settings: Settings, app: App, amendments: list[Amendment]) -> None:
    async with open_log(settings, app.name) as log:
        await write_catalog(log, amendments)


def register(commands: typer.Typer) -> None:
    commands.command()(migrate)
    commands.command()(repair)
    commands.add_typer(versions, name="versions")
