"""Whatever mix of crashes, takeovers, drains and timeouts, each step commits once at most, and with those it joined."""

import asyncio
import random

import pytest

from stateflows_es.runtime import sequencer
from stateflows_es.testing import TestHost
from tests.calls.plays import Listen, Play
from tests.calls.support import leftovers, outlive_receipts
from tests.hosted.support import DAY, START

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.acceptance) for seed in range(3, 30))]


@pytest.mark.parametrize("seed", SEEDS)
async def test_g1_g4_b_51_steps_commit_once_and_together_with_what_they_joined(seed, monkeypatch):
    monkeypatch.setattr(sequencer, "_PATIENCE_WITH_CALLS", 0)
    rng = random.Random(seed)
    play, partitions = Play(rng, width=rng.choice([3, 8])), rng.choice([1, 3, 5])
    host = TestHost(play.app, now=START, partitions=partitions)
    worker = host._worker
    worker._settings = worker._settings.model_copy(
        update={"mailbox_events": rng.choice([2, 100]), "snapshot_turns": 30}
    )
    faults_in_flight = 0
    async with host:
        await asyncio.gather(*(host.client[node].send(Listen()) for node in play.nodes))
        await host.settle()
        for _ in range(40):
            target, event = play.opening()
            await host.client[target].post(event)
            worker.move_clock(host._clock.now + rng.choice([0, 0, 1, 1, 1, 300, 300, 1000, 8000]))
            for _ in range(rng.randint(0, 100)):
                await asyncio.sleep(0)
            running = worker._partitions
            faults_in_flight += (roll := rng.random()) < 0.45 and any(each.has_waits for each in running)
            if roll < 0.1:
                host.crash_before_commit()
            elif roll < 0.25:
                worker._group.reassign(rng.randrange(partitions))
            elif roll < 0.4 and running:
                rng.choice(running).drain()
            elif roll < 0.45:
                await worker.stop()
                await worker.start(play.app)
        await host.advance(DAY)
        await outlive_receipts(host)
        assert play.check(host).keys() >= {"root", "join"}
        assert (faults_in_flight > 0, leftovers(host)) == (True, set())
        assert not any(each.has_waits or each._mailboxes.by_key for each in worker._partitions)
