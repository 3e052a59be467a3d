"""Puts the commands together, and turns a user's mistake into a message and an exit code."""

import logging
import signal
import sys
from io import TextIOWrapper
from typing import cast

import typer

from stateflows_es.cli import (
    demo,
    dev,
    diagram,
    exporting,
    gateway,
    held,
    listing,
    load,
    local,
    past,
    projector,
    rebuild,
    replaying,
    schemas,
    sending,
    topics,
    verify,
    versions,
    watching,
    worker,
)
from stateflows_es.cli.interrupts import interrupt
from stateflows_es.cli.options import AppOption, DatabaseOption, PrefixOption, ServersOption, given_before_command
from stateflows_es.model.errors import StateflowsError, UsageError

commands = typer.Typer(
    help="Event-sourced state machines on Kafka, exactly once.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
commands.command()(demo.demo)
commands.command()(worker.worker)
commands.command()(gateway.gateway)
commands.command()(dev.dev)
commands.command()(sending.send)
commands.command()(sending.status)
commands.command()(watching.watch)
commands.command()(load.load)
commands.command()(exporting.export)
commands.command("list")(listing.list_)
commands.command()(past.history)
commands.command()(past.state)
commands.command()(verify.verify)
commands.command()(replaying.replay)
commands.command()(rebuild.rebuild)
commands.command()(diagram.diagram)
projector.register(commands)
held.register(commands)
versions.register(commands)
schemas.register(commands)
commands.add_typer(topics.commands, name="topics")
commands.add_typer(local.commands, name="local")


@commands.callback()
def _before_command(
    app: AppOption = None, servers: ServersOption = None, prefix: PrefixOption = None, _database: DatabaseOption = None
) -> None:
    given_before_command.update(app=app, servers=servers, prefix=prefix)


def main() -> None:
    # Our own messages say the same as aiokafka's, and what to do about it.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGTERM, interrupt)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="stateflows")
    except (StateflowsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
