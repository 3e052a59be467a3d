"""Several senders at work on the app, in a mix that the seed picks."""

import asyncio
from random import Random

from tests.trials.workload import events, operations
from tests.trials.workload.sender import Sender
from tests.trials.workload.settling import settle
from tests.trials.workload.sizes import LARGE, SMALL, Size

__all__ = ["LARGE", "SMALL", "Size", "Traffic"]


class Traffic:
    def __init__(self, seed, size):
        self.size = size
        self.operations = self.answered = 0
        self.may_migrate = False
        self.told = []
        self._random = Random(seed)
        self._cast = operations.Cast(size.instances)
        self._weights = _mix(self._random, size.least_share)
        self._senders = 0
        self._foreign = None

    async def prepare(self, client):
        sender, cast = self._new_sender(client), self._cast
        tag = sender.new_tag()
        await sender.insist(cast.followers[0], events.Heed(tag=tag, publisher=sender.random.choice(cast.ledgers)), tag)

    async def run(self, client, foreign, more):
        self._foreign = foreign
        async with asyncio.TaskGroup() as group:
            for _ in range(self.size.senders):
                group.create_task(self._work(self._new_sender(client), more))

    async def finish(self, client):
        await settle(self._new_sender(client), self._cast, self.size.lull)

    def _new_sender(self, client):
        self._senders += 1
        return Sender(self._senders, Random(self._random.getrandbits(64)), self.told, client, self._foreign)

    async def _work(self, sender, more):
        while more():
            [operation] = sender.random.choices(list(self._weights), list(self._weights.values()))
            if operation is operations.migrate and not self.may_migrate:
                operation = operations.inscribe
            self.operations += 1
            sender.is_answered = False
            await operation(sender, self._cast)
            self.answered += sender.is_answered
            await asyncio.sleep(sender.random.uniform(0, 2 * self.size.pause))


def _mix(random, least_share):
    """Some seeds have a little of everything, some lack much, and in some a few operations crowd out the rest."""
    skew = random.choice([0, 1, 4, 16])
    shares = [random.random() ** skew for _ in operations.WEIGHTS]
    return {
        operation: weight * max(share, least_share)
        for (operation, weight), share in zip(operations.WEIGHTS.items(), shares, strict=True)
    }
