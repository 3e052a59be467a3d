"""Real Faust workers, on a topic with commits, aborts and their markers."""

import asyncio
import subprocess

import pytest

from stateflows_es.local.broker import Broker
from tests.faust.support import BIN, published, transact
from tests.local.support import topics
from tests.support.cluster import headers_of, values_of
from tests.support.compaction import compact, has_empty_control_batch, leave_aborted
from tests.support.stage import REPOSITORY
from tests.support.waiting import until

pytestmark = pytest.mark.acceptance

ABORTED = 666
CLIENT = """
import asyncio, aiokafka, sys
from stateflows_es import Client, Worker
from tests.support import bank

async def main():
    async with Worker(bank.app), Client(bank.app) as client:
        for cents in sys.argv[1:]:
            await client[bank.account["Zoë/1"]].send(bank.Deposit(cents=int(cents)))

assert aiokafka.__version__.startswith("0.14.")
asyncio.run(main())
"""


def deposited(cents):
    return published("Deposited", {"cents": cents, "balance": 0})


async def deposit_beside_faust(*cents):
    """Our worker and client, on the older aiokafka."""
    await asyncio.to_thread(
        subprocess.run, [BIN / "python", "-c", CLIENT, *map(str, cents)], cwd=REPOSITORY, check=True
    )


async def committed(stage, kind):
    async with stage.admin() as admin:
        offsets = await admin.list_consumer_group_offsets(f"{stage.prefix}-{kind}")
    return sum(max(each.offset, 0) for each in offsets.values())


async def commits(stage, kind, offset):
    async def is_there():
        return await committed(stage, kind) >= offset

    await until(is_there)
    assert await committed(stage, kind) == offset


async def test_each_committed_notification_comes_and_no_aborted_one(stage, faust_worker):
    ours, plain = faust_worker(KIND="ours"), faust_worker(KIND="plain")
    await deposit_beside_faust(1, 2)
    await transact(stage, deposited(ABORTED), deposited(ABORTED), commit=False)
    await transact(
        stage,
        published("Unasked", {"cents": 0}),
        published("Deposited", {"cents": "many"}),
        published("Rate", '{"value": 0.10000000000000000000000001}'),
        ("key", {"cents": -1}, [("ce_type", b"Deposited")]),
    )
    await deposit_beside_faust(3)
    await transact(stage, *map(deposited, range(1000, 1200)))  # more than an agent's buffer holds

    wanted = [1, 2, 3, *range(1000, 1200)]
    await ours.sees("deposits", "cents", wanted[-1])
    assert ours.seen("deposits", "cents") == wanted

    everything = values_of(await stage.read("notifications", "read_uncommitted"))
    assert [value.get("cents") for value in everything].count(ABORTED) == 2
    await plain.sees("plain", "cents", ABORTED)

    records = await stage.read("notifications")
    headers = headers_of(records[1])
    assert {field: ours.seen("deposits", field)[1] for field in ("key", "instance", "id", "time", "revision")} == {
        "key": "host/StateMachine/Account/Zo%C3%AB%2F1",
        "instance": "Zoë/1",
        "id": headers["ce_id"],
        "time": headers["ce_time"].replace("Z", "+00:00"),
        "revision": 2,
    }
    assert "does not fit Deposited: cents" in ours.log and "so no worker has published it" in ours.log
    await ours.sees("others", "event", "LooseDeposited(cents=1199)")
    assert ours.seen("others", "event")[2:4] == [
        "LooseDeposited(cents='many')",
        "Rate(value=Decimal('0.10000000000000000000000001'))",
    ]
    await commits(stage, "ours", records[-1].offset + 1)


async def test_a_restart_neither_skips_nor_repeats_although_fausts_own_commits_would_stall(stage, faust_worker):
    await transact(stage, deposited(1))
    ours, stock = faust_worker(KIND="ours", STUCK_AT="3"), faust_worker(KIND="with-fausts-commits")
    await commits(stage, "ours", 1)
    await commits(stage, "with-fausts-commits", 1)
    for cents in 2, 3:
        await transact(stage, deposited(ABORTED), commit=False)
        await transact(stage, deposited(cents))
    await transact(stage, published("Unasked", {}), published("Rate", {"value": "1"}))
    second = (await stage.read("notifications"))[1]

    await stock.sees("others", "event", "Rate(value=Decimal('1'))")
    stock.terminate()

    await ours.sees("others", "event", "Rate(value=Decimal('1'))")
    await ours.sees("deposits", "cents", 3)
    await commits(stage, "ours", second.offset + 1)
    ours.kill()
    await transact(stage, deposited(ABORTED), commit=False)
    await transact(stage, deposited(4))

    again = faust_worker(KIND="ours")
    await again.sees("deposits", "cents", 4)
    assert again.seen("deposits", "cents") == [3, 4]
    await commits(stage, "ours", (await stage.read("notifications"))[-1].offset + 1)

    await stock.finish()
    assert await committed(stage, "with-fausts-commits") == 1


async def test_what_waits_while_a_table_recovers_is_not_dropped(stage, faust_worker):
    await transact(stage, deposited(1))
    first = faust_worker(KIND="with-a-table")
    await first.sees("slow", "cents", 1)
    await first.finish()
    await transact(stage, *map(deposited, (2, 3, 4)))

    again = faust_worker(KIND="with-a-table")
    await again.sees("slow", "cents", 2)
    await transact(stage, deposited(5))
    await again.sees("slow", "cents", 5)
    assert again.seen("slow", "cents") == [2, 3, 4, 5]


async def test_a_control_batch_that_compaction_emptied_stops_nothing(stage, faust_worker):
    await stage.configure("notifications", cleanup_policy="compact")
    await leave_aborted(stage, "notifications", b"key", b"aborted")
    filler = published("Unasked", {})
    await compact(stage, "notifications", has_empty_control_batch, lambda: stage.produce(filler, topic="notifications"))
    await transact(stage, deposited(1))
    await faust_worker(KIND="ours").sees("deposits", "cents", 1)


async def test_nothing_is_skipped_while_workers_come_and_go(wide_stage, faust_worker):
    sent, workers = [], [faust_worker(KIND="ours")]

    async def publish_until(condition):
        async def publish():
            sent.append(cents := 1000 + len(sent))
            await transact(wide_stage, deposited(ABORTED), commit=False, partition=cents % 4)
            await transact(wide_stage, deposited(cents), partition=cents % 4)
            return condition()

        await until(publish)

    await publish_until(lambda: len(workers[0].seen("deposits", "cents")) > 4)
    workers.append(faust_worker(KIND="ours"))
    await publish_until(lambda: len(workers[1].seen("deposits", "cents")) > 4)
    workers[0].terminate()
    await publish_until(lambda: workers[0].poll() is not None)

    ends = {record.partition: record.offset + 1 for record in await wide_stage.read("notifications")}
    await commits(wide_stage, "ours", sum(ends.values()))
    assert {cents for worker in workers for cents in worker.seen("deposits", "cents")} == set(sent)


async def test_a_missing_topic_ends_the_worker_even_where_asking_would_create_it(own_broker, bare_stage, faust_worker):
    address = Broker(own_broker.directory, properties={"auto.create.topics.enable": "true"}).start()
    worker = faust_worker(KIND="ours", STATEFLOWS_BOOTSTRAP_SERVERS=address)
    await until(lambda: worker.poll() is not None)
    assert worker.returncode != 0
    assert f"the topic {bare_stage.name('notifications')} does not exist" in worker.log
    assert bare_stage.name("notifications") not in await topics(address)
