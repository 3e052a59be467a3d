"""The turns that an operator asks for: `Migrate` and `Repair`.

No validator, interceptor, observer or handler sees them. Whatever goes wrong makes them `Rejected`, which is an answer,
so no policy retries or holds them either.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from stateflows_es.behaviors import embedding, errands, lifecycle
from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.hooks import Hooks
from stateflows_es.behaviors.migrations import Steps
from stateflows_es.behaviors.policy import Policy
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.reading import first_lost
from stateflows_es.behaviors.refitting import Refit, Unmovable
from stateflows_es.behaviors.sending import reach_other_apps
from stateflows_es.behaviors.turn import Turn, begin_turn
from stateflows_es.model import scheduling
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import describe
from stateflows_es.model.events import BUILT_INS, Migrate, Repair
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance, Outcome, problem
from stateflows_es.model.statuses import FINALIZED, INITIALIZED, NOT_INITIALIZED, Status
from stateflows_es.model.times import from_timedelta
from stateflows_es.model.topics import source_in
from stateflows_es.model.values import codec_of, problems_of

_KEEP = "keep_finalized"


class Stage(NamedTuple):
    """One version, as an operation needs it."""

    engine: Engine
    policy: Policy
    refit: Refit


class _Written(msgspec.Struct):
    """A `Repair` whose data is as it was written, so that a `Decimal` keeps its digits."""

    data: msgspec.Raw = msgspec.Raw(b"null")


class Operations:
    def __init__(self, stages: Mapping[int, Stage], steps: Steps, lineage: tuple[str, ...], hooks: Hooks) -> None:
        self._stages = stages
        self._steps = steps
        self._lineage = lineage
        self._hooks = hooks

    def route(self, start: int, end: int) -> list[int] | None:
        """The versions after `start`, by the fewest declared migrations. It ends early where the class does."""
        routes: dict[int, list[int]] = {start: []}
        for version in (reached := [start]):
            for before, after in sorted(self._steps):
                if before == version and after not in routes:
                    routes[after] = [*routes[version], after]
                    reached.append(after)
        if end in routes or end in self._stages:
            return routes.get(end)
        return next((route for version, route in routes.items() if version not in self._stages), None)

    async def run(self, instance: Instance, envelope: Envelope, now: int, port: Port) -> Outcome:
        """For an instance whose version, if it has one, is here."""
        if envelope.is_own or source_in(envelope.arrival.origin.topic) or scheduling.is_asked_for(envelope):
            cause = f"{envelope.type} is for operators: a handler or a source cannot send it, nor can it be scheduled"
            return lifecycle.refuse(instance, Status.INVALID, problem(cause))
        try:
            command = codec_of(BUILT_INS[envelope.type]).from_wire(envelope.data)
        except ValidationError as error:
            return lifecycle.refuse(instance, Status.INVALID, *problems_of(error))
        if isinstance(command, Migrate) and instance.version in (0, command.to):
            return Outcome(Status.NOT_CONSUMED, instance.revision)
        if isinstance(command, Migrate) and (cause := self._obstacle(instance, envelope.key, command.to, port)):
            outcome = lifecycle.refuse(instance, Status.REJECTED, problem(cause))
            outcome.imposed = True  # A replay has neither this worker nor the mailbox.
            return outcome
        turn = begin_turn(instance, envelope, command, now, None, port, self._hooks)
        turn.lineage = self._lineage
        try:
            if isinstance(command, Migrate):
                outcome = await self._migrate(instance, turn, command.to)
            else:
                outcome = await self._repair(instance, turn, command)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            outcome = lifecycle.refuse(instance, Status.REJECTED, problem(describe(error)))
        turn.ended, outcome.tape, outcome.answers = True, turn.tape, turn.answers
        return outcome

    def _obstacle(self, instance: Instance, key: str, target: int, port: Port) -> str:
        """What keeps a migration from being tried, or nothing."""
        if target not in self._stages:
            return "" if self._lineage else f"this worker has no version {target}"
        old, new = self._stages[instance.version].engine, self._stages[target].engine
        if (lost := first_lost(port.overtaken(key), old, new, self._hooks)) is None:
            return ""
        return (
            f"version {target} would not take a {lost.type} that waits in the instance's mailbox; add an upcaster, or "
            f"let it run on version {instance.version} first"
        )

    async def _migrate(self, instance: Instance, turn: Turn, target: int) -> Outcome:
        version = instance.version
        if (route := self.route(version, target)) is None:
            raise Unmovable(f"no declared migration leads from version {version} to version {target}")
        for following in route:
            if (stage := self._stages.get(following)) is None:
                return self._retire(instance, turn.envelope.key, following)
            if turn.lifecycle is not NOT_INITIALIZED:
                turn.data_codec = stage.engine.data_codec
                await stage.refit.migrate(turn, self._stages[version].refit, self._steps[version, following])
                turn.stored_data, turn.data = turn.store_data(), None
                turn.state_data, turn.opened_state_data = turn.store_state_data(), {}
            version = following
        return await self._conclude(instance, turn, version)

    def _retire(self, instance: Instance, key: str, version: int) -> Outcome:
        """For an embedded behavior or a related entity that its root's next version does without."""
        if instance.lifecycle is not INITIALIZED:
            return lifecycle.delete(self._stages[instance.version].engine, key, instance)
        advice = "it can go once it has ended" if embedding.is_embedded(key, self._lineage) else "reset it to drop it"
        raise Unmovable(f"version {version} of {self._lineage[-1]} has no {class_of(key)}; {advice}")

    async def _repair(self, instance: Instance, turn: Turn, repair: Repair) -> Outcome:
        if repair.revision not in (None, instance.revision):
            raise Unmovable(f"the instance has moved on, from revision {repair.revision} to {instance.revision}")
        if instance.lifecycle is NOT_INITIALIZED:
            raise Unmovable("the instance is not initialized, so there is nothing to repair")
        fields = bytes(msgspec.json.decode(turn.envelope.data, type=_Written).data)
        if fields == b"null" and not repair.states:
            raise Unmovable("a repair needs data or states")
        stage, entry = self._stages[instance.version], errands.own_entry(turn)
        turn.data_codec = stage.engine.data_codec
        await stage.refit.repair(turn, None if fields == b"null" else fields, repair.states)
        if turn.lifecycle is not instance.lifecycle and embedding.is_embedded(turn.envelope.key, self._lineage):
            if turn.lifecycle is INITIALIZED:
                raise Unmovable(f"only its host, {self._lineage[0]}, starts an embedded behavior")
            if entry is not None and entry.reports:
                errands.report_end(turn, entry)
            turn.entries = ()
        return await self._conclude(instance, turn, instance.version)

    async def _conclude(self, instance: Instance, turn: Turn, version: int) -> Outcome:
        engine, policy, _ = self._stages[version]
        await reach_other_apps(turn)
        # Only a change of lifecycle has the pipeline tidy up, as after any finalization.
        turn.moved = turn.lifecycle is not instance.lifecycle
        if turn.lifecycle is not FINALIZED or policy.keep_finalized is None:
            turn.timers = tuple(timer for timer in turn.timers if (timer.state, timer.name) != ("", _KEEP))
        elif not (turn.moved or turn.timers):
            turn.arm("", _KEEP, turn.clock() + from_timedelta(policy.keep_finalized))
        outcome = lifecycle.conclude(engine, policy, replace(instance, version=version), turn, Status.CONSUMED, True)
        assert outcome.instance is not None
        if not turn.moved and (version, turn.states) != (instance.version, instance.states):
            outcome.info = engine.announce(turn.envelope.key, outcome.instance)
            if outcome.info is not None and (name := engine.customs.second_info):
                outcome.publications = [*outcome.publications, replace(outcome.info, type=name)]
        return outcome
