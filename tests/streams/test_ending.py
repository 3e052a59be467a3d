"""How a live stream ends, and that it leaves nothing behind."""

import asyncio
import gc

import pytest

from stateflows_es import App, ChildFinalized, StateMachine, Status
from stateflows_es.behaviors.activities.stretch import Stretch
from stateflows_es.model import events
from tests.calls.support import outlive_receipts
from tests.hosted import support as desks
from tests.hosted.support import HOUR, letters
from tests.streams.support import (
    Act,
    Item,
    Line,
    Said,
    crash,
    items,
    lost,
    offer,
    output,
    partition_of,
    said,
    start,
    stream_of,
    until,
)


def with_finalizer(**options):
    line = Line(**options)
    line.activity.on_finalize(lambda ctx: ctx.publish(Said(text="end")))
    return line


@pytest.mark.parametrize("has_crash", [False, True])
async def test_a_queued_finalize_waits_for_accepted_batches_and_later_ones_are_dead_lettered(has_crash):
    line = with_finalizer()
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        result = await start(handle.finalize())
        await handle.feed(items(2))
        await host.client[line.activity["2"]].status()
        if has_crash:
            await crash(host)
        line.release()
        assert (await result).status == "Consumed"
        await host.settle()
        assert (output(host), said(host), lost(host)) == ([0, 1], ["end"], [(2, "NotConsumed")])
        assert host.dead_letters()[0].error == "the activity is finalized"


@pytest.mark.parametrize("event", [events.Reset(), Act()], ids=["Reset", "ForcedReset"])
async def test_a_reset_waits_for_accepted_batches_and_later_ones_start_afresh(event):
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        await handle.post(event, headers={"flags": "ForcedReset"} if isinstance(event, Act) else None)
        await handle.feed(items(2))
        await host.client[line.activity["2"]].status()
        line.release()
        await host.settle()
        assert (output(host), host.data(line.one).seen, letters(host)) == ([0, 1, 2], [2], [])


async def test_an_immediate_finalize_dead_letters_each_token_that_is_running_ready_accepted_or_waiting():
    line = with_finalizer(max_queued_stream_events=4)
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        await handle.input(items(2, size=300_000), stream=True)
        await offer(handle, 3)
        await handle.feed(items(4))
        assert (await handle.finalize("Immediate")).status == "Cancelled"
        assert (output(host), said(host), (await handle.status()).status) == ([], ["end"], "Finalized")
        assert lost(host) == [*((n, "Cancelled") for n in range(4)), (4, "NotConsumed")]
        assert desks.stored(host) <= {"instance", "receipt", "expiry"}


async def test_an_immediate_finalize_commits_the_output_so_far_and_cancels_the_running_event():
    line = Line(reentrant=True)
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        line.held.add("act")
        event = await start(handle.send(Act()))
        await until(lambda: line.acts and line.in_b)
        assert (await handle.finalize("Immediate")).status == "Cancelled"
        assert ((await event).status, output(host), lost(host)) == ("Cancelled", [1], [(0, "Cancelled")])
        assert ("Act", "Cancelled") in letters(host)


async def test_an_immediate_finalize_whose_commit_is_lost_ends_the_activity_once():
    line = with_finalizer()
    async with line.host() as host:
        handle = await line.hold(host)
        host.crash_before_commit()
        assert (await handle.finalize("Immediate")).status == "Cancelled"
        assert (host._worker.will_crash, said(host), lost(host)) == (False, ["end"], [(0, "Cancelled")])


async def test_an_immediate_finalize_that_is_a_duplicate_cancels_nothing():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        result = await start(handle.send(events.Finalize(mode="Immediate"), id="held 0"))
        await host.client[line.activity["2"]].status()
        line.release()
        assert ((await result).status, output(host), lost(host)) == ("Duplicated", [0], [])


@pytest.mark.parametrize("resets", [False, True])
async def test_a_final_node_accounts_for_every_batch_and_answers_every_event(resets):
    line = with_finalizer(reset_on_finalize=resets)
    line.b.then(line.activity.final())
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.input(items(1, size=300_000), stream=True)
        await offer(handle, 2)
        event = await start(handle.send(Act()))
        await handle.status()
        line.held.add(1)
        line.release(0)
        assert (await event).status == ("Consumed" if resets else "NotConsumed")
        await host.settle()
        assert (output(host), lost(host), said(host)) == ([0], [(1, "Cancelled"), (2, "Cancelled")], ["end"])


async def test_an_activity_that_a_stream_has_finalized_is_deleted_after_its_time():
    line = Line(keep_finalized=HOUR)
    line.b.then(line.activity.final())
    async with line.host() as host:
        await offer(host.client[line.one], 1)
        await host.advance(HOUR)
        assert (output(host), desks.stored(host)) == ([1], set())


