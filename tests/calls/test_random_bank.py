"""Whatever mix of crashes and restarts, the bank's books agree with a replay of its transfers."""

import asyncio
import random

import pytest

from examples.bank import app as bank
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from tests.calls.books import Books
from tests.calls.support import leftovers
from tests.hosted.support import MINUTE, START, stored


@pytest.mark.parametrize("seed", range(6))
async def test_b_51_the_books_balance(seed):
    rng, books = random.Random(seed), Books(accounts=8, transfers=120, seed=seed)
    host = TestHost(bank.app, now=START, partitions=rng.choice([1, 3, 8]))
    host._worker._settings = host._worker._settings.model_copy(update={"mailbox_events": 2, "snapshot_turns": 30})
    locks_at_restarts = 0
    async with host:
        await asyncio.gather(*(host.client[target].send(event) for target, event in books.openings))
        for target, event in books.traffic:
            await host.client[target].post(event)
            host._clock.now += rng.randint(0, 1)
            for _ in range(rng.randint(0, 40)):
                await asyncio.sleep(0)
            if (roll := rng.random()) < 0.15:
                host.crash_before_commit()
            elif roll < 0.25:
                locks_at_restarts += "prepared" in stored(host)
                await host._worker.stop()
                await host._worker.start(bank.app)
        await host.advance(MINUTE)
        balances = {name: host.data(bank.account[name]).cents for name in books.names}
        assert min(books.check(host._log.committed(Topic.JOURNAL), balances)) > 10
        assert (locks_at_restarts > 0, leftovers(host), host.dead_letters()) == (True, set(), [])
