"""`stateflows local`: real Kafka on this machine."""

import json
from typing import Annotated

import typer

from stateflows_es.local.broker import DEFAULT_PORT, default_broker
from stateflows_es.local.errors import LocalServiceError

commands = typer.Typer(help="Run Apache Kafka on this machine, for development.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print the address as a line of JSON.")]


@commands.command()
def up(
    port: Annotated[
        int, typer.Option(min=1, max=65_535, help="The port to prefer. If it is busy, a free one is used.")
    ] = DEFAULT_PORT,
    as_json: AsJson = False,
) -> None:
    """Start Kafka in the background, fetching it and Java if they are missing."""
    address = default_broker(port).start()
    if as_json:
        _print_json(address)
    else:
        typer.echo(f'Kafka is up at {address}. To use it in this shell: eval "$(stateflows local env)"')


@commands.command()
def env(as_json: AsJson = False) -> None:
    """Print the setting that points other commands at this Kafka, for a shell to eval."""
    address = default_broker().address()
    if address is None:
        raise LocalServiceError("Local Kafka is not running. Start it with `stateflows local up`.")
    if as_json:
        _print_json(address)
    else:
        typer.echo(f"export STATEFLOWS_BOOTSTRAP_SERVERS={address}")


@commands.command()
def down(wipe: Annotated[bool, typer.Option("--wipe", help="Also delete all its topics.")] = False) -> None:
    """Stop the Kafka that `up` started."""
    broker = default_broker()
    outcome = "is stopped" if broker.pid() else "was not running"
    broker.stop(wipe=wipe)
    typer.echo(f"Local Kafka {outcome}. Its data is {'deleted' if wipe else 'kept'}.")


def _print_json(address: str) -> None:
    typer.echo(json.dumps({"bootstrap_servers": address}))
