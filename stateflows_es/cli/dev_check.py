"""Readies the topics for the code as it is now, or says why no worker would start on it.

`stateflows dev` runs this as a program, since only a new process imports all the code afresh.
"""

import logging
import os
import sys
from collections.abc import Sequence
from functools import partial

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.importing import module_from
from stateflows_es.cli.options import app_from
from stateflows_es.hosting import restored_partitions
from stateflows_es.kafka.admin import create_sources, create_topics, write_catalog
from stateflows_es.kafka.log import open_log
from stateflows_es.kafka.sources import begin_sources
from stateflows_es.model.errors import DefinitionError, StateflowsError
from stateflows_es.model.offers import Offer
from stateflows_es.settings import Settings
from stateflows_es.versions.admission import acceptance, admit

_HOW_TO_ACCEPT = (
    "dev did not start this Kafka, and so accepts no such change by itself. Run `stateflows versions accept` and save "
    "again, start dev with --accept-changes, or give it an unused --prefix"
)
_AFTER_ACCEPTING = (
    "Instances that depend on what has gone may fail or wait. "
    "For a clean start, give dev an unused --prefix, or run `stateflows local down --wipe`"
)


def check(accept_changes: bool = False, own_kafka: bool = False) -> None:
    logging.disable(logging.WARNING)  # The worker gives the same warnings.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        app = app_from(None)
        if gateway := os.environ.get("STATEFLOWS_GATEWAY"):
            module_from(gateway.partition(":")[0])
        uvloop.run(_prepare(app, accept_changes or own_kafka, own_kafka))
    except (StateflowsError, OSError) as error:
        sys.exit(f"error: {error}")


async def _prepare(app: App, accept_changes: bool, own_kafka: bool) -> None:
    async with open_log(Settings.read(), app.name) as log:
        layout = await create_topics(log)
        if own_kafka and app._sources:
            await create_sources(log, list(app._sources), layout.partitions)
        catalog = await log.read_catalog(wait=True)
        try:
            await admit(app, catalog, _no_workers, partial(restored_partitions, log, layout))
        except DefinitionError as refusal:
            if not accept_changes:
                raise DefinitionError(f"{refusal}\n{_HOW_TO_ACCEPT}") from None
            await write_catalog(log, acceptance(app, catalog))
            reasons = [line for line in str(refusal).splitlines() if line.startswith(" ")]
            print("warning: accepted a change that a deployment would refuse:", *reasons, _AFTER_ACCEPTING, sep="\n")
        await begin_sources(log, app._sources)


async def _no_workers() -> Sequence[Offer]:
    """The one that runs now is about to be replaced."""
    return ()


if __name__ == "__main__":
    typer.run(check)
