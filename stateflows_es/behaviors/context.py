"""What handlers receive."""

from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any, Generic, Protocol, TypeVar, cast

from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Request, response_type
from stateflows_es.model.keys import Key
from stateflows_es.model.outcome import Publication
from stateflows_es.model.times import to_datetime
from stateflows_es.model.values import codec_of

D_co = TypeVar("D_co", covariant=True)
R = TypeVar("R")
S_co = TypeVar("S_co", covariant=True)

_STANDARD_ATTRIBUTES = frozenset(
    {"id", "source", "time", "subject", "ttl", "replyto", "traceparent", "tracestate", "flags"}
    | {"specversion", "datacontenttype"}
)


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
            data = turn.data = turn.data_codec.load(turn.stored_data)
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
        return self._turn.envelope.event_id

    @property
    def idempotency_key(self) -> str:
        """The same each time that this event runs, and different for every other event."""
        return sha256(self._turn.envelope.identity).hexdigest()[:32]

    @property
    def headers(self) -> Mapping[str, str]:
        attributes = self._turn.envelope.attributes
        return {name: value for name, value in attributes.items() if name not in _STANDARD_ATTRIBUTES}

    @property
    def now(self) -> datetime:
        """When the turn began, in UTC."""
        return to_datetime(self._turn.now)

    @property
    def event_time(self) -> datetime:
        """When the event was sent, in UTC."""
        return to_datetime(self._turn.envelope.time)

    def publish(self, event: Event) -> None:
        """Publishes a notification, if and when this turn commits."""
        turn = self._running_turn()
        if not isinstance(event, Event):
            raise UsageError(f"publish() takes an instance of an Event class, not {event!r}")
        markers = event.__markers__
        data = codec_of(type(event)).to_wire(event, markers.name)
        turn.publications.append(Publication(markers.name, data, markers.retain, markers.ttl_ms))

    def respond(self, request: Request[R], value: R) -> None:
        """Sets the response to the request that began this turn."""
        turn = self._running_turn()
        if not isinstance(request, Request) or request is not turn.trigger:
            raise UsageError("respond() takes the Request that this turn is handling")
        turn.response = codec_of(response_type(type(request))).to_wire(value, "the response")

    def _running_turn(self) -> Turn:
        if self._turn.ended:
            raise UsageError("this context's turn has ended; await the work inside the handler")
        return self._turn
