"""Crashes, restarts and the number of partitions change nothing that an app's users can see."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from examples.orders import order as orders
from examples.orders.app import app
from examples.orders.order import order
from examples.orders.stock import Restock, stock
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
NOTICES = orders.Paid, orders.RunningLate, orders.RefundDue, orders.Shipped


class Carrier:
    async def buy_label(self, address, key):
        return address

    async def book_pickup(self, tracking, key):
        pass


class Mailer:
    def __init__(self):
        self.sent = {}

    async def send(self, to, text, key):
        self.sent[key] = text


async def live(seed, partitions, trouble):
    story, luck, mailer = Random(seed), Random(seed), Mailer()
    targets = [order[str(number)] for number in range(4)]
    async with TestHost(app, services=[Carrier(), mailer], now=START, partitions=partitions) as host:
        await host.client[stock["pen"]].send(Restock(count=len(targets)))
        for target in targets:
            cents, deadline = story.choice([500, 100_000]), START + timedelta(story.randint(1, 9))
            await host.client[target].post(
                orders.Place(lines={"pen": 1}, cents=cents, email="ann", address="here", deliver_by=deadline)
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
        return seen, host.data(stock["pen"]), sorted(mailer.sent.values()), host.dead_letters(), host.now


@pytest.mark.parametrize("seed", range(5))
async def test_g1_a_troubled_life_ends_as_a_calm_one_does(seed):
    assert await live(seed, partitions=3, trouble=0.3) == await live(seed, partitions=1, trouble=0)
