"""Lets a busy partition's batch grow, since a commit costs the worker and the broker as much as a hundred turns."""

import asyncio
import math
from collections.abc import Callable

from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ledger import Batch, Ledger
from stateflows_es.runtime.pace import Signal

# After a commit of so many journal records, the next waits as long as that one took, within these seconds.
_BUSY_RECORDS = 16
_SHORTEST_REST, _LONGEST_REST = 0.002, 0.02
# Behind a backlog, a batch grows to so many journal records, or for so many seconds.
_GROWN_RECORDS = 4000
_LONGEST_GROWTH = 1.0
# An event may have ended the last owner's process. The search for it needs this one to commit all that comes before.
_WARY_SECONDS = 10.0


class Cadence:
    def __init__(
        self, ledger: Ledger, has_backlog: Callable[[], bool], is_awaited: Callable[[], bool], *, is_first: bool
    ) -> None:
        """`is_first` if the partition has had no owner before."""
        self._ledger = ledger
        self._has_backlog = has_backlog
        self._is_awaited = is_awaited
        self._time = asyncio.get_running_loop().time
        self._began = self._ended = -math.inf
        self._rest = 0.0
        self._wary_until = -math.inf if is_first else self._time() + _WARY_SECONDS

    async def wait(self, grown: Signal) -> None:
        """Until the batch should be committed. A tenure's first never waits."""
        while self._may_grow(self._ledger.batch):
            longest = _LONGEST_GROWTH if self._has_backlog() and self._ended >= self._wary_until else self._rest
            if (left := self._ended + longest - self._time()) <= 0:
                break
            await grown.wait(left)
        self._began = self._time()

    def note_commit(self, batch: Batch) -> None:
        self._ended = self._time()
        took = self._ended - self._began
        self._rest = min(took, _LONGEST_REST) if len(batch.journal) >= _BUSY_RECORDS and took >= _SHORTEST_REST else 0

    def _may_grow(self, batch: Batch) -> bool:
        """Never if a sender, a turn or another instance may be waiting for it."""
        if len(batch.journal) >= _GROWN_RECORDS or batch.is_full or batch.abroad or self._is_awaited():
            return False
        return all(topic is Topic.NOTIFICATIONS for topic, _ in batch.outputs)
