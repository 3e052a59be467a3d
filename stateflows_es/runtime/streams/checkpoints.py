"""Journals a checkpoint: the output that has waited for it, the results of regular events, and the instance.

All of it is added to one batch, and so commits together. Output is journaled in the order that it was made.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from stateflows_es.behaviors.activities.batches import written
from stateflows_es.behaviors.activities.causes import Loss
from stateflows_es.behaviors.activities.kinds import Token
from stateflows_es.behaviors.activities.stretch import Mark, Stretch
from stateflows_es.behaviors.lifecycle import fail
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.envelope import Envelope, Origin
from stateflows_es.model.events import Checkpoint, wire_name
from stateflows_es.model.outcome import Answer, Instance, Outcome, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.tokens import WrittenToken
from stateflows_es.model.values import type_name
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.streams.backlog import Admitted, Backlog
from stateflows_es.runtime.timers import OverLimit
from stateflows_es.wire.incoming import decode_event, own_event

T = TypeVar("T")

DROPPED_TOKENS = "stateflows.DroppedTokens"

_ITEM_BYTES = 64


class Result(NamedTuple):
    """A regular event that has run, and waits for its checkpoint."""

    entry: Admitted
    turn: Finished
    mark: Mark


class Checkpoints:
    def __init__(
        self, origin: Origin, live: Instances, receipts: Receipts, recorder: Recorder, endings: Endings
    ) -> None:
        self._receipts = receipts
        self._origin = origin
        self._live = live
        self._recorder = recorder
        self._endings = endings
        self._slice_bytes = recorder.event_limit // 4

    def envelope_for(self, key: str, now: int) -> Envelope:
        attributes = {"id": f"{self._live.get(key)[0].revision}.{now}"}
        return decode_event(own_event(self._origin, key, wire_name(Checkpoint), b"{}", attributes, now))

    def record(self, pipeline: Pipeline, stretch: Stretch, results: Sequence[Result], now: int) -> list[Admitted]:
        """Gives the offers that it accepts. Raises `OverLimit`, having added nothing, unless the instance fits."""
        envelope, whole = stretch.turn.envelope, stretch.close()
        bare = replace(whole, publications=(), sends=(), answers=())
        try:
            self._recorder.check(envelope, self._live.get(envelope.key), bare, now)
        except OverLimit:  # The tape must never be what keeps it from being stored.
            bare.tape, bare.imposed = stretch.tape.outline(), True
            self._recorder.check(envelope, self._live.get(envelope.key), bare, now)
        done, accepted = Mark(), []
        for entry, turn, mark in results:
            for part in self._parts(whole, done, mark):
                self._journal(envelope, part, now)
            if self.end_event(pipeline, turn.rebased(self._live.get(envelope.key)), now).admits:
                accepted.append(entry)
            done = mark
        parts = list(self._parts(whole, done, stretch.mark))
        # The usual checkpoint is small, and is one record.
        if len(parts) == 1 and _bytes_of(parts[0]) + _bytes_in(whole.instance) < self._slice_bytes:
            last = parts.pop()
            bare.publications, bare.sends, bare.answers = last.publications, last.sends, last.answers
        for part in parts:
            self._journal(envelope, part, now)
        self._journal(envelope, bare, now)
        self.dead_letter_losses(envelope.key, stretch.losses, now)
        return accepted

    def end_event(self, pipeline: Pipeline, turn: Finished, now: int) -> Outcome:
        """No policy retries or holds it: what it has written stands."""
        envelope = turn.envelope
        is_lost = self._endings.is_lost(pipeline, turn)
        if envelope.is_own:
            self._endings.spend(envelope, turn.outcome, now)
        if is_lost:
            turn.outcome.errors = turn.outcome.errors or [problem("no node took it")]
        recorded = self._endings.journal(pipeline, turn)
        outcome = recorded.outcome
        if is_lost or recorded is not turn:
            outcome.admits = False
            self._recorder.dead_letter(envelope.arrival, outcome, now)
        self._endings.reply(envelope, outcome)
        return outcome

    def fail_event(self, pipeline: Pipeline, envelope: Envelope, error: Exception, now: int) -> None:
        before = self._live.get(envelope.key)
        self.end_event(pipeline, Finished(envelope, before, fail(before[0], error), now), now)

    def fail_input(self, pipeline: Pipeline, backlog: Backlog, entry: Admitted, error: Exception, now: int) -> None:
        if entry.role == "batch":
            self.drop_batch(backlog.read(entry), Status.FAILED, str(error), now)
        else:
            self.fail_event(pipeline, backlog.read(entry), error, now)

    def drop_batch(self, batch: Envelope, status: Status, cause: str, now: int) -> None:
        """Its sender has had its answer. Its id is forgotten, so that the dead letter can be sent again."""
        self._recorder.turn_away(batch.arrival, batch.key, {}, status, cause, now, self._receipts.forget(batch))

    def dead_letter_losses(self, key: str, losses: Sequence[Loss], now: int) -> None:
        instance = self._live.get(key)[0]
        for source, node, tokens, status, error in losses:
            outcome = replace(fail(instance, error), status=status)
            facts = {"node": node, "event_id": source.id, "event_name": source.type}
            for some in list(self._slices(list(map(_as_written, tokens)), lambda token: token[1])) or [[]]:
                data = msgspec.json.encode(facts | {"tokens": [WrittenToken(n, msgspec.Raw(d)) for n, d in some]})
                attributes = {"id": source.id, "source": key, **source.trace}
                self._recorder.dead_letter(
                    own_event(self._origin, key, DROPPED_TOKENS, data, attributes, now), outcome, now
                )

    def _parts(self, whole: Outcome, start: Mark, end: Mark) -> Iterator[Outcome]:
        """Each has no instance yet, and fits a journal record."""
        slices = zip_longest(
            self._slices(whole.publications[start.publications : end.publications], lambda each: each.data),
            self._slices(whole.sends[start.sends : end.sends], lambda each: each.data),
            self._slices(whole.answers[start.answers : end.answers], lambda each: each.value + each.asked),
        )
        for publications, sends, answers in slices:
            part = Outcome(Status.CONSUMED, 0, None, whole.version, publications=publications or ())
            part.sends, part.answers = sends or (), answers or ()
            yield part

    def _slices(self, items: Sequence[T], data_of: Callable[[T], bytes]) -> Iterator[Sequence[T]]:
        start = size = 0
        for index, item in enumerate(items):
            size += (own := len(data_of(item)) + _ITEM_BYTES)
            if size > self._slice_bytes and index > start:
                yield items[start:index]
                start, size = index, own
        if items:
            yield items[start:]

    def _journal(self, envelope: Envelope, outcome: Outcome, now: int) -> None:
        before = self._live.get(envelope.key)
        outcome.revision = before[0].revision + 1
        outcome.instance = replace(outcome.instance or before[0], revision=outcome.revision)
        try:
            self._endings.record(Finished(envelope, before, outcome, now), ())
        except OverLimit:  # All else was checked when it was made.
            outcome.answers = [Answer(each.function, error="too large to journal") for each in outcome.answers]
            outcome.tape, outcome.imposed = outcome.tape and outcome.tape.outline(), True
            self._endings.record(Finished(envelope, before, outcome, now), ())


def _as_written(token: Token) -> tuple[str, bytes]:
    """It may be lost for the very reason that it has no wire form, or that its class no longer reads it."""
    try:
        return next(written([token]))
    except Exception:
        return type_name(token.kind), token.data


def _bytes_of(part: Outcome) -> int:
    data = [*(each.data for each in part.publications), *(each.data for each in part.sends)]
    return sum(map(len, data)) + sum(len(each.value) + len(each.asked) + len(each.shape) for each in part.answers)


def _bytes_in(instance: Instance | None) -> int:
    return 0 if instance is None else len(instance.data) + sum(map(len, instance.state_data.values()))
