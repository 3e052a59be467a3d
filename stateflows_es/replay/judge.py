"""Has a recorded turn or checkpoint run again, and says how it came out differently."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from stateflows_es.app import App
from stateflows_es.behaviors.services import Services
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import to_datetime
from stateflows_es.replay.comparison import compare_questions, compare_results, compare_states
from stateflows_es.replay.differences import Change, Difference
from stateflows_es.replay.lines import as_text, read_json
from stateflows_es.replay.recorded import Recorded, instance_in
from stateflows_es.replay.rerun.stretches import Covered, run_stretch
from stateflows_es.replay.rerun.turns import Turns
from stateflows_es.runtime import timers
from stateflows_es.wire.stored import decode_scheduled, encode_instance

MIGRATE = "stateflows.Migrate"

_MOST_CHANGES = 20


@dataclass(frozen=True)
class Code:
    """What to replay with."""

    app: App
    services: Services = field(default_factory=Services)
    newest: bool = False
    """Every turn runs on the newest version, whichever it had."""
    stranded: Set[tuple[str, int]] = frozenset()
    """The versions that the app lacks although they are in use. Their turns run on the newest too, if there is one."""
    patience: float = 60


class Verdict(NamedTuple):
    outcome: Outcome
    stored: bytes | None
    changes: list[Change]


class Judge:
    """`stored` gives an instance's record of a name, for the schedules as the turn is to find them."""

    def __init__(self, code: Code, stored: Callable[[str, str], bytes | None]) -> None:
        self._code = code
        self._stored = stored
        self._pipelines = code.app._pipelines
        self._gone: dict[tuple[str, int], bool] = {}
        self.turns = Turns(code.app, code.services, self._find_schedule, code.patience, newest=code.newest)

    def lacks_code(self, recorded: Recorded) -> bool:
        """Whether it is of a version that has been removed, or a migration to one that the replay is on already."""
        class_key, fields = class_of(recorded.key), recorded.fields
        if fields["type"] == MIGRATE and recorded.before is not None:
            pipeline = self._pipelines.get(class_key)
            if self._code.newest or not pipeline or instance_in(recorded.before).version not in pipeline.engines:
                return True
        if (gone := self._gone.get(version := (class_key, fields["version"]))) is None:
            gone = self._gone[version] = self._is_gone(*version)
        return gone

    async def turn(self, recorded: Recorded, instance: Instance, before: bytes | None) -> Verdict:
        """`before` is how `instance` is stored."""
        fields, port = recorded.fields, self.turns.port
        outcome = await self.turns.run(recorded, instance)
        changes = list(compare_results(fields, outcome, recorded.schedules, port))
        if fields["answers"] or outcome.answers or port.misused:
            changes[:0] = compare_questions(fields["answers"], outcome.answers, port)
        return self._with_state(recorded, outcome, instance, before, changes)

    async def checkpoint(
        self, covered: Covered, instance: Instance, before: bytes | None
    ) -> tuple[list[Outcome | None], Verdict]:
        port, last = self.turns.port, covered.last
        of_events, whole = await run_stretch(self.turns, covered, instance)
        recorded = [answer for record in covered.records for answer in record.fields["answers"]]
        replayed = [answer for outcome in (*of_events, whole) if outcome for answer in outcome.answers]
        changes = list(compare_questions(recorded, replayed, port))
        for record, outcome in zip(covered.events, of_events, strict=True):
            result = outcome or Outcome(Status.NOT_CONSUMED, 0)
            changes += compare_results(record.fields, result, record.schedules, port)
        parts = [record.fields for record in covered.records if record.is_checkpoint]
        output = {name: [item for part in parts for item in part[name]] for name in ("published", "sent")}
        changes += compare_results(last.fields | output, whole, last.schedules, port)
        return of_events, self._with_state(last, whole, instance, before, changes)

    def differences_of(self, key: str, recorded: Instance, replayed: Instance, version: int = 0) -> list[Change]:
        pipeline = self._pipelines.get(class_key := class_of(key))
        engine = pipeline.engines.get(version or recorded.version) if pipeline else None
        return list(islice(compare_states(recorded, replayed, engine, class_key.partition("/")[0]), _MOST_CHANGES))

    def lost_migration(self, migration: Recorded) -> list[Change]:
        """What it changed, which an instance that is on the newest version from its start goes without."""
        return self.differences_of(migration.key, instance_in(migration.after), instance_in(migration.before))

    def _with_state(
        self, recorded: Recorded, outcome: Outcome, instance: Instance, stored: bytes | None, changes: list[Change]
    ) -> Verdict:
        if outcome.instance is not None:
            is_kept = not (outcome.deletes or outcome.stateless)
            instance, stored = (outcome.instance, encode_instance(outcome.instance)) if is_kept else (Instance(), None)
        if stored != recorded.after:
            changes += self.differences_of(recorded.key, instance_in(recorded.after), instance, outcome.version)
        return Verdict(outcome, stored, changes)

    def _is_gone(self, class_key: str, version: int) -> bool:
        pipeline = self._pipelines.get(class_key)
        if (class_key, version) in self._code.stranded:
            return False
        if pipeline is None:
            return True
        # Nothing is ever on a stateless action's version, so its next event would run on the newest.
        return not (self._code.newest or version in pipeline.engines or pipeline.policy(version).stateless)

    def _find_schedule(self, key: str, schedule_id: str) -> Scheduled | None:
        value = self._stored(key, schedule_name(key, schedule_id))
        return None if value is None else decode_scheduled(value)


def schedule_name(key: str, schedule_id: str) -> str:
    return f"{timers.TABLE}{key}/{schedule_id}"


def difference_of(recorded: Recorded, changes: list[Change]) -> Difference:
    fields = recorded.fields
    what = fields["revision"], to_datetime(fields["time"]), fields["type"], as_text(read_json(fields["data"]))
    return Difference(recorded.key, *what, tuple(changes[:_MOST_CHANGES]))
