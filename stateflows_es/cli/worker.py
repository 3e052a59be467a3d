"""`stateflows worker`."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stateflows_es.cli.options import AppOption, PrefixOption, ServersOption, app_from, reference_to, settings_from
from stateflows_es.cli.service import MetricsPortOption, running_service
from stateflows_es.cli.working import work
from stateflows_es.monitoring.worker import monitor_worker


def worker(
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit once the input is drained.")] = False,
    state_dir: Annotated[Path | None, typer.Option(help="For the local cache. [STATEFLOWS_STATE_DIR]")] = None,
    processes: Annotated[
        int | None, typer.Option(metavar="N", help="Each uses one core; 1 by default. [STATEFLOWS_PROCESSES]")
    ] = None,
    instance_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="This worker's alone, and kept across restarts. [STATEFLOWS_INSTANCE_ID]"),
    ] = None,
    metrics_port: MetricsPortOption = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
) -> None:
    """Run the app's instances, sharing the partitions with its other workers."""
    # A worker that is told to stop while it starts has nothing to drain, and has done as it was told.
    with suppress(KeyboardInterrupt):
        given = {"processes": processes, "instance_id": instance_id, "metrics_port": metrics_port}
        settings = settings_from(servers, prefix, state_dir=state_dir, **given)
        if settings.processes > 1:
            from stateflows_es.cli.supervisor import supervise

            with running_service("worker", settings):
                asyncio.run(supervise(reference_to(app), settings, until_idle=until_idle))
            return
        loaded = app_from(app)
        with running_service("worker", settings, loaded.name):
            work(loaded, settings, monitor_worker(settings, loaded.name), until_idle=until_idle, is_alone=True)
