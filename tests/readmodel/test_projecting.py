"""The tables say what the journal says."""

import json
import random
from datetime import timedelta
from decimal import Decimal

import pytest

from stateflows_es import Action, App, Status
from stateflows_es.model.errors import UsageError
from stateflows_es.readmodel.filters import Condition
from stateflows_es.wire.journal import TURN
from tests.formats import app as formats
from tests.readmodel import desk as help_desk
from tests.readmodel.desk import Bill, Close, Escalate, Mail, Rate, Write, invoice, pager, record, ticket
from tests.readmodel.make_dump import live_every_kind
from tests.readmodel.support import (
    all_letters,
    all_turns,
    assert_history_mirrors_journal,
    assert_mirrors_kafka,
    caught_up,
    listed,
    names,
    plain,
    project,
    projecting,
    read_model,
    sql,
)
from tests.support.waiting import until

DAY = timedelta(days=1)


async def test_joins_streams_timers_subscriptions_holds_and_pauses_are_projected_as_they_commit(bare_stage, database):
    stage = bare_stage
    await live_every_kind(stage, projecting)
    await project(stage)
    everything = await assert_mirrors_kafka(stage)
    turns = [(each.key.decode(), each.offset) for each in await stage.read("journal") if each.key]
    assert sorted(await sql(stage, "SELECT key, position FROM history")) == sorted(turns)
    await assert_history_mirrors_journal(stage, {key for key, _ in turns} | {formats.instance("Order/3").key})
    assert len(everything) >= 6

    async with read_model(stage) as model:
        unpaid, paid = [await model.instance(formats.instance(f"Order/{name}").key) for name in "12"]
        assert [timer.state for timer in unpaid.timers] == ["Unpaid"] and unpaid.schedules == []
        assert [(each.type, plain(each.data)) for each in paid.schedules] == [("formats.Note", {"text": "thanks"})]
        assert paid.created <= paid.updated < paid.schedules[0].due
        assert await model.instance(formats.instance("Order/none").key) is None
        assert [(each.key.rpartition("/")[2], each.state, plain(each.data)) for each in await all_letters(model)] == [
            ("held", "held", {"text": "filed"}),
            ("skipped", "dead", {"text": "filed"}),
            ("1", "dead", None),
        ]


async def test_b54_lists_what_is_initialized_finalized_or_has_runtime_data_and_nothing_else(desk):
    async with desk.worker(), desk.client() as client, projecting(desk), read_model(desk) as model:

        async def shown(**filter):
            await caught_up(desk)
            return {each.key.rpartition("/")[2]: each.status for each in await listed(model, **filter)}

        await client[ticket["running"]].initialize()
        await client[ticket["running"].in_tenant("a/b")].initialize()
        await client[invoice["settled"]].send(Close())
        await client[ticket["reset"]].send(Escalate(), id="leaves a receipt")
        await client[ticket["reset"]].reset()
        await client[ticket["asked"]].status()
        await client[pager["stateless"]].send(Mail())
        await client[pager["subscriber"]].send(Escalate())
        schedule = await client[ticket["scheduled"]].schedule(Escalate(), after=DAY)

        async def has_subscriber():
            return "watched" in await shown()

        await until(has_subscriber)
        waiting = dict.fromkeys(["scheduled", "watched"], "NotInitialized")
        others = {"settled": "Finalized", "subscriber": "NotInitialized"}
        assert await shown(tenant="host") == {"running": "Initialized", **waiting, **others}
        assert await shown(tenant="host", classes=["StateMachine/Ticket"]) == {"running": "Initialized", **waiting}
        assert await shown(tenant="a/b") == {"running": "Initialized"}
        assert await shown(tenant="a") == {} == await shown(classes=[])
        assert list(await model.counts("a/b")) == ["StateMachine/Ticket"]

        await client[ticket["scheduled"]].unschedule(schedule)
        await client[ticket["reset"]].status()
        assert await shown(status="NotInitialized") == dict.fromkeys(["subscriber", "watched"], "NotInitialized")
    await project(desk)
    await assert_mirrors_kafka(desk)


async def test_an_6_an_7_a_stateful_action_is_listed_and_a_stateless_one_is_not(bare_stage, database):
    actions = Action("Stateful"), Action("Stateless", stateless=True)
    for action in actions:
        action.run(lambda ctx, event: None)
    bare_stage.use(App("errands", actions), "")
    await bare_stage.create(partitions=1)
    await bare_stage.produce(*(record(action["1"], Mail()) for action in actions))
    await bare_stage.drain()
    await project(bare_stage)
    assert await sql(bare_stage, "SELECT status FROM history") == [("Consumed",)] * 2
    async with read_model(bare_stage) as model:
        assert [(each.key, each.status) for each in await listed(model)] == [(actions[0]["1"].key, "Initialized")]


