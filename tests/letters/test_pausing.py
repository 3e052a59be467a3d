"""An operator pauses an instance."""

import asyncio
import json

from stateflows_es import Retry, Status
from stateflows_es.model.events import Suspend
from tests.embedding import support as embedding
from tests.hosted.support import HOUR, Act, Desk, Note, Risk, Slow, letters, noting, stored, texts
from tests.letters.support import journal, redrive, releases
from tests.notifications.support import Headline, Press
from tests.streams.support import Line, items, output
from tests.support.waiting import until


async def pause(host, target):
    return (await host.client[target].send(Suspend())).status


async def test_events_and_timers_wait_in_order_through_takeovers_until_a_resume():
    desk = Desk()
    desk.open.after(HOUR, do=noting("timer"))
    async with desk.host() as host:
        handle = host.client[desk.one]
        await handle.post(Note(text="before"))
        command = {"type": "stateflows.Pause", "source": "ann", "data": {"reason": "audit"}}
        await host.post_raw(desk.one.key, json.dumps(command))
        await handle.post(Note(text="a"))
        await host.advance(HOUR)
        await handle.post(Note(text="b"))
        assert await pause(host, desk.one) is Status.NOT_CONSUMED
        await host.client[desk.two].send(Note(text="other"))
        await host.restart()
        written = journal(host)
        await host.restart()
        assert journal(host) == written
        paused = (await handle.status()).paused
        assert (paused.by, paused.reason, texts(host)) == ("ann", "audit", ["before", "other"])

        await handle.resume()
        assert (await handle.status()).paused is None
        assert texts(host, desk.one) == ["before", "a", "timer", "b"]
        assert releases(host) == [("Pause", "", "ann"), ("Resume", "", "")]
        assert not stored(host) & {"parked", "suspended"}


async def test_an_instance_with_no_events_stays_paused_even_if_it_has_not_started():
    desk = Desk()
    async with desk.host() as host:
        assert await pause(host, desk.one) is Status.CONSUMED
        await host.restart()
        await host.client[desk.one].post(Note(text="first"))
        await host.settle()
        assert texts(host) == []
        await host.client[desk.one].resume()
        await host.settle()
        assert texts(host) == ["first"]


async def test_a_pause_of_an_unknown_behavior_is_undelivered():
    desk = Desk()
    async with desk.host() as host:
        await host.post_raw("host/StateMachine/Dsek/1", '{"type": "stateflows.Pause"}')
        await host.settle()
        assert (letters(host), stored(host)) == ([("stateflows.Pause", "Undelivered")], set())


async def test_a_running_turn_and_the_events_before_the_pause_finish():
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        for event in Slow(), Note(text="before"), Suspend(), Note(text="after"):
            await handle.post(event)
        await desk.entered.wait()
        desk.gate.set()
        await host.settle()
        assert texts(host) == ["slow", "before"]


async def test_a_pause_and_its_resume_that_were_both_parked_leave_the_instance_running():
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        for event in Slow(), Suspend(), Note(text="between"):
            await handle.post(event)
        await host.post_raw(desk.one.key, '{"type": "stateflows.Resume"}')
        await desk.entered.wait()
        await host.client[desk.two].send(Note(text="other"))
        host._worker.move_clock(host._clock.now + 61_000)
        await until(lambda: "parked" in stored(host))
        await host.restart()
        desk.gate.set()
        await host.settle()
        assert texts(host, desk.one) == ["slow", "between"]


async def test_a_pause_stops_retries_and_a_redrive_goes_ahead_of_what_waits():
    desk = Desk(retry=Retry(attempts=2))
    async with desk.host() as host:
        handle = host.client[desk.one]
        await handle.send(Risk(text="letter"))
        await handle.post(Risk(text="retried"))
        await pause(host, desk.one)
        desk.broken = False
        await host.advance(HOUR)
        assert texts(host) == [] and not host._worker._partitions[0].has_retries
        await redrive(host, desk.one)
        await handle.resume()
        await host.settle()
        assert texts(host) == ["letter", "retried"]


async def test_deliveries_wait_and_run_once():
    press = Press()
    async with press.open() as host:
        await press.do(press.ann, lambda ctx: ctx.subscribe(press.paper, Headline))
        await pause(host, press.ann)
        await press.do(press.paper, lambda ctx: [ctx.publish(Headline(text=text)) for text in "ab"])
        await host.restart()
        written = journal(host)
        await host.restart()
        assert (journal(host), press.attempts) == (written, [])
        await host.client[press.ann].resume()
        await host.settle()
        assert host.data(press.ann).texts == ["a", "b"]


async def test_a_pause_waits_for_a_lock_and_then_aborts_joined_calls_at_once():
    desk, joined = Desk(), asyncio.Event()

    async def join(ctx):
        await ctx.call(desk.two, Note(text="joined"), join=True)
        joined.set()
        await desk.gate.wait()

    desk.act = join
    async with desk.host() as host:
        await host.client[desk.one].post(Act())
        await joined.wait()
        await host.client[desk.two].post(Suspend())
        desk.gate.set()
        await host.settle()
        result = await host.client[desk.one].send(Act())
        assert result.status is Status.ABORTED and "has been paused" in result.errors[0].message
        assert texts(host) == ["joined"]


async def test_a_live_stream_finishes_what_it_has_accepted_and_takes_no_more():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        assert await pause(host, line.one) is Status.CONSUMED
        batch = {"type": "TokensInput", "flags": "Stream", "data": {"tokens": [{"type": "Item", "data": {"n": 1}}]}}
        await host.post_raw(line.one.key, json.dumps(batch))
        line.release()
        await host.settle()
        assert output(host) == [0]
        await handle.resume()
        await handle.input(items(2))
        await host.settle()
        assert output(host) == [0, 1, 2]


async def test_a_paused_child_loses_nothing_when_its_host_leaves():
    shop = embedding.Shop()
    async with shop.host() as host:
        await embedding.send(host, shop.one, embedding.Pack())
        await pause(host, shop.child)
        await embedding.send(host, shop.one, embedding.Scan(), embedding.Leave())
        assert embedding.trace(host) == ["+Open"]
        await host.client[shop.child].resume()
        await host.settle()
        assert (embedding.trace(host), letters(host)) == (["+Open", "scan", "-Open"], [])
