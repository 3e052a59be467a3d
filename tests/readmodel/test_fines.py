"""A log of fines, projected through kills of the projector and a crash of PostgreSQL, gives its totals by SQL."""

import asyncio
import gzip
import signal
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from tests.fines.logs import COLUMNS, COMPOSITE_STATES, made_up_log, real_log
from tests.readmodel import fines
from tests.readmodel.support import connected, lag_of, sql
from tests.support.waiting import until

WHOLE = [pytest.mark.acceptance, pytest.mark.timeout(900)]
CASES = """
    SELECT name, revision, states, (data->'amount')::int, (data->'expenses')::int, (data->'paid')::int, consumed, others
    FROM instances FULL JOIN (
        SELECT key, count(*) FILTER (WHERE status = 'Consumed'), count(*) FILTER (WHERE status <> 'Consumed')
        FROM history GROUP BY key
    ) AS turns (key, consumed, others) USING (key)
"""
# A transaction has an id once it has written.
IN_FLIGHT = """
    SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = $1::text::regclass AND NOT granted AND backend_xid IS NOT NULL
"""


@asynccontextmanager
async def caught_writing(stage, table):
    """A batch has moved its position, and waits to write to this table."""
    async with connected(stage) as holder:
        await holder.execute(f"BEGIN; LOCK {table} IN SHARE MODE")

        async def is_in_flight():
            return (await sql(stage, IN_FLIGHT, table))[0][0]

        yield lambda: until(is_in_flight)


@pytest.mark.parametrize(
    ("make_log", "faults"),
    [
        pytest.param(lambda at: made_up_log(at, 1500), ("census", "takings", "postgres"), id="made up"),
        pytest.param(
            real_log, ("census", "takings", "postgres", "stored_instances", "census"), id="whole", marks=WHOLE
        ),
    ],
)
async def test_the_totals_are_exact_after_kills_and_a_crash(bare_stage, own_postgres, make_log, faults):
    stage, log = bare_stage, make_log(bare_stage.directory)
    stage.use(fines.app, "tests.readmodel.fines:app")
    await stage.create(partitions=4)
    with (gzip.open if log.file.suffix == ".gz" else open)(log.file, "rb") as source:
        lines = source.readlines()
    so_far = stage.directory / "so-far.csv"

    async def run_portion(number):
        """The log grows for each fault, so that the projectors cannot have finished."""
        so_far.write_bytes(b"".join(lines[: len(lines) * number // (len(faults) + 1)]))
        await stage.run("load", so_far, *COLUMNS)
        await stage.drain()

    async def are_ready():
        lag = await lag_of(stage)
        return lag and lag.projectors == 2 and lag.projections

    def have_noticed():
        return all("waits and tries again" in projector.log for projector in projectors)

    projectors = [stage.spawn("projector") for _ in range(2)]
    for number, fault in enumerate(faults, 1):
        await until(are_ready)
        async with caught_writing(stage, "census" if fault == "postgres" else fault) as is_caught:
            await run_portion(number)
            await is_caught()
            if fault == "postgres":
                own_postgres.kill()
                await until(have_noticed)
                await asyncio.to_thread(own_postgres.start)
                await until(are_ready)
            else:
                for projector in projectors:
                    projector.kill()
                    assert projector.wait() == -signal.SIGKILL
                projectors = [stage.spawn("projector") for _ in range(2)]
    await run_portion(len(faults) + 1)
    projectors[0].kill()
    await stage.run("projector", "--until-idle")
    assert projectors[1].poll() is None

    rows = await sql(stage, CASES)
    assert (len(rows), sum(row[1] for row in rows)) == (len(log.cases), log.events)
    found = {name: (sorted(set(states) - COMPOSITE_STATES), *values) for name, _, states, *values in rows}
    fields = "configuration", "amount", "expenses", "paid", "consumed", "not_consumed"
    assert_same(found, {name: tuple(case[field] for field in fields) for name, case in log.cases.items()})
    takings = {name: (len(receipts), receipts[-1]["paid"]) for name, receipts in log.receipts.items()}
    assert_same({name: tuple(sums) for name, *sums in await sql(stage, "SELECT * FROM takings")}, takings)
    census = dict(await sql(stage, "SELECT unnest(states), sum(instances) FROM census GROUP BY 1"))
    innermost = {state: count for state, count in census.items() if state not in COMPOSITE_STATES}
    assert innermost == Counter(state for case in log.cases.values() for state in case["configuration"])


def assert_same(found, expected):
    wrong = [name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name)]
    assert found and not [(name, found.get(name), expected.get(name)) for name in wrong[:5]]
