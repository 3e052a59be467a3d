"""Writes one partition's history anew. An instance goes on from its replayed state, however that has come to differ.

A turn that comes out the same is copied. An event that failed or was refused stays so: its sender has been told, and
may have sent it again.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from stateflows_es.behaviors.lifecycle import refuse
from stateflows_es.model.envelope import OWN_TOPIC, Origin
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.model.statuses import Status
from stateflows_es.model.tape import Cue, Tape
from stateflows_es.model.topics import Topic
from stateflows_es.replay.differences import Change
from stateflows_es.replay.following import Release
from stateflows_es.replay.judge import MIGRATE, Code, Judge, schedule_name
from stateflows_es.replay.owners import Owners
from stateflows_es.replay.rebuilding import consent
from stateflows_es.replay.rebuilding.consent import Consent
from stateflows_es.replay.rebuilding.target import Target
from stateflows_es.replay.recorded import Amendment, Decoded, Recorded, Schedules, instance_in
from stateflows_es.replay.rerun.stretches import Covered, Streams
from stateflows_es.runtime import instances
from stateflows_es.runtime.timers import timer_occurrence
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.journal import RELEASE, TURN, encode_turn, with_changes
from stateflows_es.wire.stored import encode_instance, encode_scheduled

T = TypeVar("T")

Entries = Iterable[Recorded | Amendment | Release]


class Rewriter:
    def __init__(self, code: Code, target: Target, owners: Owners, given: Consent, *, as_recorded: bool) -> None:
        self._code = code
        self._target = target
        self._owners = owners
        self._consent = given
        self._as_recorded = as_recorded
        self._judge = Judge(code, lambda key, name: target.get(target.home_of(key), name))
        self._streams = Streams()
        self._decoded = Decoded()
        self.turns = 0

    @property
    def is_between_checkpoints(self) -> bool:
        return not self._streams.gathered

    def catch_up(self, entries: Entries) -> None:
        """For what an earlier run has written."""
        for entry in entries:
            self._note_owners(entry)
            if isinstance(entry, Recorded) and not self._as_recorded:
                self._judge.turns.pass_over(entry)
                (self._streams.gather if entry.is_streamed else self._streams.note)(entry)

    async def rewrite(self, entries: Entries) -> None:
        """It must run on a `RestingLoop`."""
        for entry in entries:
            self._note_owners(entry)
            if isinstance(entry, Amendment):
                self._amend(entry)
            elif isinstance(entry, Release):
                place = Topic.JOURNAL, self._target.home_of(entry.fields["key"])
                self._target.emit(place, (None, RELEASE.encode(entry.fields | {"changes": []}), ()))
            elif not entry.is_whole:
                turn = f"revision {entry.fields['revision']} of {entry.key}"
                raise StateflowsError(f"the journal is damaged: {turn} does not follow from the one before it")
            elif self._as_recorded:
                self._copy(entry, self._target.home_of(entry.key))
            elif not entry.is_streamed:
                await self._turn(entry)
                self._streams.note(entry)
            elif covered := self._streams.gather(entry):
                await self._checkpoint(covered)

    def _note_owners(self, entry: Recorded | Amendment | Release) -> None:
        if not isinstance(entry, Amendment):
            self._owners.note(entry.fields["key"] if isinstance(entry, Release) else entry.key, entry.fields)

    async def _turn(self, recorded: Recorded) -> None:
        key, judge, home = recorded.key, self._judge, self._target.home_of(recorded.key)
        if (before := self._target.get(home, instances.TABLE + key)) != recorded.before:
            before = await self._fire_own_timers(recorded, home, before)
        instance = self._decoded.get(key, before)
        if recorded.is_imposed or judge.lacks_code(recorded):
            judge.turns.pass_over(recorded)
            if before == recorded.before:
                self._copy(recorded, home)
            else:
                self._pass_over(recorded, home, instance)
            return
        if recorded.fields["type"] == consent.REPAIR and before != recorded.before:
            recorded = _pinned_anew(recorded, instance.revision)
        outcome, stored, changes = await judge.turn(recorded, instance, before)
        if not changes and before == recorded.before and outcome.version == recorded.fields["version"]:
            self._copy(recorded, home)
        elif consent.stays_as_it_was(recorded):
            self._pass_over(recorded, home, instance)
        else:
            self._require_consent([recorded], changes, outcome)
            self._write(recorded, home, outcome)
        if outcome.instance is not None and stored is not None:
            self._decoded.keep(key, outcome.instance, stored)

    async def _fire_own_timers(self, recorded: Recorded, home: int, stored: bytes | None) -> bytes | None:
        """Those that only today's code has set are in no journal, and would have fired by this turn."""
        key, known = recorded.key, set(instance_in(recorded.before).timers)
        while True:
            instance = self._decoded.get(key, stored)
            due = [timer for timer in instance.timers if timer.due <= recorded.fields["time"] and timer not in known]
            if not due:
                return stored
            known.add(timer := min(due, key=lambda timer: timer.due))
            event = decode_event(timer_occurrence(Origin(OWN_TOPIC, "", home), key, timer))
            blank = Outcome(Status.NOT_CONSUMED, instance.revision + 1, version=instance.version)
            fields = TURN.decode(encode_turn(event, blank, instance, timer.due, []))
            unseen = Recorded(key, fields, stored, stored, {})
            outcome, _, changes = await self._judge.turn(unseen, instance, stored)
            self._require_consent([unseen], changes, outcome)
            self._write(unseen, home, outcome)
            stored = self._target.get(home, instances.TABLE + key)

    async def _checkpoint(self, covered: Covered) -> None:
        last, home = covered.last, self._target.home_of(covered.last.key)
        before = self._target.get(home, instances.TABLE + last.key)
        is_as_recorded = before == covered.records[0].before
        is_inexact = any(each.is_imposed for each in covered.records) or self._judge.lacks_code(last)
        if not (is_as_recorded and is_inexact):
            of_events, (whole, _, changes) = await self._judge.checkpoint(covered, instance_in(before), before)
            if changes or not is_as_recorded or whole.version != last.fields["version"]:
                if is_inexact:
                    self._consent.require(last, changes, consent.INEXACT_STREAM)
                else:
                    self._require_consent(covered.records, changes, whole)
                self._write_checkpoint(covered, home, of_events, whole)
                return
        for record in covered.records:
            self._copy(record, home)

    def _write_checkpoint(
        self, covered: Covered, home: int, of_events: Sequence[Outcome | None], whole: Outcome
    ) -> None:
        """In as many records as it had, which share the output evenly."""
        outcomes, parts = iter(of_events), sum(record.is_checkpoint for record in covered.records)
        shares = (_shared(items, parts) for items in (whole.publications, whole.sends, whole.answers))
        output = zip(*shares, strict=True)
        for record in covered.records:
            instance = instance_in(self._target.get(home, instances.TABLE + record.key))
            if record.is_checkpoint:
                outcome = whole if record is covered.last else Outcome(Status.CONSUMED, 0, version=whole.version)
                publications, sends, answers = next(output)
                outcome = replace(outcome, publications=publications, sends=sends, answers=answers)
            elif (outcome := next(outcomes) or Outcome(Status.NOT_CONSUMED, 0)).instance is None:
                outcome = replace(outcome, tape=outcome.tape or Tape([Cue.WITHIN_STREAM, 0]))
            after = whole.instance if record is covered.last and whole.instance else instance
            self._write(record, home, replace(outcome, instance=replace(after, revision=instance.revision + 1)))

    def _require_consent(self, records: Sequence[Recorded], changes: list[Change], outcome: Outcome) -> None:
        pipeline = self._code.app._pipelines.get(class_of(records[0].key))
        keeps_dropped = pipeline is not None and pipeline.policy(outcome.version).on_unhandled == "dead-letter"
        if reason := consent.objection(records, changes, outcome, keeps_dropped=keeps_dropped):
            self._consent.require(records[-1], changes, reason)

    def _pass_over(self, recorded: Recorded, home: int, instance: Instance) -> None:
        """For a turn that stays as it was, in an instance that may not. No later replay is to run it either."""
        key, before, after = recorded.key, instance_in(recorded.before), instance_in(recorded.after)
        counted = refuse(instance, Status.FAILED).instance
        assert counted is not None
        is_kept = recorded.before is not None or recorded.after is not None
        schedules: Schedules = {}
        if self._code.newest and recorded.fields["type"] == MIGRATE:
            if changes := self._judge.lost_migration(recorded):
                self._consent.require(recorded, changes, consent.MIGRATED)
        elif replace(before, revision=after.revision) != after or recorded.schedules:
            changes = self._judge.differences_of(key, after, instance)
            if instance != before:
                self._consent.require(recorded, changes, consent.NOT_REPLAYED)
            counted, schedules = replace(after, revision=counted.revision), recorded.schedules
            is_kept = recorded.after is not None
        fields = recorded.fields | {"revision": counted.revision, "states": counted.states, "imposed": True}
        writes = {instances.TABLE + key: encode_instance(counted) if is_kept else None}
        writes |= self._schedule_writes(key, home, schedules)
        self._target.journal(home, writes, key, lambda changes: TURN.encode(fields | {"changes": changes}))
        self.turns += 1

    def _copy(self, recorded: Recorded, home: int) -> None:
        writes = {instances.TABLE + recorded.key: recorded.after}
        if recorded.schedules:
            writes |= self._schedule_writes(recorded.key, home, recorded.schedules)
        self._target.journal(
            home, writes, recorded.key, partial(with_changes, recorded.value, recorded.fields["changes"])
        )
        self.turns += 1

    def _write(self, recorded: Recorded, home: int, outcome: Outcome) -> None:
        """What is now a read, or an occurrence that is not pending, still counts: dead letters go by revisions."""
        key, name = recorded.key, instances.TABLE + recorded.key
        if outcome.instance is None:
            stored = self._target.get(home, name)
            outcome = replace(refuse(instance_in(stored), Status.NOT_CONSUMED), imposed=True, stateless=stored is None)
        after = outcome.instance
        assert after is not None
        writes = {name: None if outcome.deletes or outcome.stateless else encode_instance(after)}
        writes |= self._schedule_writes(key, home, outcome.schedules or {})
        encode = partial(encode_turn, recorded.envelope(), outcome, after, recorded.fields["time"])
        self._target.journal(home, writes, key, encode)
        self.turns += 1

    def _amend(self, amendment: Amendment) -> None:
        """A timer or a schedule that the replayed instance does not have stays away."""
        key, home = amendment.key, self._target.home_of(amendment.key)
        before, after = self._target.get(home, name := instances.TABLE + key), amendment.after
        if before != amendment.before:
            old, new = set(instance_in(amendment.before).timers), instance_in(after).timers
            instance = instance_in(before)
            spent = {timer.name for timer in old.intersection(instance.timers).difference(new)}
            kept = [timer for timer in instance.timers if timer in new or timer not in old]
            renewed = [timer for timer in new if timer not in old and timer.name in spent]
            after = before and encode_instance(replace(instance, timers=(*kept, *renewed)))
        pending = {
            id: each for id, each in amendment.schedules.items() if self._target.get(home, schedule_name(key, id))
        }
        if writes := ({name: after} if after != before else {}) | self._schedule_writes(key, home, pending):
            self._target.journal(home, writes)

    def _schedule_writes(self, key: str, home: int, schedules: Schedules) -> dict[str, bytes | None]:
        """One that the replay has made has no order yet. The count of turns puts it behind all earlier ones."""
        writes: dict[str, bytes | None] = {}
        for order, (schedule_id, scheduled) in enumerate(schedules.items(), self.turns + 1):
            if scheduled is not None:
                writes[schedule_name(key, schedule_id)] = encode_scheduled(
                    replace(scheduled, order=scheduled.order or order)
                )
            elif self._target.get(home, name := schedule_name(key, schedule_id)):
                writes[name] = None
        return writes


def _pinned_anew(repair: Recorded, revision: int) -> Recorded:
    """A timer that only today's code has fired has shifted the revision that the operator saw."""
    if repair.fields["status"] != Status.CONSUMED:
        return repair
    command = msgspec.json.decode(repair.fields["data"], type=dict[str, msgspec.Raw])
    return replace(repair, fields=repair.fields | {"data": msgspec.json.encode({**command, "revision": revision})})


def _shared(items: Sequence[T], parts: int) -> list[Sequence[T]]:
    size = -(-len(items) // parts)
    return [items[part * size : (part + 1) * size] for part in range(parts)]
