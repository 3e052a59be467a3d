"""A cache disk that fills up or goes bad under a running worker costs time, and nothing else."""

import resource
from contextlib import suppress

import pytest

from stateflows_es.cache import RocksCache, open_cache
from stateflows_es.runtime.ports import CacheError
from stateflows_es.testing.log import MemoryLog
from tests.support.stage import deposit, event
from tests.support.waiting import until


async def test_a_full_disk_is_reported_blames_no_event_and_loses_nothing(stage):
    notes = [event(str(n), "Note", {"name": "n", "times": 100_000}) for n in range(5)]
    await stage.produce(*notes, deposit("a", 1))
    worker = stage.spawn("worker")
    await stage.expect("notifications", 1)

    # As on a full disk, RocksDB's writes fail. The limit leaves room for the worker's log.
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (60_000, resource.RLIM_INFINITY))
    await stage.produce(*(deposit("a", cents) for cents in range(2, 50)))
    await until(lambda: worker.log.count("will be rebuilt from Kafka") >= 5)
    assert str(stage.state_dir) in worker.log and "File too large" in worker.log
    await stage.produce(deposit("a", 50))

    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await stage.expect("notifications", 50)
    worker.terminate()
    assert worker.wait(60) == 0
    assert (await stage.entries())["a"] == list(range(1, 51))
    assert (len(await stage.read("notifications")), await stage.read("dead-letters")) == (50, [])


@pytest.mark.parametrize(("cause", "left"), [("IO error: No space left on device", "1"), ("Corruption", "01")])
async def test_a_full_disk_costs_the_copies_that_no_worker_holds_and_the_first_cause_is_told(tmp_path, cause, left):
    layout = MemoryLog("bank", 3, lambda: 0).topology
    with open_cache(tmp_path, layout, 0), open_cache(tmp_path, layout, 1):
        pass
    with open_cache(tmp_path, layout, 1) as held:
        held.write({"name": b"value"}, None)
        with pytest.raises(CacheError, match=cause), open_cache(tmp_path, layout, 2) as failing:
            with suppress(CacheError):  # as within a turn, which then fails
                failing._give_up(Exception(cause))
            failing.get("name")
        assert sorted(copy.name[0] for copy in tmp_path.glob("*/*")) == list(left)
        assert held.get("name") == b"value"


@pytest.mark.parametrize("table", ["instance/", "receipt", "progress/"])
async def test_a_block_that_goes_bad_while_it_is_read_fails_no_event(stage, table, monkeypatch, caplog):
    await stage.produce(deposit("a", 1, id="1"))
    await stage.drain()
    get, failures = RocksCache.get, []

    def fail_once(cache, name):
        if name.startswith(table) and not failures and "restored from its cache" in caplog.text:
            failures.append(name)
            cache._give_up(Exception("Corruption: block checksum mismatch"))
        return get(cache, name)

    caplog.clear()
    caplog.set_level("INFO", "stateflows")
    monkeypatch.setattr(RocksCache, "get", fail_once)
    await stage.produce(deposit("a", 1, id="1"), deposit("a", 2, id="2"))
    await stage.drain()
    assert failures and "will be rebuilt from Kafka" in caplog.text
    assert (await stage.entries(), await stage.read("dead-letters")) == ({"a": [1, 2]}, [])


async def test_flipped_bits_in_any_file_of_the_cache_change_no_state(stage):
    expected = []
    for cents, pattern in enumerate(["*.sst", "*.blob", "*.log", "MANIFEST-*", "OPTIONS-*", "CURRENT"]):
        await stage.produce(event("a", "Note", {"name": "n", "times": 5000 + cents}), deposit("a", cents))
        expected.append(cents)
        for _ in range(2):  # A second start moves RocksDB's log into a table.
            await stage.drain()
        files = list(stage.state_dir.glob(f"*/*/db/{pattern}"))
        assert files, pattern
        for file in files:
            file.write_bytes(bytes(byte ^ (place % 64 == 9) for place, byte in enumerate(file.read_bytes())))
    await stage.produce(deposit("a", 100))
    await stage.drain()
    assert (await stage.entries(), await stage.read("dead-letters")) == ({"a": [*expected, 100]}, [])
    assert (await stage.run("verify")).code == 0
