"""`stateflows migrate`."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, redirect_stdout
from itertools import groupby
from typing import Annotated, NamedTuple

import typer
import uvloop

from stateflows_es.cli.changes import ask, differences, say, view_of
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    YesOption,
    app_from,
    settings_from,
)
from stateflows_es.cli.output import print_json, print_text, progress_bar
from stateflows_es.client.channel import Channel, open_channel
from stateflows_es.hosting import restored_partitions
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.kafka.member import await_offers
from stateflows_es.kafka.reader import find_offset
from stateflows_es.model import times
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import OutcomeUnknown, StateflowsError, UsageError
from stateflows_es.model.events import Migrate, wire_name
from stateflows_es.model.keys import canonical, class_of
from stateflows_es.model.outcome import Instance, Outcome, Problem, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.ports import Cache
from stateflows_es.runtime.reading import read_through
from stateflows_es.settings import Settings
from stateflows_es.versions.census import pinned_in
from stateflows_es.versions.moving import Selection, rehearse, waiting_in
from stateflows_es.wire.journal import TURN
from stateflows_es.wire.records import home_of

_AT_ONCE = 2000
_MIGRATE = wire_name(Migrate)
_RESULTS = {Status.CONSUMED: "migrated", Status.NOT_CONSUMED: "already there"}


class _Move(NamedTuple):
    key: str
    version: int
    to: int

    @property
    def route(self) -> str:
        return f"{class_of(self.key)} v{self.version} -> v{self.to}"

    @property
    def event(self) -> tuple[str, bytes]:
        return _MIGRATE, b'{"to":%d}' % self.to


class _Report:
    """A line of JSON for each instance or, in text, one example of each group of like results."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._examples: dict[tuple[str, ...], tuple[str, Sequence[str]]] = {}
        self.failed: set[str] = set()

    def add(
        self, move: _Move, result: str, errors: Sequence[Problem], change: tuple[Instance, Outcome] | None = None
    ) -> None:
        if result in ("failed", "would fail"):
            self.failed.add(move.key)
        if self._as_json:
            line = move._asdict() | {"result": result, "errors": errors}
            if change and (after := change[1].instance):
                line |= {"before": view_of(move.key, change[0]), "after": view_of(move.key, after)}
            print_json(line)
            return
        changed = list(differences(move.key, *change)) if change else []
        # Messages that differ only in their numbers are alike.
        kinds = ("".join(c for c in str(error) if not c.isdigit())[:80] for error in errors)
        group = move.route, result, *kinds, *(how if name == "states" else name for name, how in changed)
        self._counts[group] += 1
        self._examples.setdefault(group, (move.key, [*map(str, errors), *(f"{name}: {how}" for name, how in changed)]))

    def close(self) -> None:
        for group, count in sorted(self._counts.items(), key=lambda each: (each[0][:2], -each[1])):
            key, details = self._examples[group]
            print_text(f"{group[0]}: {count:,} {group[1]}{', such as' if count > 1 else ':'} {key}")
            for detail in details:
                print_text(f"  {detail}")


