"""What an event does in each stage of an instance's life, and the outcome that its turn comes to."""

from collections.abc import Iterable
from functools import cache

import msgspec
from msgspec.structs import replace

from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.policy import Policy
from stateflows_es.behaviors.publishing import answer_query, listen
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model import events
from stateflows_es.model.envelope import NO_IMPLICIT_INITIALIZATION, Envelope
from stateflows_es.model.errors import UsageError, describe
from stateflows_es.model.events import Event, Request, wire_name
from stateflows_es.model.outcome import Deferred, Instance, Outcome, Problem, problem
from stateflows_es.model.statuses import FINALIZED, INITIALIZED, NOT_INITIALIZED, ROLLS_BACK, Status
from stateflows_es.model.times import from_timedelta

NEVER_INITIALIZE = frozenset(
    {*events.READS, events.Reset, events.Unschedule, events.Listen, *events.MAILBOX_COMMANDS, events.ActivityCheckpoint}
)
FAILED_STEPS = "_stateflows_steps"
_NOT_STARTED = "the instance is not initialized"
CANCELLED_EVENT = "an immediate Finalize came while it ran; its changes stand"
_CANCELLED_WORK = "the activity is finalized, and the work that it was doing is cancelled"


async def handle(engine: Engine, stored: Instance, turn: Turn) -> Status:
    event_type = type(turn.trigger)
    if event_type in NEVER_INITIALIZE:
        return _obey(engine, stored, turn)
    if turn.lifecycle is NOT_INITIALIZED:
        if event_type is events.Finalize:
            return _turn_away(turn, _answer_to_early_finalize(engine, turn), _NOT_STARTED)
        if event_type is events.ExceptionEvent and event_type not in engine.customs.ordinary:
            return _turn_away(turn, Status.REJECTED, _NOT_STARTED)
        implicit = event_type.__markers__.implicit_initialization
        status = await engine.initialize(turn, implicit and NO_IMPLICIT_INITIALIZATION not in turn.envelope.flags)
        if turn.lifecycle is NOT_INITIALIZED:
            return _turn_away(turn, status, turn.refusal or f"{turn.envelope.type} did not initialize the instance")
    elif event_type is events.Initialize and event_type not in engine.customs.ordinary:
        return _turn_away(turn, Status.NOT_INITIALIZED, f"the instance is already {turn.lifecycle.lower()}")
    elif turn.lifecycle is FINALIZED:
        if event_type is not events.Finalize:
            return Status.NOT_CONSUMED
        turn.is_interrupted = turn.port.has_interrupted(turn.envelope)
        return Status.CANCELLED if turn.is_interrupted else engine.customs.late_finalize
    elif event_type is events.Finalize and event_type not in engine.customs.ordinary:
        await engine.finalize(turn)
        return Status.CONSUMED
    else:
        status = await engine.handle(turn)
    return await heed_interruption(engine, turn, status) if turn.is_interrupted else status


async def heed_interruption(engine: Engine, turn: Turn, status: Status) -> Status:
    if turn.lifecycle is INITIALIZED and engine.customs.ends_when_interrupted:
        await engine.finalize(turn)
        return Status.CANCELLED
    return status


def conclude(
    engine: Engine, policy: Policy, stored: Instance, turn: Turn, status: Status, always_journal: bool
) -> Outcome:
    if status in ROLLS_BACK:
        return refuse(stored, status, problem(turn.refusal), *turn.problems)
    event, version = turn.trigger, engine.version
    if turn.lifecycle is not INITIALIZED:
        version = _leave_the_chart(engine, policy, stored, turn)

    revision = stored.revision + 1
    data = turn.store_data()
    state_data = turn.store_state_data() if turn.opened_state_data else turn.state_data
    after = Instance(
        revision,
        turn.lifecycle,
        version,
        turn.states,
        data,
        state_data,
        turn.history,
        turn.deferred,
        turn.timers,
        turn.entries,
    )
    has_effects = turn.moved or turn.publications or turn.sends or turn.schedules or turn.answers or turn.dropped
    is_kept = has_effects or always_journal or turn.admits or turn.has_fired
    if not is_kept and _may_be_read(type(event)) and _same(stored, after):
        return Outcome(status, stored.revision, response=turn.response)
    info = engine.announce(turn.envelope.key, after) if turn.moved else None
    if info is not None and (name := engine.customs.second_info):
        turn.publications.append(replace(info, type=name))
    outcome = Outcome(status, revision, after, version, turn.transitions, turn.publications, info, turn.response)
    if turn.sends or turn.schedules or turn.dropped:
        outcome.sends, outcome.schedules, outcome.dropped = turn.sends, turn.schedules, turn.dropped
    if turn.admits:
        outcome.admits = True
    if turn.is_interrupted and status is Status.CANCELLED:
        outcome.errors = [problem(_CANCELLED_WORK if type(event) is events.Finalize else CANCELLED_EVENT)]
    return outcome


def refuse(instance: Instance, status: Status, *errors: Problem) -> Outcome:
    """A turn that is counted and journaled, and changes nothing else."""
    revision = instance.revision + 1
    return Outcome(status, revision, replace(instance, revision=revision), instance.version, errors=errors)


