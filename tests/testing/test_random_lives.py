"""Crashes, restarts and the number of partitions change nothing that an app's users can see."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from examples.orders import app as orders
from examples.orders.app import order
from stateflows_es.testing import TestHost

START = datetime(2030, 1, 1, tzinfo=UTC)
STEPS = [
    orders.Pay(cents=60_000),
    orders.Approve(),
    orders.Picked(),
    orders.Packed(),
    orders.Suspend(),
    orders.Release(),
]
NOTICES = orders.PaymentReminder, orders.Paid, orders.RunningLate, orders.RefundDue, orders.Shipped


class Carrier:
    async def buy_label(self, address, key):
        return address

    async def book_pickup(self, tracking, key):
        pass


async def live(seed, partitions, trouble):
    story, luck = Random(seed), Random(seed)
    targets = [order[str(number)] for number in range(4)]
    async with TestHost(orders.app, services=[Carrier()], now=START, partitions=partitions) as host:
        for target in targets:
            cents, days = story.choice([500, 100_000]), story.randint(1, 9)
            await host.client[target].post(
                orders.Place(cents=cents, address="here", deliver_by=START + timedelta(days))
            )
        seen = []
        for _ in range(60):
            if luck.random() < trouble:
                host.crash_before_commit()
            if luck.random() < trouble:
                await host.restart()
            await host.advance(timedelta(hours=story.randrange(6)))
            seen.append(await host.client[story.choice(targets)].send(story.choice(STEPS)))
        await host.settle()
        for target in targets:
            notices = [host.published(notice, by=target) for notice in NOTICES]
            seen.append((await host.client[target].status(), host.data(target), notices))
        return seen, host.dead_letters(), host.now


@pytest.mark.parametrize("seed", range(5))
async def test_g1_a_troubled_life_ends_as_a_calm_one_does(seed):
    assert await live(seed, partitions=3, trouble=0.3) == await live(seed, partitions=1, trouble=0)