async def test_deletion_a_second_life_a_migration_and_a_repair(desk):
    again, moved = ticket["again"], ticket["moved"]
    async with desk.worker(), desk.client() as client, projecting(desk), read_model(desk) as model:

        async def is_deleted():
            await caught_up(desk)
            return await model.instance(again.key) is None

        await client[again].send(Write(text="first life " * 50))
        await caught_up(desk)
        born = (await model.instance(again.key)).created
        await client[again].send(Close())
        await until(is_deleted)
        await client[again].send(Write(text="second life"))
        await client[moved].send(Bill(euros=Decimal("0.10")))
        await desk.run("migrate", moved.key, "--to", 2, "--yes")
        await desk.run("repair", moved.key, "--state", "Urgent", "--reason", "a test", "--yes")
        await caught_up(desk)

        assert (await model.instance(again.key)).created > born
        lives = [(turn.revision, turn.lifecycle) for turn in await all_turns(model, again.key)]
        assert lives == [(1, "Initialized"), (2, "Finalized"), (3, None), (1, "Initialized")]
        assert await names(model, version=2, state="Urgent") == ["moved"]
    await project(desk)
    await assert_mirrors_kafka(desk)
    await assert_history_mirrors_journal(desk, [again.key, moved.key])


async def test_letters_are_open_until_they_are_redriven_or_discarded(desk):
    mails = [record(ticket[name], Mail(text=name)) for name in ("again", "again", "dropped", "open")]
    held = [record(invoice["held"], event) for event in (Escalate(), Mail(text="held"))]
    await desk.produce(*mails, *held, ("no key", "{}"))
    await desk.drain()
    await project(desk)
    await assert_mirrors_kafka(desk)
    async with read_model(desk) as model:
        own = (await model.letters("host", ["StateMachine/Ticket"], ticket["again"].key)).letters
        assert [(each.letter, plain(each.data), each.error) for each in own] == [
            (number, {"text": "again"}, "ConnectionError: cannot send again") for number in (0, 1)
        ]
        assert await all_letters(model, "hos") == [] == (await model.letters(None, classes=[])).letters
        with pytest.raises(UsageError, match="not where a page of letters has ended"):
            await model.letters(None, after="\0")
    assert await sql(desk, "SELECT name, blocked FROM instances WHERE blocked IS NOT NULL") == [("held", "held")]

    help_desk.is_down.clear()
    async with desk.worker():
        await desk.run("dead-letters", "redrive", ticket["again"].key)
        await desk.run("dead-letters", "discard", ticket["dropped"].key, "--yes")
    fates = "SELECT split_part(key, '/', 4), letter, closed_as, closed >= time FROM dead_letters WHERE type IS NOT NULL"
    expected = [
        ("again", 0, "redriven", True),
        ("again", 1, "redriven", True),
        ("dropped", 0, "discarded", True),
        ("open", 0, None, None),
    ]
    # The second time, each is opened and closed within one batch.
    for _ in range(2):
        await project(desk)
        assert sorted(await sql(desk, fates)) == expected
        await assert_mirrors_kafka(desk)
        await sql(desk, f'DROP SCHEMA "stateflows_{desk.prefix}" CASCADE')


