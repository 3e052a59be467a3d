"""`stateflows export`, which needs no worker."""

import sys
from contextlib import aclosing

import uvloop

from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, app_name_from, settings_from
from stateflows_es.cli.output import print_json, progress_bar
from stateflows_es.kafka.log import open_log
from stateflows_es.replay.export import export_partition


def export(
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = True,
) -> None:
    """Print a line of JSON for each instance."""
    settings = settings_from(servers, prefix)

    async def run() -> None:
        async with open_log(settings, app_name_from(app, settings)) as log:
            layout = await log.layout()
            with progress_bar("Exporting", beside_results=True) as show:
                for partition in range(layout.partitions):
                    show(partition, layout.partitions)
                    async with aclosing(export_partition(log, layout, partition)) as lines:
                        async for line in lines:
                            print_json(line)

    uvloop.run(run())
    sys.stdout.flush()  # a full disk must fail the command