def fail(instance: Instance, error: BaseException) -> Outcome:
    outcome = refuse(instance, Status.FAILED, problem(describe(error)))
    outcome.error = error
    return outcome


def fail_turn(instance: Instance, turn: Turn | None, error: BaseException) -> Outcome:
    vars(error)[FAILED_STEPS] = turn.failed_steps if turn else ()
    return fail(instance, error)


def ends_keeping(instance: Instance, envelope: Envelope) -> bool:
    """A finalized instance has no timer but that of `keep_finalized`."""
    return instance.lifecycle is FINALIZED and envelope.type == wire_name(events.TimeEvent)


def delete(engine: Engine, key: str, instance: Instance) -> Outcome:
    blank = Instance(instance.revision + 1)
    info = engine.announce(key, blank)
    return Outcome(Status.CONSUMED, blank.revision, blank, instance.version, info=info, deletes=True)


def drop_deferred(turn: Turn, queue: Iterable[Deferred], fate: str) -> None:
    for deferred in queue:
        turn.drop(deferred, Status.NOT_CONSUMED, f"it was still deferred when the instance was {fate}")


@cache
def _may_be_read(event_type: type[Event]) -> bool:
    return issubclass(event_type, Request) or event_type in NEVER_INITIALIZE


def _same(stored: Instance, after: Instance) -> bool:
    return replace(after, revision=stored.revision) == stored


def _turn_away(turn: Turn, status: Status, reason: str) -> Status:
    turn.refusal = reason
    return status


def _answer_to_early_finalize(engine: Engine, turn: Turn) -> Status:
    """Where it is an ordinary event it is answered like one, although it never initializes."""
    if events.Finalize not in engine.customs.ordinary:
        return engine.customs.early_finalize
    return Status.NOT_INITIALIZED if NO_IMPLICIT_INITIALIZATION in turn.envelope.flags else Status.NOT_CONSUMED


def _obey(engine: Engine, stored: Instance, turn: Turn) -> Status:
    command, key = turn.trigger, turn.envelope.key
    if isinstance(command, events.Reset):
        if turn.lifecycle is NOT_INITIALIZED:
            return _turn_away(turn, engine.customs.early_reset, _NOT_STARTED)
        _reset(turn)
    elif isinstance(command, events.Unschedule):
        if turn.port.scheduled(key, command.id) is None:
            return Status.NOT_CONSUMED
        turn.schedules[command.id] = None
    elif isinstance(command, events.Listen):
        if turn.lifecycle is NOT_INITIALIZED:
            return _turn_away(turn, Status.REJECTED, _NOT_STARTED)
        try:
            listen(turn, command)
        except UsageError as error:  # A failure could hold the instance.
            return _turn_away(turn, Status.REJECTED, str(error))
    elif isinstance(command, events.ContextValuesRequest):
        of_states = stored.state_data if engine.state_names else {}  # An entity's is its own bookkeeping.
        state_data = {name: msgspec.Raw(data) for name, data in of_states.items()}
        turn.response = msgspec.json.encode({"data": msgspec.Raw(stored.data), "state_data": state_data})
    elif isinstance(command, events.NotificationsRequest):
        turn.response = answer_query(turn, command.names, command.since, command.after)
    elif isinstance(command, events.ActivityCheckpoint):
        # The runtime has brought any stream to its barrier, and all else is stored already.
        if not engine.customs.streams:
            return _turn_away(turn, Status.REJECTED, "only activities take checkpoints")
    elif isinstance(command, events.MAILBOX_COMMANDS):
        return Status.NOT_CONSUMED  # The runtime takes those that find a paused mailbox.
    else:
        turn.response = engine.describe(key, stored)
        if held := turn.port.held(key):
            turn.response = msgspec.json.encode(msgspec.json.decode(turn.response) | {"held": held})
    return Status.CONSUMED


def _reset(turn: Turn) -> None:
    drop_deferred(turn, turn.deferred, "reset")
    turn.lifecycle, turn.moved = NOT_INITIALIZED, True
    turn.data, turn.stored_data = None, Instance().data
    turn.state_data, turn.opened_state_data, turn.history = {}, {}, {}
    turn.states = turn.deferred = turn.timers = ()


def _leave_the_chart(engine: Engine, policy: Policy, stored: Instance, turn: Turn) -> int:
    """Tidies up after a finalization, and returns the version that the instance is pinned to."""
    if turn.lifecycle is NOT_INITIALIZED:
        event = turn.trigger
        is_reset = isinstance(event, events.Reset) and turn.moved and event.mode != "KeepVersionAndSubscriptions"
        return 0 if is_reset else stored.version
    if turn.moved:
        drop_deferred(turn, turn.deferred, "finalized")
        turn.deferred = turn.timers = ()
        if policy.reset_on_finalize:
            _reset(turn)
            return 0
        if policy.keep_finalized is not None:
            turn.arm("", "keep_finalized", turn.clock() + from_timedelta(policy.keep_finalized))
    return engine.version
