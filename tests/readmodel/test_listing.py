"""Filters, pages and their cost, and the commands that read the tables."""

import asyncio
import json
import os
import subprocess
import sys
from decimal import Decimal

import pytest

from stateflows_es.model.errors import UsageError
from stateflows_es.model.outcome import Instance
from stateflows_es.model.statuses import Lifecycle
from stateflows_es.readmodel.batches import Changes
from stateflows_es.readmodel.filters import Condition, Filter
from stateflows_es.readmodel.paging import select_page
from stateflows_es.readmodel.writing import write_changes
from stateflows_es.wire.stored import encode_instance
from tests.readmodel.desk import Bill, Close, Escalate, Write, invoice, record, ticket
from tests.readmodel.support import connected, lag_of, names, project, read_model, sql
from tests.support.stage import REPOSITORY

HOUR = 3_600_000
TICKETS = [f"{number:02d}" for number in range(30)]


@pytest.fixture
async def filled(desk):
    """Ticket N has been billed N and a half euros, and every third is urgent."""
    await desk.produce(
        *(record(ticket[name], Bill(euros=Decimal(f"{name}.5"))) for name in TICKETS),
        *(record(ticket[name], Escalate()) for name in TICKETS[::3]),
        *(record(ticket[name], Write(text=text)) for name, text in [("01", "Zoë"), ("02", "7"), ("03", "zed")]),
        record(invoice["i"], Close()),
        record(ticket["t"].in_tenant("other"), Escalate()),
    )
    await desk.drain()
    await project(desk)
    return desk


async def test_each_filter_gives_its_instances_in_the_order_of_their_keys_on_pages_of_any_size(filled):
    await sql(filled, "UPDATE stored_instances SET updated = updated - interval '2 hours' WHERE key LIKE '%/2_'")
    expected = [
        ({}, ["i", *TICKETS, "t"]),
        ({"tenant": "host"}, ["i", *TICKETS]),
        ({"classes": ["StateMachine/Invoice", "Entity/None"]}, ["i"]),
        ({"state": "Open"}, [*TICKETS, "t"]),
        ({"state": "Urgent", "tenant": "host"}, TICKETS[::3]),
        ({"status": "Finalized"}, ["i"]),
        ({"version": 1, "search": "1"}, TICKETS[10:20]),
        ({"version": 2}, []),
        ({"older_than": HOUR}, TICKETS[20:]),
        ({"newer_than": HOUR, "older_than": 0, "state": "Urgent"}, [*TICKETS[:20:3], "t"]),
        ({"data": ["total>=9.5", "total<1.2e1"]}, ["09", "10", "11"]),
        ({"data": ["total>20"], "state": "Urgent"}, ["21", "24", "27"]),
        ({"data": ["bills=0"]}, ["i", "t"]),
        ({"data": ['bills="0"']}, []),
        ({"data": ['notes.text="Zoë"', "stars=null"]}, ["01"]),
        ({"data": ["notes.text!=7"]}, ["01", "03"]),
        ({"data": ["notes.text>Zoë"]}, ["03"]),
        ({"data": ["notes>0"]}, []),
    ]
    async with read_model(filled) as model:
        for given, instances in expected:
            filter = given | {"data": [Condition.parse(text) for text in given.get("data", ())]}
            for limit in 1, 4, 100:
                assert await names(model, limit=limit, **filter) == instances, (given, limit)
        for arguments in ("no key", 1), (None, 0), (None, 1001):
            with pytest.raises(UsageError):
                await model.page(Filter(), *arguments)


async def test_the_command_pages_filters_and_reports_the_lag(filled):
    first, wrong = await asyncio.gather(
        filled.run("list", "--behavior", "Ticket", "--state", "Urgent", "--data", "total>3", "--limit", 2, "--json"),
        filled.run("list", "--behavior", "Tikcet", code=2),
    )
    assert [line["key"] for line in first.lines] == [ticket["03"].key, ticket["06"].key]
    assert first.err == f"Lag: 0. The read model has the whole journal.\nThere are more: --after {ticket['06'].key}\n"
    assert "there is no behavior 'Tikcet'; there are Action/Pager, StateMachine/Invoice" in wrong.err

    await filled.produce(record(ticket["unseen"], Escalate()))
    await filled.drain()
    rest = await filled.run("list", "--after", ticket["28"].key, "--newer-than", "1h", "--limit", 0)
    assert [line.split()[0] for line in rest.out.splitlines()] == [ticket["29"].key, "other/StateMachine/Ticket/t"]
    assert (
        rest.err.startswith(f"Lag: {(await lag_of(filled)).behind} records") and "No projector is running" in rest.err
    )


