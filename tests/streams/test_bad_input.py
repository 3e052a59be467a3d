"""Tokens that do not fit, values that cannot be stored, bodies that never return, and producers that are too fast."""

import asyncio

import pytest
from pydantic import BaseModel, field_serializer

from stateflows_es import Activity, ActivityStreamFailure, App
from stateflows_es.runtime import mailboxes, pace
from stateflows_es.runtime.streams import barrier
from stateflows_es.testing import TestHost
from tests.hosted import support as desks
from tests.hosted.support import HOUR, letters
from tests.streams.support import (
    SHORT,
    Act,
    Book,
    Item,
    Line,
    Said,
    barrier_rises,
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


class Stranger(BaseModel):
    n: int = 0


@pytest.mark.parametrize("is_live", [False, True])
async def test_ac_44_a_token_that_fits_no_pin_rejects_its_whole_batch_and_names_the_type(is_live):
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host) if is_live else host.client[line.one]
        result = await handle.input([Item(n=1), Stranger(n=2)], stream=True)
        assert result.status == "Rejected" and "token 2, of type 'Stranger', fits no" in str(result.errors[0])
        assert (await handle.status()).status == ("Initialized" if is_live else "NotInitialized")
        line.release()
        await host.settle()
        assert (output(host), lost(host)) == ([0] * is_live, [(1, "Rejected"), (2, "Rejected")])


async def test_a_token_that_is_not_valid_keeps_its_whole_batch_out():
    line = Line()
    async with line.host() as host:
        await line.hold(host)
        tokens = '[{"type": "Item", "data": {"n": 1}}, {"type": "Item", "data": {"n": "two"}}]'
        await host.post_raw(
            line.one.key, f'{{"type": "TokensInput", "flags": "Stream", "data": {{"tokens": {tokens}}}}}'
        )
        line.release()
        await host.settle()
        assert (output(host), letters(host)) == ([0], [("TokensInput", "Invalid")])


async def test_a_batch_that_a_new_deployment_no_longer_takes_is_dead_lettered_whole():
    line, changed = Line(), Activity("Line", data=Book)
    changed.input(Stranger).flow(to=changed.output(Stranger))
    changed.accept(Act, name=line.accept.name)
    async with line.host() as host:
        await line.hold(host)
        await crash(host, App("lines", [changed]))
        await host.settle()
        assert lost(host) == [(0, "Rejected")]


BAD_WORK = {
    "data": lambda ctx: setattr(ctx.data, "anything", object()),
    "token": lambda ctx: ctx.output(Item.model_construct(n=object())),
    "notification": lambda ctx: ctx.publish(Said(text="x" * 5_000_000)),
    "send": lambda ctx: ctx.send(desks.Desk().one, Said(text="x" * 5_000_000)),
    "schedule": lambda ctx: ctx.schedule(Line().one, Act(text="x" * 5_000_000), after=HOUR),
    "result of outside work": lambda ctx: ctx.run(object),
}


@pytest.mark.parametrize("what", BAD_WORK)
async def test_a_value_that_cannot_be_stored_fails_the_batch_that_made_it_and_no_checkpoint(what):
    line = Line()
    line.work = lambda ctx, item: BAD_WORK[what](ctx) if item.n == 1 else None
    async with line.host() as host:
        handle = await line.hold(host)
        for n in 1, 2:
            await offer(handle, n, id=str(n))
        line.release()
        await host.settle()
        assert [failure.event_id for failure in host.published(ActivityStreamFailure)] == ["1"]
        assert (output(host), lost(host), line.in_a) == ([0, 2], [(1, "Failed")], [0, 1, 2])
        assert (host.data(line.one).anything, {0, 2} <= {*host.data(line.one).seen}) == (None, True)


@pytest.mark.parametrize("what", BAD_WORK)
async def test_a_value_that_cannot_be_stored_fails_the_regular_event_that_made_it_and_no_checkpoint(what):
    line = Line()
    line.act = lambda ctx, event: BAD_WORK[what](ctx)
    async with line.host() as host:
        result = await start((await line.hold(host)).send(Act()))
        await until(lambda: line.acts)
        line.release()
        assert (await result).status == "Failed"
        await host.settle()
        assert (output(host), letters(host), host.data(line.one).seen) == ([0], [("Act", "Failed")], [0])


