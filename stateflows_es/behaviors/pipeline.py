"""The steps that every event takes, whatever the kind of behavior.

In order: expiry, duplicate check, validation, initialization, handling. The caller commits the outcome.
"""

import traceback
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model import envelope as flags
from stateflows_es.model import events
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.events import BUILT_INS, Event, Markers, Request, defined_as
from stateflows_es.model.outcome import Instance, Outcome, Problem, Receipt, problem
from stateflows_es.model.statuses import LEAVES_RECEIPT, Lifecycle, Status
from stateflows_es.model.times import LATEST, to_text
from stateflows_es.model.values import codec_of, problems_of

_READS = (events.StateMachineInfoRequest, events.BehaviorInfoRequest, events.ContextValuesRequest)
_IGNORE_FORCED_RESET = (*_READS, events.Reset)


class _Unfit(Exception):
    """Its arguments are a status and the problems that explain it."""


class Pipeline:
    """Runs events for all versions of one class of behavior."""

    def __init__(self, engines: Mapping[int, Engine]) -> None:
        self.engines = engines
        self.newest = engines[max(engines)]

    async def run(
        self, instance: Instance, envelope: Envelope, now: int, receipt: Receipt | None, receipt_ms: int
    ) -> Outcome:
        """Never raises for anything that an event or a handler does. Yields only for `async` handlers."""
        pinned = instance.version and not (envelope.flags and _starts_afresh(envelope))
        engine = self.engines.get(instance.version) if pinned else self.newest
        if engine is None:
            return refuse(
                instance,
                Status.UNDELIVERED,
                problem(f"the instance is on version {instance.version}, which this worker does not have"),
            )
        event_type = engine.event_types.get(envelope.type) or BUILT_INS.get(envelope.type) or defined_as(envelope.type)
        markers = (event_type or Event).__markers__

        ttl_ms = envelope.ttl_ms if markers.ttl is None else markers.ttl_ms
        if ttl_ms and envelope.time + ttl_ms <= now:
            expired = problem(f"the event expired at {to_text(envelope.time + ttl_ms)}")
            return refuse(instance, Status.INVALID, expired)

        deduplicated = envelope.id is not None and markers.deduplicate and flags.NO_DEDUPLICATION not in envelope.flags
        if deduplicated and receipt is not None and min(now, envelope.arrival.timestamp) < receipt.expires:
            return Outcome(
                Status.DUPLICATED, receipt.revision, response=receipt.response, original_status=receipt.status
            )

        try:
            event = _validate(envelope, event_type)
            outcome = await _take_turn(engine, instance, envelope, event, markers, now, deduplicated)
        except _Unfit as unfit:
            outcome = refuse(instance, *unfit.args)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # sys.exit() or a stray cancellation must not end the worker
            outcome = _fail(instance, error)

        outcome.version = engine.version
        if deduplicated and outcome.status in LEAVES_RECEIPT:
            # A short ttl does not shorten the period: a sender's retry has a new time, and has not expired.
            expires = max(min(envelope.time + ttl_ms, LATEST) if ttl_ms else 0, now + receipt_ms)
            outcome.receipt = Receipt(expires, outcome.status, outcome.revision, outcome.response)
        return outcome


def refuse(instance: Instance, status: Status, *errors: Problem) -> Outcome:
    """A turn that is counted and journaled, and changes nothing else."""
    revision = instance.revision + 1
    return Outcome(status, revision, replace(instance, revision=revision), instance.version, errors=errors)


def _starts_afresh(envelope: Envelope) -> bool:
    return flags.FORCED_RESET in envelope.flags and BUILT_INS.get(envelope.type) not in _IGNORE_FORCED_RESET


def _fail(instance: Instance, error: BaseException) -> Outcome:
    if isinstance(error, StateflowsError):
        message = str(error)
    else:
        message = "".join(traceback.format_exception_only(error)).strip()
    outcome = refuse(instance, Status.FAILED, problem(message))
    outcome.traceback = "".join(traceback.format_tb(error.__traceback__, limit=-8))
    return outcome


