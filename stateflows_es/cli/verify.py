"""`stateflows verify`."""

import sys
from contextlib import aclosing
from dataclasses import asdict

import typer
import uvloop

from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, app_name_from, settings_from
from stateflows_es.cli.output import counted, print_json, print_text, progress_bar
from stateflows_es.kafka.log import open_log
from stateflows_es.replay.verification import Checked, require_verifiable, verify_partition

_MOST_SHOWN = 100


def verify(
    app: AppOption = None, servers: ServersOption = None, prefix: PrefixOption = None, as_json: JsonOption = False
) -> None:
    """Check that the snapshots and their tail give what the whole journal does. Exits 1 if not."""
    settings, checked = settings_from(servers, prefix), Checked()

    async def run() -> int:
        found = 0
        async with open_log(settings, app_name_from(app, settings)) as log:
            await require_verifiable(log, layout := await log.layout())
            with progress_bar("Verifying") as show:
                for partition in range(layout.partitions):
                    show(partition, layout.partitions)
                    async with aclosing(verify_partition(log, layout, partition, checked)) as mismatches:
                        async for mismatch in mismatches:
                            found += 1
                            if as_json:
                                print_json(asdict(mismatch))
                            elif found <= _MOST_SHOWN:
                                print_text(str(mismatch))
        return found

    found = uvloop.run(run())
    scope = f"{counted(checked.records, 'stored record')}, with {counted(checked.instances, 'instance')}"
    listed = f" These are the first {_MOST_SHOWN}, and --json has all." * (found > _MOST_SHOWN and not as_json)
    verdict = f"disagree on {found:,} of {scope}.{listed}" if found else f"agree on {scope}."
    print(f"The snapshots and the journal {verdict}", file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(1 if found else 0)
