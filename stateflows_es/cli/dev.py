"""`stateflows dev`."""

import os
import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from stateflows_es.cli.dev_children import say
from stateflows_es.cli.dev_reloading import Reloader
from stateflows_es.cli.dev_services import Services, open_services
from stateflows_es.cli.extras import require_extra
from stateflows_es.cli.importing import module_from
from stateflows_es.cli.options import (
    AppOption,
    DatabaseOption,
    PrefixOption,
    ServersOption,
    app_from,
    reference_to,
    settings_from,
)
from stateflows_es.kafka_security import drop_security_variables
from stateflows_es.local.broker import default_broker
from stateflows_es.local.ports import LOOPBACK, choose_port, is_free
from stateflows_es.model.errors import StateflowsError
from stateflows_es.settings import Settings

# A child may spend its whole shutdown timeout on running work, and must still commit and leave its group.
_SECONDS_TO_LEAVE = 3


def dev(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="Of the gateway. 0 takes a free one.")] = 8000,
    gateway: Annotated[
        str | None, typer.Option(metavar="GATEWAY", help="As for `stateflows gateway`. [STATEFLOWS_GATEWAY]")
    ] = None,
    watch: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, resolve_path=True, help="Also watch this. May be repeated."),
    ] = None,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Accept incompatible changes on a Kafka that dev did not start.")
    ] = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    _database: DatabaseOption = None,
) -> None:
    """Run Kafka, PostgreSQL, a worker, a projector and the gateway, and reload when the app's code changes."""
    require_extra("http")
    from stateflows_es.cli.dev_watching import import_root, saves_under

    settings, dropped = _settings_for_dev(servers, prefix)
    app_from(app)  # so that a wrong call starts nothing
    app, gateway = reference_to(app), gateway or os.environ.get("STATEFLOWS_GATEWAY")
    roots = {import_root(module_from(each.partition(":")[0])) for each in (app, gateway) if each} | {*(watch or ())}
    if port and not is_free(port):
        raise StateflowsError(f"port {port} is in use. Stop what listens there, or choose another with --port")
    port = port or choose_port([])

    with open_services(settings) as services:
        shared = _variables(app=app, bootstrap_servers=services.bootstrap_servers, prefix=settings.prefix)
        own = _variables(database_url=services.local_database_url, gateway=gateway)
        # The services cannot share one metrics port.
        environment = _variables(log_level="debug") | os.environ | shared | own | {"STATEFLOWS_METRICS_PORT": ""}
        options = ["--accept-changes"] * accept_changes + ["--own-kafka"] * services.is_own_kafka
        reloader = Reloader(environment, options, port, settings.shutdown_timeout + _SECONDS_TO_LEAVE)
        with closing(reloader):
            with suppress(KeyboardInterrupt):
                reloader.run(saves_under(roots), list(_greeting(port, roots, services, shared, dropped)))
            say("stopping")


def _settings_for_dev(servers: str | None, prefix: str | None) -> tuple[Settings, list[str]]:
    """On the local broker, without the security variables, which are meant for another cluster. Names those."""
    security = drop_security_variables()
    settings = settings_from(servers, prefix)
    if "bootstrap_servers" not in settings.model_fields_set or settings.bootstrap_servers == default_broker().address():
        return settings, list(security)
    os.environ.update(security)
    return settings_from(servers, prefix), []


def _variables(**settings: str | None) -> dict[str, str]:
    return {f"STATEFLOWS_{name.upper()}": value for name, value in settings.items() if value}


def _greeting(
    port: int, roots: set[Path], services: Services, shared: dict[str, str], dropped: list[str]
) -> Iterator[str]:
    yield f"The console is at http://{LOOPBACK}:{port}/stateflows/dashboard"
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in shared.items())
    # Neither way shows the database's password.
    if services.local_database_url:
        yield "For another shell in this directory:"
        yield f'  eval "$(stateflows local env)"; export {exports}'
    else:
        yield "For another shell in this directory, with the same STATEFLOWS_DATABASE_URL:"
        yield f"  export {exports}" + (f"; unset {' '.join(dropped)}" if dropped else "")
    yield f"Watching the Python files under {', '.join(sorted(map(str, roots)))}. Ctrl-C stops."
