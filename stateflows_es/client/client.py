"""The typed client."""

from contextlib import AsyncExitStack
from typing import Any, Literal, Self, TypeVar

import msgspec

from stateflows_es.app import App
from stateflows_es.client.channel import Channel, open_channel
from stateflows_es.client.results import Info, Refused, Result
from stateflows_es.model import events
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Request, response_type
from stateflows_es.model.keys import Target
from stateflows_es.model.statuses import Status
from stateflows_es.model.values import codec_of
from stateflows_es.settings import Settings
from stateflows_es.wire.outgoing import Reply

R = TypeVar("R")


class Client:
    """Sends events to an app's instances: `client[order["42"]].send(...)`. Use it with `async with`.

    A send that has no answer after `timeout` seconds raises `OutcomeUnknown`.
    """

    def __init__(
        self,
        app: App,
        *,
        bootstrap_servers: str | None = None,
        prefix: str | None = None,
        timeout: float | None = None,
    ) -> None:
        self._app = app
        self._settings = Settings.read(bootstrap_servers=bootstrap_servers, prefix=prefix, send_timeout=timeout)
        self._exit_stack = AsyncExitStack()
        self._channel: Channel | None = None

    async def __aenter__(self) -> Self:
        self._channel = await self._exit_stack.enter_async_context(open_channel(self._settings, self._app.name))
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._channel = None
        await self._exit_stack.aclose()

    def __getitem__(self, target: Target) -> "Handle":
        if not isinstance(target, Target):
            raise UsageError(f'a client is indexed by an instance, such as behavior["42"], not by {target!r}')
        return Handle(self, target.key)

    def _open_channel(self) -> Channel:
        if self._channel is None:
            raise UsageError("the client is not open: use it inside `async with Client(app) as client`")
        return self._channel


class Handle:
    """One instance, which need not exist yet. Events that share an `id` run once within the receipt period."""

    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self.key = key

    async def post(self, event: Event, *, id: str | None = None) -> None:
        """Returns once Kafka has the event."""
        await self._client._open_channel().post(self.key, *_encode(event, id))

    async def send(self, event: Event, *, id: str | None = None) -> Result:
        """Returns once the event's outcome is committed."""
        return _result(event, await self._exchange(event, id))

    async def request(self, request: Request[R], *, id: str | None = None) -> R:
        """Raises `Refused` if there is no response."""
        result = await self.send(request, id=id)
        if result.response is None and not _may_respond_none(request, result):
            raise Refused(request.__markers__.name, result)
        response: R = result.response
        return response

    async def status(self) -> Info:
        """Never initializes the instance."""
        request = events.BehaviorInfoRequest()
        reply = await self._exchange(request, None)
        if reply.status is not Status.CONSUMED:
            raise Refused("the status request", _result(request, reply))
        return msgspec.json.decode(reply.response, type=Info)

    async def initialize(self) -> Result:
        return await self.send(events.Initialize())

    async def finalize(self) -> Result:
        """Waits its turn behind the events that were sent before."""
        return await self.send(events.Finalize())

    async def reset(self, mode: Literal["Full", "KeepSubscriptions", "KeepVersionAndSubscriptions"] = "Full") -> Result:
        return await self.send(events.Reset(mode=mode))

    async def _exchange(self, event: Event, event_id: str | None) -> Reply:
        return await self._client._open_channel().send(self.key, *_encode(event, event_id))


def _encode(event: Event, event_id: str | None) -> tuple[str, bytes, dict[str, str]]:
    if not isinstance(event, Event):
        raise UsageError(f"expected an instance of an Event class, not {event!r}")
    name = event.__markers__.name
    return name, codec_of(type(event)).to_wire(event, name), {} if event_id is None else {"id": event_id}


def _result(event: Event, reply: Reply) -> Result:
    response, data = None, bytes(reply.response)
    if data != b"null":
        response = codec_of(response_type(type(event)) if isinstance(event, Request) else Any).from_wire(data)
    return Result(reply.status, reply.revision, response, reply.errors, reply.original_status)


def _may_respond_none(request: Request[Any], result: Result) -> bool:
    """On the wire a response of None looks like no response, so the declared type decides."""
    if (result.original_status or result.status) is not Status.CONSUMED:
        return False
    try:
        codec_of(response_type(type(request))).from_wire(b"null")
    except ValueError:
        return False
    return True
