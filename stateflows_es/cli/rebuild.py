"""`stateflows rebuild`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer
import uvloop

from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, reference_to, settings_from
from stateflows_es.cli.output import app_prints_aside, counted, print_json, print_text, progress_bar
from stateflows_es.cli.replay_runs import Order, open_code
from stateflows_es.cli.replaying import NewestOption, ServicesOption
from stateflows_es.kafka.log import open_log
from stateflows_es.replay.rebuilding.job import MAX_PARTITIONS, Plan, Rebuilt, rebuild_deployment


def rebuild(
    to: Annotated[str, typer.Option(metavar="PREFIX", help="Of the new deployment's topics.", show_default=False)],
    partitions: Annotated[
        int | None, typer.Option(min=1, max=MAX_PARTITIONS, help="By default as many as now.")
    ] = None,
    replicas: Annotated[int | None, typer.Option(min=1, max=100, help="By default 3, or all brokers if fewer.")] = None,
    as_recorded: Annotated[
        bool, typer.Option("--as-recorded", help="Copy every turn and run no code, to change only the partition count.")
    ] = False,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Go on where a turn no longer agrees with what others have seen.")
    ] = False,
    newest: NewestOption = False,
    services: ServicesOption = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the replay as a new deployment, and leave the old one as it is. Run again, it goes on where it was.

    Exits 1 until it is finished, for which the old deployment must be drained and have no workers.
    """
    order = Order(reference_to(app), settings_from(servers, prefix), newest=newest, with_services=services)

    async def run() -> Rebuilt:
        async with open_code(order) as code, open_log(order.settings, code.app.name) as log:
            with progress_bar("Rebuilding") as show:
                plan = Plan(to, partitions, replicas, accept_changes, as_recorded)
                return await rebuild_deployment(log, code, plan, lambda done: show(done, 1))

    with app_prints_aside():
        rebuilt = uvloop.run(run())
    if as_json:
        print_json({"finished": rebuilt.waiting_for is None} | asdict(rebuilt))
    for line in () if as_json else _describe(rebuilt):
        print_text(line)
    raise typer.Exit(1 if rebuilt.waiting_for else 0)


def _describe(rebuilt: Rebuilt) -> Iterator[str]:
    accepted = f", {rebuilt.accepted:,} of them with accepted changes" if rebuilt.accepted else ""
    written = f"{counted(rebuilt.turns, 'turn')}{accepted}"
    if rebuilt.waiting_for:
        yield f"Not finished: {rebuilt.waiting_for}. So far {rebuilt.prefix}.* has {written}."
        yield "To cut over, stop the producers, drain with `stateflows worker --until-idle`, and run this again."
        return
    changed = f"{rebuilt.changed:,} differ{'s' * (rebuilt.changed == 1)} from before"
    yield f"Rebuilt {counted(rebuilt.instances, 'instance')} from {written}. {changed}."
    yield (
        f"The {rebuilt.prefix}.* topics are ready, with {counted(rebuilt.partitions, 'partition')}. Start workers and "
        f"producers with STATEFLOWS_PREFIX={rebuilt.prefix}, and none on the old topics again."
    )
