"""Streamed and transactional work side by side, their failures, and when they are stored."""

import asyncio

import pytest

from stateflows_es import Activity, ActivityStreamFailure, App, Event, Request
from stateflows_es.testing import TestHost
from tests.hosted import support as desks
from tests.hosted.support import HOUR, MINUTE, letters
from tests.streams.support import (
    Act,
    Item,
    Line,
    Said,
    batch_of,
    crash,
    items,
    lost,
    offer,
    output,
    pass_time,
    said,
    start,
    until,
)


class Give(Event):
    n: int = 100


class Count(Request[int]): ...


def giving(line):
    """An accept node whose output is transactional."""

    def give(ctx, event) -> Item:
        return Item(n=event.n)

    return line.activity.accept(Give, do=give)


def probe(line, modes, name="Probe", scope=None):
    def look(ctx, batch: list[Item]) -> list[Item]:
        modes.append((name, sorted(item.n for item in batch), ctx.streamed))
        return batch

    return (scope or line.activity).action(look, name=name)


async def test_ac_46_streamed_work_has_no_trigger_id_or_headers_and_a_regular_event_has_its_own():
    line, seen = Line(), []
    line.work = line.act = lambda ctx, _: seen.append((ctx.streamed, type(ctx.trigger), ctx.event_id, ctx.headers))
    async with line.host() as host:
        line.held.add(0)
        handle = host.client[line.one]
        await offer(handle, 0, id="b", headers={"shop": "x"})
        await handle.post(Act(), id="e", headers={"shop": "y"})
        await until(lambda: seen)
        line.release()
        await host.settle()
        assert seen == [(False, Act, "e", {"shop": "y"}), (True, Event, "", {})]


async def test_ac_46_a_firing_that_takes_a_streamed_token_is_streamed_and_so_is_its_output():
    line, modes = Line(reentrant=True), []
    own, both, after = probe(line, modes, "Own"), probe(line, modes, "Both"), probe(line, modes, "After")
    giving(line).flow(to=own)
    own.flow(to=both)
    line.b.flow(to=both)
    both.flow(to=after)
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        await until(lambda: line.in_b)
        await handle.post(Give())
        await until(lambda: modes)
        line.release()
        await host.settle()
        assert modes == [("Own", [100], False), ("Both", [1, 100], True), ("After", [1, 100], True)]


async def test_ac_46_regular_input_is_transactional_on_a_live_stream():
    line, modes = Line(reentrant=True), {}
    line.work = lambda ctx, item: modes.update({item.n: ctx.streamed})
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.post(batch_of(1))
        await until(lambda: line.in_b)
        line.release()
        await host.settle()
        assert (modes, sorted(output(host))) == ({1: False, 0: True}, [0, 1])


@pytest.mark.parametrize("is_live", [False, True])
async def test_ac_46_a_data_store_is_streamed_during_a_stream(is_live):
    line, modes = Line(), []
    store = line.activity.store("Store")
    giving(line).flow(to=store)
    store.flow(to=probe(line, modes))
    async with line.host() as host:
        if is_live:
            await line.hold(host)
        await host.client[line.one].post(Give())
        await host.client[line.one].status()
        line.release()
        await host.settle()
        assert modes == [("Probe", [100], is_live)]


async def test_ac_46_the_idle_tokens_of_a_regular_event_become_streamed():
    line, modes = Line(), []
    giving(line).flow(to=probe(line, modes), weight=2)
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.post(Give(n=1))
        await handle.post(Give(n=2))
        await handle.status()
        line.release()
        await host.settle()
        assert modes == [("Probe", [1, 2], True)]


async def test_ac_46_an_event_waits_for_its_own_firings_and_hands_the_rest_and_its_scope_to_the_stream():
    line, hooks = Line(), []
    scope = line.activity.structured("Scope")
    store = scope.store("Store")

    async def slow(ctx, batch: list[Item]) -> list[Item]:
        line.acts.append("slow")
        await line.pass_gate("slow")
        return batch

    node = scope.action(slow)
    giving(line).flow(to=scope)
    scope.input(Item).flow(to=store)
    store.flow(to=node)
    node.flow(to=scope.output(Item))
    scope.flow(to=line.activity.output(Item))
    scope.on_init(lambda ctx: hooks.append(("init", ctx.streamed)))
    scope.on_finalize(lambda ctx: hooks.append(("finalize", ctx.streamed)))
    line.held.add("slow")
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.post(Give())
        await handle.post(Act(text="next"))
        await until(lambda: sorted(line.acts) == ["next", "slow"])
        line.release()
        await host.settle()
        assert (sorted(output(host)), hooks) == ([0, 100], [("init", False), ("finalize", True)])