class Measure(BaseModel):
    value: int

    @field_serializer("value")
    def write(self, value, info):
        return value if info.round_trip else 1 // value


async def test_a_token_that_has_no_wire_form_still_gets_its_dead_letter():
    gauge = Activity("Gauge")

    @gauge.action
    def measure(ctx, item: Item) -> Measure:
        return Measure(value=item.n)

    gauge.input(Item).flow(to=measure)
    measure.flow(to=gauge.output(Measure))
    async with TestHost(App("gauges", [gauge])) as host:
        for n in 0, 1:
            await host.client[gauge["1"]].feed(items(n))
        await host.settle()
        [letter] = host.dead_letters()
        assert letter.data["tokens"] == [{"type": "Measure", "data": {"value": 0}}]
        assert host.published(Measure) == [Measure(value=1)]


async def test_a_send_to_an_app_that_does_not_exist_is_dead_lettered_and_the_stream_goes_on():
    line, desk = Line(), desks.Desk()
    line.work = lambda ctx, item: ctx.send(desk.app()[desk.one], desks.Note())
    async with line.host() as host:
        await offer(host.client[line.one], 1)
        await host.settle()
        assert (output(host), letters(host)) == ([1], [("Note", "Undelivered")])


async def test_a_body_that_never_returns_times_the_barrier_out_and_work_goes_on(caplog):
    line = Line(reentrant=True, checkpoint_every=SHORT, barrier_timeout=SHORT)
    async with line.host() as host:
        handle = await line.hold(host)
        await until(lambda: "the checkpoint timed out after 0.02 s: A had not returned" in caplog.text)
        await offer(handle, 1)
        await until(lambda: line.in_b == [1])
        assert output(host) == []


@pytest.mark.parametrize("ignores_cancellation", [False, True])
async def test_a_body_that_never_returns_fails_at_its_deadline_and_checkpoints_succeed_again(ignores_cancellation):
    line, never = Line(barrier_timeout=SHORT), asyncio.Event()

    async def hang(ctx, item):
        while item.n == 1 and not never.is_set():
            try:
                await never.wait()
            except asyncio.CancelledError:
                if not ignores_cancellation:
                    raise
        if item.n == 1:
            ctx.data.notes.append("late")

    line.work = hang
    async with line.host(turn_timeout=0.3) as host:
        for n in 1, 2:
            await offer(host.client[line.one], n)
        await host.settle()
        never.set()
        assert (await host.client[line.one].checkpoint()).status == "Consumed"
        assert (output(host), lost(host), host.data(line.one).notes) == ([2], [(1, "Failed")], [])
        assert "deadline of 0.3 s" in host.dead_letters()[0].error


async def test_a_regular_event_that_never_returns_fails_at_its_deadline_and_the_stream_goes_on_meanwhile():
    line = Line(checkpoint_every=SHORT, barrier_timeout=SHORT)
    async with line.host(turn_timeout=1) as host:
        handle = await line.hold(host)
        line.held.add("act")
        result = await start(handle.send(Act()))
        await until(lambda: line.acts)
        await barrier_rises(host, line.one)
        line.release(0)
        await until(lambda: line.in_b)
        assert not result.done()
        assert (await result).status == "Failed"
        await host.settle()
        assert (output(host), letters(host)) == ([0], [("Act", "Failed")])


async def test_bodies_that_always_outlast_the_barrier_timeout_do_not_put_checkpoints_off_for_ever():
    loop, is_done = Activity("Loop", checkpoint_every=SHORT, barrier_timeout=0 * SHORT), asyncio.Event()
    again = loop.merge("Again")

    @loop.action
    async def slow(ctx, item: Item) -> Item | None:
        ctx.publish(Said(text="round"))
        await asyncio.sleep(0.03)
        return None if is_done.is_set() else item

    loop.input(Item).flow(to=again)
    again.flow(Item, to=slow)
    slow.flow(Item, to=again)
    async with TestHost(App("loops", [loop])) as host:
        await offer(host.client[loop["1"]], 1)
        await until(lambda: said(host))
        is_done.set()
        await host.settle()


