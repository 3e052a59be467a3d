"""Reads the workers' requests on their way to Kafka, so that a fault can strike inside a transaction."""

import asyncio
import re
from collections import Counter
from typing import NamedTuple

WRITE, COMMIT = "write", "commit"

_PRODUCE, _HEARTBEAT, END_TRANSACTION = 0, 12, 26
_HEADER_BYTES = 80
_TRANSACTIONAL_ID = re.compile(rb"trial\.partition-(\d)")


class Moment(NamedTuple):
    """A request of an open transaction, which the broker has yet to receive."""

    step: str
    partition: int
    broker: object
    """For a write it is the leader of the journal's partition, and for a commit the transaction's coordinator."""


class Tap:
    def __init__(self):
        self.commits_asked = Counter()
        self.group_coordinator = None
        self._ambushes = []

    def see(self, broker, request):
        kind = int.from_bytes(request[:2])
        if kind == _HEARTBEAT:
            self.group_coordinator = broker
        elif writer := _TRANSACTIONAL_ID.search(request, 0, _HEADER_BYTES):
            partition = int(writer[1])
            if kind == _PRODUCE and b"trial.journal" in request:
                self._spring(Moment(WRITE, partition, broker))
            elif kind == END_TRANSACTION and request[-1]:  # the last byte tells a commit from an abort
                self.commits_asked[partition] += 1
                self._spring(Moment(COMMIT, partition, broker))

    def ambush(self, strike):
        """A future of the first true result of `strike(moment)`. The request waits while that runs."""
        struck = asyncio.get_running_loop().create_future()
        self._ambushes.append((strike, struck))
        return struck

    def _spring(self, moment):
        self._ambushes = [(strike, struck) for strike, struck in self._ambushes if not struck.done()]
        for strike, struck in self._ambushes:
            try:
                if result := strike(moment):
                    struck.set_result(result)
            except Exception as error:
                struck.set_exception(error)
