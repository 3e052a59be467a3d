"""Whatever mix of input, events, checkpoints and crashes a stream meets, each token ends up in exactly one place."""

import asyncio
from collections import Counter
from datetime import timedelta
from random import Random

import pytest

from stateflows_es import Activity, App
from stateflows_es.model import events
from stateflows_es.model.tokens import TokensInput
from stateflows_es.runtime.streams import barrier, lap
from stateflows_es.testing import TestHost
from tests.hosted import support as desks
from tests.hosted.support import SECOND, START
from tests.streams.support import CHECKPOINT, Act, Book, Item, Said, crash, items, lost, output, pass_time, said

QUICK, MORE = range(30), range(30, 300)
ENDS = [None, None, events.Finalize(), events.Finalize(mode="Immediate"), events.Reset()]


def build(random, desk, runs):
    """Tokens that end in 7 fail, and the others pay at the desk and come out."""
    soon = timedelta(milliseconds=random.choice([1, 5, 5000]))
    till = Activity("Till", data=Book, max_queued_stream_events=random.choice([1, 3, 128]), checkpoint_every=soon)
    each = till.parallel("Each", Item, max_concurrency=random.choice([1, 3]), interleave=random.random() < 0.5)

    async def dawdle():
        for _ in range(random.choice([0, 1, 5, 40])):
            await asyncio.sleep(0)

    @each.action
    async def pay(ctx, item: Item) -> Item:
        runs[item.n] += 1
        await dawdle()
        assert item.n % 10 != 7
        if item.n % 10 == 3:
            await ctx.call(desk.two, desks.Note(text=str(item.n)))
        ctx.data.seen.append(item.n)
        ctx.send(desk.one, desks.Note(text=str(item.n)))
        return item

    @till.accept(Act)
    async def act(ctx, event) -> None:
        await dawdle()
        ctx.data.notes.append(event.text)
        ctx.publish(Said(text=event.text))

    if style := random.choice([None, None, "waits", "writes"]):

        @till.interceptor
        async def intercept(ctx, event, proceed):
            await dawdle()
            status = await proceed()
            if style == "writes" and isinstance(event, TokensInput) and status == "Accepted":
                ctx.data.anything = ctx.event_id
            return status

    till.every(2 * SECOND, do=lambda ctx: ctx.publish(Said(text="tick")))
    till.input(Item).flow(to=each)
    each.input(Item).flow(to=pay)
    pay.flow(to=each.output(Item))
    each.flow(to=till.output(Item))
    return till


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(seed, marks=pytest.mark.acceptance) for seed in MORE)])
async def test_accepted_input_is_never_lost_and_output_appears_once(seed, monkeypatch, caplog):
    caplog.set_level("ERROR", "stateflows")
    random, desk, runs = Random(seed), desks.Desk(), Counter()
    monkeypatch.setattr(barrier, "_INPUTS", random.choice([2, 128]))
    monkeypatch.setattr(lap, "_WINDOW_BYTES", random.choice([1, 100_000]))
    till, end = build(Random(seed), desk, runs), ENDS[seed % len(ENDS)]
    tokens, texts, sent = [], [], []
    async with TestHost(App("tills", [till, desk.machine]), now=START, partitions=random.choice([1, 2])) as host:
        handle = host.client[till["1"]]
        await handle.initialize()
        for step in range(40):
            kind = random.choice(["feed"] * 4 + ["event", "event", "again", "checkpoint", "time", "crash", "read"])
            if kind == "feed" or not sent:
                tokens += (batch := range(len(tokens), len(tokens) + random.randint(1, 5)))
                sent.append((TokensInput.of(items(*batch)), {"id": str(step), "headers": {"flags": "Stream"}}))
            elif kind == "event":
                texts.append(str(step))
                sent.append((Act(text=str(step)), {"id": str(step), "headers": random.choice([None, CHECKPOINT])}))
            if kind in ("feed", "event", "again") or step == 0:
                event, options = random.choice(sent) if kind == "again" else sent[-1]
                await handle.post(event, **options)
            elif kind in ("checkpoint", "read"):
                await handle.post(events.BehaviorInfoRequest() if kind == "read" else events.ActivityCheckpoint())
            elif kind == "time":
                await pass_time(host, 2 * SECOND)  # All of it is less than a call's timeout.
            elif random.random() < 0.5:
                host.crash_before_commit()
            else:
                await crash(host)
            for _ in range(random.choice([0, 3, 30])):
                await asyncio.sleep(0)
        if end is not None:
            await handle.post(end, headers=CHECKPOINT if isinstance(end, events.Reset) else None)
        await host.settle()

        # A batch that was cancelled whole has no receipt, so that it can be sent again. A copy is turned away too.
        cancelled = [each for each in host.dead_letters() if (each.type, each.status) == ("TokensInput", "Cancelled")]
        twice = {token["data"]["n"] for letter in cancelled for token in letter.data["tokens"]}
        dropped = [n for n, status in lost(host) if not (n in twice and status == "NotConsumed")]
        assert sorted(output(host) + dropped) == tokens
        paid, called = ([int(text) for text in desks.texts(host, by)] for by in (desk.one, desk.two))
        assert len(set(paid)) == len(paid) and len(set(called)) == len(called) and set(output(host)) <= set(paid)
        assert not {"admitted", "streaming", "parked"} & desks.stored(host) and caplog.text == ""
        if end is None or end == events.Finalize():
            data, good = host.data(till["1"]), [n for n in tokens if n % 10 != 7]
            assert sorted(output(host)) == sorted(paid) == sorted(data.seen) == good
            assert sorted(called) == [n for n in tokens if n % 10 == 3]
            assert data.notes == [text for text in said(host) if text != "tick"] == texts
