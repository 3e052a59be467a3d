"""A parallel scope over 5,000 tokens does not keep its partition from answering others."""

import asyncio
import time

import pytest

from stateflows_es import Activity, App, Status
from tests.support.bank import Deposit, account
from tests.support.cluster import headers_of
from tests.support.waiting import until

TOKENS = 5000


class Wide:
    """Its bodies are slow until `answered` is set: they all wait for that at once, or each blocks the event loop."""

    def __init__(self, bodies):
        self.begun, self.answered = [], asyncio.Event()
        self.activity = Activity("Wide", publish_info=False)
        each = self.activity.parallel("Each", int)

        async def waiting(ctx, number: int) -> str:
            self.begun.append(number)
            await self.answered.wait()
            return str(number)

        def blocking(ctx, number: int) -> str:
            self.begun.append(number)
            if not self.answered.is_set():
                time.sleep(0.002)
            return str(number)

        body = each.action({"waiting": waiting, "blocking": blocking}[bodies])
        self.activity.input(int).flow(to=each)
        each.input(int).flow(to=body)
        body.flow(to=each.output(str))
        each.flow(to=self.activity.output(str))


@pytest.mark.parametrize("stream", [False, True], ids=["regular", "streamed"])
@pytest.mark.parametrize("bodies", [pytest.param("waiting", marks=pytest.mark.acceptance), "blocking"])
async def test_ac_26_a_small_instance_is_answered_while_a_wide_scope_runs(bare_stage, bodies, stream):
    stage, wide, expected = bare_stage, Wide(bodies), sorted(map(str, range(TOKENS)))
    stage.use(App("wide", [wide.activity, account]), "")
    await stage.create(partitions=1)
    async with stage.worker(), stage.client(timeout=120) as client:
        small, large = client[account["a"]], client[wide.activity["1"]]
        await small.initialize()
        running = asyncio.create_task(large.input(range(TOKENS), stream=stream))
        await until(lambda: len(wide.begun) >= (TOKENS if bodies == "waiting" else 1))

        assert (await small.send(Deposit(cents=1))).status is Status.CONSUMED
        assert bodies == "waiting" or len(wide.begun) < TOKENS
        wide.answered.set()

        result = await running
        assert result.status is (Status.ACCEPTED if stream else Status.CONSUMED)
        assert stream or sorted(result.tokens(str)) == expected
        assert (await large.finalize()).status is Status.CONSUMED

    assert sorted(wide.begun) == list(range(TOKENS))
    records = [each for each in await stage.read("notifications") if "Info" not in headers_of(each)["ce_type"]]
    assert [headers_of(record)["ce_type"] for record in records] == ["Deposited"] + TOKENS * ["str"]
    assert sorted(record.value.decode().strip('"') for record in records[1:]) == expected
