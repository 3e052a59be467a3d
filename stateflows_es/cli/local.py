"""`stateflows local`: real Kafka and PostgreSQL on this machine."""

import json
from typing import Annotated

import typer

from stateflows_es.kafka_security import security_variables
from stateflows_es.local import broker, postgres
from stateflows_es.local.errors import LocalServiceError
from stateflows_es.local.services import start_services

commands = typer.Typer(help="Run Apache Kafka and PostgreSQL on this machine, for development.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print the addresses as a line of JSON.")]


@commands.command()
def up(
    port: Annotated[
        int, typer.Option(min=1, max=65_535, help="The port to prefer for Kafka. If it is busy, a free one is used.")
    ] = broker.DEFAULT_PORT,
    database_port: Annotated[
        int, typer.Option(min=1, max=65_535, help="The same for PostgreSQL.")
    ] = postgres.DEFAULT_PORT,
    kafka_only: Annotated[bool, typer.Option("--kafka-only", help="Do not start PostgreSQL.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start Kafka and PostgreSQL in the background, fetching whatever is missing."""
    database = None if kafka_only else postgres.default_postgres(database_port)
    address, url = start_services(broker.default_broker(port), database)
    if as_json:
        _print_json(address, url)
    else:
        typer.echo(f"Kafka is up at {address}." + (f" PostgreSQL is up at {postgres.address_in(url)}." if url else ""))
        typer.echo(f'To use {"them" if url else "it"} in this shell: eval "$(stateflows local env)"')


@commands.command()
def env(as_json: AsJson = False) -> None:
    """Print the settings that point other commands at the running services, for a shell to eval."""
    address, url = broker.default_broker().address(), postgres.default_postgres().url()
    if not (address or url):
        raise LocalServiceError("Local Kafka and PostgreSQL are not running. Start them with `stateflows local up`.")
    if as_json:
        _print_json(address, url)
        return
    if address:
        typer.echo(f"export STATEFLOWS_BOOTSTRAP_SERVERS={address}")
        if others := security_variables():
            typer.echo(f"unset {' '.join(others)}")
    if url:
        typer.echo(f"export STATEFLOWS_DATABASE_URL={url}")


@commands.command()
def down(wipe: Annotated[bool, typer.Option("--wipe", help="Also delete all topics and tables.")] = False) -> None:
    """Stop the Kafka and the PostgreSQL that `up` started."""
    for name, service in ("Kafka", broker.default_broker()), ("PostgreSQL", postgres.default_postgres()):
        outcome = "is stopped" if service.pid() else "was not running"
        service.stop(wipe=wipe)
        typer.echo(f"Local {name} {outcome}. Its data is {'deleted' if wipe else 'kept'}.")


def _print_json(address: str | None, url: str | None) -> None:
    typer.echo(json.dumps({"bootstrap_servers": address, "database_url": url}))
