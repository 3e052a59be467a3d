"""Users' own projections."""

import asyncio
from contextlib import suppress
from decimal import Decimal

import asyncpg
import pytest

from stateflows_es import DefinitionError, StateflowsError, Status
from tests.readmodel import desk as help_desk
from tests.readmodel.desk import Bill, Billed, Ticket, Write, record, ticket
from tests.readmodel.support import caught_up, lag_of, project, projecting, sql
from tests.support.waiting import until

SETUP = "CREATE TABLE bills (id serial, name text, revision int, euros numeric, total numeric, told numeric)"
BILLS = "SELECT name, revision, euros, total, told FROM bills ORDER BY name, id"
NAMES = [f"{number:02d}" for number in range(40)]


async def keep_bills(sql, turns):
    rows = [
        (turn.instance, turn.revision, bill.euros, turn.data(Ticket).total, turn.published(Billed)[0].total)
        for turn in turns
        if (bill := turn.event(Bill)) and turn.status is Status.CONSUMED
    ]
    await sql.executemany("INSERT INTO bills VALUES (DEFAULT, $1, $2, $3, $4, $5)", rows)


async def bill_each(stage):
    await stage.produce(*(record(ticket[name], Bill(euros=Decimal("0.1"))) for name in NAMES))
    await stage.drain()


def bills(rounds):
    totals = [Decimal(number) / 10 for number in range(1, rounds + 1)]
    return [(name, number, totals[0], total, total) for name in NAMES for number, total in enumerate(totals, 2)]


@pytest.fixture
async def billed(desk):
    """Tickets that are journaled as patches, and an event that does not fit its type."""
    await desk.produce(*(record(ticket[name], Write(text="long " * 100)) for name in NAMES))
    await desk.produce((ticket["bad"].key, {"type": "desk.Bill", "data": {"euros": "many"}}))
    await bill_each(desk)
    await project(desk)
    return desk


async def test_one_that_is_added_later_catches_up_and_two_projectors_give_it_each_turn_once(billed):
    billed.app.projection("bills", setup=SETUP)(keep_bills)
    async with projecting(billed), projecting(billed):
        await caught_up(billed)
        assert await sql(billed, BILLS) == bills(1)
        await bill_each(billed)
        await caught_up(billed)
    assert await sql(billed, BILLS) == bills(2)


async def test_one_that_raises_is_reported_and_retried_and_holds_up_nothing_else(billed, caplog):
    faults = ["raises"]

    @billed.app.projection("bills", setup=SETUP)
    async def keep(sql, turns):
        await keep_bills(sql, turns)
        if faults == ["raises"]:
            await sql.execute("SELECT FROM misspelt")
        if faults == ["swallows"]:
            with suppress(asyncpg.PostgresError):
                await sql.execute("SELECT FROM misspelt")

    async def has_said(cause):
        lag = await lag_of(billed)
        return not lag.behind and any(each.behind and cause in (each.error or "") for each in lag.projections)

    async with projecting(billed):
        await bill_each(billed)
        await until(lambda: has_said('relation "misspelt" does not exist'))
        assert "the projection bills has failed on offsets 0 to " in caplog.text and ", in keep\n" in caplog.text
        faults[:] = ["swallows"]
        await until(lambda: has_said("current transaction is aborted"))
        assert await sql(billed, BILLS) == []
        faults.clear()
        await caught_up(billed)
    assert await sql(billed, BILLS) == bills(2)
    assert (await lag_of(billed)).projections[0].error is None


async def test_one_with_another_setup_is_refused_until_it_is_dropped_and_then_rebuilt(billed):
    billed.app.projection("bills", setup=f"{SETUP}; CREATE VIEW sums AS SELECT sum(euros) FROM bills")(keep_bills)
    await project(billed)
    billed.app = help_desk.build()
    billed.app.projection("bills", setup=SETUP)(keep_bills)
    billed.app.projection("broken", setup="CREATE TABEL")(keep_bills)
    with pytest.raises(
        StateflowsError, match=r"drop --projection bills.*broken has failed in its setup=.*syntax error"
    ):
        await project(billed)

    del billed.app._projections["broken"]
    unknown = await billed.run("projector", "drop", "--projection", "bils", "--yes", code=2)
    assert "has no projection 'bils'; it has bills" in unknown.err
    await billed.run("projector", "drop", "--projection", "bills", "--yes")
    assert await sql(billed, "SELECT to_regclass('bills'), to_regclass('sums'), count(*) > 0 FROM history") == [
        (None, None, True)
    ]
    await project(billed)
    assert await sql(billed, BILLS) == bills(1)


