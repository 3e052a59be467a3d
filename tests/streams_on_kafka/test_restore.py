"""A stream goes on from the snapshots, with no disk and without the journal that they cover."""

import logging

import pytest

from stateflows_es.runtime.snapshots import MARKER, MARKER_KEY
from tests.streams_on_kafka import mill
from tests.support.cluster import headers_of
from tests.support.compaction import batches, compact
from tests.support.waiting import until

NUMBERS = range(15_000)


@pytest.mark.acceptance
async def test_ac_56_a_stream_resumes_within_a_scope_from_compacted_snapshots(bare_stage, caplog):
    caplog.set_level(logging.INFO, "stateflows")
    stage = bare_stage
    stage.use(mill.app, f"{mill.__name__}:app")
    await stage.create(partitions=1)
    stage.set(snapshot_turns=1)
    async with stage.client() as client:
        await mill.feed(client[mill.mill["1"]], NUMBERS)

    async def stops_within_a_scope():
        async with stage.consumer("notifications") as (consumer, places):
            consumer.seek(places[0], (await consumer.end_offsets(places))[places[0]])
            async with stage.worker():
                while headers_of(await consumer.getone())["ce_type"] != "Flour":
                    pass
        return mill.is_within_a_scope(await stage.read("notifications"))

    await until(stops_within_a_scope)

    async def roll():
        async with stage.producer(transactional_id=stage.name("roller")) as roller:
            await roller.begin_transaction()
            await (await stage.send(roller, "nothing", None, topic="snapshots"))
            await roller.abort_transaction()

    def keys_in(found):
        return [each.key for is_control, records in found for each in records if not is_control and each.value]

    def has_each_key_once(found):
        return len(keys_in(found)) == len(set(keys_in(found)))

    assert not has_each_key_once(await batches(stage, "snapshots"))
    await compact(stage, "snapshots", has_each_key_once, roll)
    images = {record.key: record.value for record in await stage.read("snapshots") if record.value}
    assert {b"admitted", b"streaming", b"instance"} <= {name.partition(b"/")[0] for name in images}
    await stage.delete_records("journal", before=MARKER.decode(images[MARKER_KEY])["covered"])
    stage.wipe_disk()
    caplog.clear()

    await stage.drain()
    assert "partition 0 restored from snapshots" in caplog.text
    await mill.assert_exact(stage, {"1": NUMBERS})
