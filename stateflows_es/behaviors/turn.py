"""The working state of one turn. Nothing in it is seen outside until the turn has succeeded."""

import types
from collections import deque
from collections.abc import Awaitable, Generator, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from inspect import isawaitable
from random import Random
from typing import Any

from stateflows_es.behaviors.hooks import Hooks, Observer
from stateflows_es.behaviors.port import Port
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.events import Event
from stateflows_es.model.outcome import Answer, Deferred, Dropped, Instance, Publication, Send, Timer, problem
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import LATEST
from stateflows_es.model.values import Codec

MAX_DEFERRED = 10_000


class Turn:
    """What few turns change has its default on the class. Mappings and tuples are replaced, never changed."""

    moved = False
    data: Any = None
    """Parsed when a handler first asks for it."""
    reachable: frozenset[str] = frozenset()
    """The states, active or not, whose data the transition in hand may use."""
    remembered: Set[str] = frozenset()
    """The states whose data is kept while they are not active, which the engine sets if there is history."""
    response: bytes | None = None
    refusal = ""
    """Why the event was turned away, if it was."""
    error: BaseException | None = None
    """What an `ExceptionEvent` stands for."""
    raised: deque[Event] | None = None
    """The queue of `ctx.raise_event`, which an engine that has one sets."""
    observers: Sequence[Observer] = ()
    """If there are any, the engine passes each step through `hooks.observe`."""
    sends: list[Send] | None = None
    answers: list[Answer] | None = None
    schedules: dict[str, Scheduled | None] | None = None
    dropped: list[Dropped] | None = None
    random: Random | None = None
    ids_made = 0
    is_releasing = False
    in_task = False
    ended = False

    def __init__(
        self,
        instance: Instance,
        envelope: Envelope,
        event: Event,
        now: int,
        data_codec: Codec[Any] | None,
        port: Port,
        app_hooks: Hooks,
    ) -> None:
        self.envelope = envelope
        self.now = now
        self.port = port
        self.app_hooks = app_hooks
        self.trigger = self.event = event
        self.lifecycle = instance.lifecycle
        self.states = instance.states
        self.history: Mapping[str, tuple[str, ...]] = instance.history
        self.deferred = instance.deferred
        self.timers = instance.timers
        self.data_codec = data_codec
        self.stored_data = instance.data
        self.state_data: Mapping[str, bytes] = instance.state_data
        self.opened_state_data: dict[str, tuple[Codec[Any], Any]] = {}
        self.transitions: list[str] = []
        self.publications: list[Publication] = []

    async def settle(self, result: object) -> object:
        """The value of a handler's result, which is awaited if the handler was `async`."""
        if not isawaitable(result):
            return result
        if not self.in_task:
            self.in_task = True
            await _leave_the_driver(result)
        return await result

    def next_id(self) -> str:
        self.ids_made += 1
        return self.envelope.derive(f"id {self.ids_made}")

    def set_schedule(self, schedule_id: str, scheduled: Scheduled | None) -> None:
        if self.schedules is None:
            self.schedules = {}
        self.schedules[schedule_id] = scheduled

    def arm(self, state: str, name: str, due: int) -> None:
        """The pipeline spends a timer that has fired, or arms it again, and ends all on finalization."""
        timer = Timer(name, state, min(max(due, 0), LATEST), self.envelope.derive(f"timer {name}"))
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
        if self.dropped is None:
            self.dropped = []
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
        if not self.opened_state_data:
            return self.state_data
        return dict(self.state_data) | {
            name: codec.store(value, f"the data of {name}")
            for name, (codec, value) in self.opened_state_data.items()
            if name in self.states or name in self.remembered
        }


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
