"""Rivals, frozen projectors, a dropped schema and a journal that has lost its start."""

import asyncio
import os
import signal

import pytest

from stateflows_es import StateflowsError
from stateflows_es.readmodel import schema
from stateflows_es.readmodel.database import Database, Unreachable
from stateflows_es.readmodel.partition import PartitionProjector
from stateflows_es.settings import Settings
from tests.kafka.test_neighbours import grant, guarded_broker  # noqa: F401
from tests.readmodel import desk as help_desk
from tests.readmodel.desk import Bill, Escalate, Mail, Write, record, ticket
from tests.readmodel.support import (
    all_turns,
    assert_history_mirrors_journal,
    assert_mirrors_kafka,
    caught_up,
    connected,
    lag_of,
    plain,
    project,
    projecting,
    read_model,
    sql,
)
from tests.support.stage import Stage
from tests.support.waiting import until

LARGE = ticket["large"]
WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE $1"


async def bill(stage, names):
    await stage.produce(*(record(ticket[str(name)], Bill(euros=1)) for name in names))
    await stage.drain()


async def assert_each_turn_once(stage):
    turns = [(each.partition, each.offset) for each in await stage.read("journal") if each.key]
    assert sorted(await sql(stage, "SELECT partition, position FROM history")) == turns
    await assert_mirrors_kafka(stage)


@pytest.fixture
async def single(bare_stage, database):
    """The help desk on one partition, with an instance that is large enough for patches."""
    bare_stage.use(help_desk.build(), "tests.readmodel.desk:app")
    await bare_stage.create(partitions=1)
    help_desk.is_down.add(True)
    await bare_stage.produce(record(LARGE, Write(text="long " * 100)), record(ticket["failed"], Mail()))
    await bare_stage.drain()
    return bare_stage


async def test_of_two_that_read_on_from_one_position_only_one_writes(single):
    commits = []
    async with single.log() as log, Database(Settings.read(), single.prefix, "test", 4) as tables:
        await schema.migrate(tables, layout := await log.layout())
        async with connected(single) as holder, holder.transaction():
            await holder.execute("SELECT FROM positions FOR UPDATE")
            rivals = [
                asyncio.create_task(PartitionProjector(tables, log, layout, 0, commits.append).run()) for _ in "ab"
            ]

            async def both_are_about_to_write():
                return await sql(single, WAITING, "%UPDATE positions%") == [(2,)]

            await until(both_are_about_to_write)
        [loser], [winner] = await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
        await caught_up(single)
        winner.cancel()
    assert loser.result() is None and [batch.partition for batch in commits] == [0]
    await assert_each_turn_once(single)


async def test_projectors_share_the_partitions_and_take_over_from_one_that_is_frozen_in_a_transaction(desk):
    desk.set(session_timeout=1.5)
    frozen = desk.spawn("projector")
    await caught_up(desk)
    async with connected(desk) as holder, holder.transaction():
        await holder.execute("LOCK journal IN SHARE MODE")
        await bill(desk, range(10))

        async def is_copying():
            return await sql(desk, WAITING, "COPY%") == [(2,)]

        await until(is_copying)
        frozen.send_signal(signal.SIGSTOP)

    async with projecting(desk):
        await caught_up(desk)
        await assert_each_turn_once(desk)
        frozen.send_signal(signal.SIGCONT)
        await until(lambda: "has the partitions [0]" in frozen.log or "has the partitions [1]" in frozen.log)
        await bill(desk, range(10))
        await caught_up(desk)
    await bill(desk, range(10))
    await caught_up(desk)
    frozen.terminate()
    assert await asyncio.to_thread(frozen.wait, 30) == 0 and "Traceback" not in frozen.log
    await assert_each_turn_once(desk)


async def test_a_running_projector_builds_again_what_is_dropped(single):
    single.set(session_timeout=2)
    async with projecting(single), Database(Settings.read(), single.prefix, "test", 1) as tables:
        await caught_up(single)
        assert await schema.drop(tables)
        await caught_up(single)
    await assert_each_turn_once(single)


