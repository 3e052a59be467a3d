"""Schedules, deliveries, calls, hooks and policies on a live stream."""

import asyncio

import pytest

from stateflows_es import OutcomeUnknown, Refused, Retry, Status, Target
from stateflows_es.model import events
from stateflows_es.model.tokens import TokensInput
from stateflows_es.watchdog import watch_for_blocking
from tests.hosted import support as desks
from tests.hosted.support import HOUR, MINUTE, START, letters
from tests.streams.support import (
    Act,
    Line,
    Said,
    barrier_rises,
    crash,
    items,
    lost,
    offer,
    output,
    partition_of,
    pass_time,
    said,
    start,
    stream_of,
    until,
)
from tests.support.waiting import wait_until

CRASHES = pytest.mark.parametrize("has_crash", [False, True])


async def finish(host, line, has_crash=False):
    if has_crash:
        await crash(host)
    line.release()
    await host.settle()


@CRASHES
async def test_a_scheduled_event_runs_once_on_a_live_stream_and_then_recurs(has_crash):
    line = Line()
    async with line.host() as host:
        await host.client[line.one].schedule(Act(), every=MINUTE)
        await line.hold(host)
        await pass_time(host, MINUTE)
        await until(lambda: line.acts)
        await finish(host, line, has_crash)
        assert host.data(line.one).notes == ["act"]
        await host.advance(MINUTE)
        assert host.data(line.one).notes == ["act", "act"]


@CRASHES
async def test_what_streamed_work_schedules_runs_once(has_crash):
    line = Line(reentrant=True)
    line.work = lambda ctx, item: ctx.schedule(Target(ctx.key), Act(text=str(item.n)), after=(1 + item.n) * MINUTE)
    async with line.host() as host:
        await offer(await line.hold(host), 1)
        await until(lambda: line.in_b)
        await finish(host, line, has_crash)
        await host.advance(HOUR)
        assert line.acts == ["0", "1"]


async def test_an_event_can_end_a_schedule_that_streamed_work_has_made_since_the_last_checkpoint():
    line = Line(reentrant=True)

    def remind(ctx, item):
        if item.n:
            ctx.data.anything = ctx.schedule(Target(ctx.key), Act(text="reminder"), after=MINUTE)

    line.work = remind
    line.act = lambda ctx, event: ctx.unschedule(Target(ctx.key), ctx.data.anything)
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        await until(lambda: line.in_b)
        await handle.post(Act(text="paid"))
        await until(lambda: line.acts)
        await finish(host, line)
        await host.advance(HOUR)
        assert line.acts == ["paid"]


async def test_unschedule_does_not_claim_to_have_stopped_an_event_that_has_run():
    line = Line()
    async with line.host() as host:
        schedule = await host.client[line.one].schedule(Act(), after=MINUTE)
        handle = await line.hold(host)
        await pass_time(host, MINUTE)
        await until(lambda: line.acts)
        stopped = await start(handle.unschedule(schedule))
        await handle.status()
        line.release()
        assert (await stopped, host.data(line.one).notes) == (False, ["act"])


async def test_a_schedule_and_its_end_keep_their_order_on_a_live_stream():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        made = await start(handle.schedule(events.Finalize(), id="s", after=MINUTE))
        stopped = await start(handle.unschedule("s"))
        await handle.status()
        line.release()
        assert (await made, await stopped) == ("s", True)
        await host.advance(HOUR)
        assert (await handle.status()).status == "Initialized"


async def test_a_timer_that_the_stream_has_cancelled_since_the_last_checkpoint_does_not_fire():
    line = Line()
    scope = line.activity.structured("Wait")
    scope.after(MINUTE, do=lambda ctx: ctx.publish(Said(text="late")))
    scope.accept(desks.Close, do=lambda ctx, event: line.acts.append("closed")).then(scope.final())
    line.activity.initial().then(scope)
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.post(desks.Close())
        await until(lambda: line.acts)
        await pass_time(host, MINUTE)
        await until(lambda: stream_of(host, line.one).backlog.stored["event"] == 2)
        await finish(host, line)
        assert (said(host), letters(host), "due" in desks.stored(host)) == ([], [], False)


