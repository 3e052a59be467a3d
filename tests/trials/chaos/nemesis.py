"""Strikes, heals, and waits until work commits again."""

import asyncio
import time
from typing import NamedTuple

from tests.trials.chaos.faults import KINDS, inflict
from tests.trials.chaos.site import expect
from tests.trials.chaos.workers import PARTITIONS

# The second tells that the first has ended.
_COMMITS_TO_GO_ON = 2
_ANSWERS_TO_GO_ON = 20


class Round(NamedTuple):
    """Times are in milliseconds since the epoch, as those of records are."""

    names: list[str]
    overlapped: bool
    struck_at: float
    healed_at: float
    ended_at: float


class Nemesis:
    def __init__(self, site, traffic):
        self._site = site
        self._traffic = traffic
        self.rounds = []

    async def play(self, faults):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._strike_and_heal(fault)) for fault in faults]
        strikes, healings = zip(*(task.result() for task in tasks), strict=True)
        await self.await_work()
        overlapped = len(faults) > 1 and max(strikes) < min(healings)
        self.rounds.append(Round([fault.name for fault in faults], overlapped, min(strikes), max(healings), _now()))

    async def await_work(self):
        await self._site.await_health()
        commits, answered = self._site.tap.commits_asked, self._traffic.answered
        before = commits.copy()
        await expect(
            "every partition commits",
            lambda: all(commits[number] - before[number] >= _COMMITS_TO_GO_ON for number in range(PARTITIONS)),
        )
        await expect("senders are answered", lambda: self._traffic.answered - answered >= _ANSWERS_TO_GO_ON)

    async def _strike_and_heal(self, fault):
        def strike(moment):
            if moment.step != fault.step or not (victims := KINDS[fault.name].find_victims(self._site, moment)):
                return None
            names = ", ".join(victim.name for victim in victims)
            self._site.say(
                f"{fault.name} ({names}) for {fault.seconds:.1f} s, at a {moment.step} of partition {moment.partition}"
            )
            return _now(), inflict(fault.name, victims)

        await asyncio.sleep(fault.delay)
        struck = self._site.tap.ambush(strike)
        await expect(f"a transaction is open for the fault {fault.name!r}", struck.done, pause=0.02)
        struck_at, healing = struck.result()
        await asyncio.sleep(fault.seconds)
        healing.close()
        return struck_at, _now()


def _now():
    return time.time() * 1000
