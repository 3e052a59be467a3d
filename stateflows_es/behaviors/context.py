"""What handlers receive."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import datetime, timedelta
from hashlib import sha256
from random import Random
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar, TypeVarTuple, Unpack, cast, overload
from uuid import UUID

from typing_extensions import TypeForm

from stateflows_es.behaviors import calling, publishing
from stateflows_es.behaviors.asking import Asking, give_way
from stateflows_es.behaviors.functions import name_of, plain_result
from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.related import entity_of
from stateflows_es.behaviors.relatives import Relative
from stateflows_es.behaviors.sending import passed_on, resolve, sender_of, stage
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model import scheduling
from stateflows_es.model.envelope import STANDARD_ATTRIBUTES
from stateflows_es.model.errors import Unstorable, UsageError
from stateflows_es.model.events import Event, Request, Unschedule, response_type
from stateflows_es.model.fields import FieldState, Read
from stateflows_es.model.keys import Key, Target, class_of
from stateflows_es.model.outcome import Answer, Send
from stateflows_es.model.results import Result, response_in
from stateflows_es.model.scheduling import When
from stateflows_es.model.shapes import digest_of, json_of, shape_of
from stateflows_es.model.statuses import NOT_INITIALIZED
from stateflows_es.model.times import to_datetime, to_text
from stateflows_es.model.tokens import TokensInput, read_tokens, token_types
from stateflows_es.model.values import codec_of, event_to_wire

if TYPE_CHECKING:
    from stateflows_es.behaviors.activities.activation import Activation
    from stateflows_es.behaviors.behavior import Behavior

D_co = TypeVar("D_co", covariant=True)
R = TypeVar("R")
S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)
Arguments = TypeVarTuple("Arguments")


class HasData(Protocol[S_co]):
    @property
    def name(self) -> str: ...

    @property
    def _data_type(self) -> type[S_co] | None: ...


class Context(Generic[D_co]):
    """A handler's view of its instance during one turn."""

    __slots__ = ("_turn",)

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    @property
    def data(self) -> D_co:
        """The instance's data. Change it in place; it is stored if the turn succeeds."""
        turn = self._turn
        data: D_co = turn.data
        if data is None and turn.data_codec is not None:
            if turn.lifecycle is NOT_INITIALIZED:
                raise UsageError("the instance has no data until it has started; ctx.states is empty until then")
            data = turn.open_data()
        return data

    def data_of(self, state: HasData[S_co]) -> S_co:
        """The data that a state declared with `data=`. It is dropped when the state is left."""
        turn, name = self._turn, state.name
        if state._data_type is None:
            raise UsageError(f"the state {name} declares no data=")
        if name not in turn.states and name not in turn.reachable:
            raise UsageError(f"the data of {name} is out of reach: the state is not active")
        if name not in turn.opened_state_data:
            codec = codec_of(cast(Any, state._data_type))
            turn.opened_state_data[name] = codec, codec.load(turn.state_data.get(name, b"{}"))
        return cast(S_co, turn.opened_state_data[name][1])

    @property
    def key(self) -> str:
        return self._turn.envelope.key

    @property
    def instance(self) -> str:
        return Key.parse(self.key).instance

    @property
    def tenant(self) -> str:
        return Key.parse(self.key).tenant

    @property
    def parent(self) -> Relative:
        """The instance that hosts this one: a target, and a way to send, publish and subscribe in its name."""
        if not self._turn.lineage:
            raise UsageError(f"{self.key} is not embedded, so it has no parent")
        return Relative(self, self._turn.lineage[0])

    @property
    def root(self) -> Relative:
        """Like `parent`, for the outermost host. An instance that is not embedded is its own root."""
        return Relative(self, self._turn.lineage[-1] if self._turn.lineage else class_of(self.key))

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states that are active at this moment, in document order."""
        return self._turn.states

    @property
    def event(self) -> Event:
        """The event being dispatched: `Completion` during a default transition."""
        return self._turn.event

    @property
    def trigger(self) -> Event:
        """The event that began this turn."""
        return self._turn.trigger

    @property
    def sender(self) -> str | None:
        return self._turn.envelope.source or None

    @property
    def event_id(self) -> str:
        """Empty in streamed work, which may have the tokens of several events."""
        return "" if self._turn.is_streamed else self._turn.envelope.event_id

    @property
    def idempotency_key(self) -> str:
        """The same each time that this event runs, and different for every other event, or firing of a node."""
        if self._turn.activation is not None:
            return self._turn.activation.id
        return sha256(self._turn.envelope.identity).hexdigest()[:32]

    @property
    def headers(self) -> Mapping[str, str]:
        attributes = self._turn.envelope.attributes
        return {name: value for name, value in attributes.items() if name not in STANDARD_ATTRIBUTES}

    @property
    def now(self) -> datetime:
        """When the turn began, in UTC."""
        return to_datetime(self._turn.now)

    @property
    def event_time(self) -> datetime:
        """When the event was sent, in UTC."""
        return to_datetime(self._turn.envelope.time)

    @property
    def random(self) -> Random:
        """Gives the same numbers each time that this event runs. Not for secrets."""
        turn = self._turn
        if turn.random is None:
            turn.random = Random(turn.derive("random"))
        return turn.random

    def new_id(self) -> str:
        """A UUID. Each time that this event runs, it gets the same ones in the same order."""
        return str(UUID(self._turn.next_id(), version=4))

    def step_key(self, name: str) -> str:
        """An idempotency key for one of several outside effects of this event."""
        turn = self._turn
        return (turn.envelope if turn.activation is None else turn).derive(f"step {name}")

    @property
    def cancelled(self) -> bool:
        """Whether an immediate `Finalize` is waiting for this turn to end, or this node's work has been cancelled."""
        self._turn.polls += 1
        return self._turn.is_interrupted

    def tokens(self, *types: TypeForm[R]) -> list[R]:
        """A node's or an action's input tokens of these types, in order.

        For an action, any event but a batch is its own only token.
        """
        if self._turn.activation is not None:
            return self._turn.activation.tokens(types)
        source = self._turn.failed or self._turn
        if isinstance(source.event, TokensInput):
            return read_tokens(source.envelope.data, types)
        return [cast(R, source.event)] if isinstance(source.event, token_types(types)) else []

    def selection(self, *types: TypeForm[R]) -> list[R]:
        """Inside an iterative or a parallel node: the tokens of these types in the chunk."""
        return self._activation("selection()").selection(types)

    def output(self, *values: object) -> None:
        """Adds new tokens to a node's output, as returning them does."""
        self._running_turn()
        self._activation("output()").output_by_hand(values)

    def pass_on(self, *types: TypeForm[Any]) -> None:
        """Adds a node's input tokens of these types, or all of them, to its output. They stay the same tokens."""
        self._running_turn()
        self._activation("pass_on()").pass_on(types)

    @property
    def node(self) -> str:
        """The name of the node that is firing. In a `catch` handler, that of the node which it protects."""
        return self._activation("node").node

    @property
    def failed_node(self) -> str | None:
        """In a `catch` handler, the name of the node that raised."""
        return self._activation("failed_node").failed_node

    @property
    def streamed(self) -> bool:
        """Whether this is a stream's work, which no event waits for and no failure rolls back."""
        return self._turn.is_streamed

    def service(self, kind: Callable[..., R]) -> R:
        """The object of this class that the app's lifespan provides."""
        service: R = self._turn.port.services.find(kind)
        return service

    @overload
    async def run(
        self,
        function: Callable[[*Arguments], Awaitable[R]],
        *arguments: *Arguments,
        timeout: float | timedelta | None = None,
    ) -> R: ...

    @overload
    async def run(
        self, function: Callable[[*Arguments], R], *arguments: *Arguments, timeout: float | timedelta | None = None
    ) -> R: ...

    async def run(self, function: Any, *arguments: *Arguments, timeout: float | timedelta | None = None) -> Any:
        """Does outside work, at least once, and journals its result. A plain function gets a thread.

        It first waits for the instance's earlier turns to commit. After `timeout` seconds it raises `TimeoutError`.
        """
        turn = self._running_turn()
        if not callable(function):
            raise UsageError("run() takes a function and then its arguments: write ctx.run(f, x), not ctx.run(f(x))")
        answer = Answer(name_of(function), asked=digest_of(arguments, function))
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        with Asking(turn, answer):
            await give_way()
            result = await (turn.port.recall(turn, answer) or turn.port.run(self.key, function, arguments, seconds))
            answer.value = _as_json(result, answer.function)
            answer.shape = shape_of(result, answer.value)
        return result

    def publish(
        self, event: Event, *, retain: bool = False, ttl: timedelta | None = None, immediate: bool = False
    ) -> None:
        """Publishes a notification, if and when this turn commits. The class's own markers beat the options."""
        publishing.publish(self._running_turn(), self, event, retain=retain, ttl=ttl, immediate=immediate)

    def subscribe(self, target: Target, *types: type[Event]) -> None:
        """From when this turn commits, the target's notifications of these types come to this instance as events."""
        publishing.subscribe(self._running_turn(), target, types)

    def unsubscribe(self, target: Target, *types: type[Event]) -> None:
        publishing.unsubscribe(self._running_turn(), target, types)

    def respond(self, request: Request[R], value: R) -> None:
        """Sets the response to the request that began this turn."""
        turn = self._running_turn()
        # As an activity's token, it is a copy.
        is_trigger = request is turn.trigger or (turn.activation is not None and request == turn.trigger)
        if not (isinstance(request, Request) and is_trigger):
            raise UsageError("respond() takes the Request that this turn is handling")
        self._respond(value)

    def _respond(self, value: object, kind: Any = None) -> None:
        turn, request = self._turn, cast("Request[Any]", self._turn.trigger)
        response = codec_of(kind or response_type(type(request))).to_wire(value, "the response")
        # The sender of a deferred request has had its answer.
        if not turn.is_releasing:
            (turn if turn.activation is None else turn.activation.event_turn).response = response
            for hook in turn.app_hooks.on_respond:
                plain_result(hook(self, request, value), hook)

    def raise_event(self, event: Event) -> None:
        """With `semantics="scxml"`: handles the event later in this same turn."""
        turn = self._running_turn()
        if turn.raised is None:
            raise UsageError('raise_event() needs semantics="scxml"; send() gives the event a turn of its own')
        if not isinstance(event, Event):
            raise UsageError(f"raise_event() takes an instance of an Event class, not {event!r}")
        turn.raised.append(event)

    def send(self, target: Target, event: Event) -> None:
        """Sends an event to an instance in this tenant, exactly once, if and when this turn commits."""
        turn = self._running_turn()
        stage(turn, resolve(turn, target), *event_to_wire(event, "send()"))

    async def call(
        self, target: Target, event: Event, *, join: bool = False, timeout: float | timedelta | None = None
    ) -> Result:
        """Has the target handle an event now, exactly once, and gives its result.

        What the target did stands whatever becomes of this turn, unless `join` makes both one transaction.
        """
        return await calling.call(self._running_turn(), target, event, join, timeout)

    async def request(
        self, target: Target, request: Request[R], *, join: bool = False, timeout: float | timedelta | None = None
    ) -> R:
        """A call that gives the response, or raises `Refused` if there is none."""
        if not isinstance(request, Request):
            raise UsageError(f"request() takes a Request; for {request!r} use call()")
        return response_in(request, await self.call(target, request, join=join, timeout=timeout))

    async def projection(
        self, target: Target, result: type[R], *, join: bool = False, timeout: float | timedelta | None = None
    ) -> R:
        """An entity's projection of this type, or raises `Refused`."""
        read = Read(result)
        return read.value_in(await self.call(target, read.request, join=join, timeout=timeout))

    async def get_field(
        self,
        target: Target,
        name: str,
        kind: TypeForm[R],
        *,
        join: bool = False,
        timeout: float | timedelta | None = None,
    ) -> R:
        """A readable field of an entity, or raises `Refused`."""
        read = Read(kind, name)
        return read.value_in(await self.call(target, read.request, join=join, timeout=timeout))

    async def set_field(
        self, target: Target, name: str, value: object, *, join: bool = False, timeout: float | timedelta | None = None
    ) -> Result:
        """A call that writes a writable field of an entity."""
        return await self.call(target, FieldState.of(name, value), join=join, timeout=timeout)

    def entity(self, related: "Behavior[S]", of: Literal["self", "parent", "root"] = "self") -> Target[S]:
        """This instance's entity, as `behavior.entity()` declared it; or that of its parent or its root behavior.

        If there is none, a call to it is `Undelivered`.
        """
        return entity_of(self._turn, related, of)

    @property
    def failed_steps(self) -> tuple[Step, ...]:
        """For an entity's exception handler: the steps that the exception came through, innermost first."""
        return self._turn.failed_steps

    def schedule(self, target: Target, event: Event, **when: Unpack[When]) -> str:
        """Like `send`, but the event runs `after=`, `at=`, `every=` or by `cron=`. Returns the schedule's id."""
        turn = self._running_turn()
        target = resolve(turn, target)
        name, data = event_to_wire(event, "schedule()")
        schedule_id, now = turn.next_id(), turn.clock()
        attributes = sender_of(turn) | {scheduling.ID: schedule_id} | scheduling.rule_attributes(when)
        scheduled = scheduling.plan(name, data, passed_on(turn, attributes, data), schedule_id, now)
        if target == Target(self.key):
            if turn.is_streamed:
                turn.port.check_fit(turn, Send(self.key, name, data, attributes))
            turn.schedules[schedule_id] = scheduled
        else:
            stage(turn, target, name, data, attributes | {"time": to_text(now)})
        return schedule_id

    def unschedule(self, target: Target, schedule_id: str) -> None:
        """Ends a schedule of `target`, if it has not ended already."""
        turn = self._running_turn()
        target, request = resolve(turn, target), event_to_wire(Unschedule(id=schedule_id), "unschedule()")
        if target == Target(self.key):
            turn.schedules[schedule_id] = None
        else:
            stage(turn, target, *request)

    def _activation(self, what: str) -> "Activation":
        if self._turn.activation is None:
            raise UsageError(f"ctx.{what} is for the functions of an activity's nodes and flows")
        return self._turn.activation

    def _running_turn(self) -> Turn:
        if self._turn.ended:
            raise UsageError("this context's turn has ended; await the work inside the handler")
        return self._turn


def _as_json(result: object, function: str) -> bytes:
    try:
        if isinstance(result, Iterator):
            raise ValueError("an iterator can be read only once")
        return json_of(result)
    except ValueError as error:
        raise Unstorable(
            f"{function} has run, but its result cannot be journaled ({error}); return plain values or a model"
        ) from None
