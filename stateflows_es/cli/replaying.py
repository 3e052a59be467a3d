"""`stateflows replay`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, reference_to, settings_from
from stateflows_es.cli.output import app_prints_aside, counted, print_text, progress_bar
from stateflows_es.cli.replay_runs import Findings, Order, replay_saved_file, replay_share, share_out
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import canonical

NewestOption = Annotated[bool, typer.Option("--newest", help="Run every turn on the newest version, not on its own.")]
ServicesOption = Annotated[
    bool, typer.Option("--services", help="Enter the app's lifespan, for handlers that use a service outside ctx.run.")
]

_MOST_GROUPS = 20


def replay(
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="Only this instance.")] = None,
    processes: Annotated[int, typer.Option(min=1, max=256, help="Share the partitions among this many.")] = 1,
    newest: NewestOption = False,
    services: ServicesOption = False,
    partial: Annotated[bool, typer.Option("--partial", help="Replay what retention has left of the journal.")] = False,
    file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A history saved with --json, in place of Kafka.")
    ] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run today's code over the journal, with no effects, and show each instance's first difference. Exits 1 if any."""
    if file is not None and processes > 1:
        raise UsageError("--processes shares out partitions, and --file has none")
    order = Order(reference_to(app), settings_from(servers, prefix), key and canonical(key), newest, services, partial)
    with progress_bar("Replaying", beside_results=as_json) as show, app_prints_aside() as results:
        sink = results if as_json else None
        if file is not None:
            findings = uvloop.run(replay_saved_file(order, file, sink))
        elif processes == 1 or key is not None:
            findings = uvloop.run(replay_share(order, None, sink, lambda done: show(done, 1)))
        else:
            findings = share_out(order, processes, sink, lambda done: show(done, 1))
    for line in () if as_json else _describe_groups(findings):
        print_text(line)
    for line in _summarize(findings):
        print(line, file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(1 if findings.groups.count else 0)


def _describe_groups(findings: Findings) -> Iterator[str]:
    groups = findings.groups.largest_first()
    for group in groups[:_MOST_GROUPS]:
        yield f"{counted(group.count, 'instance')}, such as:" if group.count > 1 else "1 instance:"
        yield from group.first._lines()
        if others := group.keys[1:]:
            yield f"  Also {', '.join(others)}{', ...' * (group.count > len(group.keys))}"
        yield ""
    if rest := findings.groups.count - sum(group.count for group in groups[:_MOST_GROUPS]):
        yield f"{counted(rest, 'more instance')}, in other ways. --json lists every one."
        yield ""


def _summarize(findings: Findings) -> Iterator[str]:
    tally, count = findings.tally, findings.groups.count
    verdict = f"{counted(count, 'instance')} would differ (- recorded, + replayed)" if count else "no difference"
    yield f"Replayed {counted(tally.replayed, 'turn')}: {verdict}."
    if tally.imposed:
        yield f"Not run: {counted(tally.imposed, 'turn')} that the runtime decided, or with an inexact answer."
    if tally.baseless:
        yield f"Not run: {counted(tally.baseless, 'turn')} whose starting state is no longer there."
    if cuts := findings.cuts:
        others = f", and the start of {counted(len(cuts) - 1, 'other partition')}" * (len(cuts) > 1)
        yield f"Not seen: {cuts[0]}{others}."
    for (class_key, version), turns in sorted(tally.gone.items()):
        yield f"Not run: {counted(turns, 'turn')} of {class_key} v{version}, which is removed or migrated away from."
