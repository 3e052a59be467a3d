"""The group port for a worker that is alone."""

import asyncio
from collections.abc import Mapping

from stateflows_es.model.topics import Place
from stateflows_es.runtime.ports import Assignment


class SoleMember:
    def __init__(self, partitions: int) -> None:
        self._everything = Assignment(frozenset(range(partitions)), 0)
        self._news: asyncio.Queue[Assignment] = asyncio.Queue()
        self._news.put_nowait(self._everything)

    async def next_assignment(self) -> Assignment:
        return await self._news.get()

    async def confirmed(self) -> Assignment:
        return self._everything

    def report(self, positions: Mapping[Place, int]) -> None:
        pass

    def ask_for(self, partition: int, ability: str) -> None:
        pass

    def reassign(self, partition: int) -> None:
        """Takes a partition away and gives it back, so that it is taken over at once, with no backoff."""
        self._news.put_nowait(Assignment(self._everything.partitions - {partition}, 0))
        self._news.put_nowait(self._everything)
