"""What a stream takes in, and what it turns away."""

import pytest

from stateflows_es import Activity, App, DefinitionError, Event, Refused
from stateflows_es.model.tokens import TokensInput
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from tests.hosted import support as desks
from tests.hosted.support import HOUR, letters, turns
from tests.streams.support import (
    Act,
    Item,
    Line,
    batch_of,
    crash,
    items,
    lost,
    offer,
    output,
    partition_of,
    pass_time,
    start,
    stream_of,
    until,
)

STREAM = {"flags": "Stream"}


def allow_shutdown(host, seconds):
    vars(host._worker._settings)["shutdown_timeout"] = seconds


async def test_ac_43_a_batch_is_accepted_before_its_work_is_done_and_that_is_its_only_answer():
    line = Line()
    async with line.host() as host:
        await line.hold(host)
        assert (output(host), host.data(line.one).seen) == ([], [])
        assert [(turn["type"], turn["status"]) for turn in turns(host)] == [("TokensInput", "Accepted")]
        line.release()
        await host.settle()
        assert output(host) == [0]
        assert len(host._log.committed(Topic.REPLIES)) == 1


async def test_ac_43_accepted_is_durable():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        assert [await offer(handle, 1, 2), await offer(handle, 3)] == ["Accepted"] * 2
        await crash(host)
        line.release()
        await host.settle()
        assert line.in_a == [0, 0, 1, 2, 3]
        assert output(host) == host.data(line.one).seen == [0, 1, 2, 3]


async def test_ac_43_a_batch_whose_admission_was_not_committed_is_admitted_once():
    line = Line()
    async with line.host() as host:
        host.crash_before_commit()
        assert await offer(host.client[line.one], 1) == "Accepted"
        await host.settle()
        assert not host._worker.will_crash
        assert output(host) == [1]


async def test_ac_43_an_id_is_deduplicated_while_its_batch_runs_and_after_a_crash_and_once_it_is_done():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        for step in (lambda: handle.status(), lambda: crash(host), lambda: line.release() or host.settle()):
            await step()
            again = await handle.input(items(0), stream=True, id="held 0")
            assert (again.status, again.original_status) == ("Duplicated", "Accepted")
        await host.settle()
        assert output(host) == [0]


async def test_ac_43_equal_batches_without_an_id_both_run():
    line = Line()
    async with line.host() as host:
        await host.client[line.one].feed(items(7))
        await host.client[line.one].feed(items(7))
        await host.settle()
        assert output(host) == [7, 7]


async def test_ac_43_a_batch_overlaps_a_regular_event_on_the_same_data():
    line = Line()
    line.act = lambda ctx, event: ctx.data.notes.append(f"saw {ctx.data.seen}")
    async with line.host() as host:
        handle = await line.hold(host)
        line.held.add("slow")
        slow = await start(handle.send(Act(text="slow")))
        await until(lambda: line.acts)
        assert await offer(handle, 1) == "Accepted"
        line.release(0)
        await until(lambda: line.in_b == [0, 1])
        line.release()
        assert (await slow).status == "Consumed"
        assert host.data(line.one).notes == ["slow", "saw [0, 1]"]


async def test_ac_43_regular_events_keep_their_order_and_never_overlap():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        line.held.add("first")
        for text in "first", "second", "third":
            await handle.post(Act(text=text))
        await handle.status()
        await until(lambda: line.acts)
        line.release(0)
        await until(lambda: line.in_b)
        assert line.acts == ["first"]
        line.release()
        await host.settle()
        assert host.data(line.one).notes == ["first", "second", "third"]


async def test_ac_43_a_batch_waits_for_a_regular_turn_that_began_before_the_stream():
    line = Line()
    line.held.add("slow")
    async with line.host() as host:
        slow = await start(host.client[line.one].send(Act(text="slow")))
        await until(lambda: line.acts)
        batch = await start(offer(host.client[line.one], 1))
        await until(lambda: len(host._worker._partitions[0]._mailboxes.by_key[line.one.key].in_memory) == 2)
        line.release()
        assert ((await slow).status, await batch) == ("Consumed", "Accepted")
        await host.settle()
        assert output(host) == [1]


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(
    ("event", "flags", "cause"),
    [
        (Act(), "Stream", "a stream takes TokensInput, not Act"),
        (desks.Ask(), "Stream", "a stream takes TokensInput, not Ask"),
        (batch_of(1), "Stream,JoinTransaction", "no transaction to join"),
    ],
)
async def test_ac_44_the_flag_is_rejected_on_another_event_or_a_request_or_with_a_join(event, flags, cause, is_live):
    line = Line()
    line.activity.accept(desks.Ask)
    async with line.host() as host:
        if is_live:
            await line.hold(host)
        result = await host.client[line.one].send(event, headers={"flags": flags})
        assert result.status == "Rejected" and cause in str(result.errors[0])
        line.release()
        await host.settle()
        assert (line.acts, output(host)) == ([], [0] * is_live)


