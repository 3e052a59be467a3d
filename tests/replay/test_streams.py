"""Activities replay exactly, in whatever order their branches and a stream's inputs happened to run."""

import asyncio
import random as chance
from datetime import timedelta
from random import Random

import pytest
from pydantic import BaseModel

from stateflows_es import Action, Activity, App, Event, Request
from stateflows_es.model.tokens import TokensInput
from stateflows_es.replay import replay_saved
from stateflows_es.replay.rebuilding.consent import ChangedOutside
from stateflows_es.replay.review import Tally
from stateflows_es.runtime.streams import barrier, lap
from stateflows_es.testing import TestHost
from tests.barriers import graphs
from tests.replay.support import SECOND, START, changes, differences, export, history, rebuilt, save


class Item(BaseModel):
    n: int


class Book(BaseModel):
    seen: list[str] = []


class Remark(Event, name="replay.Remark"):
    text: str


class Count(Request[int], name="replay.Count"): ...


class Unheard(Request[int], name="replay.Unheard"): ...


async def outside():
    """Neither how long it takes nor what it gives can be told in advance."""
    for _ in range(chance.choice([0, 1, 7, 40])):
        await asyncio.sleep(0)
    return chance.randrange(1000)


def build(seed, fee=1, tells=True):
    random = Random(seed)
    soon = timedelta(milliseconds=random.choice([1, 5, 5000]))
    till = Activity("Till", data=Book, max_queued_stream_events=random.choice([1, 3, 128]), checkpoint_every=soon)
    each = till.parallel("Each", Item, max_concurrency=random.choice([1, 3]), interleave=random.random() < 0.5)
    (desk := Action("Desk", stateless=True)).run(lambda ctx, event: None)

    async def dawdle(ctx):
        for _ in range(ctx.random.choice([0, 1, 5])):
            await asyncio.sleep(0)
        return await ctx.run(outside) if ctx.random.random() < 0.5 else 0

    @each.action
    async def pay(ctx, item: Item) -> Item:
        ctx.data.seen.append(f"{item.n} begins at {ctx.now}")
        drawn = await dawdle(ctx)
        assert item.n % 10 != 7
        if item.n % 10 == 3:
            await ctx.call(desk["2"], Remark(text=str(drawn)))
        ctx.data.seen.append(f"{item.n} has {drawn}")
        if tells:
            ctx.send(desk["1"], Remark(text=str(item.n)))
        return Item(n=item.n + fee)

    @till.accept(Remark)
    async def remark(ctx, event) -> None:
        drawn = await dawdle(ctx)
        ctx.data.seen.append(f"{event.text} {drawn}")
        ctx.publish(Remark(text=str(len(ctx.data.seen))))
        if event.text != "later":
            ctx.schedule(till["1"], Remark(text="later"), after=SECOND)

    @till.accept(Count)
    def count(ctx, event) -> None:
        ctx.data.seen.append("counted")
        ctx.respond(event, len(ctx.data.seen))

    if style := random.choice([None, None, "waits", "writes"]):

        @till.interceptor
        async def intercept(ctx, event, proceed):
            await asyncio.sleep(0)
            status = await proceed()
            if style == "writes" and isinstance(event, TokensInput) and status == "Accepted":
                ctx.data.seen.append(ctx.event_id)
            return status

    till.every(2 * SECOND, do=lambda ctx: ctx.publish(Remark(text=f"tick {len(ctx.data.seen)}")))
    till.input(Item).flow(to=each)
    each.input(Item).flow(to=pay)
    pay.flow(to=each.output(Item))
    each.flow(to=till.output(Item))
    return App("tills", [till, desk])


TILL = Activity("Till")["1"]


