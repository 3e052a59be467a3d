from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from stateflows_es.cache import RocksCache
from stateflows_es.runtime.ledger import PART_BYTES
from stateflows_es.runtime.snapshots import MARKER, MARKER_KEY, Assembler, images_of
from stateflows_es.runtime.superseded import LatestImages
from tests.support.stage import event

SIZES = [None, 0, 5, 5, 5, 90, PART_BYTES - 20, PART_BYTES, PART_BYTES + 5]


def snapshots(random):
    """Records grow, shrink and go, the last pass is unfinished, and compaction has removed some of what is old."""
    written, covered, largest = [], 0, Counter()
    for position in range(1, 40):
        name, size = f"instance/{random.randrange(6)}", random.choice(SIZES)
        value = None if size is None else bytes([position]) * size
        written += images_of(name, value, position, covered, largest[name])
        largest[name] = size or 0
        if random.random() < 0.1:
            written.append((MARKER_KEY, MARKER.encode({"covered": (covered := position)}), ()))
    last, cleaned = {key: place for place, (key, _, _) in enumerate(written)}, random.randrange(len(written))
    kept = (record for place, record in enumerate(written) if place >= cleaned or last[record[0]] == place)
    return [SimpleNamespace(key=key, value=value) for key, value, _ in kept]


def assemble(records):
    assembler, stored = Assembler(), {}
    for record in records:
        assembler.add(record, stored)
    return stored, assembler.covered, {name: at for name, at in assembler.ahead.items() if at > assembler.covered}


def sifted(records, room):
    latest = LatestImages(room)
    yield from latest.sift(records)
    while released := latest.release():
        yield from released


@pytest.mark.parametrize("room", [0, 700, 2 * PART_BYTES, 1 << 30])
def test_the_state_is_the_same_without_the_superseded_images(room):
    for seed in range(60):
        records = snapshots(Random(seed))
        assert assemble(sifted(records, room)) == assemble(records), seed


def test_images_beyond_the_room_pass_at_once_while_those_within_it_are_still_replaced():
    passes = [
        [SimpleNamespace(key=b"instance/%d" % number, value=bytes([lap]) * (1000 + lap)) for number in range(10)]
        for lap in range(3)
    ]
    latest = LatestImages(4000)
    assert [list(latest.sift(images)) for images in passes] == [images[3:] for images in passes]
    assert latest.release()[::-1] == passes[-1][:3]


async def test_a_restore_stores_an_instance_once_however_many_images_of_it_are_left(stage, monkeypatch):
    stage.set(snapshot_turns=1)
    notes = [event(str(number), "Note", {"name": "n", "text": "x", "times": 100_000}) for number in range(6)]
    for _ in range(4):
        await stage.produce(*notes)
        await stage.drain()
    images = Counter(record.key.decode() for record in await stage.read("snapshots"))
    instances = [name for name in images if name.startswith("instance/")]
    assert [images[name] for name in instances] == [4] * 6

    stored, write = Counter(), RocksCache.write

    def counting(cache, records, mark):
        stored.update(list(records))
        write(cache, records, mark)

    monkeypatch.setattr(RocksCache, "write", counting)
    stage.wipe_disk()
    await stage.drain()
    assert [stored[name] for name in instances] == [1] * 6
    assert [line["revision"] for line in (await stage.export()).values()] == [4] * 6
