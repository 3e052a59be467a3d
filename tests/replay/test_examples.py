"""The shop and the bank are rebuilt from four partitions onto six, and carry on there."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from examples.bank import app as bank
from examples.orders.order import TIME_IN_TRANSIT, Packed, Picked, Place, order
from examples.orders.stock import Restock, stock
from stateflows_es import Status
from tests.replay import shop
from tests.replay.on_kafka import exported, moved_to, successor
from tests.support.cluster import headers_of
from tests.support.waiting import until

pytestmark = pytest.mark.acceptance

ORDERS = [str(number) for number in range(12)]


async def rebuild(stage):
    await stage.drain()
    await stage.run("replay")
    state, new = await exported(stage), successor(stage)
    await stage.run("rebuild", "--to", new.prefix, "--partitions", 6)
    with moved_to(stage, new):
        assert await exported(stage) == state != []
    return new


async def published(cluster, name):
    records = await cluster.read("notifications")
    return Counter(each.key.decode().rpartition("/")[2] for each in records if headers_of(each)["ce_type"] == name)


async def test_the_shops_timers_fire_once_its_subscriptions_deliver_and_its_source_resumes(bare_stage, monkeypatch):
    stage, payments = bare_stage, f"{bare_stage.prefix}.payments"
    monkeypatch.setenv("PAYMENTS", payments)
    stage.use(shop.build(payments), "tests.replay.shop:app")
    await stage.create(partitions=4)
    await stage.create_topic("payments", partitions=7)

    async def pay(names):
        for name in names:
            payment = {"id": f"p{name}", "order": name, "cents": 100}
            await stage.produce((name, payment), topic="payments", partition=int(name) % 7)

    async def are_in(client, state, names):
        return all([state in (await client[order[name]].status()).states for name in names])

    async with stage.worker(), stage.client() as client:
        await client[stock["pen"]].send(Restock(count=100))
        await client[shop.buyer["1"]].initialize()
        late = datetime.now(UTC) + timedelta(seconds=12)
        place = Place(
            lines={"pen": 1}, cents=100, email="a@example.com", address="x", deliver_by=late + TIME_IN_TRANSIT
        )
        for name in ORDERS:
            await client[order[name]].send(place, id="place")
        await pay(ORDERS[:8])
        await until(lambda: are_in(client, "InWarehouse", ORDERS[:8]))
        for event in Picked(), Packed():
            await client[order["0"]].send(event)
    await stage.drain()
    assert await published(stage, "RunningLate") == {}, "the timers were to be still pending"
    new = await rebuild(stage)
    await pay(ORDERS[8:])

    with moved_to(stage, new):
        async with stage.worker(), stage.client() as client:

            async def all_are_late():
                return len(await published(new, "RunningLate")) == len(ORDERS) - 1

            assert (await client[order["1"]].send(place, id="place")).status is Status.DUPLICATED
            await client[stock["pen"]].send(Restock(count=1))
            await until(all_are_late)
        await stage.drain()
        state = {line["key"].removeprefix("host/"): line for line in map(json.loads, await exported(stage))}
        await stage.run("verify")
        await stage.run("replay")
    assert await published(new, "RunningLate") == dict.fromkeys(ORDERS[1:], 1)
    assert await published(new, "Paid") == dict.fromkeys(ORDERS[8:], 1)
    assert [state[f"Action/Payment/p{name}"]["revision"] for name in ORDERS] == [1] * len(ORDERS)
    assert state["StateMachine/Buyer/1"]["data"]["levels"] == [*range(100, 87, -1), 89]
    assert await new.read("dead-letters") == []


async def test_the_banks_money_adds_up_and_no_transfer_runs_twice(bare_stage):
    stage, names = bare_stage, [f"a{number}" for number in range(10)]
    stage.use(bank.app, "examples/bank/app.py:app")
    await stage.create(partitions=4)

    async def transfer(client, numbers):
        orders = {n: bank.Transfer(source=names[n % 10], to=names[(7 * n + 3) % 10], cents=n + 1) for n in numbers}
        results = await asyncio.gather(*(client[bank.transfer[f"{n}"]].send(t, id="go") for n, t in orders.items()))
        assert (await client[bank.audit["all"]].request(bank.Audit(accounts=names))).cents == 1000
        return Counter(result.status for result in results)

    async with stage.worker(), stage.client() as client:
        for name in names:
            await client[bank.account[name]].send(bank.Deposit(cents=100))
        assert await transfer(client, range(60)) == {Status.CONSUMED: 60}
    with moved_to(stage, new := await rebuild(stage)):
        async with stage.worker(), stage.client() as client:
            assert await transfer(client, range(100)) == {Status.DUPLICATED: 60, Status.CONSUMED: 40}
        await stage.run("replay")
    assert await published(new, "Transferred") + await published(new, "Declined") == {f"{n}": 1 for n in range(60, 100)}
