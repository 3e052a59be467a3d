"""`stateflows watch`."""

import sys
from contextlib import aclosing, suppress
from typing import Annotated

import typer
import uvloop

from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, app_name_from, settings_from
from stateflows_es.cli.output import as_text, print_json, print_text
from stateflows_es.client.channel import open_channel
from stateflows_es.client.cursors import Cursor
from stateflows_es.client.feed import Feed, Selection, Sighting
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.events import NotificationsRequest
from stateflows_es.model.keys import Key, canonical, class_of
from stateflows_es.model.results import Reply
from stateflows_es.model.times import read_attribute
from stateflows_es.model.values import event_to_wire
from stateflows_es.replay.lines import read_json


def watch(
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="One instance; by default all.")] = None,
    behavior: Annotated[str | None, typer.Option(metavar="KIND/NAME", help="Such as StateMachine/Order.")] = None,
    types: Annotated[list[str] | None, typer.Option("--type", metavar="TYPE", help="May be repeated.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Begin with what KEY has kept since then: only types with a ttl.")
    ] = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with all that the topic still holds, of any type.")
    ] = False,
    cursor: Annotated[str | None, typer.Option(help="Go on after the line of --json that had this.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Exit after this many.")] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print new notifications as they are committed. With KEY, its retained values come first."""
    if key is None and since is not None:
        raise UsageError("--since needs a KEY, because history is kept for each instance. Try --from-start")
    if from_start and since is not None:
        raise UsageError("give either --since or --from-start")
    start = None if since is None else max(read_attribute("--since", since), 0)
    selection = Selection(None if key is None else canonical(key), tuple(types or ()), start, from_start)
    wanted_class = None if behavior is None else _class_in(behavior)
    resumed, settings = None if cursor is None else Cursor.parse(cursor), settings_from(servers, prefix)
    note = "" if from_start or cursor else _note_on_the_past(selection)

    async def run() -> None:
        printed, has_begun = 0, False
        async with open_channel(settings, app_name_from(app, settings)) as channel:

            async def ask(request: NotificationsRequest) -> Reply:
                return await channel.send(selection.key or "", *event_to_wire(request, "watch"), {})

            async with aclosing(Feed(channel.log, channel.layout, selection, ask).steps(resumed)) as batches:
                async for steps in batches:
                    if not has_begun:
                        has_begun = True
                        print(f"watching from the cursor {steps[0][1]}{note}", file=sys.stderr, flush=True)
                    for seen, after in steps:
                        if seen is not None and (wanted_class is None or _is_of(seen.key, wanted_class)):
                            _print(seen, after, as_json)
                            if (printed := printed + 1) == count:
                                return

    with suppress(KeyboardInterrupt):
        uvloop.run(run())


def _note_on_the_past(selection: Selection) -> str:
    kept = "retained values" if selection.since is None else "retained values and types with a ttl"
    past = "nothing" if selection.key is None else f"only {kept}"
    return f" (of the past, {past}: --from-start shows all)"


def _class_in(behavior: str) -> str:
    if behavior.count("/") != 1 or not all(behavior.split("/")):
        raise UsageError(f"--behavior takes Kind/Name, such as StateMachine/Order, not {excerpt(behavior)}")
    return class_of(str(Key.parse(f"host/{behavior}/")))


def _is_of(key: str, class_key: str) -> bool:
    return key.count("/") == 3 and class_of(key) == class_key


def _print(seen: Sighting, cursor: Cursor, as_json: bool) -> None:
    data = read_json(seen.data)
    if as_json:
        print_json(seen._asdict() | {"data": data, "cursor": str(cursor)})
        sys.stdout.flush()
    else:
        print_text(f"{seen.time}  {seen.key}  {seen.type} {as_text(data)}")
