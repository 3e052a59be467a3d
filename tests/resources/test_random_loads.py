"""Whatever mix of turns, calls, streams and crashes there is, the limit holds, no permit is lost, and no event."""

import asyncio
from collections import defaultdict
from random import Random

import pytest

from stateflows_es import Activity, Event
from stateflows_es.runtime.resources import admission
from tests.hosted.support import MINUTE, MS
from tests.resources.support import Done, Plant, Skim, Work, usage


class Relay(Event):
    to: list[str]
    n: int
    join: bool


def add_relays_and_belts(plant):
    belt = Activity("Belt", data=Done, resource=plant.resource, checkpoint_every=MS)
    each = belt.iterative("Each", Work)

    @each.action
    async def carry(ctx, item: Work) -> None:
        await plant.work(ctx, item)

    async def relay(ctx, event):
        for name in event.to:
            await ctx.call(plant.job[name], Work(n=event.n), join=event.join)

    belt.input(Work).flow(to=each)
    each.input(Work).flow(to=carry)
    plant.desk.on(Relay, do=relay)
    plant.behaviors.append(belt)
    return belt


@pytest.mark.parametrize("seed", range(10))
async def test_nothing_is_lost(seed, monkeypatch):
    random, expected = Random(seed), defaultdict(list)
    monkeypatch.setattr(admission, "_WAITING_IN_MEMORY", random.choice([0, 3, 500]))
    plant = Plant(random.choice([1, 2, 3]))
    belt, most_waiting = add_relays_and_belts(plant), 0
    async with plant.host(random.choice([1, 4])) as host:
        for n in range(150):
            (plant.gate.set if random.random() < 0.3 else plant.gate.clear)()
            names, roll = random.sample("abcdefgh", 2), random.random()
            if roll < 0.3:
                await host.client[plant.clerk[str(n % 5)]].post(Relay(to=names, n=n, join=roll < 0.2))
                targets = [plant.job[name] for name in names]
            elif roll < 0.5:
                await host.client[belt[names[0]]].feed([Work(n=n)])
                targets = [belt[names[0]]]
            else:
                await host.client[plant.job[names[0]]].post(random.choice([Work, Skim])(n=n))
                targets = [plant.job[names[0]]]
            for target in targets:
                expected[target].append(n)
            for _ in range(random.randint(0, 15)):
                await asyncio.sleep(0)
            most_waiting = max(most_waiting, usage(host)[1])
            if (roll := random.random()) < 0.05:
                host.crash_before_commit()
            elif roll < 0.08:
                await host._worker.stop()
                await host._worker.start(host._apps["plant"])
        plant.gate.set()
        await host.advance(MINUTE)
        assert {target: sorted(host.data(target).numbers) for target in expected} == expected
        assert (plant.peak, usage(host), host.dead_letters()) == (plant.resource.concurrency, (0, 0), [])
        assert most_waiting > 2
