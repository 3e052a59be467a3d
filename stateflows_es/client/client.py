"""The typed client."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from datetime import datetime, timedelta
from inspect import isawaitable
from typing import Any, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack
from uuid import uuid4
from weakref import WeakSet

import msgspec
from typing_extensions import TypeForm

from stateflows_es.app import App
from stateflows_es.behaviors.functions import name_of
from stateflows_es.client.channel import Channel, open_channel
from stateflows_es.client.cursors import Cursor
from stateflows_es.client.feed import Feed, Selection, Step, query
from stateflows_es.client.watch import E, Types, Watch, read_since
from stateflows_es.model import events, scheduling
from stateflows_es.model.envelope import STREAM, TRACE_ATTRIBUTES, check_headers
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Request
from stateflows_es.model.fields import FieldState, Read
from stateflows_es.model.keys import Target
from stateflows_es.model.outcome import problem
from stateflows_es.model.results import Info, Refused, Reply, Result, response_in, result_of
from stateflows_es.model.scheduling import When
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import to_seconds_text, ttl_in_ms
from stateflows_es.model.tokens import TokensInput, TokensResult
from stateflows_es.model.values import event_to_wire
from stateflows_es.settings import Settings

R = TypeVar("R")

ClientInterceptor: TypeAlias = Callable[[Target, Event, dict[str, str]], bool | Awaitable[bool | None] | None]

_SENDERS_ATTRIBUTES = ("source", "flags", *TRACE_ATTRIBUTES)


class Sending(TypedDict, total=False):
    id: str | None
    headers: Mapping[str, str] | None
    ttl: timedelta | None


class Client:
    """Sends events to an app's instances: `client[order["42"]].send(...)`. Use it with `async with`.

    A send that has no answer after `timeout` seconds raises `OutcomeUnknown`. Each of `interceptors` sees every
    outgoing event as `f(target, event, headers)`; it may change the headers, or veto the event by returning False.
    """

    def __init__(
        self,
        app: App,
        *,
        bootstrap_servers: str | None = None,
        prefix: str | None = None,
        timeout: float | None = None,
        interceptors: Sequence[ClientInterceptor] = (),
    ) -> None:
        self._app = app
        self._settings = self._read_settings(bootstrap_servers=bootstrap_servers, prefix=prefix, send_timeout=timeout)
        self._interceptors = list(interceptors)
        self._exit_stack = AsyncExitStack()
        self._channel: Channel | None = None
        self._neighbours: dict[str, Channel] = {}
        self._connecting = asyncio.Lock()
        self._watches: WeakSet[Watch[Any]] = WeakSet()

    async def __aenter__(self) -> Self:
        self._channel = await self._exit_stack.enter_async_context(self._connect())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._channel, self._neighbours = None, {}
        for watch in list(self._watches):
            await watch.aclose()
        await self._exit_stack.aclose()

    def __getitem__(self, target: Target) -> "Handle":
        if not isinstance(target, Target):
            raise UsageError(f'a client is indexed by an instance, such as behavior["42"], not by {target!r}')
        return Handle(self, target.key, target.app)

    def _read_settings(self, **given: Any) -> Settings:
        return Settings.read(**given)

    def _connect(self) -> AbstractAsyncContextManager[Channel]:
        return open_channel(self._settings, self._app.name)

    def _connect_to(self, app: str) -> AbstractAsyncContextManager[Channel]:
        return open_channel(self._settings.model_copy(update={"prefix": self._settings.prefixes.get(app)}), app)

    async def _channel_to(self, app: str | None) -> Channel:
        """Another app's is opened at its first use. Callers get through in the order that they came."""
        if app is None or app == self._app.name:
            return self._open_channel()
        async with self._connecting:
            self._open_channel()
            if app not in self._neighbours:
                self._neighbours[app] = await self._exit_stack.enter_async_context(self._connect_to(app))
            return self._neighbours[app]

    def _open_channel(self) -> Channel:
        if self._channel is None:
            raise UsageError("the client is not open: use it inside `async with Client(app) as client`")
        return self._channel