async def test_ac_47_a_failed_regular_event_keeps_its_writes_and_loses_its_sends_and_notifications():
    line, desk = Line(), desks.Desk()

    def fail(ctx, event):
        ctx.publish(Said(text=event.text))
        ctx.send(desk.one, desks.Note(text=event.text))
        assert event.text == "good"

    line.act = fail
    line.work = lambda ctx, item: ctx.publish(Said(text=f"saw {ctx.data.notes}"))
    async with line.host(desk.machine) as host:
        handle = await line.hold(host)
        line.held.add("last")
        bad, good, _ = [await start(handle.send(Act(text=text))) for text in ("bad", "good", "last")]
        await until(lambda: len(line.acts) == 3)  # So the two before it have ended.
        line.release()
        assert [(await bad).status, (await good).status] == ["Failed", "Consumed"]
        await host.settle()
        assert host.data(line.one).notes == ["bad", "good", "last"]
        assert (said(host), desks.texts(host)) == (["good", "saw ['bad', 'good', 'last']"], ["good"])
        assert letters(host) == [("Act", "Failed")] * 2


async def test_ac_47_results_sends_and_notifications_wait_for_the_checkpoint_and_appear_once():
    line, desk = Line(reentrant=True), desks.Desk()

    def tell(ctx, value):
        ctx.publish(Said(text=(text := str(getattr(value, "n", "act")))))
        ctx.send(desk.one, desks.Note(text=text))

    line.work = line.act = tell
    async with line.host(desk.machine) as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        await until(lambda: line.in_b)
        result = await start(handle.send(Act()))
        await until(lambda: line.acts)
        await handle.status()
        assert (result.done(), output(host), said(host), desks.texts(host)) == (False, [], [], [])
        await crash(host)
        line.release()
        assert (await result).status == "Consumed"
        await host.settle()
        assert (sorted(line.in_a), line.acts) == ([0, 0, 1, 1], ["act", "act"])
        assert sorted(said(host)) == ["0", "1", "act"] and desks.texts(host) == said(host)
        assert (sorted(output(host)), host.data(line.one).notes) == ([0, 1], ["act"])


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_ac_47_an_immediate_notification_leaves_at_once_and_a_crash_does_not_repeat_it(is_streamed):
    line = Line(reentrant=True)
    setattr(line, "work" if is_streamed else "act", lambda ctx, _: ctx.publish(Said(text="now"), immediate=True))
    async with line.host() as host:
        handle = await line.hold(host)
        await (offer(handle, 1) if is_streamed else handle.post(Act()))
        await until(lambda: said(host))
        assert output(host) == []
        await crash(host)
        line.release()
        await host.settle()
        assert (line.in_a.count(1) + len(line.acts), said(host)) == (2, ["now"] * (1 + is_streamed))
        assert not {"immediates", "due"} & desks.stored(host)


async def test_ac_47_a_request_is_answered_from_the_live_data():
    line = Line()
    line.activity.accept(Count, do=lambda ctx, count: line.release() or ctx.respond(count, len(ctx.data.seen)))
    async with line.host() as host:
        assert await (await line.hold(host)).request(Count()) == 1


@pytest.mark.parametrize("has_crash", [False, True])
async def test_ac_47_due_timers_still_fire_and_each_occurrence_counts_once(has_crash):
    line, ticks = Line(), []
    line.activity.every(MINUTE, do=lambda ctx: ticks.append(ctx.streamed) or ctx.publish(Said(text="tick")))
    async with line.host() as host:
        await line.hold(host)
        await pass_time(host, MINUTE)
        await until(lambda: ticks)
        if has_crash:
            await crash(host)
        line.release()
        await host.settle()
        assert (ticks, said(host)) == ([False] * (1 + has_crash), ["tick"])
        await host.advance(2 * MINUTE)
        assert said(host) == ["tick"] * 3


