"""`stateflows gateway`."""

import os
import re
from typing import TYPE_CHECKING, Annotated

import typer
import uvloop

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
from stateflows_es.cli.service import MetricsPortOption, running_service
from stateflows_es.model.errors import UsageError, excerpt

if TYPE_CHECKING:
    from stateflows_es.http import Gateway


def gateway(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Off loopback it needs authentication, or --public.")] = "127.0.0.1",
    path: Annotated[str, typer.Option(help="The prefix of all routes.")] = "/stateflows",
    reference: Annotated[
        str | None,
        typer.Option(
            "--gateway",
            metavar="GATEWAY",
            help="Like --app, of a Gateway; by default one in the app's module. [STATEFLOWS_GATEWAY]",
        ),
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="Let everyone use the routes that no rule guards.", show_default=False)
    ] = False,
    metrics_port: MetricsPortOption = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    _database: DatabaseOption = None,
) -> None:
    """Serve the app's HTTP API and its console."""
    require_extra("http")
    from stateflows_es.http.server import serve

    if not re.fullmatch(r"(/[\w.~-]+)*/?", path, re.ASCII):
        raise UsageError(f"--path takes such as /stateflows or /, not {excerpt(path)}")
    settings = settings_from(servers, prefix)
    found = _gateway_from(reference or os.environ.get("STATEFLOWS_GATEWAY"), app)
    found._given |= {"bootstrap_servers": settings.bootstrap_servers, "prefix": settings.prefix}
    found._given |= {"gateway_public": public or None, "metrics_port": metrics_port}
    found._rebuild()
    with running_service("gateway", settings, found._app.name):
        uvloop.run(serve(found, host, port, path.removesuffix("/")))


def _gateway_from(reference: str | None, app_reference: str | None) -> "Gateway":
    from stateflows_es.http import Gateway

    if reference:
        source, _, attribute = reference.partition(":")
        if not isinstance(found := getattr(module_from(source), attribute or "gateway", None), Gateway):
            raise UsageError(f"{source} has no Gateway named {attribute or 'gateway'}")
        return found
    app = app_from(app_reference)
    source = str(reference_to(app_reference)).partition(":")[0]
    values = vars(module_from(source)).values()
    beside = {value for value in values if isinstance(value, Gateway) and value._app is app}
    if len(beside) > 1:
        raise UsageError(f"{source} has several gateways of {app.name}; name one with --gateway")
    return beside.pop() if beside else Gateway(app)