async def test_one_does_not_pass_over_turns_that_retention_has_removed_unless_it_is_partial(billed):
    await bill_each(billed)
    await billed.drain()
    await asyncio.gather(*(billed.delete_records("journal", -1, partition) for partition in range(2)))
    billed.app.projection("whole")(keep_bills)
    billed.app.projection("partial", setup="CREATE TABLE seen (turns int)", partial=True)(count_turns)
    with pytest.raises(
        StateflowsError, match=r"^the projection whole needs \S+ from offset 0, but .*partial=True[^;]*$"
    ):
        await project(billed)
    assert await sql(billed, "SELECT sum(turns) FROM seen") == [(2 * len(NAMES) + 1,)]


async def count_turns(sql, turns):
    await sql.execute("INSERT INTO seen VALUES ($1)", len(turns))


def test_a_wrong_projection_is_refused_where_it_is_defined():
    app = help_desk.build()
    app.projection("bills")(keep_bills)

    async def alone(turns): ...

    for define, cause in [
        (lambda: app.projection(keep_bills), "takes a name"),
        (lambda: app.projection("a", setup=[SETUP]), "setup= takes the SQL"),
        (lambda: app.projection("bills")(keep_bills), "already has a projection named bills"),
        (lambda: app.projection("a")(lambda sql, turns: None), "must be an `async def`"),
        (lambda: app.projection("a")(alone), r"must be a function of \(sql, turns\)"),
    ]:
        with pytest.raises(DefinitionError, match=rf"test_projections.py:\d+: .*{cause}"):
            define()


async def cancels(sql, turns):
    (task := asyncio.create_task(asyncio.sleep(1))).cancel()
    await task


async def exits(sql, turns):
    raise SystemExit(0)


async def hangs(sql, turns):
    await asyncio.Event().wait()


async def doubles(sql, turns):
    await sql.execute("INSERT INTO once VALUES (1), (1)")


async def test_every_way_of_failing_is_reported_under_its_name(billed):
    billed.set(turn_timeout=0.3)
    for function in cancels, exits, hangs:
        billed.app.projection(function.__name__)(function)
    billed.app.projection("doubles", setup="CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")(doubles)
    causes = r"cancels has failed.*CancelledError.*exits .*SystemExit.*hangs .*over 0.3 s.*doubles has failed.*Unique"
    with pytest.raises(StateflowsError, match=f"(?s){causes}"):
        await project(billed)


async def test_dropping_one_that_hangs_holds_up_nothing_else(billed):
    began, ending = asyncio.Event(), asyncio.Event()

    @billed.app.projection("slow")
    async def slow(sql, turns):
        began.set()
        await ending.wait()

    async def is_projected():
        return not (await lag_of(billed)).behind

    async with projecting(billed):
        await began.wait()
        dropping = billed.spawn("projector", "drop", "--projection", "slow", "--yes")
        await until(lambda: sql(billed, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        await bill_each(billed)
        await until(is_projected, seconds=20)
        assert dropping.poll() is None
        ending.set()
        await until(lambda: dropping.poll() == 0)


@pytest.mark.parametrize("only", [("--projection", "seen"), ()])
async def test_a_drop_takes_types_and_other_schemas_tables_but_not_what_was_there(billed, only):
    other = f"of_{billed.prefix}"
    await sql(billed, f"CREATE SCHEMA {other} CREATE TABLE older (n int)")
    setup = f"""
        CREATE TYPE {other}.mood AS ENUM ('ok'); CREATE DOMAIN feeling AS {other}.mood; CREATE TYPE pair AS (a int);
        CREATE TABLE IF NOT EXISTS {other}.seen (turns int, mood feeling); CREATE VIEW seen AS TABLE {other}.seen;
        ALTER TABLE {other}.older ADD COLUMN IF NOT EXISTS more int
    """
    billed.app.projection("seen", setup=setup)(count_turns)
    await project(billed)
    await billed.run("projector", "drop", "--yes", *only)
    await project(billed)
    assert await sql(billed, "SELECT sum(turns) FROM seen") == [(2 * len(NAMES) + 1,)]
    assert await sql(billed, f"TABLE {other}.older") == []
