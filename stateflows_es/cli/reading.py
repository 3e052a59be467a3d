"""`stateflows export` and `stateflows history`, which need no worker."""

import sys
from contextlib import aclosing
from typing import Any

import uvloop

from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    KeyArgument,
    PrefixOption,
    ServersOption,
    app_name_from,
    settings_from,
)
from stateflows_es.cli.output import as_text, print_json, print_text, progress_bar
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.keys import canonical
from stateflows_es.replay.export import export_partition
from stateflows_es.replay.history import read_history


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


def history(
    key: KeyArgument,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print an instance's turns, oldest first."""
    key, settings = canonical(key), settings_from(servers, prefix)

    async def run() -> None:
        found = False
        async with open_log(settings, app_name_from(app, settings)) as log:
            with progress_bar("Reading the journal", beside_results=True) as show:
                async with aclosing(read_history(log, await log.layout(), key, show)) as turns:
                    async for turn in turns:
                        found = True
                        (print_json if as_json else _print_turn)(turn)
        if not found:
            raise StateflowsError(f"the journal has no turn of {key}")

    uvloop.run(run())


def _print_turn(turn: dict[str, Any]) -> None:
    event = f"{turn['type']} {as_text(turn['data'])}"
    print_text(f"{turn['revision']:>4}  {turn['time']}  {event}: {turn['status']} [{', '.join(turn['states'])}]")
    for item in turn["answers"]:
        print_text(f"      ran {item['function']}: {item['error'] or as_text(item['value'])}")
    for item in turn["sent"]:
        print_text(f"      sent {item['type']} {as_text(item['data'])} to {item['key']}")
    for item in turn["published"]:
        print_text(f"      published {item['type']} {as_text(item['data'])}")
    for error in turn["errors"]:
        print_text(f"      {error}")