@CRASHES
async def test_deliveries_reach_a_live_stream_once_and_in_order(has_crash):
    line, desk, heard = Line(), desks.Desk(), []
    line.activity.initializer()(lambda ctx: ctx.subscribe(desk.one, desks.Noted))
    line.activity.accept(desks.Noted, do=lambda ctx, event: heard.append(0) or ctx.data.notes.append(event.text))
    async with line.host(desk.machine) as host:
        await host.client[line.one].initialize()
        await host.settle()
        await line.hold(host)
        for text in "abc":
            await host.client[desk.one].send(desks.Note(text=text))
        await until(lambda: heard)
        await finish(host, line, has_crash)
        assert (host.data(line.one).notes, len(heard), letters(host)) == (["a", "b", "c"], 3 + has_crash, [])
        assert "inbox" not in desks.stored(host)


@CRASHES
async def test_a_subscriber_gets_streamed_notifications_once_and_streamed_work_can_subscribe(has_crash):
    line, desk = Line(reentrant=True), desks.Desk()
    desk.act = lambda ctx: ctx.subscribe(line.one, desks.Note)
    line.activity.accept(desks.Noted, do=lambda ctx, event: ctx.data.notes.append(event.text))

    def work(ctx, item):
        ctx.publish(desks.Note(text=str(item.n)))
        ctx.subscribe(desk.two, desks.Noted)

    line.work = work
    async with line.host(desk.machine) as host:
        await host.client[desk.one].send(desks.Act())
        await host.settle()
        await offer(await line.hold(host), 1)
        await until(lambda: line.in_b)
        await finish(host, line, has_crash)
        await host.client[desk.two].send(desks.Note(text="news"))
        await host.settle()
        assert (sorted(desks.texts(host, desk.one)), host.data(line.one).notes) == (["0", "1"], ["news"])


async def test_a_streamed_call_that_a_crash_repeats_gets_its_first_answer():
    line, desk, revisions = Line(reentrant=True), desks.Desk(), []

    async def call(ctx, item):
        if item.n:
            revisions.append((await ctx.call(desk.one, desks.Note(text="paid"))).revision)

    line.work = call
    async with line.host(desk.machine) as host:
        await offer(await line.hold(host), 1)
        await until(lambda: line.in_b)
        await finish(host, line, has_crash=True)
        assert (revisions, desks.texts(host), sorted(output(host))) == ([1, 1], ["paid"], [0, 1])


@CRASHES
async def test_a_call_to_a_live_stream_runs_once_and_is_answered_with_the_checkpoint(has_crash):
    line, desk = Line(), desks.Desk()

    async def call(ctx):
        desks.note(ctx, (await ctx.call(line.one, Act())).status)

    desk.act = call
    async with line.host(desk.machine) as host:
        await line.hold(host)
        await host.client[desk.one].post(desks.Act())
        await until(lambda: line.acts)
        await host.client[line.one].status()
        assert desks.texts(host) == []
        await finish(host, line, has_crash)
        assert (desks.texts(host), host.data(line.one).notes) == (["Consumed"], ["act"])
        assert not {"called", "calling", "admitted"} & desks.stored(host)


def calling(target, event, errors):
    async def call(ctx, value=None):
        try:
            await ctx.call(target, event)
        except (Refused, OutcomeUnknown) as error:
            errors.append(str(error))

    return call


@pytest.mark.parametrize("first", ["stream", "desk", "both"])
async def test_a_call_cycle_through_a_live_stream_fails_at_once(first):
    line, desk, errors = Line(), desks.Desk(), []
    desk.act = calling(line.one, Act(), errors)
    calls_desk = calling(desk.one, desks.Act() if first == "stream" else desks.Note(), errors)
    setattr(line, "act" if first == "desk" else "work", calls_desk)
    async with line.host(desk.machine) as host:
        await line.hold(host)
        if first != "stream":
            await host.client[desk.one].post(desks.Act())
            await until(lambda: line.acts)
        await finish(host, line)
        [error] = errors
        assert "a call cycle" in error and line.one.key in error and desk.one.key in error
        assert (host.now, output(host)) == (START, [0])


