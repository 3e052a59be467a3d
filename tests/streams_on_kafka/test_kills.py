"""Streams on Kafka, with two worker processes that are killed, frozen and replaced in the middle of a scope."""

import asyncio
import itertools

import pytest

from stateflows_es.kafka.reader import LATEST, find_offset
from stateflows_es.wire.records import home_of
from tests.streams_on_kafka import mill
from tests.support.crew import Crew
from tests.support.waiting import until

PARTITIONS = 2
ALL_FAULTS = "kill", "kill", "replace", "kill_and_wipe", "freeze", "kill_both_and_wipe", "kill", "kill_and_wipe"
SLICE = pytest.param(16_000, ("kill_and_wipe", "freeze"), id="slice")
WHOLE = pytest.param(100_000, ALL_FAULTS, id="whole", marks=[pytest.mark.acceptance, pytest.mark.timeout(900)])


def instance_on(partition):
    names = map(str, itertools.count())
    return next(name for name in names if home_of(mill.mill[name].key.encode(), PARTITIONS) == partition)


class Output:
    """Follows the committed notifications. Each partition has one instance."""

    def __init__(self, consumer, places):
        self._consumer, self._places = consumer, places
        self._records = {place: [] for place in places}

    async def of(self, partition):
        place = self._places[partition]
        stable = (await self._consumer.end_offsets([place]))[place]
        while await self._consumer.position(place) < stable:
            self._records[place] += (await self._consumer.getmany(place, timeout_ms=20)).get(place, [])
        return self._records[place]


async def stop_within_a_scope(crew, seat, output, partition):
    """Leaves the owner frozen, with output that is written and not committed, after a checkpoint inside a scope."""

    async def is_caught():
        await crew.stop_in_a_transaction(seat, [partition], topic="notifications")
        return mill.is_within_a_scope(await output.of(partition))

    await until(is_caught, 120, pause=0)


@pytest.mark.parametrize(("tokens", "faults"), [SLICE, WHOLE])
async def test_g1_ac_56_each_streamed_token_is_committed_once_whatever_happens_to_workers(bare_stage, tokens, faults):
    """Both instances get a portion before each fault, so that the workers cannot finish before the last one."""
    stage = bare_stage
    stage.use(mill.app, f"{mill.__name__}:app")
    await stage.create(partitions=PARTITIONS)
    stage.set(session_timeout=2, transaction_timeout=5, snapshot_turns=200)
    crew = Crew(stage, PARTITIONS)
    instances = [instance_on(partition) for partition in range(PARTITIONS)]
    fed = {instance: range(first, tokens, PARTITIONS) for first, instance in enumerate(instances)}
    batches, blows = tokens // PARTITIONS // mill.BATCH, []

    async with stage.client() as client, stage.log() as log, stage.consumer("notifications") as (consumer, places):
        output = Output(consumer, places)
        for number, fault in enumerate(faults):
            await until(crew.shares_the_partitions)
            victim = number % PARTITIONS
            start, end = (batches * each // len(faults) * mill.BATCH for each in (number, number + 1))
            # With the batch before, which a producer in doubt would send again.
            portions = {name: numbers[max(start - mill.BATCH, 0) : end] for name, numbers in fed.items()}
            feeding = asyncio.gather(*(mill.feed(client[mill.mill[name]], each) for name, each in portions.items()))
            seat = crew.seat_of(mill.mill[instances[victim]].key)
            await stop_within_a_scope(crew, seat, output, victim)
            blows.append((victim, await find_offset(log.connection, stage.name("notifications"), victim, LATEST), end))
            await feeding
            await getattr(crew, fault)(seat)
    await until(crew.shares_the_partitions)
    crew.dismiss()
    await stage.drain()

    await mill.assert_exact(stage, fed)
    committed = await stage.read("notifications")
    for victim, offset, given in blows:
        before = [record for record in committed if record.partition == victim and record.offset < offset]
        assert mill.count_types(before)["Flour"] < given, "the worker had finished when it was hit"
    aborted = mill.count_types(await stage.read("notifications", "read_uncommitted"))["Flour"] - tokens
    print(f"{crew.kills} workers were killed, and {aborted:,} tokens that had reached Kafka were aborted")