@pytest.mark.parametrize("has_begun", [False, True], ids=["from nothing", "left behind"])
async def test_what_retention_has_removed_is_taken_from_the_snapshots(single, has_begun, caplog):
    if has_begun:
        await project(single)
    await bill(single, ["large", "quiet"])
    _, cut = await single.bounds("journal")
    await bill(single, ["large", "recent"])
    await single.delete_records("journal", before=cut)
    await project(single)
    assert f"to {cut - 1} of {single.name('journal')}[0]. Its instances were taken from the snapshots" in caplog.text

    await bill(single, ["large"] * 20)
    await project(single)
    everything = await assert_mirrors_kafka(single)
    dated = {each.key.rpartition("/")[2]: (bool(each.created), bool(each.updated)) for each in everything}
    assert dated.items() >= {"large": (False, True), "quiet": (False, False), "recent": (True, True)}.items()
    await assert_history_mirrors_journal(single, [ticket["recent"].key])
    async with read_model(single) as model:
        turns = await all_turns(model, LARGE.key)
    assert [turn.revision for turn in turns] == [1] * has_begun + list(range(3, 24))
    assert turns[has_begun].after is None and plain(turns[-1].after)["bills"] == 22


async def test_a_gap_stops_the_partition_with_a_message_and_once_accepted_the_tables_follow_the_worker(single):
    await project(single)
    async with single.worker(), single.client() as client:
        await client[LARGE].send(Bill(euros=1))
        await client[ticket["lost"]].send(Escalate())
        await single.read("journal")
        _, cut = await single.bounds("journal")
        await client[ticket["kept"]].send(Escalate())
    await project(single)
    await single.delete_records("journal", before=cut)
    single.wipe_disk()
    await single.run("topics", "accept-gap")
    await bill(single, ["large"])
    await project(single)
    assert ticket["lost"].key not in [each.key for each in await assert_mirrors_kafka(single)]

    await single.produce(record(LARGE, Escalate()))
    await single.drain()
    await single.delete_records("journal", before=-1)
    with pytest.raises(StateflowsError, match=r"partition 0 has stopped: there is a gap.*accept-gap"):
        await project(single)
    assert "there is a gap" in (await lag_of(single)).partitions[0].error


async def test_a_record_that_cannot_be_read_stops_its_partition_alone(desk):
    await bill(desk, range(10))
    [foreign] = await desk.produce((None, b"from another program"), topic="journal", partition=0)
    with pytest.raises(StateflowsError, match=rf"partition 0 has stopped: cannot read \S+ at offset {foreign.offset}"):
        await project(desk)
    assert await sql(desk, "SELECT count(*) FROM instances") == [(10,)]
    assert "warning: partition 0 has stopped" in (await desk.run("list")).err


@pytest.mark.acceptance
async def test_it_outlives_a_killed_broker(own_broker, database, tmp_path, monkeypatch):
    async with Stage(own_broker.start(), tmp_path, monkeypatch) as stage:
        stage.use(help_desk.build(), "tests.readmodel.desk:app")
        await stage.create(partitions=2)
        projector = stage.spawn("projector")
        await bill(stage, range(10))
        await caught_up(stage)
        os.kill(own_broker.pid(), signal.SIGKILL)
        await until(lambda: "a read will be tried again" in projector.log)
        await asyncio.to_thread(own_broker.start)
        await bill(stage, range(20))
        await caught_up(stage)
        await assert_each_turn_once(stage)
        assert projector.poll() is None


@pytest.mark.acceptance
async def test_the_listed_acls_are_enough(guarded_broker, database, tmp_path, monkeypatch):  # noqa: F811
    stage = Stage(guarded_broker, tmp_path, monkeypatch)
    stage.use(help_desk.build(), "tests.readmodel.desk:app")
    await stage.create(partitions=1)
    await bill(stage, range(5))
    _, cut = await stage.bounds("journal")
    await bill(stage, range(5, 10))
    await stage.delete_records("journal", before=cut)
    await grant(stage, "projector", prefix=stage.prefix)
    await project(stage)
    assert len((await stage.run("list", "--json")).lines) == 10


async def test_a_cancellation_that_comes_back_as_an_error_still_ends_the_projector(single, monkeypatch):
    began, attempts = asyncio.Event(), []

    async def run(self):
        attempts.append(self)
        began.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if len(attempts) == 1:
                raise Unreachable("another operation is in progress") from None
            raise

    monkeypatch.setattr(PartitionProjector, "run", run)
    async with projecting(single) as task:
        await began.wait()
        task.cancel()
        await until(lambda: task.done() or len(attempts) > 1)
        assert task.cancelled()