def _validate(envelope: Envelope, event_type: type[Event] | None) -> Event:
    if event_type is None:
        raise _Unfit(Status.UNDELIVERED, problem(f"unknown event type {envelope.type!r}"))
    if event_type is events.Completion:
        raise _Unfit(Status.REJECTED, problem("Completion is raised by the engine and cannot be sent"))
    if envelope.flags:
        if flags.JOIN_TRANSACTION in envelope.flags:
            raise _Unfit(Status.REJECTED, problem("JoinTransaction: the sender has no transaction to join"))
        if flags.STREAM in envelope.flags:
            raise _Unfit(Status.REJECTED, problem("Stream: only activities take stream input"))
    try:
        event: Event = codec_of(event_type).from_wire(envelope.data)
    except ValidationError as error:
        raise _Unfit(Status.INVALID, *problems_of(error)) from None
    return event


async def _take_turn(
    engine: Engine,
    stored: Instance,
    envelope: Envelope,
    event: Event,
    markers: Markers,
    now: int,
    deduplicated: bool,
) -> Outcome:
    event_type = type(event)
    if event_type in _READS:
        return Outcome(Status.CONSUMED, stored.revision, response=_read(engine, envelope.key, stored, event))
    if event_type is events.Reset:
        return _reset(engine, envelope.key, stored, event)

    instance = Instance(stored.revision) if flags.FORCED_RESET in envelope.flags else stored
    turn = Turn(instance, envelope, event, now, engine.data_codec)
    try:
        if instance.lifecycle is Lifecycle.NOT_INITIALIZED:
            if event_type is events.Finalize:
                return refuse(stored, Status.REJECTED, problem("the instance is not initialized"))
            implicit = markers.implicit_initialization and flags.NO_IMPLICIT_INITIALIZATION not in envelope.flags
            status = await engine.initialize(turn, implicit)
            if turn.lifecycle is Lifecycle.NOT_INITIALIZED and status is not None:
                return refuse(stored, status, problem(f"{envelope.type} did not initialize the instance"))
            status = status or await engine.handle(turn)
        elif event_type is events.Initialize:
            already = problem(f"the instance is already {instance.lifecycle.lower()}")
            return refuse(stored, Status.NOT_INITIALIZED, already)
        elif instance.lifecycle is Lifecycle.FINALIZED:
            status = Status.NOT_CONSUMED
        elif event_type is events.Finalize:
            await engine.finalize(turn)
            status = Status.CONSUMED
        else:
            status = await engine.handle(turn)
    finally:
        turn.ended = True

    data, state_data = turn.store_data(), turn.store_state_data()
    unchanged = not turn.moved and data == stored.data and state_data == stored.state_data
    if unchanged and not turn.publications and not deduplicated and isinstance(event, Request):
        return Outcome(status, stored.revision, response=turn.response)
    after = Instance(stored.revision + 1, turn.lifecycle, engine.version, turn.states, data, state_data)
    info = engine.announce(envelope.key, after) if turn.moved else None
    return Outcome(
        status,
        after.revision,
        after,
        engine.version,
        turn.transitions,
        turn.publications,
        info,
        turn.response,
    )


def _read(engine: Engine, key: str, instance: Instance, request: Event) -> bytes:
    if not isinstance(request, events.ContextValuesRequest):
        return engine.describe(key, instance)
    state_data = {name: msgspec.Raw(data) for name, data in instance.state_data.items()}
    return msgspec.json.encode({"data": msgspec.Raw(instance.data), "state_data": state_data})


def _reset(engine: Engine, key: str, instance: Instance, reset: Event) -> Outcome:
    assert isinstance(reset, events.Reset)
    if instance.lifecycle is Lifecycle.NOT_INITIALIZED:
        return refuse(instance, Status.REJECTED, problem("the instance is not initialized"))
    version = instance.version if reset.mode == "KeepVersionAndSubscriptions" else 0
    blank = Instance(instance.revision + 1, version=version)
    return Outcome(Status.CONSUMED, blank.revision, blank, info=engine.announce(key, blank))
