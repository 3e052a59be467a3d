"""The pipeline without the steps that cannot apply, for an event that has a type and data and nothing else.

Which steps those are depends only on the definition and the event's type, so it is settled once.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from stateflows_es.behaviors import lifecycle
from stateflows_es.behaviors.pipeline import Definition, Pipeline
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.reading import unfit_for
from stateflows_es.behaviors.sending import reach_other_apps
from stateflows_es.behaviors.turn import begin_turn
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import BUILT_INS, Event, Request
from stateflows_es.model.outcome import Instance, Outcome, SimpleOutcome
from stateflows_es.model.statuses import INITIALIZED, Status
from stateflows_es.model.values import codec_of

_CONSUMED = Status.CONSUMED
_NONE: Mapping[str, Any] = {}


class Shortcut:
    def __init__(self, pipeline: Pipeline, definition: Definition, event_type: type[Event]) -> None:
        self.pipeline = pipeline
        self._engine, self._policy = definition.engine, definition.policy
        self._read = codec_of(event_type).reader
        # A request that changes nothing is a read.
        self._may_be_simple = not (issubclass(event_type, Request) or definition.engine.customs.second_info)

    async def run(self, instance: Instance, envelope: Envelope, now: int, port: Port) -> Outcome:
        """Gives what `Pipeline.run` would."""
        engine, turn = self._engine, None
        try:
            event = self._read(envelope.data)
            turn = begin_turn(instance, envelope, event, now, engine.data_codec, port, self.pipeline.app_hooks)
            if instance.lifecycle is INITIALIZED:
                status = await engine.handle(turn)
                if turn.is_interrupted:
                    status = await lifecycle.heed_interruption(engine, turn, status)
            else:
                status = await lifecycle.handle(engine, instance, turn)
            if status is _CONSUMED and turn.lifecycle is INITIALIZED and self._may_be_simple and not (
                turn.sends or turn.schedules or turn.dropped or turn.answers or turn.tape or turn.response
                or turn.timers or instance.timers or turn.deferred or turn.entries
                or turn.history or turn.state_data or turn.opened_state_data
            ):  # fmt: skip
                revision, version = instance.revision + 1, engine.version
                after = Instance(revision, INITIALIZED, version, turn.states, turn.store_data(), _NONE, _NONE)
                info = engine.announce(envelope.key, after) if turn.moved else None
                turn.ended = True
                return SimpleOutcome(status, revision, after, version, turn.transitions, turn.publications, info)
            if turn.sends:
                await reach_other_apps(turn)
            outcome = lifecycle.conclude(engine, self._policy, instance, turn, status, False)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            if turn is None and isinstance(raised, ValidationError):
                outcome = lifecycle.refuse(instance, *unfit_for(raised, envelope).args)
            else:
                outcome = lifecycle.fail_turn(instance, turn, raised)
        if turn is not None:
            turn.ended, outcome.tape = True, turn.tape
            if turn.answers:
                outcome.answers = turn.answers
        outcome.version = engine.version
        return outcome


def find_shortcut(pipeline: Pipeline, version: int, type_name: str) -> Shortcut | None:
    """It does not serve an instance that has `entries`, nor a port that has a tracer or a stretch."""
    definition, app_hooks = pipeline.definitions.get(version), pipeline.app_hooks
    if definition is None or type_name in BUILT_INS or type_name in app_hooks.upcasters.by_name:
        return None
    engine, policy, hooks, lineage = definition
    has_hooks = app_hooks.validators or any(each.interceptors or each.observers for each in (app_hooks, hooks))
    event_type = engine.event_types.get(type_name)
    if event_type is None or event_type.__markers__.ttl or has_hooks or lineage:
        return None
    return None if policy.stateless or engine.customs.streams else Shortcut(pipeline, definition, event_type)
