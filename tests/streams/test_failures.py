"""What fails on a stream ends in one place: the output, or the dead letters."""

import asyncio
import math
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, ConfigDict

from stateflows_es import Activity, App
from stateflows_es.testing import TestHost
from tests.hosted.support import HOUR, Desk, Note, letters, texts
from tests.streams.support import SHORT, Act, Item, Line, Said, items, lost, offer, output, said, start, until


class Measure(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")
    value: float
    unit: str = 'NaN \\" Infinity'


@dataclass(frozen=True)
class Declined(Exception):
    code: int


async def test_a_token_that_json_cannot_express_fails_its_maker_and_reaches_no_checkpoint():
    gauge = Activity("Gauge")

    @gauge.action
    def measure(ctx, item: Item) -> Measure:
        return Measure(value=item.n or -math.inf)

    gauge.input(Item).flow(to=measure)
    measure.flow(to=gauge.output(Measure), weight=2)
    async with TestHost(App("gauges", [gauge])) as host:
        for n in 0, 1, 2:
            await host.client[gauge["1"]].feed(items(n))
            await host.settle()
        assert "Measure has an infinity or a NaN" in host.dead_letters()[0].error
        assert (lost(host), host.published(Measure)) == ([(0, "Failed")], [Measure(value=1), Measure(value=2)])


@pytest.mark.parametrize("waits", [False, True])
async def test_a_step_whose_write_is_undone_sends_publishes_and_schedules_nothing_and_its_body_stops(waits):
    line, desk, went_on = Line(), Desk(), []

    async def pay(ctx, item):
        ctx.data.anything = object() if item.n == 1 else None
        ctx.send(desk.one, Note(text=f"paid {item.n}"))
        ctx.publish(Said(text=f"paid {item.n}"))
        ctx.schedule(line.one, Act(text=f"check {item.n}"), after=HOUR)
        if waits:
            await asyncio.sleep(0)
            went_on.append(item.n)

    line.work = pay
    async with line.host(desk.machine) as host:
        for n in range(3):
            await host.client[line.one].feed(items(n))
        await host.advance(HOUR)
        assert texts(host, desk.one) == said(host) == ["paid 0", "paid 2"]
        assert (sorted(line.acts), went_on) == (["check 0", "check 2"], [0, 2] * waits)
        assert (output(host), lost(host)) == ([0, 2], [(1, "Failed")])


async def test_a_generators_bad_write_fails_its_own_node():
    line = Line()

    @line.activity.action
    def spoil(ctx, n: int):
        return (setattr(ctx.data, "anything", object()) or each for each in [n])

    line.activity.input(int).flow(to=spoil)
    spoil.flow(int, to=line.activity.output(int))
    async with line.host() as host:
        await host.client[line.one].feed([5, *items(1)])
        await host.settle()
        [letter] = host.dead_letters()
        assert (letter.data["node"], host.published(int), output(host)) == ("spoil", [], [1])


async def test_an_output_pin_that_fails_on_one_token_has_published_none_of_those_in_its_dead_letters():
    line = Line()
    line.work = lambda ctx, item: setattr(item, "padding", "x" * 1_035_000 * (item.n == 2))
    async with line.host() as host:
        await host.client[line.one].feed(items(1, 2, 3))
        await host.settle()
        assert (output(host), lost(host)) == ([], [(n, "Failed") for n in (1, 2, 3)])


async def test_an_accepted_batch_that_was_dead_lettered_can_be_sent_again_under_its_id():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.input(items(1, size=300_000), stream=True)
        assert await offer(handle, 2, id="late") == "Accepted"
        await handle.finalize("Immediate")
        await host.settle()
        assert ("TokensInput", "Cancelled") in letters(host)
        await handle.reset()
        assert await offer(handle, 2, id="late") == "Accepted"
        await host.settle()
        assert output(host) == [2]


async def test_a_regular_event_that_misses_its_deadline_leaves_no_work_to_the_stream():
    line, paid = Line(), []
    each = line.activity.iterative("Each", int)

    @each.action
    async def pay(ctx, n: int) -> int:
        paid.append(n)
        await line.pass_gate(f"pay {n}")
        return n

    line.activity.accept(Said, do=lambda ctx, event: [1, 2, 3]).flow(int, to=each)
    each.input(int).flow(to=pay)
    pay.flow(to=each.output(int))
    each.flow(to=line.activity.output(int))
    line.held.add("pay 2")
    async with line.host(turn_timeout=0.5) as host:
        handle = await line.hold(host)
        result = await start(handle.send(Said(text="payday")))
        await until(lambda: 2 in paid)
        line.release(0)
        assert (await result).status == "Failed"
        await host.settle()
        assert (paid, host.published(int), output(host), letters(host)) == ([1, 2], [], [0], [("Said", "Failed")])
        line.release()
        await handle.send(Said(text="payday"))
        assert host.published(int) == [1, 2, 3]


async def test_a_frozen_exception_whose_handler_fails_too_is_dead_lettered_like_any_other():
    act = Activity("Act")

    @act.action
    def work(ctx, item: Item) -> Item:
        if item.n == 1:
            raise Declined(5)
        return item

    @act.on_exception
    def report(ctx, error):
        raise OSError("the tracker is down")

    act.input(Item).flow(to=work)
    work.flow(to=act.output(Item))
    async with TestHost(App("app", [act])) as host:
        for n in range(3):
            await host.client[act["1"]].feed(items(n))
        await host.settle()
        assert (output(host), lost(host)) == ([0, 2], [(1, "Failed")])


async def test_a_regular_event_that_misses_its_deadline_leaves_no_tokens_at_a_scope_that_the_stream_has_kept_busy():
    act, gate, seen = Activity("Act", checkpoint_every=SHORT), asyncio.Event(), []
    each = act.iterative("Each", int)

    @each.action
    async def work(ctx, n: int) -> None:
        seen.append(n)
        await asyncio.sleep(0 if gate.is_set() else 0.01)

    @act.action
    async def hang(ctx) -> None:
        await asyncio.Event().wait()

    payday = act.accept(Said, do=lambda ctx, event: -1)
    merge = act.merge("Merge")
    for source in act.input(int), payday:
        source.flow(int, to=merge)
    merge.flow(to=each)
    each.input(int).flow(to=work)
    payday.then(hang)
    async with TestHost(App("app", [act]), turn_timeout=0.3) as host:
        await host.client[act["1"]].input(range(2000), stream=True)
        assert (await host.client[act["1"]].send(Said(text="payday"))).status == "Failed"
        assert 0 < len(seen) < 2000
        gate.set()
        await host.settle()
        assert seen == list(range(2000))
