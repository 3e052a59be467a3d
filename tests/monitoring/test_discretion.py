"""A failure's cause is in its dead letter, and not in the log."""

import logging
from datetime import timedelta

import pytest

from stateflows_es import App, Retry, StateMachine
from stateflows_es.testing import TestHost
from tests.monitoring.kiosk import Jam, Sell, jam, record, till
from tests.monitoring.support import MARKER, last_port_in
from tests.replay.support import history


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


async def test_retries_joined_calls_and_deliveries_log_no_payload_and_say_where_the_cause_is(caplog):
    callee, subscriber = StateMachine("Callee"), StateMachine("Subscriber")
    callee.state("Open", initial=True).on(Jam, do=jam)
    caller = StateMachine("Caller", retry=Retry(attempts=2, delay=timedelta(seconds=1)))
    calling, listening = caller.state("Open", initial=True), subscriber.state("Open", initial=True)
    calling.on(Sell, do=lambda ctx, event: ctx.publish(Jam(text=MARKER)))
    listening.on(Sell, do=lambda ctx, event: ctx.subscribe(caller["a"], Jam))
    listening.on(Jam, do=jam)

    @calling.on(Jam)
    async def pass_on(ctx, event):
        await ctx.call(callee["a"], event, join=True)

    async with TestHost(App("calls", [caller, callee, subscriber])) as host:
        for target, event in (subscriber["a"], Sell()), (caller["a"], Sell()), (caller["a"], Jam(text=MARKER)):
            await host.client[target].post(event)
            await host.settle()
        for behavior, line in (
            (callee, "the joined call"),
            (caller, "attempt 1 of 2 at Jam"),
            (subscriber, "delivering"),
        ):
            [message] = [each for each in caplog.messages if line in each]
            assert "whose text is in `stateflows history`" in message
            assert ("in jam" in message) or behavior is caller
            assert MARKER in str((await history(host, behavior["a"]))[-1]["errors"])
        await host.advance(timedelta(minutes=1))
    assert "whose text is in the letter" in caplog.text and MARKER not in caplog.text