class Handle:
    """One instance, which need not exist yet. Events that share an `id` run once within the receipt period."""

    def __init__(self, client: Client, key: str, app: str | None = None) -> None:
        self._client = client
        self._app = app
        self.key = key

    async def post(self, event: Event, **options: Unpack[Sending]) -> None:
        """Returns once Kafka has the event."""
        channel = await self._client._channel_to(self._app)
        await channel.post(self.key, *await self._encode(event, **options))

    async def send(self, event: Event, **options: Unpack[Sending]) -> Result:
        """Returns once the event's outcome is committed."""
        return result_of(event, await self._exchange(*await self._encode(event, **options)))

    async def request(self, request: Request[R], **options: Unpack[Sending]) -> R:
        """Raises `Refused` if there is no response."""
        return response_in(request, await self.send(request, **options))

    async def input(
        self, tokens: Iterable[object], *, stream: bool = False, **options: Unpack[Sending]
    ) -> TokensResult:
        """Gives tokens to an activity's input pins, or runs an action once with them. `tokens(Type)` are the output.

        With `stream`, an activity answers `Accepted` once it has stored the batch, or `Overloaded` if it has no room.
        """
        result = await self.send(TokensInput.of(tokens), **(_as_stream(options) if stream else options))
        return TokensResult(result.status, result.revision, result.response, result.errors, result.original_status)

    async def feed(self, tokens: Iterable[object], **options: Unpack[Sending]) -> None:
        """Posts a batch to an activity's stream. It waits in Kafka until there is room, and is never `Overloaded`."""
        await self.post(TokensInput.of(tokens), **_as_stream(options))

    async def checkpoint(self) -> Result:
        """Returns once an activity has stored how far its stream has come, and committed the output so far."""
        return await self.send(events.ActivityCheckpoint())

    async def projection(self, result: type[R]) -> R:
        """An entity's projection of this type, or raises `Refused`."""
        read = Read(result)
        return read.value_in(await self.send(read.request))

    async def get_field(self, name: str, kind: TypeForm[R]) -> R:
        """A readable field of an entity, or raises `Refused`."""
        read = Read(kind, name)
        return read.value_in(await self.send(read.request))

    async def set_field(self, name: str, value: object, **options: Unpack[Sending]) -> Result:
        """Writes a writable field of an entity."""
        return await self.send(FieldState.of(name, value), **options)

    async def schedule(
        self, event: Event, *, id: str | None = None, headers: Mapping[str, str] | None = None, **when: Unpack[When]
    ) -> str:
        """Has the event run `after=`, `at=`, `every=` or by `cron=`. Returns the schedule's id once it is committed.

        That is `id` if one is given. Within the receipt period the same `id` again schedules nothing, even after
        `unschedule`; later it replaces the schedule.
        """
        name, data, attributes = await self._encode(event, id=id, headers=headers)
        schedule_id = id or str(uuid4())
        attributes |= {scheduling.ID: schedule_id} | scheduling.rule_attributes(when)
        scheduling.plan(name, data, attributes, schedule_id, 0)  # refuses a wrong rule before it is sent
        result = result_of(Event(), await self._exchange(name, data, attributes))
        if (result.original_status or result.status) is not Status.DEFERRED:
            raise Refused(f"scheduling {name}", result)
        return schedule_id

    async def unschedule(self, schedule_id: str) -> bool:
        """False if the instance has no such schedule, or no longer has."""
        return await self._command(events.Unschedule(id=schedule_id))

    async def status(self) -> Info:
        """Never initializes the instance."""
        return (await self._status())[1]

    async def _status(self) -> tuple[Reply, Info]:
        request = events.BehaviorInfoRequest()
        reply = await self._ask(request)
        if reply.status is not Status.CONSUMED:
            raise Refused("the status request", result_of(request, reply))
        return reply, msgspec.json.decode(reply.response, type=Info)

    async def notifications(self, *types: type[E], since: datetime | None = None) -> list[E]:
        """The retained values of these types and, with `since`, their history from then on, in the order published."""
        wanted = Types(types, "notifications()")
        found = await query(self._ask, wanted.names, read_since(since))
        return [wanted.read(item.type, item.id, bytes(item.data)) for item in found]

    def watch(self, *types: type[E], since: datetime | None = None, cursor: str | None = None) -> Watch[E]:
        """What `notifications` gives, and then each new one. With `cursor`, it goes on from an earlier watch."""
        wanted = Types(types, "watch()")
        selection = Selection(self.key, wanted.names, read_since(since))
        watch = Watch(wanted, self._steps(selection, None if cursor is None else Cursor.parse(cursor)), cursor)
        self._client._watches.add(watch)
        return watch

    async def initialize(self) -> Result:
        return await self.send(events.Initialize())

    async def finalize(self, mode: Literal["Queued", "Immediate"] = "Queued") -> Result:
        """Waits its turn. `Immediate` also tells the running turn, which then ends the instance itself."""
        return await self.send(events.Finalize(mode=mode))

    async def reset(self, mode: Literal["Full", "KeepSubscriptions", "KeepVersionAndSubscriptions"] = "Full") -> Result:
        return await self.send(events.Reset(mode=mode))

    async def pause(self, reason: str = "") -> bool:
        """Keeps the instance's events waiting until `resume()`. False if it is paused already."""
        return await self._command(events.Suspend(reason=reason))

    async def resume(self) -> bool:
        """Ends a pause, and lets a held, waiting or retried event run now. False if there is nothing to do."""
        return await self._command(events.Resume())

    async def discard(self) -> bool:
        """Drops the held event, so that those behind it run. False if there is none."""
        return await self._command(events.Discard())

    async def _command(self, command: Event) -> bool:
        result = await self.send(command)
        if result.status not in (Status.CONSUMED, Status.NOT_CONSUMED):
            raise Refused(command.__markers__.name, result)
        return result.status is Status.CONSUMED

    async def _ask(self, request: Event) -> Reply:
        return await self._exchange(*await self._encode(request))

    async def _steps(self, selection: Selection, cursor: Cursor | None) -> AsyncGenerator[list[Step], None]:
        channel = await self._client._channel_to(self._app)
        async with aclosing(Feed(channel.log, channel.layout, selection, self._ask).steps(cursor)) as batches:
            async for steps in batches:
                yield steps

    async def _exchange(self, name: str, data: bytes, attributes: Mapping[str, str]) -> Reply:
        channel = await self._client._channel_to(self._app)
        return await channel.send(self.key, name, data, attributes)

    async def _encode(
        self,
        event: Event,
        *,
        id: str | None = None,
        headers: Mapping[str, str] | None = None,
        ttl: timedelta | None = None,
    ) -> tuple[str, bytes, dict[str, str]]:
        name, data = event_to_wire(event, "a client")
        return name, data, await self._attributes(name, event, id, headers, ttl)

    async def _attributes(
        self, name: str, event: Event, id: str | None, headers: Mapping[str, str] | None, ttl: timedelta | None = None
    ) -> dict[str, str]:
        attributes = dict(headers or {})
        for interceptor in self._client._interceptors:
            verdict = interceptor(Target(self.key, self._app), event, attributes)
            if (await verdict if isawaitable(verdict) else verdict) is False:
                veto = problem(f"the client's interceptor {name_of(interceptor)} kept it from being sent")
                raise Refused(name, Result(Status.REJECTED, 0, errors=(veto,)))
        check_headers({key: text for key, text in attributes.items() if key not in _SENDERS_ATTRIBUTES})
        if id is not None:
            attributes["id"] = id
        if ttl is not None:
            attributes["ttl"] = to_seconds_text(ttl_in_ms(ttl))
        return attributes


def _as_stream(options: Sending) -> Sending:
    headers = options.get("headers") or {}
    return {**options, "headers": {**headers, "flags": ",".join(filter(None, [headers.get("flags"), STREAM]))}}