async def test_ac_44_only_an_activity_takes_a_stream():
    desk = desks.Desk()
    async with desk.host() as host:
        result = await host.client[desk.one].input(items(1), stream=True)
        assert result.status == "Rejected" and "only activities" in str(result.errors[0])


class Open(Event): ...


def declines(ctx):
    return False


def raises(ctx):
    raise ConnectionError("no line")


@pytest.mark.parametrize(
    ("event", "initializer", "cause"),
    [
        (Open, lambda ctx, event: None, "initializers for its own events"),
        (None, declines, "declined"),
        (None, raises, "ConnectionError: no line"),
    ],
)
async def test_ac_44_a_batch_that_cannot_start_the_activity_is_rejected(event, initializer, cause):
    line = Line()
    line.activity.initializer(*filter(None, [event]))(initializer)
    async with line.host() as host:
        handle = host.client[line.one]
        result = await handle.input(items(1), stream=True)
        assert result.status == "Rejected" and cause in str(result.errors[0])
        assert ((await handle.status()).status, line.in_a, lost(host)) == ("NotInitialized", [], [(1, "Rejected")])
        if event:
            await handle.send(Open())
            assert await offer(handle, 2) == "Accepted"


async def test_ac_44_the_default_initializer_has_finished_before_accepted():
    line = Line()
    line.held.add("start")

    @line.activity.initializer()
    async def begin(ctx):
        line.acts.append("start")
        await line.pass_gate("start")
        ctx.data.notes.append("started")

    async with line.host() as host:
        batch = await start(offer(host.client[line.one], 1))
        await until(lambda: line.acts)
        assert not batch.done() and line.in_a == []
        line.release()
        assert await batch == "Accepted"
        assert host.data(line.one).notes == ["started"]


async def test_ac_44_a_request_for_output_is_rejected_while_the_stream_is_live_and_only_then():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        result = await handle.input(items(1))
        assert result.status == "Rejected" and "stream=True" in str(result.errors[0])
        line.release()
        await host.settle()
        assert (await handle.input(items(2))).tokens(Item) == items(2)
        assert output(host) == [0, 2]


async def test_ac_44_a_live_stream_cannot_be_joined():
    line, desk = Line(), desks.Desk()
    desk.act = lambda ctx: ctx.call(line.one, Act(), join=True)
    async with line.host(desk.machine) as host:
        await line.hold(host)
        result = await host.client[desk.one].send(desks.Act())
        assert result.status == "Failed" and "cannot join a transaction" in str(result.errors[0])
        line.release()
        await host.settle()
        assert (await host.client[desk.one].send(desks.Act())).status == "Consumed"
        await host.settle()
        assert (output(host), host.data(line.one).notes) == ([0], ["act"])


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_ac_44_a_live_stream_cannot_join_others(is_streamed):
    line, desk, refusals = Line(), desks.Desk(), []

    async def join(ctx, value):
        with pytest.raises(Refused, match="cannot have a transaction") as refusal:
            await ctx.call(desk.one, desks.Note(), join=True)
        refusals.append(refusal.value.result.status)

    setattr(line, "work" if is_streamed else "act", join)
    async with line.host(desk.machine) as host:
        handle = await line.hold(host)
        await handle.post(Act())
        await until(lambda: line.acts)
        line.release()
        await host.settle()
        assert (refusals, desks.texts(host), output(host)) == (["Rejected"], [], [0])


@pytest.mark.parametrize("commits", [False, True])
async def test_ac_44_a_batch_waits_for_the_outcome_of_a_joined_transaction(commits):
    line, desk = Line(), desks.Desk()

    async def transact(ctx):
        await ctx.call(line.one, Act(), join=True)
        desk.entered.set()
        await desk.gate.wait()
        assert commits

    desk.act = transact
    async with line.host(desk.machine) as host:
        await host.client[desk.one].post(desks.Act())
        await desk.entered.wait()
        await host.client[line.one].feed(items(1))
        await host.client[desk.two].status()
        assert line.in_a == []
        desk.gate.set()
        await host.settle()
        data = host.data(line.one)
        assert (data.notes, data.seen, output(host)) == (["act"] * commits, [1], [1])


