"""What the process of a worker, a gateway and a projector has alike."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.monitoring.logs import set_up_logs
from stateflows_es.settings import Settings
from stateflows_es.tracing.export import exporting

logger = logging.getLogger("stateflows")

MetricsPortOption = Annotated[
    int | None,
    typer.Option(
        "--metrics-port",
        min=0,
        max=65_535,
        metavar="PORT",
        help="For /healthz, /readyz and /metrics; 0 takes a free one. [STATEFLOWS_METRICS_PORT]",
    ),
]


@contextmanager
def running_service(name: str, settings: Settings, app_name: str | None = None) -> Iterator[None]:
    """Sets up the logs and the export of traces. `name` is worker, gateway or projector."""
    set_up_logs(name, settings.prefix or app_name, settings)
    try:
        with exporting(name):
            yield
    except (StateflowsError, OSError) as error:
        if settings.log_format != "json":
            raise
        logger.error("%s", error)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
