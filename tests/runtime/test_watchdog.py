"""A handler that blocks the loop is named."""

import asyncio
import threading
import time

import pytest

from stateflows_es.watchdog import watch_for_blocking
from tests.hosted.support import Act, Desk
from tests.support import bank
from tests.support.stage import event
from tests.support.waiting import wait_until


async def test_a_worker_names_the_handler_its_event_and_its_instance(stage, caplog):
    stage.set(watchdog_timeout=0.05)
    await stage.produce(event("a", "Block", {"seconds": 1.5}))
    await stage.drain()
    named = f"the handler block ({bank.__file__}:{bank.block.__code__.co_firstlineno}) has blocked this worker"
    assert named in caplog.text
    assert "'Block' for host/StateMachine/Account/a" in caplog.text and "time.sleep(event.seconds)" in caplog.text


@pytest.mark.parametrize("is_async", [False, True])
async def test_blocking_is_seen_in_any_handler_and_the_turn_goes_on(caplog, is_async):
    def stall():
        wait_until(lambda: "has blocked this worker" in caplog.text)

    async def stall_later(ctx):
        await asyncio.sleep(0)
        stall()

    desk = Desk()
    desk.act = stall_later if is_async else lambda ctx: stall()
    async with desk.host() as host:
        with watch_for_blocking(0.02):
            assert (await host.client[desk.one].send(Act())).status == "Consumed"
    assert "'Act' for host/StateMachine/Desk/1" in caplog.text and "in wait_until" in caplog.text


async def test_code_outside_a_turn_is_not_blamed_on_a_handler_and_the_thread_ends(caplog):
    with watch_for_blocking(0.01):
        time.sleep(0.2)
    assert caplog.text == ""
    assert "stateflows-watchdog" not in [thread.name for thread in threading.enumerate()]
