"""The working state of one turn. Nothing in it is seen outside until the turn has succeeded."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from hashlib import sha256
from inspect import isawaitable
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from stateflows_es.behaviors.hooks import Hooks, Observer, Step
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.spans import Span
from stateflows_es.model.entries import MARK, Entry
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.events import Event
from stateflows_es.model.outcome import Answer, Deferred, Dropped, Instance, Problem, Publication, Send, Timer, problem
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.tape import Tape
from stateflows_es.model.times import LATEST
from stateflows_es.model.values import Codec

if TYPE_CHECKING:
    from stateflows_es.behaviors.activities.activation import Activation

T = TypeVar("T")

MAX_DEFERRED = MAX_TIMERS = 10_000


class Inline(Awaitable[T]):
    """The engine's own work in the place of a handler's. It needs no task, unless it comes to the user's async code."""

    def __init__(self, work: Awaitable[T]) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, Any, T]:
        return self._work.__await__()


class Failure(Struct, frozen=True):
    """An event whose last attempt has failed."""

    envelope: Envelope
    event: Event
    error: Exception


class Turn(Struct, eq=False):
    """Its mappings and tuples are the instance's own, so they are replaced and never changed."""

    envelope: Envelope
    trigger: Event
    event: Event
    now: int
    port: Port
    app_hooks: Hooks
    data_codec: Codec[Any] | None
    lifecycle: Lifecycle
    states: tuple[str, ...]
    stored_data: bytes
    state_data: Mapping[str, bytes]
    history: Mapping[str, tuple[str, ...]]
    deferred: tuple[Deferred, ...]
    timers: tuple[Timer, ...]
    entries: tuple[Entry, ...]
    revision: int
    data: Any = None
    """Parsed when a handler first asks for it."""
    opened_state_data: dict[str, tuple[Codec[Any], Any]] = {}
    reachable: frozenset[str] = frozenset()
    """The states, active or not, whose data the transition in hand may use."""
    remembered: Set[str] = frozenset()
    """The states whose data is kept while they are not active, which the engine sets if there is history."""
    moved: bool = False
    transitions: list[str] = []
    publications: list[Publication] = []
    sends: list[Send] = []
    answers: list[Answer] = []
    schedules: dict[str, Scheduled | None] = {}
    dropped: list[Dropped] = []
    response: bytes | None = None
    refusal: str = ""
    """Why the event was turned away, if it was."""
    problems: Sequence[Problem] = ()
    """The details of a refusal."""
    output: Sequence[object] = ()
    """The tokens that an action's body returned, or that reached an embedded activity's output pins."""
    admits: bool = False
    """Its event is a batch that is to join the instance's stream."""
    whole: Turn | None = None
    """For a firing of an activity, or an event on a live stream: the turn that holds the data and stores it."""
    activation: Activation | None = None
    """For a firing, which has ids of its own."""
    failed: Failure | None = None
    """What an `ExceptionEvent` follows."""
    error: BaseException | None = None
    """What an `ExceptionEvent` stands for."""
    raised: deque[Event] | None = None
    """The queue of `ctx.raise_event`, which an engine that has one sets."""
    observers: Sequence[Observer] = ()
    """If there are any, the engine passes each step through `hooks.observe`."""
    hooks_made: Mapping[object, Any] = types.MappingProxyType({})
    failed_steps: tuple[Step, ...] = ()
    lineage: tuple[str, ...] = ()
    """For an embedded behavior or a related entity, the classes from its parent's up to its root behavior's."""
    random: Random | None = None
    ids_made: int = 0
    calls_made: dict[str, int] = {}
    timers_armed: int = 0
    tape: Tape | None = None
    """Made when it is first needed, and held by `whole` if there is one."""
    questions: int = 0
    """How many of its calls and `ctx.run`s are under way."""
    polls: int = 0
    """How often it has read `ctx.cancelled`."""
    has_fired: bool = False
    """On a live stream, whose checkpoint has the changes that it led to."""
    is_releasing: bool = False
    is_interrupted: bool = False
    """An immediate `Finalize` waits behind it."""
    on_interrupt: Callable[[], None] | None = None
    in_task: bool = False
    ended: bool = False
    span: Span | None = None
    """Of the event in hand, if the port has a tracer. Streamed work has none."""

    async def settle(self, result: object) -> object:
        """The value of a handler's result, which is awaited if the handler was `async`."""
        if type(result) is not types.CoroutineType and not isawaitable(result):
            return result
        if not self.in_task and type(result) is not Inline:
            await self.move_to_task(result)
        return await result

    def move_to_task(self, upcoming: Awaitable[object]) -> Awaitable[None]:
        self.in_task = True
        self.port.note_suspension(self.whole or self)
        return _leave_the_driver(upcoming)

    def interrupt(self) -> None:
        self.is_interrupted = True
        if self.on_interrupt is not None:
            self.on_interrupt()

    @property
    def is_streamed(self) -> bool:
        return self.activation is not None and self.activation.is_streamed

    def open_data(self) -> Any:
        holder = self.whole or self
        if holder.data is None and holder.data_codec is not None:
            holder.data = holder.data_codec.load(holder.stored_data)
        self.data = holder.data
        return self.data

    def clock(self) -> int:
        """Delays count from this and not from `now`, or a slow handler would make them end early."""
        return self.open_tape().read(self.port.clock(self.now))

    def open_tape(self) -> Tape:
        holder = self.whole or self
        if holder.tape is None:
            holder.tape = holder.port.new_tape()
        return holder.tape

    def derive(self, purpose: str) -> str:
        """An event may have made ids in a turn that deferred or forwarded it, and must not make those again."""
        if self.activation is not None:
            return sha256(f"{self.activation.id} {purpose}".encode()).hexdigest()[:32]
        if self.envelope.marks:
            purpose += self.envelope.marks.get(MARK, "")
        return self.envelope.derive(f"released {purpose}" if self.is_releasing else purpose)

    def next_id(self) -> str:
        self.ids_made += 1
        return self.derive(f"id {self.ids_made}")

    def arm(self, state: str, name: str, due: int) -> None:
        """The pipeline spends a timer that has fired, or arms it again, and ends all on finalization."""
        if len(self.timers) >= MAX_TIMERS:
            raise StateflowsError(f"the instance already has {MAX_TIMERS:,} timers, which is the limit")
        self.timers_armed += 1
        timer = Timer(name, state, min(max(due, 0), LATEST), self.derive(f"timer {self.timers_armed} {name}"))
        self.timers = (*self.timers, timer)

    def cancel_timers(self, states: Set[str]) -> None:
        self.timers = tuple(timer for timer in self.timers if timer.state not in states)

    def defer(self) -> None:
        """Queues the turn's event. The pipeline drops what is left in the queue on finalization and reset."""
        if len(self.deferred) >= MAX_DEFERRED:
            raise StateflowsError(f"the instance already has {MAX_DEFERRED:,} deferred events, which is the limit")
        self.deferred = (*self.deferred, Deferred(self.envelope, expiry_of(self.envelope, type(self.trigger))))

    def drop(self, deferred: Deferred, status: Status, reason: str) -> None:
        """Notes an event that has left `deferred` unconsumed: `NotConsumed`, or `Invalid` if it cannot run."""
        self.dropped.append(Dropped(deferred.envelope, status, problem(reason)))

    @contextmanager
    def releasing(self, deferred: Deferred, event: Event) -> Iterator[None]:
        """Handlers see the deferred event with its own id and headers, as when it arrived."""
        outer = self.envelope, self.trigger, self.event, self.random, self.ids_made, self.is_releasing
        self.envelope, self.trigger, self.event = deferred.envelope, event, event
        self.random, self.ids_made, self.is_releasing = None, 0, True
        try:
            yield
        finally:
            self.envelope, self.trigger, self.event, self.random, self.ids_made, self.is_releasing = outer

    def forget_state_data(self, names: Set[str]) -> None:
        self.state_data = {name: data for name, data in self.state_data.items() if name not in names}
        for name in names:
            self.opened_state_data.pop(name, None)

    def store_data(self) -> bytes:
        if self.data is None or self.data_codec is None:
            return self.stored_data
        return self.data_codec.store(self.data, "data")

    def store_state_data(self) -> Mapping[str, bytes]:
        return dict(self.state_data) | {
            name: codec.store(value, f"the data of {name}")
            for name, (codec, value) in self.opened_state_data.items()
            if name in self.states or name in self.remembered
        }


def begin_turn(
    instance: Instance, envelope: Envelope, event: Event, now: int, codec: Codec[Any] | None, port: Port, hooks: Hooks
) -> Turn:
    return Turn(
        envelope,
        event,
        event,
        now,
        port,
        hooks,
        codec,
        instance.lifecycle,
        instance.states,
        instance.data,
        instance.state_data,
        instance.history,
        instance.deferred,
        instance.timers,
        instance.entries,
        instance.revision,
    )


def expiry_of(envelope: Envelope, event_type: type[Event]) -> int:
    """0 for never. The class's marker beats the sender's attribute."""
    markers = event_type.__markers__
    ttl_ms = envelope.ttl_ms if markers.ttl is None else markers.ttl_ms
    return max(min(envelope.time + ttl_ms, LATEST), 1) if ttl_ms else 0


@types.coroutine
def _leave_the_driver(upcoming: Awaitable[object]) -> Generator[None, None, None]:
    """A driver steps a turn inline up to this bare yield, and gives the rest to a task."""
    try:
        yield
    except BaseException:
        if isinstance(upcoming, types.CoroutineType):
            upcoming.close()
        raise
