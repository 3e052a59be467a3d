"""One publisher and many subscribers on eight partitions, while the two workers are killed."""

import asyncio

import pytest

from stateflows_es.replay.inspection import restored_copy
from stateflows_es.wire.records import home_of
from tests.notifications.broadcast import Announce, Announced, Tune, app, listener, station
from tests.support.crew import Crew
from tests.support.waiting import until

PARTITIONS = 8


@pytest.mark.parametrize(
    ("subscribers", "kills"),
    [(100, 1), pytest.param(1000, 4, marks=[pytest.mark.acceptance, pytest.mark.timeout(600)])],
)
async def test_b_34_b_35_b_36_every_subscriber_gets_each_notification_once_and_in_order(bare_stage, subscribers, kills):
    stage, publisher, posted = bare_stage, station[""], []
    stage.use(app, "tests.notifications.broadcast:app")
    stage.set(session_timeout=2, transaction_timeout=5, snapshot_turns=500)
    await stage.create(partitions=PARTITIONS)
    crew = Crew(stage, PARTITIONS)
    home = home_of(publisher.key.encode(), PARTITIONS)
    names = [str(number) for number in range(subscribers)]

    async def all_have_subscribed():
        return await count_subscribers(stage, home) == subscribers + 1

    async def announce():
        posted.append(len(posted))
        await client[publisher].post(Announce(number=posted[-1]))

    async def announce_until(event):
        while not event.is_set():
            await announce()
            await asyncio.sleep(subscribers / 2000)

    async with stage.client(timeout=120) as client:
        await asyncio.gather(*(client[listener[name]].send(Tune(is_deaf=name == "dead")) for name in [*names, "dead"]))
        await until(all_have_subscribed, pause=0.2)
        async with client[publisher].watch(Announced) as watch:
            # A worker that is caught may have asked for its commit already, in which case the kill loses nothing.
            while (number := crew.kills) < kills or not await count_aborted(stage):
                await until(crew.shares_the_partitions)
                seat = crew.seat_of(publisher.key)
                announcing = asyncio.create_task(announce_until(killed := asyncio.Event()))
                # By turns, the worker that sends the deliveries and one that only receives them.
                caught = await (
                    crew.stop_in_a_transaction(1 - seat) if number % 2 else crew.stop_in_a_transaction(seat, [home])
                )
                await (crew.kill_both_and_wipe if number == 2 else crew.kill)(caught)
                killed.set()
                await announcing
            await announce()
            assert [(await anext(watch)).number for _ in posted] == posted

        async def all_have_heard():
            heard = {name: line["data"]["numbers"] for name, line in (await stage.export()).items() if line["data"]}
            return heard if all(posted[-1] in heard[name] for name in names) else None

        assert (await client[listener["dead"]].send(Tune(is_deaf=True))).status == "Consumed"
        heard = await until(all_have_heard, 300, pause=0.5)
    crew.dismiss()

    assert heard == dict.fromkeys(names, posted) | {"dead": []}
    assert await stage.read("dead-letters") == []
    aborted = await count_aborted(stage)
    print(f"{len(posted)} notifications, {crew.kills} workers killed, {aborted:,} journal records aborted")
    assert aborted > 0


async def count_aborted(stage):
    written = {(record.partition, record.offset) for record in await stage.read("journal", "read_uncommitted")}
    return len(written - {(record.partition, record.offset) for record in await stage.read("journal")})


async def count_subscribers(stage, partition):
    async with stage.log() as log, restored_copy(log, await log.layout(), partition) as (cache, _):
        return len(list(cache.scan("subscriber/")))
