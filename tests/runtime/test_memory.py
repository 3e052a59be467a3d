import tracemalloc
from contextlib import contextmanager

import pytest

from stateflows_es.replay.export import export_partition
from tests.support.stage import deposit, event

INSTANCES, SIZE = 1500, 100_000


@contextmanager
def python_memory_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.acceptance
async def test_neither_a_worker_nor_an_export_holds_all_state_in_memory(stage):
    stage.set(memory_cache_mb=1)
    names = [str(number) for number in range(INSTANCES)]
    await stage.produce(*(event(name, "Note", {"name": "n", "times": SIZE}) for name in names))
    await stage.produce(*(deposit(name, 5) for name in names))
    with python_memory_below(INSTANCES * SIZE / 2):
        await stage.drain()

    whole = b'{"entries":[5],"notes":{"n":"%b"}}' % (b"x" * SIZE)
    async with stage.log() as log:
        with python_memory_below(INSTANCES * SIZE / 10):
            found = [bytes(line["data"]) == whole async for line in export_partition(log, await log.layout(), 0)]
    assert found == INSTANCES * [True]
