"""The table of receipts, which deduplicate the ids that senders give."""

from hashlib import sha256

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.outcome import Receipt
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.schedule import Schedule
from stateflows_es.wire.stored import decode_receipt, encode_receipt

TABLE = "receipt/"

_LONGEST_BUCKET_MS = 60_000


class Receipts:
    def __init__(self, ledger: Ledger, schedule: Schedule, period_ms: int) -> None:
        self.period_ms = period_ms
        self._ledger = ledger
        self._schedule = schedule
        self._bucket_ms = min(_LONGEST_BUCKET_MS, period_ms)

    def find(self, envelope: Envelope) -> Receipt | None:
        value = self._ledger.get(_name(envelope))
        return None if value is None else decode_receipt(value)

    def keep(self, envelope: Envelope, receipt: Receipt, now: int) -> list[Write]:
        name = _name(envelope)
        # A receipt stops counting at its exact time. Its removal waits, so that many go in one commit.
        removal = (max(receipt.expires, now) // self._bucket_ms + 1) * self._bucket_ms
        return [(name, self._ledger.get(name), encode_receipt(receipt)), self._schedule.entry(removal, name)]

    def expire(self, name: str, now: int) -> list[Write]:
        """Nothing, if the id has been used again since."""
        value = self._ledger.get(name)
        return [(name, value, None)] if value is not None and decode_receipt(value).expires <= now else []


def _name(envelope: Envelope) -> str:
    return TABLE + sha256(envelope.identity).hexdigest()[:32]