async def test_two_streams_that_call_each_other_find_the_cycle_at_once():
    one, other, errors = Line("One"), Line("Other"), []
    one.work, other.work = calling(other.one, Act(), errors), calling(one.one, Act(), errors)
    async with one.host(other.activity) as host:
        await one.hold(host)
        await other.hold(host)
        one.release()
        await until(lambda: other.acts)
        await finish(host, other)
        assert errors and all("a call cycle" in error and "may still run" in error for error in errors)
        assert (host.now, output(host), one.acts, other.acts) == (START, [0, 0], ["act"], ["act"])


async def test_two_streams_that_read_each_other_are_no_cycle():
    one, other, errors = Line("One"), Line("Other"), []
    read = events.BehaviorInfoRequest()
    one.work, other.work = calling(other.one, read, errors), calling(one.one, read, errors)
    async with one.host(other.activity) as host:
        await one.hold(host)
        await other.hold(host)
        one.release()
        await finish(host, other)
        assert (errors, output(host)) == ([], [0, 0])


async def test_a_streamed_call_that_is_never_answered_times_out_and_the_stream_goes_on():
    line, desk, errors = Line(), desks.Desk(on_failure="hold"), []
    line.work = calling(desk.one, desks.Note(), errors)
    async with line.host(desk.machine) as host:
        await host.client[desk.one].post(desks.Risk())
        await offer(host.client[line.one], 1)
        await host.advance(MINUTE)
        assert (errors, output(host)) == ([f"no answer from {desk.one.key} within 30 s"], [1])


async def test_outside_work_waits_for_the_admission_to_commit_and_is_journaled_with_the_checkpoint():
    line, statuses = Line(), []
    async with line.host() as host:

        async def look():
            statuses.extend(turn["status"] for turn in desks.turns(host))
            return 42

        line.work = lambda ctx, item: ctx.run(look)
        await host.client[line.one].feed(items(1))
        await host.settle()
        assert statuses == ["Accepted"]
        assert [answer["value"] for answer in desks.turns(host)[-1]["answers"]] == [b"42"]


@CRASHES
async def test_an_id_that_is_repeated_before_its_checkpoint_runs_once(has_crash):
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        results = [await start(handle.send(Act(), id="same")) for _ in range(3)]
        await until(lambda: line.acts)
        await finish(host, line, has_crash)
        assert [(await result).status for result in results] == ["Consumed", "Duplicated", "Duplicated"]
        assert host.data(line.one).notes == ["act"]


async def test_no_policy_retries_or_holds_what_fails_on_a_live_stream():
    line = Line(retry=Retry(attempts=3), on_failure="hold")
    line.work = line.act = lambda ctx, value: 1 // 0
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.post(Act())
        await until(lambda: line.acts)
        await finish(host, line)
        await host.advance(HOUR)
        assert (line.acts, line.in_a, (await handle.status()).held) == (["act"], [0], None)
        assert letters(host) == [("Act", "Failed"), ("stateflows.DroppedTokens", "Failed")]


async def test_a_held_admission_stops_later_batches_and_not_accepted_ones():
    line, is_down = Line(on_failure="hold"), False

    @line.activity.interceptor
    async def check(ctx, event, proceed):
        assert not (is_down and isinstance(event, TokensInput))
        return await proceed()

    async with line.host() as host:
        handle = await line.hold(host)
        is_down = True
        for n in 1, 2:
            await handle.feed(items(n))
        await until(lambda: partition_of(host).is_held(line.one.key))
        await finish(host, line)
        assert output(host) == [0]
        is_down = False
        assert await handle.resume()
        await host.settle()
        assert output(host) == [0, 1, 2]


def counting(line, refuses=()):
    """An interceptor that writes the data for each batch, once the instance has any."""

    @line.activity.interceptor
    async def count(ctx, event, proceed):
        status = await proceed()
        if isinstance(event, TokensInput):
            ctx.data.notes.append(ctx.event_id)
        return Status.REJECTED if ctx.event_id in refuses else status


