"""Makes the event that a version's handlers get of a record's type and data."""

from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from stateflows_es.behaviors import upcasting
from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.hooks import Hooks
from stateflows_es.model import envelope as flags
from stateflows_es.model import events
from stateflows_es.model.envelope import AVRO_FRAMES, Envelope, is_avro
from stateflows_es.model.events import BUILT_INS, Event, defined_as
from stateflows_es.model.outcome import problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.tokens import TokensInput
from stateflows_es.model.values import codec_of, problems_of


class Unfit(Exception):
    """Its arguments are a status and the problems that explain it."""


def type_of(envelope: Envelope, engine: Engine, chains: Sequence[upcasting.Chain] = ()) -> type[Event] | None:
    if chains:
        return engine.event_types.get(envelope.type) or chains[0][-1].new
    return engine.event_types.get(envelope.type) or BUILT_INS.get(envelope.type) or defined_as(envelope.type)


def read_event(
    envelope: Envelope,
    event_type: type[Event] | None,
    is_own: bool,
    engine: Engine,
    chains: Sequence[upcasting.Chain] = (),
) -> Event:
    if event_type is None:
        raise Unfit(Status.UNDELIVERED, problem(f"unknown event type {envelope.type!r}"))
    if event_type in events.RAISED_WITHIN and not is_own:
        raise Unfit(Status.REJECTED, problem(f"{envelope.type} is raised by the engine and cannot be sent"))
    if envelope.flags:
        if flags.JOIN_TRANSACTION in envelope.flags:
            cause = "JoinTransaction: the sender has no transaction to join; a handler's ctx.call(..., join=True) has"
            raise Unfit(Status.REJECTED, problem(cause))
        if flags.STREAM in envelope.flags and not engine.customs.streams:
            raise Unfit(Status.REJECTED, problem("Stream: only activities take stream input"))
        if flags.STREAM in envelope.flags and event_type is not TokensInput:
            raise Unfit(Status.REJECTED, problem(f"Stream: a stream takes TokensInput, not {envelope.type}"))
    try:
        if chains:
            return upcasting.read(envelope.data, engine.event_types.get(envelope.type), chains)
        event: Event = codec_of(event_type).reader(envelope.data)
    except ValidationError as error:
        raise unfit_for(error, envelope) from None
    return event


def unfit_for(error: ValidationError, envelope: Envelope) -> Unfit:
    if is_avro(envelope.attributes):
        cause = f"this worker lacks the Avro schema of its data, which may be that of a later {envelope.type}"
        return Unfit(Status.UNDELIVERED, problem(cause))
    if envelope.data.startswith(AVRO_FRAMES):
        cause = "the data is not JSON. If it is Avro, add the header content-type: application/avro"
        return Unfit(Status.INVALID, problem(cause))
    return Unfit(Status.INVALID, *problems_of(error))


def failed_event(envelope: Envelope, engine: Engine, app_hooks: Hooks) -> Event:
    chains = app_hooks.upcasters.chains(envelope.type, engine.event_types)
    try:
        return read_event(envelope, type_of(envelope, engine, chains), envelope.is_own, engine, chains)
    except Exception:  # the event's own model is what failed
        return Event()


def first_lost(waiting: Iterable[Envelope], old: Engine, new: Engine, app_hooks: Hooks) -> Envelope | None:
    """One that the old version would take, and the new one would not."""
    theirs = (envelope for envelope in waiting if envelope.type not in BUILT_INS)
    return next((each for each in theirs if _takes(old, each, app_hooks) and not _takes(new, each, app_hooks)), None)


def _takes(engine: Engine, envelope: Envelope, app_hooks: Hooks) -> bool:
    chains = app_hooks.upcasters.chains(envelope.type, engine.event_types)
    event_type = type_of(envelope, engine, chains)
    if event_type is None or not issubclass(event_type, tuple(engine.event_types.values())):
        return False
    try:
        read_event(envelope, event_type, envelope.is_own, engine, chains)
    except Exception:
        return is_avro(envelope.attributes)  # Its data is not read until it runs.
    return True
