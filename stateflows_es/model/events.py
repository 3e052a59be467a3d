"""Event types, their markers, and the events that are built in."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, StringConstraints

from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.times import from_timedelta

R = TypeVar("R")

MAX_NAME_LENGTH = 1024

_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_defined: dict[str, type["Event"] | None] = {}
"""By wire name. None where several classes share one."""


@dataclass(frozen=True, slots=True)
class Markers:
    name: str = ""
    retain: bool = False
    ttl: timedelta | None = None
    implicit_initialization: bool = True
    deduplicate: bool = True
    immediate: bool = False
    forwarding: bool = True
    bubbling: bool = True
    tracing: bool = True

    @property
    def ttl_ms(self) -> int:
        return 0 if self.ttl is None else from_timedelta(self.ttl)


class Event(BaseModel):
    """A frozen pydantic model. Its name on the wire is its class name, unless `name=` gives another.

    The other class keywords, which subclasses inherit, are `retain`, `ttl`, `immediate`, `implicit_initialization`,
    `deduplicate`, `forwarding`, `bubbling` and `tracing`.
    """

    model_config = ConfigDict(frozen=True)
    __markers__: ClassVar[Markers] = Markers()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__()
        keywords.setdefault("name", cls.__name__)
        for keyword, value in keywords.items():
            _check_marker(cls.__name__, keyword, value)
        cls.__markers__ = replace(cls.__markers__, **keywords)
        name = cls.__markers__.name
        _defined[name] = None if name in _defined else cls


def _check_marker(owner: str, keyword: str, value: object) -> None:
    if keyword == "name":
        valid = isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable()
        expected = f"printable text of 1 to {MAX_NAME_LENGTH} characters"
    elif keyword == "ttl":
        valid = value is None or (isinstance(value, timedelta) and value > timedelta(0))
        expected = "a positive timedelta"
    elif keyword in Markers.__slots__:
        valid, expected = isinstance(value, bool), "True or False"
    else:
        raise DefinitionError(f"{owner}: {keyword}= is not a marker; there are {', '.join(Markers.__slots__)}")
    if not valid:
        raise DefinitionError(f"{owner}: {keyword}= must be {expected}, not {value!r}")


class Request(Event, Generic[R]):
    """An event that expects a response of type `R`."""


def response_type(request: type[Request[Any]]) -> Any:
    for base in request.__mro__:
        generic = getattr(base, "__pydantic_generic_metadata__", None)
        if generic and generic["origin"] is Request:
            return generic["args"][0]
    return Any


def defined_as(name: str) -> type[Event] | None:
    """This program's event type of that name, which tells an unhandled event from a misspelt one.

    Where several share the name, the plain `Event` stands for them.
    """
    return (_defined[name] or Event) if name in _defined else None


class Initialize(Event):
    pass


class Finalize(Event):
    mode: Literal["Queued", "Immediate"] = "Queued"


class Reset(Event):
    mode: Literal["Full", "KeepSubscriptions", "KeepVersionAndSubscriptions"] = "Full"


class Completion(Event):
    """Triggers default transitions. Only the engine raises it."""


class Startup(Event):
    """An ordinary event, for applications to send. Nothing sends it by itself."""


class TimeEvent(Event, name="stateflows.Timer"):
    """An occurrence of a state's timer. Only the runtime raises it."""

    name: str
    due: datetime


class ExceptionEvent(Event, name="stateflows.Exception"):
    """Follows a failed event. Only the runtime raises it; handlers get the exception itself."""

    type: str
    message: str


class ChildFinalized(Event, name="stateflows.ChildFinalized", forwarding=False, bubbling=False):
    """Tells a state that the behavior which it hosts has ended by itself. Only the runtime raises it."""

    state: str


class Checkpoint(Event, name="stateflows.Checkpoint"):
    """The turn in which a stream stores how far it has come. Only the runtime raises it."""


class Settle(Event, name="stateflows.Settle"):
    """Releases deferred events and tries default transitions. Only a migration or a repair raises it."""


class ActivityCheckpoint(Event):
    pass


class ActivityStreamFailure(Event):
    """Published when streamed work raises. `event_id` and `event_name` are of the event that the work came from."""

    activity: str
    event_id: str
    event_name: str
    node: str
    exceptions: tuple[str, ...]
    """The names of their classes."""


class Unschedule(Event, name="stateflows.Unschedule"):
    id: str


class Listen(Event, name="stateflows.Listen", tracing=False):
    """Has an instance subscribe to these notifications of another or, with `stop`, unsubscribe."""

    publisher: str
    types: Annotated[tuple[_Words, ...], Field(min_length=1)]
    app: str | None = None
    stop: bool = False


class Resume(Event, name="stateflows.Resume"):
    """Runs the event at the head of a paused mailbox again. With `event_id`, only if it is that one."""

    event_id: str | None = None


class Discard(Event, name="stateflows.Discard"):
    """Drops a held event. With `event_id`, only if it is that one."""

    event_id: str | None = None


class Suspend(Event, name="stateflows.Pause"):
    """Keeps an instance's events waiting until a `Resume`."""

    reason: str = ""


class Migrate(Event, name="stateflows.Migrate", deduplicate=False):
    """Moves an instance to another version, by declared migrations."""

    to: PositiveInt


class Repair(Event, name="stateflows.Repair", deduplicate=False):
    """Sets fields of the data, or the active states. With `revision`, only if the instance is still at that one."""

    operator: _Words
    reason: _Words
    data: Any = None
    states: tuple[str, ...] = ()
    revision: NonNegativeInt | None = None


class BehaviorInfoRequest(Event, deduplicate=False, tracing=False):
    pass


class StateMachineInfoRequest(Event, deduplicate=False, tracing=False):
    pass


class ActivityInfoRequest(Event, deduplicate=False, tracing=False):
    pass


class EntityInfoRequest(Event, deduplicate=False, tracing=False):
    pass


class ContextValuesRequest(Event, deduplicate=False, tracing=False):
    pass


class NotificationsRequest(Event, deduplicate=False, tracing=False):
    """Asks for the retained values and, with `since`, the history. No names stand for all."""

    names: tuple[str, ...] = ()
    since: datetime | None = None
    after: NonNegativeInt = 0


class TokensOutputRequest(NotificationsRequest):
    """An activity's output tokens are notifications, so this is the same question."""


_INFO_REQUESTS = (BehaviorInfoRequest, StateMachineInfoRequest, ActivityInfoRequest, EntityInfoRequest)
READS = (*_INFO_REQUESTS, ContextValuesRequest, NotificationsRequest, TokensOutputRequest)
MAILBOX_COMMANDS = (Suspend, Resume, Discard)
RAISED_WITHIN = (Completion, TimeEvent, ExceptionEvent, ChildFinalized, Checkpoint, Settle)
OPERATIONS = (Migrate, Repair)
_COMMANDS = (Initialize, Finalize, Reset, Unschedule, Listen, ActivityCheckpoint, *MAILBOX_COMMANDS, *OPERATIONS)
BUILT_INS: dict[str, type[Event]] = {event.__markers__.name: event for event in (*_COMMANDS, *READS, *RAISED_WITHIN)}


def wire_name(event: type[Event]) -> str:
    return event.__markers__.name