async def test_ac_48_a_streamed_failure_is_published_and_dead_lettered_and_all_other_work_goes_on():
    line, heard = Line(), []

    def work(ctx, item):
        if item.n == 2:
            raise ExceptionGroup("two", [KeyError(), ValueError()])

    line.work = work
    line.activity.on_exception(lambda ctx, error: heard.append(type(error)))
    async with line.host() as host:
        for n in 1, 2, 3:
            await host.client[line.one].feed(items(n), id=f"b{n}")
        await host.settle()
        facts = {"activity": line.one.key, "event_id": "b2", "event_name": "TokensInput", "node": "A"}
        assert host.published(ActivityStreamFailure) == [
            ActivityStreamFailure(**facts, exceptions=("KeyError", "ValueError"))
        ]
        assert (output(host), lost(host), heard) == ([1, 3], [(2, "Failed")], [ExceptionGroup])
        assert host.data(line.one).seen == [1, 2, 3]


async def test_ac_48_a_handled_failure_is_published_and_loses_nothing():
    line = Line()
    line.work = lambda ctx, item: 1 // 0
    line.a.catch(ZeroDivisionError)(lambda ctx, error: Item(n=-1))
    async with line.host() as host:
        await offer(host.client[line.one], 1)
        await host.settle()
        assert (output(host), len(host.published(ActivityStreamFailure)), letters(host)) == ([-1], 1, [])


async def test_ac_48_a_failure_that_runs_again_after_a_crash_is_reported_once():
    line = Line(reentrant=True)
    line.work = lambda ctx, item: 1 // (item.n - 1)
    async with line.host() as host:
        await offer(await line.hold(host), 1)
        await until(lambda: 1 in line.in_a)
        await crash(host)
        line.release()
        await host.settle()
        assert line.in_a.count(1) == 2
        assert (len(host.published(ActivityStreamFailure)), lost(host), output(host)) == (1, [(1, "Failed")], [0])


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError(), StopIteration()])
async def test_ac_48_no_kind_of_exception_stops_the_stream(error):
    line = Line()

    def work(ctx, item):
        if item.n == 1:
            raise error

    line.work = work
    async with line.host() as host:
        for n in 1, 2:
            await host.client[line.one].feed(items(n))
        await host.settle()
        assert (output(host), lost(host)) == ([2], [(1, "Failed")])


async def test_ac_49_data_marking_and_new_timers_are_stored_together_at_quiescence_and_not_for_each_batch():
    line = Line(reentrant=True)
    later = line.activity.after(HOUR, name="Later", do=lambda ctx: ctx.publish(Said(text=str(ctx.tokens(Item)))))
    line.b.flow(to=later, weight=3)
    async with line.host() as host:
        handle = await line.hold(host)
        for n in 1, 2:
            await offer(handle, n)
        await until(lambda: len(line.in_b) == 2)
        assert (host.data(line.one).seen, "Later" in (await handle.status()).states) == ([], False)
        line.release()
        await host.settle()
        assert [turn["type"] for turn in desks.turns(host)] == [*["TokensInput"] * 3, "stateflows.Checkpoint"]
        await host.restart()
        assert (host.data(line.one).seen, "Later" in (await handle.status()).states) == ([0, 1, 2], True)
        await host.advance(HOUR)
        assert said(host) == [str(items(1, 2, 0))]


async def test_ac_49_quiescence_restores_rollback():
    line = Line()
    line.act = lambda ctx, event: 1 // 0
    async with line.host() as host:
        await offer(host.client[line.one], 1)
        await host.settle()
        assert (await host.client[line.one].send(Act())).status == "Failed"
        assert (line.acts, host.data(line.one).notes) == (["act"], [])


async def test_ac_49_a_timer_that_a_busy_stream_arms_is_stored_without_waiting_for_quiescence():
    spin, is_done = Activity("Spin", checkpoint_every=HOUR), asyncio.Event()
    again = spin.merge("Again")

    @spin.action
    async def turn(ctx, item: Item) -> Item | None:
        await asyncio.sleep(0)
        return None if is_done.is_set() else item

    spin.input(Item).flow(to=again)
    spin.input(Item).flow(to=spin.after(0 * HOUR, do=lambda ctx: is_done.set()))
    again.flow(Item, to=turn)
    turn.flow(Item, to=again)
    async with TestHost(App("spins", [spin])) as host:
        await offer(host.client[spin["1"]], 1)
        await until(is_done.is_set)
        await host.settle()
        assert letters(host) == []
