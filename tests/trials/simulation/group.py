"""The consumer group, with the production assignor. Members hear of a rebalance each in their own time."""

import asyncio
from itertools import count

from msgspec.structs import replace

from stateflows_es.kafka.assignor import Claim, Roster, share_out
from stateflows_es.runtime.ports import Assignment, LogError

_HEARTBEAT_PERIOD = 0.25


class Coordinator:
    def __init__(self, network, partitions, session_timeout):
        self.network, self.session_timeout = network, session_timeout
        self.members = {}
        self.generation = 0
        self._partitions = partitions
        self._numbers = count()

    def admit(self, member):
        member.id = f"member-{next(self._numbers)}"
        self.members[member.id] = member
        self.rebalance()

    def dismiss(self, member):
        if self.members.pop(member.id, None):
            self.network.note(f"{member.process.name} is out of the group")
            member.nudge()
            self.rebalance()

    def miss(self, member):
        """For one that will not beat again in time."""
        self.network.brokers.later(self.session_timeout, self.dismiss, member)

    def rebalance(self, *, shuffle=False):
        self.generation += 1
        claims = {name: member.claim for name, member in self.members.items()}
        if shuffle:
            mixed = self.network.random.sample(list(claims), len(claims))
            claims = {
                a: replace(claims[a], partitions=claims[b].partitions) for a, b in zip(claims, mixed, strict=True)
            }
        for name, (share, roster) in (share_out(claims, self._partitions) if claims else {}).items():
            self.members[name].note_share(self.generation, share, roster)


class Member:
    def __init__(self, coordinator, log, offer):
        self.process, self.id = log.process, ""
        self._coordinator, self._log = coordinator, log
        self._claim, self._roster = Claim(offer=offer), Roster()
        self._found = {}
        self._heard = 0, None
        """A generation, and the assignment in it."""
        self._epoch = 0
        self._news = asyncio.Queue()
        self._nudged = asyncio.Event()

    @property
    def claim(self):
        needs = self._roster.needs
        found = {
            n: needs.found.get(n, frozenset()) | self._found.get(n, frozenset()) for n in {*needs.found, *self._found}
        }
        return replace(self._claim, needs=replace(needs, found=found))

    def note_share(self, generation, share, roster):
        self._epoch += generation - self._claim.generation > 1
        self._claim, self._roster = replace(self._claim, generation=generation, partitions=tuple(share)), roster
        self.nudge()

    def nudge(self):
        self._nudged.set()

    async def beat_forever(self):
        """A beat that would bring no news is left out."""
        while True:
            await self.confirmed()
            await self._nudged.wait()
            await asyncio.sleep(self._log.network.random.uniform(0, _HEARTBEAT_PERIOD))
            self._nudged.clear()

    async def next_assignment(self):
        return await self._news.get()

    async def confirmed(self):
        while True:
            try:
                heard = await self._log.ask(self._beat)
            except LogError:
                continue
            if heard[0] > self._heard[0]:
                self._heard = heard
                self._news.put_nowait(heard[1])
            return self._heard[1]

    def report(self, positions):
        pass

    def ask_for(self, partition, ability):
        if ability not in (found := self._found.get(partition, frozenset())):
            self._found[partition] = found | {ability}
            self._log.brokers.later(_HEARTBEAT_PERIOD, self._coordinator.rebalance)

    def _beat(self, answer):
        if self.id not in self._coordinator.members and self.process.is_running:
            self._coordinator.admit(self)
        elif self.id not in self._coordinator.members:
            self.nudge()  # to try again when it wakes
        claim, roster = self._claim, self._roster
        handed_over = roster.handed_over.get(self.id, frozenset())
        answer((claim.generation, Assignment(frozenset(claim.partitions), self._epoch, roster.offers, handed_over)))