async def test_no_more_input_begins_than_a_checkpoint_covers_however_many_barriers_time_out(monkeypatch, caplog):
    monkeypatch.setattr(barrier, "_INPUTS", 4)
    line = Line(reentrant=True, checkpoint_every=SHORT, barrier_timeout=0 * SHORT)
    async with line.host() as host:
        handle = await line.hold(host)
        for n in range(1, 10):
            await handle.feed(items(n))
        await until(lambda: caplog.text.count("timed out") >= 3 and len(line.in_b) >= 3)
        assert line.in_a == [0, 1, 2, 3]
        line.release()
        await host.settle()
        assert sorted(output(host)) == list(range(10))


async def test_a_producer_faster_than_the_graph_waits_outside_memory_and_nothing_is_dropped(monkeypatch):
    monkeypatch.setattr(mailboxes, "MAX_BYTES", 200_000)
    monkeypatch.setattr("stateflows_es.runtime.sequencer._CONGESTION", 0.001)
    line, held_bytes = Line(max_queued_stream_events=4), []
    async with line.host() as host:
        handle = await line.hold(host)
        partition = partition_of(host)
        line.work = lambda ctx, item: held_bytes.append(partition._mailboxes._bytes)
        for n in range(1, 300):
            await handle.feed(items(n, size=10_000))
            await asyncio.sleep(0)
        await host.client[line.activity["2"]].status()
        await until(lambda: partition._sequencer.congested_since is None)  # Full mailboxes get a moment to drain.
        assert stream_of(host, line.one).backlog.stored.total() == 4
        assert partition._mailboxes._bytes < 200_000
        line.release()
        await host.settle()
        assert (output(host), letters(host)) == (list(range(300)), [])
        assert max(held_bytes) < 200_000 and desks.stored(host) <= {"instance", "receipt", "expiry", "retained"}


async def test_the_last_event_that_is_read_leaves_memory_too_if_it_overfills_the_mailboxes(monkeypatch):
    monkeypatch.setattr(mailboxes, "MAX_BYTES", 200_000)
    monkeypatch.setattr("stateflows_es.runtime.sequencer._CONGESTION", 0.001)
    line = Line(max_queued_stream_events=4)
    async with line.host() as host:
        handle = await line.hold(host)
        partition = partition_of(host)
        for n in range(1, 7):
            await handle.feed(items(n))
        await host.client[line.activity["2"]].status()
        await handle.feed(items(7, size=250_000))
        await until(lambda: "parked" in desks.stored(host))
        assert partition._mailboxes._bytes < 200_000
        line.release()
        await host.settle()
        assert (output(host), letters(host)) == (list(range(8)), [])


@pytest.mark.parametrize(("limit", "value"), [("_OUTPUTS", 20), ("_OUTPUT_BYTES", 20_000)])
@pytest.mark.parametrize("is_resting", [False, True])
async def test_output_that_waits_for_a_checkpoint_is_bounded(monkeypatch, limit, value, is_resting):
    monkeypatch.setattr(barrier, limit, value)
    if is_resting:  # as a partition does after a slow slice, while its streams' bodies go on
        monkeypatch.setattr(pace, "_SLOW_SLICE", 0)
        monkeypatch.setattr(pace, "_REST_SHARE", 50)
    spread = Activity("Spread", checkpoint_every=HOUR)
    each = spread.iterative("Each", Item)

    @each.action
    async def tell(ctx, item: Item) -> None:
        await asyncio.sleep(0)
        ctx.publish(Said(text="x" * 1000))

    spread.input(Item).flow(to=each)
    each.input(Item).flow(to=tell)
    async with TestHost(App("spreads", [spread]), partitions=1) as host:
        await offer(host.client[spread["1"]], *range(200))
        await host.settle()
        sizes = [len(turn["published"]) for turn in desks.turns(host)]
        assert len(said(host)) == 200 and max(sizes) <= 30
