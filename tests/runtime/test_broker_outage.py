import asyncio
import gc
import os
import signal

import pytest

from stateflows_es import OutcomeUnknown
from tests.support import bank
from tests.support.stage import Stage
from tests.support.waiting import until


@pytest.mark.acceptance
async def test_a_worker_and_its_senders_outlive_a_killed_broker(own_broker, tmp_path, monkeypatch, caplog):
    balances, timeouts = {str(number): [] for number in range(8)}, []

    async def withdraw_in_turn(client, name):
        for number in range(200):
            while len(balances[name]) == number:
                try:
                    request = client[bank.account[name]].request(bank.Withdraw(cents=1), id=str(number))
                    balances[name].append(await request)
                except OutcomeUnknown:
                    timeouts.append(name)

    async with Stage(own_broker.start(), tmp_path, monkeypatch) as stage:
        await stage.create(partitions=2)
        worker = stage.spawn("worker")
        async with stage.client(timeout=2) as client, asyncio.TaskGroup() as senders:
            for name in balances:
                senders.create_task(withdraw_in_turn(client, name))
            await until(lambda: all(balances.values()), pause=0)
            os.kill(own_broker.pid(), signal.SIGKILL)
            assert all(len(seen) < 200 for seen in balances.values())
            timeouts.clear()
            await until(lambda: {*timeouts} == {*balances})
            await asyncio.to_thread(own_broker.start)

        assert balances == {name: list(range(-1, -201, -1)) for name in balances}
        assert await stage.entries() == {name: 200 * [-1] for name in balances}
        assert len(await stage.read("notifications")) == 8 * 200
        assert worker.poll() is None
    gc.collect()
    assert "never retrieved" not in worker.log + caplog.text