async def test_the_flag_for_the_database_wins_over_the_variable(filled):
    flag = "--database-url", os.environ["STATEFLOWS_DATABASE_URL"]
    filled.set(database_url="no address")
    wanted = "list", "--behavior", "Ticket", "--limit", 1, "--json"
    before, after, _ = await asyncio.gather(
        filled.run(*flag, *wanted), filled.run(*wanted, *flag), filled.run(*wanted, code=2)
    )
    assert len(before.lines) == len(after.lines) == 1


async def test_history_and_state_print_the_same_with_the_index_its_tail_and_no_index(filled, database, monkeypatch):
    key = ticket["03"].key
    await filled.produce(record(ticket["03"], Write(text="in the tail")))
    await filled.drain()

    async def printed():
        return await asyncio.gather(filled.run("history", key, "--json"), filled.run("state", key, "--at", 2))

    indexed = await printed()
    # Only a command that reads the index can miss this turn.
    await sql(filled, "DELETE FROM journal WHERE key = $1 AND revision = 2", key)
    history, state = await asyncio.gather(
        filled.run("history", key, "--json"), filled.run("state", key, "--at", 2, code=1)
    )
    assert [line["revision"] for line in history.lines] == [1, 3, 4] and "has no revision 2" in state.err
    without_driver = "import sys; sys.modules['asyncpg'] = None; from stateflows_es.cli.main import main; main()"
    command = sys.executable, "-c", without_driver, "history", key, "--json"
    assert await asyncio.to_thread(subprocess.check_output, command, cwd=REPOSITORY, text=True) == indexed[0].out
    for spoil in "UPDATE deployment SET journal_id = 'another'", "DROP TABLE deployment":
        await sql(filled, spoil)
        assert await filled.run("history", key, "--json") == indexed[0]
    filled.set(database_url=f"{database}-that-is-not-there")
    assert await printed() == indexed
    monkeypatch.delenv("STATEFLOWS_DATABASE_URL")
    assert await printed() == indexed and len(indexed[0].lines) == 4


def test_neither_the_commands_nor_an_app_with_a_projection_import_the_driver():
    program = "import sys, stateflows_es.cli.main, tests.readmodel.fines; sys.exit('asyncpg' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, check=True)


async def test_large_instances_make_a_page_shorter(desk):
    await project(desk)
    changes, data = Changes(), b'"%s"' % (b"x" * (12 << 20))
    for name in "abcd":
        changes.put(f"instance/{ticket[name].key}", encode_instance(Instance(1, Lifecycle.INITIALIZED, 1, (), data)))
    async with connected(desk) as connection, read_model(desk) as model:
        await write_changes(connection, 0, changes)
        page = await model.page(Filter())
        assert ([bytes(each.data) == data for each in page.instances], page.next) == ([True] * 3, ticket["c"].key)


async def test_a_page_reads_no_more_at_ten_times_the_instances(desk):
    """Counts the blocks that PostgreSQL touches. Rare and clustered states lie at the far end of the keys."""
    filters = [Filter(), *(Filter(state=name) for name in ("Open", "Even", "Late", "Rare")), Filter(search="000")]
    await project(desk)

    async def blocks_with(count):
        changes = Changes()
        for number in range(count):
            rare = ["Late"] * (number >= 0.8 * count) + ["Rare"] * (number >= count - 5)
            states = "Open", "Odd" if number % 2 else "Even", f"Step{number % 3}", *rare
            stored = encode_instance(Instance(1, Lifecycle.INITIALIZED, 1, states, b"{}"))
            changes.put(f"instance/{ticket[f'{number:06d}'].key}", stored)
        async with connected(desk) as connection, read_model(desk) as model:
            await write_changes(connection, 0, changes)
            await connection.execute("VACUUM FULL ANALYZE stored_instances")
            plans = []
            for query, arguments in (select_page(filter, None, 100) for filter in filters):
                explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}"
                plans += json.loads(await model.ask(lambda it, query=explain, a=arguments: it.fetchval(query, *a)))
        assert [plan["Plan"]["Actual Rows"] for plan in plans] == [100, 100, 100, 100, 5, 100]
        return [plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"] for plan in plans]

    few, many = await blocks_with(4000), await blocks_with(40_000)
    assert all(more <= 2 * less for less, more in zip(few, many, strict=True)), (few, many)