class Host:
    def __init__(self, line):
        self.machine = machine = StateMachine("Host")
        self.running = running = machine.state("Running", initial=True)
        running.embed(line.activity)
        running.on(desks.Close, to=machine.state("Left"))
        running.on(ChildFinalized, to=machine.state("Done"))
        running.on(Said, do=lambda ctx, event: ctx.publish(event))
        self.one, line.one = machine["1"], machine.child(running)["1"]

    def app(self):
        return App("lines", [self.machine])


async def test_an_embedded_stream_takes_forwarded_events_and_runs_dry_before_its_host_ends_it():
    line = Line()
    line.activity.on_finalize(lambda ctx: ctx.root.publish(Said(text=f"end after {ctx.data.seen}")))
    parent = Host(line)
    async with line.host(app=parent.app()) as host:
        await host.client[parent.one].initialize()
        await host.settle()
        await offer(await line.hold(host), 1)
        assert (await host.client[parent.one].send(Act())).status is Status.FORWARDED
        await until(lambda: line.acts)
        await host.client[parent.one].send(desks.Close())
        await crash(host)
        line.release()
        await host.settle()
        assert (output(host), host.data(line.one).notes, letters(host)) == ([0, 1], ["act"], [])
        assert said(host) == ["end after [0, 1]"]
        assert await offer(host.client[line.one], 2) == "NotConsumed"


async def test_an_embedded_stream_that_completes_tells_its_host_after_its_sends():
    line = Line()
    line.work = lambda ctx, item: ctx.send(ctx.parent, Said(text="from the stream"))
    line.b.then(line.activity.final())
    parent = Host(line)
    async with line.host(app=parent.app()) as host:
        await host.client[parent.one].initialize()
        await host.settle()
        await offer(host.client[line.one], 1)
        await host.settle()
        assert (said(host), (await host.client[parent.one].status()).states) == (["from the stream"], ["Done"])


@pytest.mark.parametrize("mode", ["Queued", "Immediate"])
async def test_only_its_host_ends_an_embedded_stream(mode):
    line = Line()
    parent = Host(line)
    async with line.host(app=parent.app()) as host:
        await host.client[parent.one].initialize()
        await host.settle()
        result = await start((await line.hold(host)).finalize(mode))
        await host.client[parent.one].status()
        line.release()
        assert ((await result).status, output(host), lost(host)) == ("Rejected", [0], [])


@pytest.mark.parametrize("end", ["dry", "finalized", "reset"])
async def test_a_stream_that_has_ended_leaves_no_task_alarm_memory_or_record(end):
    line, desk = Line(reentrant=True, reset_on_finalize=end == "reset"), desks.Desk()

    async def work(ctx, item):
        ctx.publish(Said(text="now"), immediate=True)
        await ctx.call(desk.one, desks.Note())
        assert item.n != 2

    line.work = work
    async with line.host(desk.machine) as host:
        await host.client[desk.one].initialize()
        await host.settle()
        tasks, partition = asyncio.all_tasks(), partition_of(host)
        handle = await line.hold(host)
        for n in 1, 2:
            await offer(handle, n)
        await handle.post(Act())
        await until(lambda: line.acts and len(desks.texts(host)) == 2)
        await (asyncio.sleep(0, line.release()) if end == "dry" else handle.finalize("Immediate"))
        await outlive_receipts(host)

        streams, outside = partition._streams, partition._outside
        assert stream_of(host, line.one) is None and len(asyncio.all_tasks()) <= len(tasks)
        kept = [
            value
            for value in vars(streams).values()
            if isinstance(value, dict | set) and value is not streams._pipelines
        ]
        kept += [outside.interrupters, outside.suspended, outside.tasks._running, streams._flights.by_key]
        kept += [partition._mailboxes.by_key, streams._tools.regulars._driver.suspended]
        assert not any(kept)
        assert desks.stored(host) == {"instance", "sequence"}
        gc.collect()
        assert [
            each for each in gc.get_objects() if type(each) is Stretch and each.turn.port.tasks is outside.tasks
        ] == []


async def test_more_streams_than_may_run_at_once_all_finish(monkeypatch):
    monkeypatch.setattr("stateflows_es.runtime.streams.streams.MAX_RUNNING", 2)
    line = Line()
    line.held |= set(range(6))
    async with line.host() as host:
        for n in range(6):
            assert await offer(host.client[line.activity[str(n)]], n) == "Accepted"
        await until(lambda: len(line.in_a) >= 2)
        assert line.in_a == [0, 1]
        line.release()
        await host.settle()
        assert sorted(item.n for item in host.published(Item)) == list(range(6))
