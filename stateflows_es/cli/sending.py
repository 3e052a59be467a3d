"""`stateflows send` and `stateflows status`."""

from typing import Annotated

import msgspec
import typer
import uvloop

from stateflows_es.cli.held import describe
from stateflows_es.cli.options import (
    AppOption,
    JsonOption,
    KeyArgument,
    PrefixOption,
    ServersOption,
    app_name_from,
    settings_from,
)
from stateflows_es.cli.output import as_text, print_json, print_text
from stateflows_es.client.channel import open_channel
from stateflows_es.model.envelope import STREAM
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.keys import canonical
from stateflows_es.model.results import Info, Reply
from stateflows_es.model.statuses import FAULTS, REFUSALS, Status
from stateflows_es.settings import Settings

_NOT_RUN = FAULTS | REFUSALS | {Status.OVERLOADED}

TimeoutOption = Annotated[
    float | None, typer.Option(help="Seconds to wait for the reply; by default 30. [STATEFLOWS_SEND_TIMEOUT]")
]


def send(
    key: KeyArgument,
    event_type: Annotated[str, typer.Argument(metavar="TYPE", help="The event's name.")],
    data: Annotated[str, typer.Argument(metavar="[JSON]", help="The event's fields.")] = "{}",
    event_id: Annotated[str | None, typer.Option("--id", help="The same id again is not run twice.")] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Give a TokensInput to an activity's stream.")] = False,
    timeout: TimeoutOption = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send one event and print its result. Exits 1 if it could not be run."""
    key = canonical(key)
    try:
        payload = msgspec.json.format(data, indent=-1).encode()
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""the event's fields must be JSON, such as '{{"cents": 1200}}': {error}""") from None
    attributes = ({} if event_id is None else {"id": event_id}) | ({"flags": STREAM} if stream else {})
    reply = _exchange(settings_from(servers, prefix, send_timeout=timeout), app, key, event_type, payload, attributes)
    if as_json:
        print_json({"key": key} | msgspec.structs.asdict(reply))
    else:
        first = f" (the first was {reply.original_status})" if reply.original_status else ""
        print_text(f"{reply.status}{first}, revision {reply.revision}")
        if bytes(reply.response) != b"null":
            print_text(as_text(reply.response))
        for reason in reply.errors:
            print_text(f"  {reason}")
    raise typer.Exit(1 if (reply.original_status or reply.status) in _NOT_RUN else 0)


def status(
    key: KeyArgument,
    timeout: TimeoutOption = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask a worker for an instance's states, and the events that it expects."""
    settings = settings_from(servers, prefix, send_timeout=timeout)
    reply = _exchange(settings, app, canonical(key), "BehaviorInfoRequest", b"{}", {})
    if reply.status is not Status.CONSUMED:
        raise StateflowsError("; ".join(map(str, reply.errors)))
    if as_json:
        print_json(reply.response)
    else:
        info = msgspec.json.decode(reply.response, type=Info)
        print_text(f"{info.key}: {info.status}, version {info.version}")
        print_text(f"  states:  {', '.join(info.states) or '-'}")
        print_text(f"  expects: {', '.join(info.expected_events) or '-'}")
        if info.held:
            print_text(f"  held by: {describe(info.held)}")
        if info.waiting:
            print_text(f"  waiting: {describe(info.waiting)}")
        if info.paused:
            print_text(f"  {describe(info.paused)}")


def _exchange(
    settings: Settings, app: str | None, key: str, event_type: str, data: bytes, attributes: dict[str, str]
) -> Reply:
    async def run() -> Reply:
        async with open_channel(settings, app_name_from(app, settings)) as channel:
            return await channel.send(key, event_type, data, attributes)

    return uvloop.run(run())
