"""The table of receipts, which deduplicate the ids that senders give."""

from hashlib import sha256

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.outcome import Receipt
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.schedule import Schedule
from stateflows_es.wire.stored import decode_receipt, encode_receipt

TABLE = "receipt/"
# Apart from the timers, which must not wait for the inputs to catch up as these do.
EXPIRIES = "expiry/"

_LONGEST_BUCKET_MS = 60_000


class Receipts:
    def __init__(self, ledger: Ledger, period_ms: int) -> None:
        self.period_ms = period_ms
        self._ledger = ledger
        self._schedule = Schedule(ledger, EXPIRIES)
        self._bucket_ms = min(_LONGEST_BUCKET_MS, period_ms)

    def find(self, envelope: Envelope) -> Receipt | None:
        value = self._ledger.get(_name(envelope))
        return None if value is None else decode_receipt(value)

    def keep(self, envelope: Envelope, receipt: Receipt, now: int) -> list[Write]:
        name = _name(envelope)
        return [(name, self._ledger.get(name), encode_receipt(receipt)), self._removal(name, max(receipt.expires, now))]

    def forget(self, envelope: Envelope) -> list[Write]:
        value = self._ledger.get(name := _name(envelope))
        return [] if value is None else [(name, value, None)]

    def expire_later(self, name: str, now: int) -> Write:
        """Has a record of another table removed after the receipt period."""
        return self._removal(name, now + self.period_ms)

    def expire_at(self, name: str, time: int) -> Write:
        return self._schedule.entry(time, name)

    def cancel_expiry(self, name: str, time: int) -> list[Write]:
        removal = self._schedule.removal(time, name)
        return [] if self._ledger.get(removal[0]) is None else [removal]

    def end_of_bucket(self, time: int) -> int:
        """A receipt stops counting at its exact time. Its removal waits, so that many go in one commit."""
        return (time // self._bucket_ms + 1) * self._bucket_ms

    def _removal(self, name: str, time: int) -> Write:
        return self._schedule.entry(self.end_of_bucket(time), name)

    def expire(self, until: int, limit: int) -> bool:
        """Returns whether more may be due."""
        writes: dict[str, Write] = {}
        while len(writes) < limit and (due := self._schedule.take(until)):
            removal, name = self._schedule.removal(*due), due[1]
            writes[removal[0]] = removal
            # The id may have been used again since.
            value = self._ledger.get(name)
            if value is not None and not (name.startswith(TABLE) and decode_receipt(value).expires > until):
                writes[name] = name, value, None
        if writes:
            self._ledger.upkeep(list(writes.values()))
        return len(writes) >= limit


def _name(envelope: Envelope) -> str:
    return TABLE + sha256(envelope.identity).hexdigest()[:32]
