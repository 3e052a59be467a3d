"""`stateflows topics`."""

import sys
from typing import Annotated

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli import manifests
from stateflows_es.cli.interrupts import require_consent
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    app_if_given,
    name_of_app,
    settings_from,
)
from stateflows_es.cli.output import counted, print_json, print_text, progress_bar
from stateflows_es.kafka.admin import DEFAULT_PARTITIONS, create_sources, create_topics, write_catalog
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.kafka.safety import Remark, judge_topics
from stateflows_es.kafka.topology import TopologyError
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.topics import Layout, Topic, describe_missing_source
from stateflows_es.replay.inspection import find_gaps
from stateflows_es.runtime.gaps import Gap
from stateflows_es.runtime.ports import LogError, Unrecoverable
from stateflows_es.wire.catalog import accepted_gap_entry

commands = typer.Typer(help="Create and check an app's topics.", no_args_is_help=True)
commands.command()(manifests.acls)
commands.command()(manifests.strimzi)


@commands.command()
def create(
    partitions: Annotated[
        int | None, typer.Option(min=1, max=4096, help=f"Fixed for good. By default {DEFAULT_PARTITIONS}.")
    ] = None,
    replicas: Annotated[int | None, typer.Option(min=1, max=100, help="By default 3, or all brokers if fewer.")] = None,
    sources: Annotated[
        list[str] | None, typer.Option("--source", metavar="TOPIC", help="Also this source's topic. May be repeated.")
    ] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create the topics that are missing."""
    settings = settings_from(servers, prefix)
    loaded = app_if_given(app, settings)
    declared = [] if loaded is None else list(loaded._sources)
    if unknown := [name for name in sources or () if name not in declared]:
        known = f"its sources are {', '.join(declared)}" if declared else "it has none, or is not given with -A"
        raise UsageError(f"{excerpt(unknown[0])} is not a source of the app: {known}")

    async def run() -> tuple[Layout, list[str]]:
        async with open_log(settings, name_of_app(loaded)) as log:
            layout = await create_topics(log, partitions, replicas)
            if sources:
                await create_sources(log, sources, layout.partitions, replicas)
            log.sources = declared
            return await log.layout() if declared else layout, await _warnings_after_creation(log, replicas)

    layout, warnings = uvloop.run(run())
    if as_json:
        print_json({"prefix": layout.prefix, "partitions": layout.partitions})
    else:
        print_text(f"The {layout.prefix}.* topics are ready, with {counted(layout.partitions, 'partition')}.")
    _warn([*map(describe_missing_source, layout.missing_sources), *warnings])


@commands.command()
def check(
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that the topics are this app's, whole, and safely replicated and kept. Exits 1 with what to do if not."""
    settings = settings_from(servers, prefix)
    loaded = app_if_given(app, settings)

    async def run() -> list[Remark]:
        async with open_log(settings, name_of_app(loaded)) as log:
            remarks = await judge_topics(log.connection, log.prefix, with_kafkas_own=True)
            return [Remark(True, fault) for fault in await _find_faults(log, loaded)] + remarks

    remarks = uvloop.run(run())
    findings, warnings = ([each.text for each in remarks if each.is_finding is kind] for kind in (True, False))
    is_ok = not (findings or (strict and warnings))
    if as_json:
        print_json({"ok": is_ok, "findings": findings, "warnings": warnings})
    else:
        for line in ["The topics are in order."] if is_ok else findings:
            print_text(line)
        _warn(warnings)
    raise typer.Exit(0 if is_ok else 1)


@commands.command()
def accept_gap(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even on a terminal.")] = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let stopped partitions go on without the records that Kafka has lost. The loss is journaled."""
    settings = settings_from(servers, prefix)
    loaded = app_if_given(app, settings)

    async def run() -> None:
        async with open_log(settings, name_of_app(loaded)) as log:
            layout = await _layout_with_sources(log, loaded)
            gaps = await _find_all_gaps(log, layout)
            for gap in gaps:
                if as_json:
                    place = {"topic": gap.place[0].under(layout.prefix), "partition": gap.place[1]}
                    print_json(place | {"lost_from": gap.lost_from, "resumes_at": gap.resume_at})
                else:
                    print_text(f"Gap: {gap.description}.")
            if gaps and not yes and sys.stdin.isatty():
                require_consent("Go on without these records?")
            await write_catalog(log, [accepted_gap_entry(gap.origin(layout), gap.resume_at) for gap in gaps])
            if not as_json:
                print_text("Accepted. Running workers go on within seconds." if gaps else "There is no gap.")

    uvloop.run(run())


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


async def _warnings_after_creation(log: KafkaLog, replicas: int | None) -> list[str]:
    """Topics that were there have been left as they were."""
    remarks = await judge_topics(log.connection, log.prefix, with_kafkas_own=False)
    warnings = [remark.text for remark in remarks if remark.is_finding]
    topics = await log.connection.describe([topic.under(log.prefix) for topic in Topic])
    if replicas and (others := {topic.replicas for topic in topics.values()} - {replicas}):
        warnings.append(
            f"{log.prefix}.* has topics with {counted(min(others), 'replica')}, not {replicas}. Change that with "
            "kafka-reassign-partitions.sh"
        )
    return warnings


async def _find_faults(log: KafkaLog, app: App | None) -> list[str]:
    try:
        layout = await _layout_with_sources(log, app)
        gaps = await _find_all_gaps(log, layout)
    except (TopologyError, Unrecoverable, LogError) as error:
        return [str(error)]
    return [
        *map(describe_missing_source, layout.missing_sources),
        *filter(None, map(layout.advice_on_partitions, Topic)),
        *(f"there is a gap: {gap.description}. To go on, run `stateflows topics accept-gap`" for gap in gaps),
    ]


async def _layout_with_sources(log: KafkaLog, app: App | None) -> Layout:
    """Given only a prefix, it takes every source that the app has ever had."""
    await log.layout()
    log.sources = list(log.catalog.source_starts if app is None else app._sources)
    return await log.layout()


async def _find_all_gaps(log: KafkaLog, layout: Layout) -> list[Gap]:
    gaps = []
    with progress_bar("Looking for gaps") as show:
        for partition in range(layout.partitions):
            show(partition, layout.partitions)
            gaps += await find_gaps(log, layout, partition)
    return gaps
