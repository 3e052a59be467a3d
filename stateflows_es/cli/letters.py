"""`stateflows dead-letters list`, `redrive` and `discard`."""

import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import msgspec
import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    YesOption,
    app_if_given,
    name_of_app,
    settings_from,
)
from stateflows_es.cli.orders import Spool, confirm, for_each, open_spool, order
from stateflows_es.cli.output import print_json, print_text
from stateflows_es.cli.selection import AllOption, BehaviorOption, KeyArgument, Selection, VersionOption
from stateflows_es.client.channel import Channel, open_channel
from stateflows_es.client.letters import Fate, discard_event, redrive_event
from stateflows_es.model.errors import StateflowsError, UsageError, excerpt
from stateflows_es.model.statuses import FAULTS, REFUSALS, Status
from stateflows_es.replay.letters import OpenEvent, open_events
from stateflows_es.replay.paused import is_known
from stateflows_es.runtime.letters.commands import Redrive
from stateflows_es.settings import Settings

commands = typer.Typer(help="Events that could not be run.", no_args_is_help=True, rich_markup_mode=None)

_STATUSES = (*sorted(FAULTS | REFUSALS | {Status.NOT_CONSUMED}), "held", "waiting")

SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help="Only those that came about at or after it.")]
StatusOption = Annotated[str | None, typer.Option(metavar="NAME", help="Such as Failed; or held, or waiting.")]
IdOption = Annotated[str | None, typer.Option("--id", metavar="ID", help="Only the event with this id.")]


@dataclass(frozen=True, slots=True)
class _Search:
    selection: Selection
    status: str | None
    event_id: str | None
    settings: Settings
    app: App | None

    def __post_init__(self) -> None:
        if self.status is not None and self.status.lower() not in map(str.lower, _STATUSES):
            raise UsageError(f"--status takes one of {', '.join(_STATUSES)}; not {excerpt(self.status)}")

    async def find(self, take: Callable[[OpenEvent], None], *, with_waiting: bool) -> int:
        """A waiting event has not failed, so a command touches it only if `--status` says so."""
        selection, count, now = self.selection, 0, time.time_ns() // 1_000_000
        async with aclosing(selection.copies(self.settings, name_of_app(self.app))) as copies:
            async for copy in copies:
                if selection.key is not None and not is_known(copy.cache, selection.key):
                    raise StateflowsError(f"there is no instance {selection.key}, and no dead letter for one")
                for event in open_events(copy.cache, now, selection.key):
                    if self._matches(event, with_waiting):
                        take(event)
                        count += 1
        if not count:
            selection.check_behavior(self.app)
        return count

    def _matches(self, event: OpenEvent, with_waiting: bool) -> bool:
        status = self.status and self.status.lower()
        is_meant = status in (None, event.status.lower()) and (with_waiting or event.state != "waiting")
        return (
            (is_meant or status == event.state)
            and self.event_id in (None, event.event_id)
            and self.selection.has(event.key, event.version)
            and self.selection.has_time(event.time)
        )