async def test_no_key_or_text_stalls_it_and_nothing_is_lost(desk):
    noise = random.Random(1).randbytes(1990).hex()
    odd = "<b>'\"; DROP TABLE journal; --\0\n/%_\\é😀"
    long = [ticket[noise + end] for end in "ab"]
    targets = [*long, ticket[odd], ticket[""], ticket["x"].in_tenant(odd + noise)]
    raw = [
        b'{"type":"desk.Write","data":{"text":"\\ud800"}}',
        b'{"type":"desk.Bill","data":{"euros":1e999999999}}',
        b'{"type":"desk.Escalate","data":{"a":' + b"[" * 900 + b"]" * 900 + b"}}",
        b'{"type":"a\\u0000b","id":"\\u0000","data":{"\\u0000":1}}',
    ]
    await desk.produce(
        *(record(target, event) for target in targets for event in (Write(name=odd, text=odd), Mail(text=odd))),
        *((ticket["raw"].key, value) for value in raw),
        (ticket["raw"].key, b"\xff\0", [("ce_type", b"desk.Write")]),
        *(record(ticket["inf"], Rate(stars=stars)) for stars in ("1", "inf", "-inf")),
        record(ticket["exact"], Bill(euros=Decimal("0.1000000000000000000000001"))),
    )
    async with desk.worker(), desk.client() as client:
        await client[long[0]].schedule(Escalate(), after=DAY, id=odd + noise)
    await desk.drain()
    await project(desk)

    everything = await assert_mirrors_kafka(desk)
    assert {target.key for target in targets} < {each.key for each in everything}
    await assert_history_mirrors_journal(desk, [each.key for each in everything])
    async with read_model(desk) as model:
        assert [each.id for each in (await model.instance(long[0].key)).schedules] == [odd + noise]
        condition = Condition.parse(f"notes.{json.dumps(odd)}={json.dumps(odd)}")
        assert {each.key for each in await listed(model, limit=1, data=[condition])} == {each.key for each in targets}
        assert [each.key for each in await listed(model, search=noise + "b")] == [long[1].key]
        assert [each.key for each in await listed(model, search=odd)] == [targets[2].key]
        assert await names(model, tenant=odd + noise) == ["x"] == await names(model, tenant=odd + noise, state="New")
        assert [len(await all_letters(model, odd + end)) for end in (noise, noise[:-1])] == [1, 0]
        assert (
            await names(model, state=odd) == [] == await names(model, tenant="\ud800", classes=["\0"], search="\ud800")
        )
        assert await names(model, data=[Condition.parse("total=0.1000000000000000000000001")]) == ["exact"]
    assert await sql(desk, "SELECT data->>'stars' FROM instances WHERE name = 'inf'") == [("-Infinity",)]
    assert await sql(desk, "SELECT length(key) FROM instances WHERE long_key = $1", long[0].key) == [(1000,)]


async def test_a_large_instance_that_changes_one_field_costs_each_turn_little(desk):
    key, size, turns = ticket["large"].key, 100_000, 600
    await desk.produce(record(ticket["large"], Write(text=random.Random(2).randbytes(size // 2).hex())))
    for _ in range(2):  # The second time, what the patches rest on is only in PostgreSQL.
        await desk.produce(*[record(ticket["large"], Bill(euros=1))] * (turns // 2))
        await desk.drain()
        await project(desk)
    await assert_mirrors_kafka(desk)
    [(stored, images)] = await sql(desk, "SELECT sum(pg_column_size(journal.*)), count(image) FROM journal")
    assert stored < size + 2000 * turns and images > 2
    async with read_model(desk) as model:
        found = await all_turns(model, key, limit=100)
    assert [plain(turn.after)["bills"] for turn in found] == list(range(turns + 1))
    assert plain(found[-1].changed) == [
        {"what": "data.total", "before": "599", "after": "600"},
        {"what": "data.bills", "before": 599, "after": 600},
    ]


async def test_an_aborted_turn_is_not_projected_and_markers_are_no_lag(desk):
    async with desk.worker(), desk.client() as client:
        assert (await client[ticket["1"]].send(Escalate())).status is Status.CONSUMED
    await project(desk)
    [turn] = [each for each in await desk.read("journal") if TURN.wrote(each.value)]
    async with desk.producer(transactional_id=desk.name("zombie")) as zombie:
        await zombie.begin_transaction()
        await (await desk.send(zombie, turn.key, turn.value, topic="journal", partition=turn.partition))
        await zombie.abort_transaction()
    await desk.read("journal")
    async with read_model(desk) as model:
        lag = await model.lag()
        assert (lag.behind, lag.partitions[turn.partition].behind, lag.projectors) == (2, 2, 0)
        assert 0 < lag.partitions[turn.partition].age < 60_000
        await project(desk)
        lag = await model.lag()
    assert (lag.behind, sum(each.position for each in lag.partitions)) == (0, (await desk.bounds("journal"))[1])
    assert await sql(desk, "SELECT revision, type, states FROM history") == [(1, "desk.Escalate", ["Open", "Urgent"])]


async def test_an_instance_without_stored_state_has_no_times_however_it_was_batched(desk):
    for events in [Mail(), Escalate()], [Mail()]:
        await desk.produce(*(record(pager["a"], event) for event in events))
        await desk.drain()
        await project(desk)
        assert await sql(desk, "SELECT created, updated FROM instances WHERE name = 'a'") == [(None, None)]


async def test_a_letter_that_nobody_closes_expires(desk, monkeypatch):
    async def has_expired():
        return await sql(desk, "SELECT closed_as, closed >= time FROM dead_letters") == [("expired", True)]

    monkeypatch.setattr("stateflows_es.runtime.letters.letters.KEPT_MS", 1)
    desk.set(receipt_period=1)
    await desk.produce((ticket["a"].key, {"type": "desk.Bill", "data": {"euros": "many"}}))
    await project(desk)
    async with desk.worker(), projecting(desk):
        await until(has_expired)
