"""Keeps Faust from dropping records as a table's recovery ends.

Faust resumes its streams' partitions, then seeks, and then empties the agents' queues. Whatever it has fetched in
between never reaches an agent.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from faust.transport.drivers.aiokafka import Consumer
from faust.types import TP


@dataclass(frozen=True, slots=True)
class _Only:
    """A view of the active partitions. aiokafka would take the set itself for all of them, once it is empty."""

    partitions: set[TP]

    def __contains__(self, partition: TP) -> bool:
        return partition in self.partitions


class RecoveringConsumer(Consumer):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._to_resume: set[TP] = set()
        super().__init__(*arguments, **options)

    def resume_partitions(self, tps: Iterable[TP]) -> None:
        partitions = set(tps)
        if self.app.rebalancing:
            self._to_resume |= {tp for tp in partitions if not self._is_changelog_tp(tp)}
        super().resume_partitions(partitions - self._to_resume)

    def pause_partitions(self, tps: Iterable[TP]) -> None:
        partitions = set(tps)
        self._to_resume -= partitions
        super().pause_partitions(partitions)

    def resume_flow(self) -> None:
        """Faust calls this right after it has emptied the queues."""
        partitions, self._to_resume = self._to_resume, set()
        if partitions:
            super().resume_partitions(partitions)
        super().resume_flow()

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        return await super()._getmany(None if active_partitions is None else _Only(active_partitions), timeout)
