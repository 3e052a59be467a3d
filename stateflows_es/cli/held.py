"""`stateflows resume` and `stateflows dead-letters discard`, which release held instances."""

import asyncio
import sys
from typing import Annotated

import msgspec
import typer
import uvloop

from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    PrefixOption,
    ServersOption,
    app_name_from,
    settings_from,
)
from stateflows_es.cli.output import print_json, print_text
from stateflows_es.client.channel import Channel, open_channel
from stateflows_es.kafka.log import open_log
from stateflows_es.model import events, times
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.keys import Key, canonical
from stateflows_es.model.outcome import Held, Pause
from stateflows_es.model.results import Info
from stateflows_es.model.statuses import Status
from stateflows_es.model.values import event_to_wire
from stateflows_es.replay.paused import read_pauses
from stateflows_es.settings import Settings

dead_letters = typer.Typer(help="Events that could not be run.", no_args_is_help=True, rich_markup_mode=None)

KeyArgument = Annotated[str | None, typer.Argument(metavar="[KEY]", help="Such as host/StateMachine/Order/42.")]
BehaviorOption = Annotated[str | None, typer.Option(help="All held instances of it, such as StateMachine/Order.")]
VersionOption = Annotated[int | None, typer.Option(help="All that are held on this version.")]
SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help="All that were held at or after this time.")]

_AT_ONCE = 500


def resume(
    key: KeyArgument = None,
    behavior: BehaviorOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run held events again, and then those that wait behind them. Exits 1 if nothing is held."""
    settings = settings_from(servers, prefix)
    app_name = app_name_from(app, settings)
    held = uvloop.run(_find(settings, app_name, key, behavior, version, since))
    uvloop.run(_release(settings, app_name, held, events.Resume, "resumed", as_json))


@dead_letters.command()
def discard(
    key: KeyArgument = None,
    behavior: BehaviorOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give up held events, so that those behind them run. Their dead letters stay. Exits 1 if nothing is held."""
    settings = settings_from(servers, prefix)
    app_name = app_name_from(app, settings)
    held = uvloop.run(_find(settings, app_name, key, behavior, version, since))
    if sys.stdin.isatty() and not yes:
        for name, event in held.items():
            print_text(f"{name}: {describe(event)}")
        typer.confirm("These events will never run. Discard them?", abort=True, err=True)
    uvloop.run(_release(settings, app_name, held, events.Discard, "discarded", as_json))


def describe(held: Held) -> str:
    return f"{held.type} {held.event_id}, which ended {held.status} at {held.since}: {held.error}"


async def _find(
    settings: Settings,
    app_name: str | None,
    key: str | None,
    behavior: str | None,
    version: int | None,
    since: str | None,
) -> dict[str, Held]:
    if (key is None) == ((behavior, version, since) == (None, None, None)):
        raise UsageError("give either an instance's key, or any of --behavior, --version and --since")
    if key is not None:
        key = canonical(key)
        return {key: await _ask(settings, app_name, key)}
    earliest = 0 if since is None else times.read_attribute("--since", since)

    def matches(key: Key, pause: Pause) -> bool:
        is_named = behavior in (None, key.name, f"{key.kind}/{key.name}")
        return is_named and version in (None, pause.version) and pause.since >= earliest

    async with open_log(settings, app_name) as log:
        pauses = await read_pauses(log, await log.layout())
    found = {key: held for key, pause in pauses.items() if matches(Key.parse(key), pause) and (held := pause.held)}
    if not found:
        raise StateflowsError("no such instance is held")
    return found


async def _ask(settings: Settings, app_name: str | None, key: str) -> Held:
    async with open_channel(settings, app_name) as channel:
        reply = await channel.send(key, events.wire_name(events.BehaviorInfoRequest), b"{}", {})
    if reply.status is Status.CONSUMED:
        held = msgspec.json.decode(reply.response, type=Info).held
    else:  # This worker lacks its version, or an interceptor turns the request away.
        async with open_log(settings, app_name) as log:
            pause = (await read_pauses(log, await log.layout(), key)).get(key)
        held = pause.held if pause else None
    if held is None:
        raise StateflowsError(f"{key} is not held")
    return held


async def _release(
    settings: Settings,
    app_name: str | None,
    held: dict[str, Held],
    command: type[events.Resume | events.Discard],
    result: str,
    as_json: bool,
) -> None:
    room = asyncio.Semaphore(_AT_ONCE)

    async def release(channel: Channel, key: str, event: Held) -> bool:
        async with room:
            reply = await channel.send(key, *event_to_wire(command(event_id=event.event_id), result), {})
        done = reply.status is Status.CONSUMED
        outcome = result if done else "no longer held"
        if as_json:
            print_json({"key": key, "result": outcome} | msgspec.structs.asdict(event))
        else:
            print_text(f"{key}: {outcome}: {describe(event)}")
        return done

    async with open_channel(settings, app_name) as channel:
        done = await asyncio.gather(*(release(channel, key, event) for key, event in held.items()))
    if not all(done):
        raise typer.Exit(1)
