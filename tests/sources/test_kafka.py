"""Sources on topics as users have them."""

import asyncio
import re
import signal
from collections import defaultdict

import pytest
from aiokafka import TopicPartition

from stateflows_es import App, StateflowsError
from stateflows_es.cli.topics import create
from stateflows_es.kafka.lag import workers_lag
from stateflows_es.model.topics import ForeignTopic
from stateflows_es.runtime.ports import OutOfRange
from stateflows_es.settings import Settings
from stateflows_es.worker import open_owner
from tests.sources.till import till
from tests.support import bank
from tests.support.cluster import headers_of
from tests.support.compaction import compact, has_empty_control_batch, leave_aborted
from tests.support.crew import assigned
from tests.support.faults import freeze, stop_in_a_transaction
from tests.support.stage import deposit
from tests.support.waiting import until

CODECS = ("gzip", "snappy", "lz4", "zstd")


def use_till(stage, **options):
    stage.use(till(stage.prefix, **options), "tests.sources.till:app")


@pytest.fixture
async def stage(stage):
    use_till(stage)
    return stage


async def pay(stage, *cents, key="a", partition=0, **options):
    await stage.produce(*((key, str(amount)) for amount in cents), topic="payments", partition=partition, **options)


async def test_g1_only_committed_records_run_however_they_are_compressed(stage):
    await stage.create_topic("payments")
    for number, codec in enumerate(CODECS):
        await pay(stage, *[number] * 50, compression_type=codec, linger_ms=20)
    # The broker compresses these itself, as a Java producer would.
    for number, codec in enumerate(CODECS, 4):
        await stage.configure("payments", compression_type=codec)
        await pay(stage, *[number] * 50, linger_ms=20)
    await leave_aborted(stage, "payments", "a", "666")
    async with stage.producer(transactional_id=stage.name("payer")) as payer, payer.transaction():
        for value in "8", None, "many", "9":
            await stage.send(payer, "a", value, topic="payments")
    await stage.drain()
    assert await stage.entries() == {"a": [*sorted([*range(8)] * 50), 8, 9]}
    [letter] = await stage.read("dead-letters")
    cause = headers_of(letter)
    assert (letter.value, cause["dl_topic"], cause["dl_offset"]) == (b"many", stage.name("payments"), "404")


@pytest.mark.acceptance
async def test_a_compacted_topic_has_holes_and_no_gap(stage):
    await stage.create_topic("payments", cleanup_policy="compact")
    await pay(stage, 1)
    await stage.drain()
    await pay(stage, 2, 3)
    await leave_aborted(stage, "payments", "a", "666")

    def is_compacted(batches):
        return has_empty_control_batch(batches) and all(r.value != b"2" for _, records in batches for r in records)

    await compact(stage, "payments", is_compacted, lambda: stage.produce(("filler", None), topic="payments"))
    await stage.drain()
    assert await stage.entries() == {"a": [1, 3]}


async def test_latest_is_fixed_by_the_first_worker_before_any_open_transaction(stage):
    use_till(stage, start="latest")
    await stage.create_topic("payments", 2)
    await pay(stage, 1)
    await pay(stage, 1, key="b", partition=1)
    async with stage.producer(transactional_id=stage.name("payer")) as payer, payer.transaction():
        await (await stage.send(payer, "b", "2", topic="payments", partition=1))
        # A worker that dies before it has had a partition.
        async with open_owner(stage.app, Settings.read()):
            pass
    await pay(stage, 3)
    await stage.drain()
    assert await stage.entries() == {"a": [3], "b": [2]}


async def test_partitions_that_are_added_while_it_runs_are_read_whole_and_lag_tools_see_them(stage):
    use_till(stage, start="latest")
    await stage.create_topic("payments")
    places = [TopicPartition(stage.name("payments"), number) for number in (0, 2)]

    async def lag_is_zero():
        async with stage.admin() as admin:
            copied = await admin.list_consumer_group_offsets(stage.name("workers"), partitions=places)
        return [copied[place].offset for place in places] == [1, 2]

    async with stage.worker():
        await pay(stage, 1)
        await stage.expect("notifications", 1)
        await stage.add_partitions("payments", 3)
        await pay(stage, 2, 3, partition=2)
        await until(lag_is_zero)
    await stage.drain()
    assert await stage.entries() == {"a": [1, 2, 3]}


async def test_g6_a_gap_in_a_source_stops_the_partition_until_it_is_accepted(stage):
    await stage.create_topic("payments")
    await pay(stage, 0, 1)
    await stage.delete_records("payments", before=1)
    await stage.drain()
    await pay(stage, 2, 3)
    await stage.delete_records("payments", before=3)

    lost = f"retention removed offsets 2 to 2 of {stage.name('payments')}[0]"
    with pytest.raises(StateflowsError, match=re.escape(lost)):
        await stage.drain()
    assert lost in (await stage.run("topics", "check", code=1)).out
    stage.set(app="")
    accepted = await stage.run("topics", "accept-gap", "--json")
    assert accepted.lines == [{"topic": stage.name("payments"), "partition": 0, "lost_from": 2, "resumes_at": 3}]
    await stage.drain()
    assert await stage.entries() == {"a": [1, 3]}


