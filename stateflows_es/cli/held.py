"""`stateflows pause` and `stateflows resume`."""

from contextlib import aclosing
from functools import partial
from typing import Annotated

import msgspec
import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli import letters
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    app_if_given,
    name_of_app,
    settings_from,
)
from stateflows_es.cli.orders import Spool, for_each, open_spool, order, reasons_in
from stateflows_es.cli.output import print_json, print_text
from stateflows_es.cli.selection import AllOption, BehaviorOption, KeyArgument, Selection, VersionOption
from stateflows_es.client.channel import Channel, open_channel
from stateflows_es.model import events
from stateflows_es.model.errors import OutcomeUnknown, StateflowsError
from stateflows_es.model.outcome import Held, Paused, Waiting
from stateflows_es.model.results import Info
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.replay.paused import (
    Stopped,
    is_known,
    note_turns_since,
    running_instances,
    stopped_at,
    stopped_instances,
)
from stateflows_es.runtime.ports import LogError
from stateflows_es.settings import Settings


def pause(
    key: KeyArgument = None,
    behavior: BehaviorOption = None,
    version: VersionOption = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only those with a turn at or after it.")] = None,
    everything: AllOption = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown in the instance's status.")] = "",
    new: Annotated[bool, typer.Option("--new", help="Pause the key even if it has no instance yet.")] = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep instances' events, timers and deliveries waiting until `resume`. It covers no instance that starts later."""
    selection = Selection.read(key, behavior, version, since, may_be_empty=everything)
    settings = settings_from(servers, prefix)
    loaded = app_if_given(app, settings)

    async def pause_one(channel: Channel, key: str) -> bool:
        reply = await order(channel, key, events.Suspend(reason=reason))
        results = {Status.CONSUMED: "paused", Status.NOT_CONSUMED: "already paused"}
        result = results.get(reply.status, f"not paused: {reasons_in(reply)}")
        if as_json:
            print_json({"key": key, "result": result})
        else:
            print_text(f"{key}: {result}")
        return reply.status in results

    async def run(keys: Spool[str]) -> bool:
        async with open_channel(settings, name_of_app(loaded)) as channel:
            if selection.key is None:
                await _find_running(selection, settings, loaded, keys)
            elif not new and (info := await _ask(channel, selection.key)) and _is_absent(info):
                raise StateflowsError(f"there is no instance {selection.key}; --new pauses the key all the same")
            else:
                keys.add(selection.key)
            return await for_each(keys, str, partial(pause_one, channel))

    with open_spool(str) as keys:
        raise typer.Exit(0 if uvloop.run(run(keys)) else 1)


def resume(
    key: KeyArgument = None,
    behavior: BehaviorOption = None,
    version: VersionOption = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only those that stopped at or after it.")] = None,
    everything: AllOption = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a pause, and try held or waiting events again. Exits 1 if there is nothing to resume."""
    selection = Selection.read(key, behavior, version, since, may_be_empty=everything)
    settings = settings_from(servers, prefix)
    loaded = app_if_given(app, settings)

    async def resume_one(channel: Channel, stopped: Stopped) -> bool:
        head = None if stopped.paused else stopped.held or stopped.waiting
        reply = await order(channel, stopped.key, events.Resume(event_id=head.event_id if head else None))
        done = reply.status is Status.CONSUMED
        result = "no longer stopped" if not done else "tried again" if head and head is stopped.waiting else "resumed"
        if as_json:
            print_json({"key": stopped.key, "result": result} | msgspec.to_builtins(stopped))
        else:
            print_text(f"{stopped.key}: {result}: {'; '.join(map(describe, stopped.causes))}")
        return done

    async def run(found: Spool[Stopped]) -> bool:
        async with open_channel(settings, name_of_app(loaded)) as channel:
            # Asking is quicker than restoring the partition. It fails if the worker lacks the instance's version.
            info = await _ask(channel, selection.key) if selection.key else None
            if info and (stopped := Stopped(info.key, info.version, info.held, info.waiting, info.paused)).causes:
                found.add(stopped)
            else:
                await _find_stopped(selection, settings, loaded, found)
            return await for_each(found, lambda each: each.key, partial(resume_one, channel))

    with open_spool(Stopped) as found:
        raise typer.Exit(0 if uvloop.run(run(found)) else 1)


def describe(cause: Held | Waiting | Paused) -> str:
    if isinstance(cause, Paused):
        return f"paused at {cause.since}{cause.by and f' by {cause.by}'}{cause.reason and f': {cause.reason}'}"
    if isinstance(cause, Waiting):
        return f"{cause.type} {cause.event_id}, since {cause.since}: {cause.reason}"
    return f"{cause.type} {cause.event_id}, which ended {cause.status} at {cause.since}: {cause.error}"


async def _ask(channel: Channel, key: str) -> Info | None:
    try:
        reply = await order(channel, key, events.BehaviorInfoRequest())
    except OutcomeUnknown as error:  # Its message promises that the event will run, but the command is yet to be sent.
        if isinstance(error.__cause__, LogError):
            raise StateflowsError(f"nothing was done: {error.__cause__}") from error
        raise StateflowsError(
            f"nothing was done, since {key} did not answer a status request in time. Check that Kafka and a worker "
            "are running, and run the command again"
        ) from error
    return msgspec.json.decode(reply.response, type=Info) if reply.status is Status.CONSUMED else None


def _is_absent(info: Info) -> bool:
    return info.status is Lifecycle.NOT_INITIALIZED and not (info.held or info.waiting or info.paused)


async def _find_running(selection: Selection, settings: Settings, app: App | None, keys: Spool[str]) -> None:
    async with aclosing(selection.copies(settings, name_of_app(app))) as copies:
        async for copy in copies:
            if selection.since is not None:
                await note_turns_since(*copy, selection.since)
            for key, version in running_instances(copy.cache, only_recent=selection.since is not None):
                if selection.has(key, version):
                    keys.add(key)
    if not keys.count:
        selection.check_behavior(app)
        raise StateflowsError("no running instance matches, and a pause covers none that starts later")


async def _find_stopped(selection: Selection, settings: Settings, app: App | None, found: Spool[Stopped]) -> None:
    key = selection.key
    async with aclosing(selection.copies(settings, name_of_app(app))) as copies:
        async for copy in copies:
            if key is not None and not is_known(copy.cache, key):
                raise StateflowsError(f"there is no instance {key}")
            for each in stopped_instances(copy.cache) if key is None else [stopped_at(copy.cache, key)]:
                if selection.has(each.key, each.version) and any(selection.has_time(c.since) for c in each.causes):
                    found.add(each)
    if not found.count:
        selection.check_behavior(app)
        raise StateflowsError(f"{f'{key} is not' if key else 'no such instance is'} held, waiting or paused")


def register(commands: typer.Typer) -> None:
    commands.command()(pause)
    commands.command()(resume)
    commands.add_typer(letters.commands, name="dead-letters")