async def live(host, seed):
    random, till, numbers = Random(seed), host.client[TILL], iter(range(1000))
    chance.seed(seed)
    await till.initialize()
    for _ in range(14):
        batch = [Item(n=next(numbers)) for _ in range(random.randrange(1, 5))]
        step = random.choice(["feed"] * 4 + ["remark", "count", "unheard", "regular", "checkpoint", "time", "crash"])
        if step == "time":
            host._worker.move_clock(host._clock.now + 1100)
        elif step == "crash":
            host.crash_before_commit()
        elif step == "checkpoint":
            await till.checkpoint()
        elif step == "feed":
            await till.feed(batch)
        else:
            events = {"remark": Remark(text="hm"), "count": Count(), "unheard": Unheard()}
            await till.post(events.get(step) or TokensInput.of(batch))
        for _ in range(random.choice([0, 3, 30])):
            await asyncio.sleep(0)
    await till.feed([Item(n=1000)])
    if seed % 4 == 3:
        await till.finalize(mode="Immediate")
    await host.settle()


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(12, 60))])
async def test_a_streams_random_life_replays_and_is_rebuilt_as_it_was(seed, monkeypatch, caplog, tmp_path):
    caplog.set_level("ERROR", "stateflows")
    monkeypatch.setattr(barrier, "_INPUTS", 1 + seed % 5)
    monkeypatch.setattr(lap, "_SHARING", seed % 2)
    async with TestHost(build(seed), now=START, partitions=2) as host:
        await live(host, seed)
        assert await differences(host, build(seed), tally=(tally := Tally())) == []
        assert tally.turns == tally.replayed
        assert any(turn["type"] == "stateflows.Checkpoint" for turn in await history(host, TILL))
        assert await replay_saved(build(seed), await save(host, tmp_path / "saved", TILL)) == []
        async with rebuilt(host) as new:
            assert await export(new) == await export(host)


@pytest.mark.parametrize("seed", range(4))
async def test_changed_streamed_work_is_found_and_rebuilt(seed, monkeypatch, caplog):
    caplog.set_level("ERROR", "stateflows")
    monkeypatch.setattr(barrier, "_INPUTS", 2)
    async with TestHost(build(seed), now=START) as host:
        await live(host, seed)
        (what, recorded, replayed), *_ = await changes(host, build(seed, fee=2))
        assert what.endswith(".n") and int(replayed) == int(recorded) + 1

        async def output(host):
            turns = await history(host, TILL)
            return [each["data"]["n"] for turn in turns for each in turn["published"] if each["type"] == "Item"]

        async with rebuilt(host, build(seed, fee=2), accept=bool(host.dead_letters())) as new:
            assert await output(new) == [n + 1 for n in await output(host)]
            assert await export(new) == await export(host) and new.published(Item) == []
        with pytest.raises(ChangedOutside, match=r"- sent\[0\]"):
            async with rebuilt(host, build(seed, tells=False)):
                pass


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("seed", range(6))
async def test_random_graphs_replay_and_another_graph_does_not_hang(seed, is_streamed, monkeypatch):
    monkeypatch.setattr(barrier, "_OUTPUTS", 2)
    built = graphs.Builder(seed, graphs.Trace())
    async with TestHost(built.app, partitions=1) as host:
        for batch in range(3):
            items = [graphs.Item(value=10 * batch + n) for n in range(3)]
            await host.client[built.activity["1"]].input(items, stream=is_streamed)
        await host.settle()
    assert await differences(host, graphs.Builder(seed, graphs.Trace()).app) == []
    assert len(await differences(host, graphs.Builder(seed + 100, graphs.Trace()).app)) == 1


async def test_a_wait_for_a_lock_that_another_instance_held_does_not_change_the_order():
    def build():
        activity, lock = Activity("Till", data=Book), asyncio.Lock()
        each = activity.parallel("Each", Item)

        @each.action
        async def pay(ctx, item: Item) -> None:
            if item.n == 0:
                async with lock:
                    await ctx.run(asyncio.sleep, 0.01)
            else:
                await ctx.run(asyncio.sleep, 0.015)
            ctx.data.seen.append(str(item.n))

        activity.input(Item).flow(to=each)
        each.input(Item).flow(to=pay)
        return App("tills", [activity]), activity

    app, activity = build()
    async with TestHost(app) as host:
        await asyncio.gather(*(host.client[activity[name]].input([Item(n=0), Item(n=1)]) for name in "abcd"))
        assert ["1", "0"] in [host.data(activity[name]).seen for name in "abcd"]
    assert await differences(host, build()[0]) == []
