"""The example's own Fine chart, run as a worker runs an instance that it has in memory.

The event and the data are validated from JSON, and the new instance is encoded for storage, in every turn.
"""

import json
from typing import Any

from harness import measure
from stateflows_es._fines.app import app, fine

from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.outcome import Instance, Publication
from stateflows_es.wire.stored import decode_instance, encode_instance

NOW, RECEIPT_MS = 1_700_000_000_000, 3_600_000
ORIGIN = Origin("fines.events", "topic", 0)
PIPELINE = app._pipelines[fine._class_key]


class Case:
    def __init__(self, name: str) -> None:
        self.key = fine[name].key
        self.instance, self.stored = Instance(), b""
        self.receipts: list[Publication] = []

    def prepare(self, activity: str, cents: int, dismissal: str) -> Envelope:
        data = json.dumps({"cents": cents, "dismissal": dismissal}).encode()
        return Envelope(Arrival(ORIGIN, 0, NOW, self.key.encode(), data, ()), self.key, activity, data, NOW, {})

    def send(self, event: Envelope) -> None:
        try:
            # As in a worker, a turn of plain handlers ends without the event loop.
            PIPELINE.run(self.instance, event, NOW, None, RECEIPT_MS).send(None)
        except StopIteration as done:
            self.instance = done.value.instance
            self.stored = encode_instance(self.instance)
            self.receipts += done.value.publications

    def result(self) -> dict[str, Any]:
        instance = decode_instance(self.stored)
        receipts = [json.loads(receipt.data) for receipt in self.receipts]
        return {"states": instance.states, "data": json.loads(instance.data), "receipts": receipts}


measure(Case)
