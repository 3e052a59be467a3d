"""Workers with different versions in one group, on a real broker."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from stateflows_es import DefinitionError, Status
from stateflows_es.model.events import Migrate
from stateflows_es.runtime import ownership
from stateflows_es.settings import Settings
from stateflows_es.wire.records import home_of
from stateflows_es.worker import open_owner
from tests.support.waiting import until
from tests.versions.releases import both, old, pinned, v1
from tests.versions.support import Diary, Proceed, Remark, shop, simple


@pytest.fixture
async def stage(bare_stage):
    bare_stage.use(both, "")
    await bare_stage.create(partitions=2)
    return bare_stage


@asynccontextmanager
async def running(stage, app, disk):
    async with open_owner(app, Settings.read(state_dir=stage.directory / disk)) as owner:
        stop = asyncio.Event()
        task = asyncio.create_task(owner.run(stop, until_idle=False))
        try:
            await until(lambda: owner._assignment)
            yield owner
        finally:
            stop.set()
            await task


def share(owner):
    return set(owner._assignment.partitions) if owner._assignment else None


def living_on(partition, stem):
    return next(target for n in range(99) if home_of((target := v1[f"{stem}{n}"]).key.encode(), 2) == partition)


async def started_on(client, stem):
    targets = [living_on(partition, stem) for partition in range(2)]
    assert [(await client[target].initialize()).status for target in targets] == [Status.INITIALIZED] * 2
    return [(await client[target].status()).version for target in targets]


async def test_b_45_new_instances_wait_for_the_last_old_worker_and_one_that_returns_gets_no_partition(stage):
    async with stage.client() as client:
        async with running(stage, old, "a") as first:
            second = running(stage, both, "b")
            upgraded = await second.__aenter__()
            await until(lambda: len(share(first) or ()) == 1)
            assert await started_on(client, "mixed") == [1, 1]
        try:
            await until(lambda: share(upgraded) == {0, 1})
            assert await started_on(client, "new") == [2, 2]
            async with running(stage, old, "a") as returned:
                await until(lambda: upgraded.host.versions.start)
                assert (share(returned), await started_on(client, "again")) == (set(), [1, 1])
        finally:
            await second.__aexit__(None, None, None)
    with pytest.raises(DefinitionError, match="Order v2 has 2 instances"):
        async with running(stage, old, "a"):
            pass
    assert await stage.read("dead-letters") == []


async def test_b_46_an_event_that_waits_for_its_version_draws_its_partition_to_a_worker_that_has_it(stage):
    async with stage.client() as client, running(stage, old, "a") as first:
        async with running(stage, both, "b") as second:
            [partition] = share(second)
            await until(lambda: share(first) == {1 - partition})
            handle = client[living_on(partition, "canary")]
            await handle.initialize()
            assert (await handle.send(Migrate(to=2))).status is Status.CONSUMED
        await until(lambda: share(first) == {0, 1})
        await handle.post(Remark(text="waits"))
        told = await handle.send(Remark(text="told"))
        assert (told.status, str(told.errors[0])) == ("Undelivered", "it needs a worker that has StateMachine/Order v2")

        async with running(stage, both, "b") as second:
            assert share(second) == {partition}
            await handle.send(Remark(text="after"))
    assert [line["data"]["notes"] for line in (await stage.export()).values()] == [["waits", "after"]]


async def test_b_45_a_need_that_shows_later_moves_the_partition_with_no_worker_coming_or_going(stage):
    async with stage.client() as client:
        async with running(stage, both, "b"):
            assert await started_on(client, "new") == [2, 2]
        async with running(stage, pinned, "b") as having, running(stage, old, "a") as lacking:
            [partition] = share(lacking)
            target = living_on(partition, "new")
            await client[target].post(Remark(text="waits"))
            await until(lambda: partition in (share(having) or ()))
            await client[target].send(Remark(text="after"))
    assert (await stage.export())[target.key.rpartition("/")[2]]["data"]["notes"] == ["waits", "after"]
    assert await stage.read("dead-letters") == []


class Signed(Diary):
    signature: str = ""


async def test_a_worker_that_is_behind_leaves_an_added_field_to_one_that_has_it(stage, monkeypatch):
    monkeypatch.setattr(ownership, "_LAYOUT_PERIOD", 600)  # so only a takeover reads the catalog
    signing = simple(data=Signed)
    signing.state("Shut")
    signing.only.on(Proceed, do=lambda ctx, _: setattr(ctx.data, "signature", "ann"))
    later = shop(signing)
    async with stage.client() as client, running(stage, old, "a") as first:
        await started_on(client, "plain")
        async with running(stage, later, "b") as second:
            [partition] = share(second)
            await until(lambda: share(first) == {1 - partition})
            signed = client[living_on(partition, "signed")]
            await signed.send(Proceed())
        await until(lambda: share(first) == {0, 1})
        await signed.post(Remark(text="waits"))
        told = await signed.send(Remark(text="told"))
        assert told.status is Status.UNDELIVERED and "this code lacks data.signature" in str(told.errors[0])
        assert (await client[living_on(partition, "plain")].send(Remark())).status is Status.CONSUMED

        async with running(stage, later, "b") as second:
            assert share(second) == {partition}
            await signed.send(Remark(text="after"))
    data = (await stage.export())[living_on(partition, "signed").key.rpartition("/")[2]]["data"]
    assert data == {"notes": ["waits", "after"], "signature": "ann"}