def migrate(
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="Such as host/StateMachine/Order/42.")] = None,
    behavior: Annotated[str | None, typer.Option(help="Only its instances, such as StateMachine/Order.")] = None,
    version: Annotated[int | None, typer.Option(min=1, help="Only the instances on this version.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only those with a turn at or after it.")] = None,
    to: Annotated[int | None, typer.Option(min=1, help="The version to move to; by default the newest.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change or fail.")] = False,
    yes: YesOption = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move instances to another version, by declared migrations. Exits 1 if any cannot be moved."""
    if key is not None and behavior is not None:
        raise UsageError("give either an instance's key or --behavior")
    settings = settings_from(servers, prefix)
    earliest = None if since is None else times.read_attribute("--since", since)
    selection = Selection.of(app_from(app), key and canonical(key), behavior, version, to)
    report = _Report(as_json)
    try:
        moves = uvloop.run(_survey(settings, selection, earliest, report if dry_run else None))
        if not moves:
            say("there is nothing to migrate")
        elif not dry_run:
            for route, count in sorted(Counter(move.route for move in moves).items()):
                say(f"{route}: {count:,} to migrate")
            ask("Migrate them?", yes)
            uvloop.run(_move_all(settings, selection, moves, report))
    finally:
        report.close()
    raise typer.Exit(int(bool(report.failed)))


async def _survey(settings: Settings, selection: Selection, since: int | None, dry_run: _Report | None) -> list[_Move]:
    moves, children = [], []
    async with open_log(settings, selection.app.name) as log:
        async for cache, key, instance, to in _selected(log, await log.layout(), selection, since):
            moves.append(move := _Move(key, instance.version, to))
            if dry_run is not None and selection.depth(key):
                children.append((move, instance, waiting_in(cache, key)))
            elif dry_run is not None:
                await _rehearse(selection, move, instance, waiting_in(cache, key), dry_run)
    if dry_run is not None:
        for move, instance, waiting in sorted(children, key=lambda child: selection.depth(child[0].key)):
            await _rehearse(selection, move, instance, waiting, dry_run)
    return moves


async def _rehearse(
    selection: Selection, move: _Move, instance: Instance, waiting: list[Envelope], report: _Report
) -> None:
    if errors := _held_back(selection, move, report):
        report.add(move, "would fail", errors)
        return
    with redirect_stdout(sys.stderr):  # for what a migration prints
        outcome = await rehearse(selection.app, move.key, instance, *move.event, time.time_ns() // 1_000_000, waiting)
    if outcome.status is Status.CONSUMED:
        report.add(move, "would migrate", (), (instance, outcome))
    else:
        report.add(move, "would fail", outcome.errors)


def _held_back(selection: Selection, move: _Move, report: _Report) -> list[Problem]:
    """A host that stays on its version needs its children as that version has them."""
    stayed = [host for host in selection.hosts(move.key) if host in report.failed]
    return [problem(f"it stays with its {class_of(host)}, which cannot be moved") for host in stayed[-1:]]


async def _selected(
    log: KafkaLog, layout: Layout, selection: Selection, since: int | None
) -> AsyncIterator[tuple[Cache, str, Instance, int]]:
    wanted = selection.key
    numbers = {home_of(key.encode(), layout.partitions) for key in selection.keys} or range(layout.partitions)
    active = set()
    if since is not None:
        # A root and its children have their turns in different partitions, and move together.
        for number in numbers:
            active |= {selection.root(key) for key in await _active_since(log, layout, number, since)}
    for number in sorted(numbers):
        async for cache in restored_partitions(log, layout, [number]):
            is_home = wanted is not None and number == home_of(wanted.encode(), layout.partitions)
            if wanted and is_home and wanted not in dict(pinned_in(cache, wanted)):
                raise StateflowsError(f"there is no instance {wanted}")
            for key, instance, to in selection.among(cache):
                if since is None or selection.root(key) in active:
                    yield cache, key, instance, to


async def _active_since(log: KafkaLog, layout: Layout, number: int, since: int) -> set[str]:
    start = await find_offset(log.connection, Topic.JOURNAL.under(log.prefix), number, max(since, 0))
    end = 0 if start < 0 else await log.end((Topic.JOURNAL, number))
    async with aclosing(read_through(log, layout, (Topic.JOURNAL, number), max(start, 0), end)) as fetches:
        turns = (record async for fetched in fetches for record in fetched.records if TURN.wrote(record.value))
        return {record.key.decode(errors="replace") async for record in turns if record.key}


async def _move_all(settings: Settings, selection: Selection, moves: list[_Move], report: _Report) -> None:
    done = 0

    async def work(channel: Channel, queue: Iterator[_Move]) -> None:
        nonlocal done
        for move in queue:
            if errors := _held_back(selection, move, report):
                report.add(move, "failed", errors)
            else:
                reply = await channel.send(move.key, *move.event, {})
                report.add(move, _RESULTS.get(reply.status, "failed"), reply.errors)
            show(done := done + 1, len(moves))

    def depth(move: _Move) -> int:
        return selection.depth(move.key)

    await _require_workers(settings, selection, moves)
    async with open_channel(settings, selection.app.name) as channel:
        with progress_bar("Migrating") as show:
            for _, level in groupby(sorted(moves, key=depth), depth):
                queue = iter(list(level))
                try:
                    async with asyncio.TaskGroup() as group:
                        for _ in range(min(_AT_ONCE, len(moves))):
                            group.create_task(work(channel, queue))
                except* OutcomeUnknown as unknown:
                    left = f"{len(moves) - done:,} have not answered. It is safe to run this again"
                    raise OutcomeUnknown(f"{unknown.exceptions[0]}. {left}") from None


async def _require_workers(settings: Settings, selection: Selection, moves: list[_Move]) -> None:
    async with open_log(settings, selection.app.name) as log:
        offers = await await_offers(log.connection, log.prefix, settings.send_timeout)
    for name, to in sorted({(class_of(move.key), move.to) for move in moves}):
        if to in selection.app._pipelines[name].engines and any(to not in o.versions.get(name, ()) for o in offers):
            raise StateflowsError(f"nothing was changed: a running worker lacks {name} v{to}. Finish the upgrade first")
