"""`stateflows export` and `stateflows history`, which need no worker."""

import sys
from contextlib import aclosing, suppress
from typing import Any

import msgspec
import uvloop

from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    KeyArgument,
    PrefixOption,
    ServersOption,
    app_name_from,
    settings_from,
)
from stateflows_es.cli.output import as_text, print_json, print_text, progress_bar
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.keys import canonical
from stateflows_es.model.notifications import SUBSCRIBE, UNSUBSCRIBE, Interest
from stateflows_es.replay.export import export_partition
from stateflows_es.replay.history import read_history
from stateflows_es.wire.outgoing import decode_reply

_SUBSCRIBING = {SUBSCRIBE: "subscribed to", UNSUBSCRIBE: "unsubscribed from"}


def export(
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = True,
) -> None:
    """Print a line of JSON for each instance."""
    settings = settings_from(servers, prefix)

    async def run() -> None:
        async with open_log(settings, app_name_from(app, settings)) as log:
            layout = await log.layout()
            with progress_bar("Exporting", beside_results=True) as show:
                for partition in range(layout.partitions):
                    show(partition, layout.partitions)
                    async with aclosing(export_partition(log, layout, partition)) as lines:
                        async for line in lines:
                            print_json(line)

    uvloop.run(run())
    sys.stdout.flush()  # a full disk must fail the command


def history(
    key: KeyArgument,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print an instance's turns, oldest first."""
    key, settings = canonical(key), settings_from(servers, prefix)

    async def run() -> None:
        found = False
        async with open_log(settings, app_name_from(app, settings)) as log:
            with progress_bar("Reading the journal", beside_results=True) as show:
                async with aclosing(read_history(log, await log.layout(), key, show)) as turns:
                    async for turn in turns:
                        found = True
                        (print_json if as_json else _print_turn)(turn)
        if not found:
            raise StateflowsError(f"the journal has no turn of {key}")

    uvloop.run(run())


def _print_turn(turn: dict[str, Any]) -> None:
    event = f"{turn['type']} {as_text(turn['data'])}"
    print_text(f"{turn['revision']:>4}  {turn['time']}  {event}: {turn['status']} [{', '.join(turn['states'])}]")
    for item in turn["answers"]:
        print_text(f"      {_describe_answer(**item)}")
    for item in turn["sent"]:
        print_text(f"      {_describe_send(**item)}")
    for item in turn["published"]:
        print_text(f"      published {item['type']} {as_text(item['data'])}")
    for error in turn["errors"]:
        print_text(f"      {error}")


def _describe_answer(function: str, value: msgspec.Raw, error: str) -> str:
    if not function.startswith(("call of ", "joined call of ")):
        return f"ran {function}: {error or as_text(value)}"
    if error:
        return f"{function}: {error}"
    reply = decode_reply(bytes(value))
    response = "" if bytes(reply.response) == b"null" else f" {as_text(reply.response)}"
    errors = f" ({'; '.join(map(str, reply.errors))})" if reply.errors else ""
    return f"{function}: {reply.status}{response}{errors}"


def _describe_send(key: str, type: str, data: msgspec.Raw, app: str = "") -> str:
    target = f"{key} in {app}" if app else key
    if type in _SUBSCRIBING:
        with suppress(msgspec.DecodeError):  # a user's event may have any name
            return f"{_SUBSCRIBING[type]} {', '.join(msgspec.json.decode(data, type=Interest).types)} of {target}"
    return f"sent {type} {as_text(data)} to {target}"
