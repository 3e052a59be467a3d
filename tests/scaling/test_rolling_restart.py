import pytest

from benchmarks.rolling import WORKERS, Plan, roll
from stateflows_es.settings import Settings
from tests.support.faults import stop_in_a_transaction

pytestmark = pytest.mark.acceptance


async def test_three_workers_restarted_under_load_lose_and_repeat_nothing_and_return_to_their_caches(bare_stage):
    """`roll` raises if any state, notification or reply is missing or surplus."""

    async def catch_in_a_transaction(node):
        await stop_in_a_transaction(bare_stage, node.process, "journal", lambda: node.partitions)

    plan = Plan(instances=200, rate=400, rounds=1, warm_up=0)
    findings = await roll(Settings.read(), bare_stage.directory, plan, catch_in_a_transaction)
    assert len(findings.restarts) == WORKERS
    assert all(each.unanswered and each.from_cache == each.had for each in findings.restarts)