@CRASHES
async def test_an_interceptor_that_writes_the_data_loses_no_write_and_repeats_no_batch(has_crash):
    line = Line()
    counting(line)
    async with line.host() as host:
        handle = await line.hold(host)
        results = [await start(offer(handle, n, id=str(n))) for n in (1, 2, 2, 3)]
        await handle.status()
        await finish(host, line, has_crash)
        assert [await result for result in results] == ["Accepted", "Accepted", "Duplicated", "Accepted"]
        data = host.data(line.one)
        assert (data.notes, data.seen, output(host)) == (["held 0", "1", "2", "3"], [0, 1, 2, 3], [0, 1, 2, 3])


async def test_the_limit_holds_for_batches_whose_interceptor_writes_the_data():
    line = Line(max_queued_stream_events=2)
    counting(line)
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.feed(items(1))
        assert await offer(handle, 2) == "Overloaded"
        await finish(host, line)
        assert output(host) == [0, 1]


async def test_a_batch_that_an_interceptor_rejects_afterwards_does_not_run():
    line = Line()
    counting(line, refuses=["2"])
    async with line.host() as host:
        handle = await line.hold(host)
        results = [await start(offer(handle, n, id=str(n))) for n in (1, 2, 3)]
        await handle.status()
        await finish(host, line)
        assert [await result for result in results] == ["Accepted", "Rejected", "Accepted"]
        assert (output(host), lost(host)) == ([0, 1, 3], [(2, "Rejected")])


@pytest.mark.parametrize("is_batch", [False, True])
async def test_a_turn_that_an_interceptor_keeps_while_the_stream_runs_dry_repeats_and_undoes_nothing(is_batch):
    line = Line()

    @line.activity.interceptor
    async def wait(ctx, event, proceed):
        if ctx.event_id == "slow":
            line.acts.append("slow")
            await line.pass_gate("slow")
        return await proceed()

    async def c(ctx):
        await line.pass_gate("c")
        ctx.publish(Said(text="c"))

    line.a.then(line.activity.action(c))
    line.held |= {"c", "slow"}
    async with line.host() as host:
        handle = await line.hold(host)
        request = await start(handle.checkpoint())
        await barrier_rises(host, line.one)
        line.release(0)
        await request
        slow = await start(handle.input(items(1), stream=is_batch, id="slow"))
        await until(lambda: line.acts)
        line.release("c")
        await until(lambda: said(host))
        await finish(host, line)
        done = [0, 1] if is_batch else [0]
        assert (await slow).status == ("Accepted" if is_batch else "Rejected")
        assert (output(host), host.data(line.one).seen, len(said(host))) == (done, done, len(done))
        revisions = [turn["revision"] for turn in desks.turns(host)]
        assert revisions == list(range(1, len(revisions) + 1))


async def test_a_flood_of_regular_events_waits_in_the_mailbox(monkeypatch):
    monkeypatch.setattr("stateflows_es.runtime.streams.streams.MAX_REGULAR_EVENTS", 3)
    line = Line()
    line.held.add("0")
    async with line.host() as host:
        handle = await line.hold(host)
        for n in range(20):
            await handle.post(Act(text=str(n)))
        await host.client[line.activity["2"]].status()
        assert stream_of(host, line.one).backlog.stored["event"] <= 4
        await finish(host, line)
        assert host.data(line.one).notes == [str(n) for n in range(20)]


async def test_the_watchdog_names_a_streamed_body_and_its_batch(caplog):
    line = Line()
    line.work = lambda ctx, item: wait_until(lambda: "has blocked this worker" in caplog.text)
    async with line.host() as host:
        with watch_for_blocking(0.02):
            await host.client[line.one].feed(items(1))
            await host.settle()
    assert "the handler a (" in caplog.text and f"'TokensInput' for {line.one.key}" in caplog.text


async def test_a_streamed_body_that_blocks_makes_the_worker_careful_with_its_commits(monkeypatch):
    slices = []
    monkeypatch.setattr("stateflows_es.runtime.pace.Pace.note_slice", lambda pace, seconds: slices.append(seconds))
    line, time = Line(), asyncio.get_running_loop().time

    @line.activity.action
    def block(ctx):
        end = time() + 0.05
        wait_until(lambda: time() > end)

    line.b.then(block)
    async with line.host() as host:
        for n in range(3):
            await host.client[line.one].feed(items(n))
        await host.settle()
    assert max(slices) >= 0.05