@commands.command("list")
def list_(
    key: KeyArgument = None,
    behavior: BehaviorOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    status: StatusOption = None,
    event_id: IdOption = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the dead letters that are still open, and the events that are held or wait. It needs no worker."""
    selection, settings = (
        Selection.read(key, behavior, version, since, may_be_empty=True),
        settings_from(servers, prefix),
    )
    search = _Search(selection, status, event_id, settings, app_if_given(app, settings))
    if not uvloop.run(search.find(print_json if as_json else _print_open, with_waiting=True)):
        print("no open dead letters", file=sys.stderr)


@commands.command()
def redrive(
    key: KeyArgument = None,
    behavior: BehaviorOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    status: StatusOption = None,
    event_id: IdOption = None,
    everything: AllOption = False,
    force: Annotated[bool, typer.Option("--force", help="Even on an instance that has moved on.")] = False,
    out_of_order: Annotated[bool, typer.Option("--out-of-order", help="Even past an earlier open letter.")] = False,
    yes: YesOption = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run dead letters again, each once, and resume held events. Exits 1 if any is refused, or a letter fails again."""
    is_narrowed = everything or (status, event_id) != (None, None)
    selection = Selection.read(key, behavior, version, since, may_be_empty=is_narrowed)
    settings = settings_from(servers, prefix)
    search = _Search(selection, status, event_id, settings, app_if_given(app, settings))
    warning = "would run even if that is out of order" if (force or out_of_order) and not yes else ""
    _carry_out(search, warning, partial(_redrive, force=force, out_of_order=out_of_order), as_json)


@commands.command()
def discard(
    key: KeyArgument = None,
    behavior: BehaviorOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    status: StatusOption = None,
    event_id: IdOption = None,
    everything: AllOption = False,
    yes: YesOption = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Close dead letters for good, and give up held events so that those behind them run."""
    is_narrowed = everything or (status, event_id) != (None, None)
    selection = Selection.read(key, behavior, version, since, may_be_empty=is_narrowed)
    settings = settings_from(servers, prefix)
    search = _Search(selection, status, event_id, settings, app_if_given(app, settings))
    _carry_out(search, "" if yes else "would never run", _discard, as_json)


_Action = Callable[[Channel, OpenEvent], Awaitable[Fate]]


def _carry_out(search: _Search, warning: str, action: _Action, as_json: bool) -> None:
    async def act(channel: Channel, event: OpenEvent) -> bool:
        succeeded, result, detail = await action(channel, event)
        if as_json:
            print_json({"key": event.key, "result": result, "detail": detail} | msgspec.structs.asdict(event))
        else:
            print_text(f"{_subject(event)}: {result}: {_name(event)}{detail and f': {detail}'}")
        return succeeded

    async def act_on_all(found: Spool[OpenEvent]) -> bool:
        async with open_channel(search.settings, name_of_app(search.app)) as channel:
            return await for_each(found, lambda event: event.address, partial(act, channel))

    with open_spool(OpenEvent) as found:
        if not uvloop.run(search.find(found.add, with_waiting=False)):
            raise StateflowsError("no open dead letter or held event matches; `stateflows dead-letters list` shows all")
        if warning:
            with redirect_stdout(sys.stderr):
                for event in found:
                    _print_open(event)
            confirm(f"{'This event' if found.count == 1 else f'These {found.count:,} events'} {warning}")
        if not uvloop.run(act_on_all(found)):
            raise typer.Exit(1)


async def _redrive(channel: Channel, event: OpenEvent, *, force: bool, out_of_order: bool) -> Fate:
    if event.cannot_redrive:
        return Fate(False, "refused", event.cannot_redrive)
    command = Redrive(letter=event.letter, event_id=event.event_id, force=force, out_of_order=out_of_order)
    return await redrive_event(partial(order, channel, event.address), command)


async def _discard(channel: Channel, event: OpenEvent) -> Fate:
    return await discard_event(partial(order, channel, event.address), event.letter, event.event_id)


def _print_open(event: OpenEvent) -> None:
    print_text(_describe(event))
    if event.cannot_redrive:
        print_text(f"  cannot be redriven: {event.cannot_redrive}")
    elif event.moved_on:
        print_text("  the instance has moved on since")


def _describe(event: OpenEvent) -> str:
    fate = {
        "dead": f"ended {event.status} at",
        "held": f"ended {event.status}, and is held since",
        "waiting": "waits since",
    }
    return f"{_subject(event)}: {_name(event)} {fate[event.state]} {event.time}: {event.error}"


def _subject(event: OpenEvent) -> str:
    return event.key or "no instance"


def _name(event: OpenEvent) -> str:
    return f"{event.type} {event.event_id}" if event.type else f"the record {event.origin}"
