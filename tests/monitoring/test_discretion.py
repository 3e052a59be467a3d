"""A failure's cause is in its dead letter, and not in the log."""

import logging
from datetime import timedelta

import pytest

from stateflows_es import App, Retry, StateMachine
from stateflows_es.testing import TestHost
from tests.monitoring.kiosk import Jam, jam, record, till
from tests.monitoring.support import MARKER, last_port_in


@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
async def test_a_worker_in_a_users_process_serves_its_port_and_logs_no_payload(kiosk_stage, caplog, level):
    caplog.set_level(level, "stateflows")
    key = till["a"].key
    failing = [
        record(till["a"], Jam(text=MARKER)),
        (key, {"type": "Sell", "data": {"cents": MARKER}}),
        (key, {"type": "Sell", "data": {}, "time": MARKER}),
        (key, f"{{{MARKER}"),
    ]
    async with kiosk_stage.worker():
        await kiosk_stage.produce(*failing)
        port = last_port_in(caplog.text)
        await port.shows(len(failing), "dead_letters_total")
    assert caplog.text.count("dead letter:") == len(failing) and "KeyError" in caplog.text
    assert (MARKER in caplog.text) == (level == logging.DEBUG)
    with pytest.raises(ConnectionRefusedError):
        port.probe()


async def test_retries_and_joined_calls_log_no_payload(caplog):
    callee = StateMachine("Callee")
    callee.state("Open", initial=True).on(Jam, do=jam)
    caller = StateMachine("Caller", retry=Retry(attempts=2, delay=timedelta(seconds=1)))

    @caller.state("Open", initial=True).on(Jam)
    async def pass_on(ctx, event):
        await ctx.call(callee["a"], event, join=True)

    async with TestHost(App("calls", [caller, callee])) as host:
        await host.client[caller["a"]].post(Jam(text=MARKER))
        await host.advance(timedelta(minutes=1))
    assert all(part in caplog.text for part in ("the joined call", "attempt 1 of 2", "dead letter:"))
    assert MARKER not in caplog.text
