import logging
import re
from random import Random
from types import SimpleNamespace

import pytest

from stateflows_es.cache import RocksCache
from stateflows_es.kafka.producers import KafkaWriter
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import LogError
from stateflows_es.runtime.snapshots import PART_BYTES, Assembler, images_of
from tests.support.compaction import compact
from tests.support.stage import deposit, event


def note(instance, name, times, text="x"):
    return event(instance, "Note", {"name": name, "text": text, "times": times})


async def test_recovery_reads_the_tail_and_not_the_history(stage, caplog):
    stage.set(snapshot_turns=200)
    for _ in range(3):
        await stage.produce(*(note(str(number % 10), "n", 1 + number % 7) for number in range(2000)))
        await stage.drain()
    stage.wipe_disk()
    caplog.set_level(logging.INFO, "stateflows")
    await stage.drain()
    assert int(re.search(r"restored from snapshots and (\d+) journal records", caplog.text)[1]) < 200
    assert {line["revision"] for line in (await stage.export()).values()} == {600}


@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_cache_tells_what_the_snapshots_lack_unless_its_owner_was_killed(stage, caplog, monkeypatch, is_killed):
    await stage.produce(*(deposit(str(number), 1) for number in range(300)))
    with monkeypatch.context() as patch:
        if is_killed:
            patch.setattr(RocksCache, "set_memo", lambda *_: None)
        await stage.drain()
    assert await stage.read("snapshots") == []
    caplog.set_level(logging.INFO, "stateflows")
    await stage.drain()
    read_again = int(re.search(r"restored from its cache and (\d+) journal records", caplog.text)[1])
    assert read_again > 300 if is_killed else read_again == 0
    await stage.delete_records("journal", before=-1)
    assert await stage.entries() == {str(number): [1] for number in range(300)}


async def test_a_pass_goes_on_from_the_slice_that_was_not_committed(stage, monkeypatch):
    stage.set(snapshot_turns=1)
    await stage.produce(note("5", "large", 3 * PART_BYTES))
    await stage.drain()
    stage.set(snapshot_turns=10_000)
    await stage.produce(note("5", "large", 0), *(deposit(str(number), 1) for number in range(2500)))
    await stage.drain()
    before = len(await stage.read("snapshots"))
    commit, slices = KafkaWriter.commit, []

    async def fail_every_other_slice(writer, records, now):
        if images := records.get((Topic.SNAPSHOTS, 0)):
            slices.append(len(images))
            if len(slices) % 2:
                raise LogError("the connection was cut")
        return await commit(writer, records, now)

    monkeypatch.setattr(KafkaWriter, "commit", fail_every_other_slice)
    await stage.drain()
    assert len(slices) == 6
    images = (await stage.read("snapshots"))[before:]
    assert len(images) == len({image.key for image in images})
    assert [image.value for image in images if image.key.startswith(b"+")] == [None] * 3
    await stage.delete_records("journal", before=-1)
    assert await stage.entries() == {str(number): [1] for number in range(2500)}


async def test_a_small_change_to_a_large_instance_is_a_small_journal_record(stage):
    await stage.produce(note("a", "large", 10_000, "0123456789"), deposit("a", 5), deposit("small", 5))
    await stage.drain()
    created, changed, small = (len(record.value) for record in await stage.read("journal") if record.key)
    assert created > 100_000
    assert changed < 2 * small
    assert (await stage.export())["a"]["data"] == {"entries": [5], "notes": {"large": 10_000 * "0123456789"}}


async def test_an_image_larger_than_a_record_is_split_and_leaves_no_parts_when_it_shrinks(stage):
    stage.set(snapshot_turns=1)

    async def live_images():
        latest = {record.key.decode(): record.value for record in await stage.read("snapshots")}
        return [key for key, value in latest.items() if value and key.endswith("/a")]

    await stage.produce(*(note("a", name, 1_500_000, name) for name in "xy"))
    await stage.drain()
    await stage.drain()  # an owner may leave in the middle of a snapshot, and the next begins with one
    assert len(await live_images()) == 12
    await stage.delete_records("journal", before=-1)
    stage.wipe_disk()

    await stage.produce(note("a", "x", 0), note("a", "y", 0), deposit("a", 5))
    assert (await stage.export())["a"]["data"]["notes"] == {name: 1_500_000 * name for name in "xy"}
    await stage.drain()
    assert len(await live_images()) == 1
    assert (await stage.export())["a"]["data"] == {"entries": [5], "notes": {}}


async def test_snapshots_and_tail_give_the_true_state_under_real_compaction(stage, caplog):
    """Instances grow, shrink and are reset, and receipts come and go, while owners and their disks change."""
    caplog.set_level(logging.INFO, "stateflows")
    stage.set(snapshot_turns=30, receipt_period=0.2)
    random, truth, rounds = Random(7), {}, []

    async def one_round():
        records = []
        for number in range(100):
            instance, name = str(random.randrange(8)), random.choice("pqr")
            times = random.choice([1, 50, 400, 400, 300_000])
            if random.random() < 0.05:
                records.append(event(instance, "Reset"))
                truth.pop(instance, None)
            else:
                text = random.choice("abc")
                data = {"name": name, "text": text, "times": times}
                records.append(event(instance, "Note", data, id=f"{len(rounds)}.{number}"))
                truth.setdefault(instance, {})[name] = text * times
        await stage.produce(*records)
        await stage.drain()
        if random.random() < 0.5:
            stage.wipe_disk()
        rounds.append({name: line["data"]["notes"] for name, line in (await stage.export()).items()} == truth)

    def has_holes(batches):
        offsets = [record.offset for _, records in batches for record in records]
        return len(rounds) >= 8 and len(offsets) < offsets[-1] / 2

    await compact(stage, "snapshots", has_holes, one_round)
    await one_round()
    assert all(rounds)
    assert "restored from snapshots" in caplog.text
    assert "the whole journal" not in caplog.text


def test_what_compaction_leaves_of_an_image_is_not_joined_to_its_repetition():
    value = Random(1).randbytes(2 * PART_BYTES + 1)
    parts = [SimpleNamespace(key=key, value=image) for key, image, _ in images_of("instance/a", value, 7, 0)]
    for lost in 1, 2:
        assembler, restored = Assembler(), {}
        for record in parts[lost:] + parts:
            assembler.add(record, restored)
        assert restored == {"instance/a": value}
