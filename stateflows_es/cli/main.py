"""Puts the commands together, and turns a user's mistake into a message and an exit code."""

import logging
import signal
import sys

import typer

from stateflows_es.cli import demo, diagram, held, load, local, reading, sending, topics, watching, worker
from stateflows_es.cli.options import AppOption, PrefixOption, ServersOption, given_before_command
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
commands.command()(sending.send)
commands.command()(sending.status)
commands.command()(watching.watch)
commands.command()(held.resume)
commands.command()(load.load)
commands.command()(reading.export)
commands.command()(reading.history)
commands.command()(diagram.diagram)
commands.add_typer(held.dead_letters, name="dead-letters")
commands.add_typer(topics.commands, name="topics")
commands.add_typer(local.commands, name="local")


@commands.callback()
def _before_command(app: AppOption = None, servers: ServersOption = None, prefix: PrefixOption = None) -> None:
    given_before_command.update(app=app, servers=servers, prefix=prefix)


def main() -> None:
    # Our own messages say the same as aiokafka's, and what to do about it.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    # Like Ctrl-C, so that temporary files and brokers are cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        commands(prog_name="stateflows")
    except (StateflowsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
