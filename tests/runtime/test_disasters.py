"""What docs/operations.md says of backups."""

import shutil

import pytest

from stateflows_es.local.configuration import DATA_DIRECTORY
from stateflows_es.model.topics import Topic
from tests.support.stage import Stage, deposit

pytestmark = pytest.mark.acceptance


async def test_a_copy_of_the_brokers_disk_brings_back_state_receipts_and_unread_events(
    own_broker, tmp_path, monkeypatch
):
    disk, backup = own_broker.directory / DATA_DIRECTORY, tmp_path / "backup"
    async with Stage(own_broker.start(), tmp_path, monkeypatch) as stage:
        await stage.create(partitions=2)
        await stage.produce(deposit("a", 1, id="1"), deposit("b", 1))
        await stage.drain()
        await stage.produce(deposit("a", 2, id="2"))
        own_broker.stop()
        shutil.copytree(disk, backup)

        own_broker.start()
        await stage.produce(deposit("a", 3, id="3"))
        await stage.drain()
        assert await stage.entries() == {"a": [1, 2, 3], "b": [1]}
        own_broker.stop(wipe=True)

        shutil.copytree(backup, disk)
        stage.servers = own_broker.start()
        stage.set(bootstrap_servers=stage.servers)
        stage.wipe_disk()
        await stage.run("topics", "check")
        await stage.run("verify")
        assert await stage.entries() == {"a": [1], "b": [1]}
        await stage.produce(*(deposit("a", cents, id=str(cents)) for cents in (1, 2, 3)))
        await stage.drain()
        assert await stage.entries() == {"a": [1, 2, 3], "b": [1]}
        assert len(await stage.read("notifications")) == 4


async def test_a_mirror_with_other_offsets_stops_and_runs_nothing_twice(stage, tmp_path, monkeypatch):
    for cents in 1, 2:
        await stage.produce(deposit("a", cents))
        await stage.drain()
    async with Stage(stage.servers, tmp_path, monkeypatch) as mirror:
        await mirror.create(partitions=1)
        for topic in (topic.value for topic in Topic if topic is not Topic.CATALOG):
            records = await stage.read(topic)
            await mirror.produce(*((record.key, record.value, record.headers) for record in records), topic=topic)
        assert "is stopped: there is a gap" in (await mirror.run("worker", "--until-idle", code=1)).err
        assert len(await mirror.read("notifications")) == 2
