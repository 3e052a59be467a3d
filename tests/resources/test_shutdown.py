"""B-50 on real Kafka."""

import asyncio

from stateflows_es import Status, Worker
from stateflows_es.kafka.member import count_workers
from tests.resources.support import Ask, Plant, Skim, Work
from tests.support.waiting import until


async def test_b_50_running_turns_commit_a_waiting_sender_is_told_and_all_else_is_left_to_the_next(bare_stage):
    stage, plant = bare_stage, Plant()
    stage.use(plant.app(), "unused")
    await stage.create(partitions=2)
    worker = Worker(stage.app)
    async with stage.client() as client, stage.log() as log:
        await worker.__aenter__()
        await until(lambda: len(worker._owner.partitions) == 2)  # What comes before a takeover is never refused.
        running = asyncio.create_task(client[plant.job["first"]].send(Work(n=1)))
        await until(lambda: plant.running)
        awaited = asyncio.create_task(client[plant.job["awaited"]].send(Skim(n=2)))
        await client[plant.job["posted"]].post(Skim(n=3))
        await client[plant.clerk["1"]].post(Ask())
        await until(lambda: worker._owner.report().resources["press"].waiting == 3)
        stopping = asyncio.create_task(worker.__aexit__(None, None, None))

        refusal = await awaited
        assert refusal.status is Status.OVERLOADED and "the worker is stopping" in refusal.errors[0].message
        await client[plant.job["late"]].post(Skim(n=4))
        assert not stopping.done()
        plant.gate.set()
        assert (await running).status is Status.CONSUMED
        await stopping
        assert (plant.started, await count_workers(log.connection, stage.prefix)) == (["first"], 0)

    await stage.drain()
    numbers = {name: line["data"] and line["data"]["numbers"] for name, line in (await stage.export()).items()}
    assert numbers == {"first": [1], "posted": [3], "late": [4], "asked": [0], "1": None}
    assert (plant.answers, await stage.read("dead-letters")) == ([Status.CONSUMED], [])
