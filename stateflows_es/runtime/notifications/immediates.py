"""Counts the immediate notifications of turns that have not ended, so that one which runs again repeats none."""

from collections import Counter
from typing import Any, NamedTuple

from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import Checkpoint, wire_name
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.schedule import Schedule
from stateflows_es.wire.avro import Schema

TABLE = "immediates/"

_CHECKPOINT = wire_name(Checkpoint)
_IMMEDIATES = Schema("Immediates")
# For an event that never runs again, such as a timer that is cancelled after the crash.
_KEPT_MS = 7 * 86_400_000


class _Run(NamedTuple):
    turn: Turn
    made: Counter[tuple[str, str]]
    """By record and type. A turn that releases deferred events has a record for each."""


class Immediates:
    def __init__(self, ledger: Ledger, due: Schedule) -> None:
        self._ledger = ledger
        self._due = due
        self._runs: dict[tuple[str, bool], _Run] = {}
        self.by_key: dict[str, set[str]] = {}
        """The names of the stored records."""
        for name, _ in ledger.cache.scan(TABLE):
            self.by_key.setdefault(_key_in(name), set()).add(name)

    def is_new(self, turn: Turn, type_name: str) -> bool:
        """Counts one, and tells whether an earlier run of the same turn has not published it."""
        key, whole = turn.envelope.key, turn.whole or turn
        # The branches of an activity run in no fixed order, so each firing counts its own.
        name = _name(turn.envelope) if turn.activation is None else f"{TABLE}{key}|{turn.activation.id}"
        if (run := self._runs.get(lane := _lane(whole.envelope))) is None or run.turn is not whole:
            run = self._runs[lane] = _Run(whole, Counter())
        run.made[name, type_name] += 1
        old = self._ledger.get(name)
        record: dict[str, Any] = _IMMEDIATES.decode(old) if old else {"counts": {}, "expires": turn.now + _KEPT_MS}
        if run.made[name, type_name] <= record["counts"].get(type_name, 0):
            return False
        record["counts"][type_name] = run.made[name, type_name]
        expiry = [self._due.entry(record["expires"], name, is_new=True)] if old is None else []
        self._ledger.upkeep([(name, old, _IMMEDIATES.encode(record)), *expiry])
        self.by_key.setdefault(key, set()).add(name)
        return True

    def note_end(self, envelope: Envelope) -> None:
        """A further attempt at a turn that is journaled as failed is another turn, and publishes afresh."""
        names, run = {_name(envelope)}, self._runs.get(_lane(envelope))
        # The last run may be of another event, which has given way to this one and will run again.
        if run is not None and _name(run.turn.envelope) in names:
            names.update(name for name, _ in self._runs.pop(_lane(envelope)).made)
        for name in sorted(names & self.by_key[envelope.key]):
            self.remove(name)

    def remove(self, name: str) -> None:
        old, key = self._ledger.get(name), _key_in(name)
        self._ledger.upkeep([(name, old, None), self._due.removal(_IMMEDIATES.decode(old)["expires"], name)])
        self.by_key[key].remove(name)
        if not self.by_key[key]:
            del self.by_key[key]
            self._runs.pop((key, False), None)
            self._runs.pop((key, True), None)


def _lane(envelope: Envelope) -> tuple[str, bool]:
    """A stream runs beside the turns of its instance's mailbox."""
    return envelope.key, envelope.type == _CHECKPOINT


def _name(envelope: Envelope) -> str:
    return f"{TABLE}{envelope.key}|{envelope.derive('immediates')}"


def _key_in(name: str) -> str:
    return name.removeprefix(TABLE).partition("|")[0]