async def test_a_new_source_needs_its_topic_and_cannot_be_one_that_the_app_runs_on(stage):
    with pytest.raises(StateflowsError, match=f"the topic {stage.name('payments')} is a source, and does not exist"):
        await stage.drain()
    stage.app = App("bank", [bank.account])
    stage.app.source(stage.name("dead-letters"))(lambda record: [])
    with pytest.raises(StateflowsError, match="dead-letters cannot be a source"):
        await stage.drain()


async def test_topics_create_names_a_missing_source_and_creates_it_only_if_asked(stage):
    option = "--source", stage.name("payments")
    assert f"`stateflows topics create {' '.join(option)}`" in (await stage.run("topics", "create")).err
    with pytest.raises(StateflowsError, match="'typo' is not a source"):
        create(sources=["typo"])
    assert (await stage.run("topics", "create", *option)).err == ""
    await pay(stage, 1)
    await stage.drain()
    assert await stage.entries() == {"a": [1]}


async def test_a_reader_does_not_take_a_new_topic_for_the_old_one(stage):
    await stage.create_topic("payments")
    await pay(stage, 1)
    async with stage.log() as log, log.reader((ForeignTopic(stage.name("payments"), id="old"), 0)) as reader:
        with pytest.raises(OutOfRange, match="was deleted and created again"):
            await reader.read(0)


@pytest.mark.acceptance
async def test_g5_g6_a_deleted_topic_stops_nothing_else_and_a_new_one_is_a_gap(stage, caplog):
    missing = f"the topic {stage.name('payments')} is a source, and does not exist"
    await stage.create_topic("payments")
    async with stage.worker():
        await pay(stage, 1)
        await stage.expect("notifications", 1)
        await stage.delete_topic("payments")
        await until(lambda: missing in caplog.text)
        await stage.produce(deposit("a", 2))
        await stage.expect("notifications", 2)
    assert missing in (await stage.run("topics", "check", code=1)).out
    await stage.produce(deposit("a", 3))
    assert missing in (await stage.run("worker", "--until-idle", code=1)).err

    async with stage.worker():
        await stage.create_topic("payments")
        await pay(stage, 4, 5)
        await until(lambda: "payments[0] was deleted and created again" in caplog.text)
        await stage.run("topics", "accept-gap")
        await stage.expect("notifications", 5)
    assert await stage.entries() == {"a": [1, 2, 3, 4, 5]}


@pytest.mark.acceptance
async def test_g1_g2_two_workers_and_eight_partitions_under_sigkill(bare_stage):
    stage, sources, accounts, portion, kills = bare_stage, 11, 200, 4000, 3
    use_till(stage)
    stage.set(session_timeout=2, transaction_timeout=5, snapshot_turns=2000)
    await stage.create(partitions=8)
    await stage.create_topic("payments", sources)
    expected = defaultdict(list)

    async def load(numbers):
        async with stage.producer(compression_type="zstd", linger_ms=5) as payer:
            for number in numbers:
                names = f"{number % accounts}", f"{number * 7 % accounts}x"
                await stage.send(payer, " ".join(names), str(number), topic="payments", partition=number % sources)
                for name in names:
                    expected[name, number % sources].append(number)

    def start(life):
        return stage.spawn("worker", "--state-dir", stage.directory / f"disk-{life}")

    workers = [start(0), start(1)]
    for kill in range(kills):
        await until(lambda: [len(assigned(worker)) for worker in workers] == [4, 4])
        victim = workers[kill % 2]
        # The other is held still, so that the open transaction is the victim's.
        for worker in workers:
            freeze(worker.pid)
        await load(range(kill * portion, (kill + 1) * portion))
        await stop_in_a_transaction(stage, victim, "internal", lambda: range(8))
        victim.kill()
        victim.wait()
        workers[1 - kill % 2].send_signal(signal.SIGCONT)
        workers[kill % 2] = start(kill + 2)
    await until(lambda: [len(assigned(worker)) for worker in workers] == [4, 4])
    for worker in workers:
        worker.terminate()
        await asyncio.to_thread(worker.wait)
    await stage.drain()

    found = defaultdict(list)
    for name, entries in (await stage.entries()).items():
        for number in entries:
            found[name, number % sources].append(number)
    assert found == expected
    events = 2 * kills * portion
    assert len(await stage.read("notifications")) == events and not await stage.read("dead-letters")
    assert len(await stage.read("internal", "read_uncommitted")) > len(await stage.read("internal")) == events


async def test_the_workers_lag_counts_what_a_source_still_holds(stage):
    async def lag():
        async with stage.log() as log:
            return (await workers_lag(log, 1, stage.app._sources))[0]["sources"]

    async def has_caught_up():
        return await lag() == 0

    await stage.create_topic("payments", 2)
    await pay(stage, 1, 2)
    await pay(stage, 3, partition=1)
    assert await lag() == 3
    async with stage.worker():
        await until(has_caught_up)
