"""The outcomes of joined calls that wait for their root's decision. An instance that has any is locked."""

from msgspec.structs import replace

from stateflows_es.model.calls import Attempt
from stateflows_es.model.envelope import Envelope, without_trace
from stateflows_es.model.outcome import Outcome
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.instances import Instances, Stored
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.limits import check_size
from stateflows_es.runtime.ports import Cache, Unrecoverable
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.timers import OverLimit
from stateflows_es.wire import control
from stateflows_es.wire.control import Prepared
from stateflows_es.wire.delta import apply_patch, change_between
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.stored import decode_arrival, decode_instance, encode_arrival, encode_instance

TABLE = "prepared/"

_WRAPPING_BYTES = 16 * 1024


class Preparations:
    def __init__(self, ledger: Ledger, live: Instances, recorder: Recorder, endings: Endings, limit: int) -> None:
        self._ledger = ledger
        self._live = live
        self._recorder = recorder
        self._endings = endings
        self._limit = limit - _WRAPPING_BYTES
        self.by_key: dict[str, list[Finished]] = {}
        self.schedules: dict[str, dict[str, Scheduled | None]] = {}
        """By key, what those turns have scheduled or ended."""
        self._tentative: dict[str, Stored] = {}
        for _, value in ledger.cache.scan(TABLE):
            self._restore(control.decode(Prepared, value))

    def state_of(self, key: str) -> Stored:
        """As the attempt that holds the lock sees it."""
        return self._tentative.get(key) or self._live.get(key)

    def add(self, turn: Finished) -> None:
        """Raises `OverLimit`, having added nothing, unless the turn is sure to be recorded on a commit."""
        try:
            self._add(turn)
        except OverLimit:
            self._add(turn._replace(outcome=_without_traces(turn.outcome)))  # Tracing changes no outcome (EN-30).

    def _add(self, turn: Finished) -> None:
        envelope, before, outcome, began, _ = turn
        key = envelope.key
        self._recorder.check(envelope, before, self._with_earlier_schedules(key, outcome), began)
        new = None if outcome.instance is None else encode_instance(outcome.instance)
        change = change_between("", before[1], new)
        instance, is_patch = new and change["value"], change["operation"] == "Patch"
        arrival = encode_arrival(envelope.arrival)
        value = control.encode(Prepared(arrival, began, instance, is_patch, control.encode_outcome(outcome)))
        check_size("the joined turn", len(value), self._limit)
        self._ledger.upkeep([(_name(key, len(self.by_key.get(key, ()))), None, value)])
        self._remember(turn, new)

    def commit(self, key: str) -> None:
        for turn, removal in self._take(key):
            try:
                self._endings.record_joined(turn._replace(before=self._live.get(key)), [removal])
            except OverLimit as error:
                raise Unrecoverable(
                    f"a joined call to {key} has committed, and no longer fits: {error}. Give the topics back the "
                    "max.message.bytes that they had"
                ) from None

    def discard(self, key: str) -> None:
        for _, removal in self._take(key):
            self._ledger.upkeep([removal])

    def _take(self, key: str) -> list[tuple[Finished, Write]]:
        self._tentative.pop(key, None)
        self.schedules.pop(key, None)
        names = ((turn, _name(key, number)) for number, turn in enumerate(self.by_key.pop(key, ())))
        return [(turn, (name, self._ledger.get(name), None)) for turn, name in names]

    def _with_earlier_schedules(self, key: str, outcome: Outcome) -> Outcome:
        """The limit on schedules is for all of them together."""
        if not outcome.schedules:
            return outcome
        return replace(outcome, schedules={**self.schedules.get(key, {}), **outcome.schedules})

    def _restore(self, prepared: Prepared) -> None:
        envelope = _envelope_in(prepared)
        before, new, outcome = self.state_of(envelope.key), prepared.instance, control.decode_outcome(prepared.outcome)
        if new is not None:
            new = apply_patch(before[1] or b"", new) if prepared.is_patch else new
            outcome.instance = decode_instance(new)
        self._remember(Finished(envelope, before, outcome, prepared.began), new)

    def _remember(self, turn: Finished, new: bytes | None) -> None:
        key, outcome = turn.envelope.key, turn.outcome
        self.by_key.setdefault(key, []).append(turn)
        if outcome.schedules:
            self.schedules.setdefault(key, {}).update(outcome.schedules)
        if outcome.instance is not None and not outcome.stateless:
            self._tentative[key] = outcome.instance, new


def locked_by(cache: Cache, key: str) -> str | None:
    """The key of the root whose decision an instance waits for."""
    value = cache.get(_name(key, 0))
    return None if value is None else attempt_of(_envelope_in(control.decode(Prepared, value))).root.key


def attempt_of(joined: Envelope) -> Attempt:
    call = control.call_of(joined)
    assert call is not None and call.attempt is not None
    return call.attempt


def _without_traces(outcome: Outcome) -> Outcome:
    schedules = outcome.schedules and {
        name: each and replace(each, attributes=without_trace(each.attributes))
        for name, each in outcome.schedules.items()
    }
    return replace(
        outcome,
        sends=[replace(each, attributes=without_trace(each.attributes)) for each in outcome.sends],
        publications=[replace(each, headers=without_trace(each.headers)) for each in outcome.publications],
        info=outcome.info and replace(outcome.info, headers=without_trace(outcome.info.headers)),
        schedules=schedules,
    )


def _envelope_in(prepared: Prepared) -> Envelope:
    return decode_event(decode_arrival(prepared.arrival))


def _name(key: str, number: int) -> str:
    return f"{TABLE}{key}/{number:09d}"
