"""`stateflows repair`."""

import getpass
import sys
import time
from contextlib import redirect_stdout
from typing import Annotated

import msgspec
import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.cli.changes import ask, differences, say, view_of
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    KeyArgument,
    PrefixOption,
    ServersOption,
    YesOption,
    app_from,
    settings_from,
)
from stateflows_es.cli.output import print_json, print_text
from stateflows_es.client.channel import open_channel
from stateflows_es.hosting import restored_partitions
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.events import Repair, wire_name
from stateflows_es.model.keys import canonical, class_of
from stateflows_es.model.outcome import Instance
from stateflows_es.model.results import Reply
from stateflows_es.model.statuses import NOT_INITIALIZED, Status
from stateflows_es.settings import Settings
from stateflows_es.versions.census import pinned_in
from stateflows_es.versions.moving import rehearse
from stateflows_es.wire.records import home_of

_REPAIR = wire_name(Repair)


def repair(
    key: KeyArgument,
    reason: Annotated[str, typer.Option(help="Why, for the journal.", show_default=False)],
    data: Annotated[str | None, typer.Option(metavar="JSON", help="The fields to set. The others stay.")] = None,
    state: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A state to be in. May be repeated.")] = None,
    revision: Annotated[int | None, typer.Option(min=0, help="Only if the instance is still at this one.")] = None,
    operator: Annotated[str | None, typer.Option(help="Who, for the journal; by default your user name.")] = None,
    yes: YesOption = False,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Correct an instance's data or states, in a journaled turn that runs no entry or exit action."""
    key, settings, loaded = canonical(key), settings_from(servers, prefix), app_from(app)
    if data is None and not state:
        raise UsageError("give --data, --state or both")
    if class_of(key) not in loaded._pipelines:
        raise UsageError(f"the app has no behavior {class_of(key)}; it has {', '.join(loaded._pipelines)}")
    try:
        fields = msgspec.Raw(msgspec.json.format("null" if data is None else data, indent=-1))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--data takes JSON, such as '{{"due": 0}}': {error}""") from None
    before = uvloop.run(_read(settings, loaded, key))
    if revision not in (None, before.revision):
        raise StateflowsError(f"nothing was changed: {key} is at revision {before.revision}, not {revision}")
    order = {"operator": operator or _user(), "reason": reason, "data": fields, "states": state or []}
    event = msgspec.json.encode(order | {"revision": before.revision})
    with redirect_stdout(sys.stderr):  # for what the app prints
        outcome = uvloop.run(rehearse(loaded, key, before, _REPAIR, event, time.time_ns() // 1_000_000))
    if outcome.status is not Status.CONSUMED or outcome.instance is None:
        raise UsageError(f"nothing was changed: {'; '.join(map(str, outcome.errors))}")

    say(f"{key}, at revision {before.revision}:")
    for name, how in list(differences(key, before, outcome)) or [("no change", "it is so already")]:
        say(f"  {name}: {how}")
    ask("Repair it?", yes)
    reply = uvloop.run(_send(settings, loaded, key, event))
    if reply.status is not Status.CONSUMED:
        raise StateflowsError(f"nothing was changed: {'; '.join(map(str, reply.errors))}")
    if as_json:
        views = {"before": view_of(key, before), "after": view_of(key, outcome.instance)}
        print_json({"key": key, "result": "repaired", "revision": reply.revision} | views)
    else:
        print_text(f"{key}: repaired, revision {reply.revision}")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise UsageError("this account has no name, so say who you are with --operator") from None


async def _read(settings: Settings, app: App, key: str) -> Instance:
    found = {}
    async with open_log(settings, app.name) as log:
        layout = await log.layout()
        async for cache in restored_partitions(log, layout, [home_of(key.encode(), layout.partitions)]):
            found = {name: instance for name, instance in pinned_in(cache, key) if name == key}
    if key not in found or found[key].lifecycle is NOT_INITIALIZED:
        raise StateflowsError(f"there is no instance {key}")
    return found[key]


async def _send(settings: Settings, app: App, key: str, event: bytes) -> Reply:
    async with open_channel(settings, app.name) as channel:
        return await channel.send(key, _REPAIR, event, {})