async def test_ac_45_the_limit_counts_queued_and_running_batches_and_an_overloaded_one_may_be_sent_again():
    line = Line(max_queued_stream_events=3)
    async with line.host() as host:
        handle = await line.hold(host)
        assert [await offer(handle, n, id=str(n)) for n in (1, 2, 3)] == ["Accepted", "Accepted", "Overloaded"]
        assert await offer(handle, 2, id="2") == "Duplicated"
        assert await offer(host.client[line.activity["2"]], 9) == "Accepted"
        await crash(host)
        assert await offer(handle, 3, id="3") == "Overloaded"
        line.release()
        await host.settle()
        assert await offer(handle, 3, id="3") == "Accepted"
        await host.settle()
        assert (output(host, line.one), letters(host)) == ([0, 1, 2, 3], [])


async def test_ac_45_the_default_limit_is_128():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        for n in range(1, 127):
            await handle.feed(items(n))
        assert [await offer(handle, 127), await offer(handle, 128)] == ["Accepted", "Overloaded"]


@pytest.mark.parametrize("limit", [0, -1, 1.5])
def test_ac_45_the_limit_is_positive(limit):
    with pytest.raises(DefinitionError, match="max_queued_stream_events"):
        Line(max_queued_stream_events=limit).app()


async def test_ac_45_a_batch_frees_its_slot_when_it_has_finished_or_failed():
    line = Line(max_queued_stream_events=2, reentrant=True)
    line.work = lambda ctx, item: 1 // (item.n - 2)
    async with line.host() as host:
        handle = await line.hold(host)
        for n in 1, 2, 3:
            assert await offer(handle, n) == "Accepted"
            await until(lambda: stream_of(host, line.one).batches == 1)
        await line.hold(host, 4)
        assert await offer(handle, 5) == "Overloaded"


async def test_ac_45_a_sender_that_does_not_wait_is_never_overloaded_and_keeps_its_order_through_a_crash():
    line = Line(max_queued_stream_events=1)
    async with line.host() as host:
        handle = await line.hold(host)
        for n in range(1, 6):
            await handle.feed(items(n))
        await handle.post(Act())
        await host.client[line.activity["2"]].status()
        assert (stream_of(host, line.one).batches, line.acts) == (1, [])
        await crash(host)
        line.release()
        await host.settle()
        assert (output(host), line.acts, letters(host)) == ([0, 1, 2, 3, 4, 5], ["act"], [])


async def test_ac_45_a_graceful_shutdown_checkpoints_and_leaves_the_rest_to_the_next_owner():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        allow_shutdown(host, 60)
        streams = partition_of(host)._streams
        stop = await start(host._stop())
        await until(lambda: streams.draining)
        await handle.feed(items(2))
        line.release()
        await stop
        assert (host.data(line.one).seen, line.in_a, line.in_b) == ([0], [0], [])
        await host._start()
        await host.settle()
        assert line.in_a == line.in_b == output(host) == [0, 1, 2]


async def test_ac_45_a_shutdown_waits_for_a_body_only_until_its_timeout():
    line = Line()
    async with line.host() as host:
        await line.hold(host)
        allow_shutdown(host, 0.02)
        await host._stop()
        line.release()
        await host._start()
        await host.settle()
        assert (line.in_a, output(host), host.data(line.one).seen) == ([0, 0], [0], [0])


async def test_ac_45_a_shutdown_leaves_a_body_that_waits_for_a_call_to_the_next_owner(monkeypatch):
    monkeypatch.setattr("stateflows_es.runtime.sequencer._PATIENCE_WITH_CALLS", 0.01)
    line, desk = Line(), desks.Desk()
    line.work = lambda ctx, item: ctx.call(App("desks", [desk.machine])[desk.one], desks.Slow())
    async with line.host(neighbours=[desk.app()]) as host:
        await offer(host.client[line.one], 1)
        await desk.entered.wait()
        allow_shutdown(host, 600)
        await host._worker.stop()
        desk.gate.set()
        await host._worker.start(line.app())
        await host.settle()
        assert (line.in_a, output(host), desks.texts(host)) == ([1, 1], [1], ["slow"])


async def test_a_batch_that_has_expired_is_not_admitted_and_one_that_was_admitted_never_expires():
    line = Line(max_queued_stream_events=2)
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.feed(items(1), ttl=HOUR)
        await handle.feed(items(2), ttl=HOUR)
        await host.client[line.activity["2"]].status()
        await host._stop()
        await pass_time(host, 2 * HOUR)
        line.release()
        await host._start()
        await host.settle()
        assert (output(host), lost(host)) == ([0, 1], [(2, "Invalid")])


async def test_an_empty_batch_is_accepted_and_leaves_nothing():
    pipe = Activity("Pipe")
    pipe.input(Item).flow(to=pipe.output(Item))
    async with TestHost(App("pipes", [pipe])) as host:
        assert (await host.client[pipe["1"]].send(TokensInput.of([]), headers=STREAM)).status == "Accepted"
        await host.settle()
        assert desks.stored(host) == {"instance"}
