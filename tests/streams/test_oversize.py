"""A checkpoint that is too large costs only the input that made it so."""

import pytest

from stateflows_es.model.events import Reset
from stateflows_es.runtime.streams.checkpoints import Checkpoints
from stateflows_es.runtime.timers import OverLimit
from tests.hosted import support as desks
from tests.hosted.support import letters
from tests.streams.support import (
    CHECKPOINT,
    Act,
    Item,
    Line,
    Said,
    barrier_rises,
    items,
    lost,
    offer,
    output,
    said,
    start,
    stream_of,
    until,
)

LIMIT = 50_000


@pytest.fixture(autouse=True)
def small_instances(monkeypatch):
    monkeypatch.setattr("stateflows_es.runtime.recorder.MAX_INSTANCE_BYTES", LIMIT)


def bloat(ctx):
    ctx.data.notes.append("x" * LIMIT)


@pytest.mark.parametrize("is_stored", [False, True], ids=["in the backlog", "as ready work"])
async def test_only_the_batch_that_makes_the_data_too_large_is_dead_lettered(is_stored, caplog):
    line = Line()
    line.work = lambda ctx, item: bloat(ctx) if item.n == 2 else None
    async with line.host() as host:
        handle = await line.hold(host)
        for n in 1, 2, 3:
            await offer(handle, n)
        if is_stored:
            await handle.post(Act())
            await barrier_rises(host, line.one)
        line.release()
        await host.settle()
        data = host.data(line.one)
        assert (output(host), data.seen, lost(host)) == ([0, 1, 3], [0, 1, 3], [(2, "Failed")])
        assert "checkpoint cannot be stored: the instance's state is too large" in host.dead_letters()[0].error
        assert (data.notes, "run again, one at a time" in caplog.text) == (["act"] * is_stored, not is_stored)


async def test_only_the_regular_event_that_makes_the_data_too_large_fails():
    line = Line()
    line.act = lambda ctx, event: bloat(ctx)
    async with line.host() as host:
        result = await start((await line.hold(host)).send(Act()))
        await until(lambda: line.acts)
        line.release()
        assert (await result).status == "Failed"
        await host.settle()
        assert (output(host), letters(host), host.data(line.one).notes) == ([0], [("Act", "Failed")], [])


async def test_ready_work_that_is_too_large_to_store_runs_first():
    line = Line()
    line.work = lambda ctx, item: ctx.output(*items(7, size=LIMIT))
    async with line.host() as host:
        request = await start((await line.hold(host)).checkpoint())
        await barrier_rises(host, line.one)
        line.release()
        assert (await request).status == "Consumed"
        assert (sorted(output(host)), line.in_a, letters(host)) == ([0, 7], [0], [])


async def test_stored_work_whose_result_is_too_large_is_given_up_and_later_batches_are_not_blamed():
    line = Line()

    async def c(ctx, batch: list[Item]) -> None:
        line.acts.append("c")
        await line.pass_gate("c")
        ctx.publish(Said(text=str(batch[0].n)))
        if batch[0].n == 0:
            bloat(ctx)

    line.held.add("c")
    line.a.flow(to=line.activity.action(c))
    async with line.host() as host:
        handle = await line.hold(host)
        request = await start(handle.checkpoint())
        await barrier_rises(host, line.one)
        line.release(0)
        await request
        await offer(handle, 1)
        await until(lambda: 1 in line.in_a)
        line.release()
        await host.settle()
        assert (said(host), output(host), host.data(line.one).seen) == (["1"], [0, 1], [0, 1])
        assert ([letter.data["node"] for letter in host.dead_letters()], lost(host)) == (["c"], [(0, "Failed")])


@pytest.mark.parametrize("helps", [False, True])
async def test_when_no_firing_can_be_stored_all_ready_work_is_given_up_or_else_the_stream_stops(
    helps, monkeypatch, caplog
):
    line, record = Line(), Checkpoints.record

    def refuse(checkpoints, pipeline, stretch, results, now):
        if results or (helps and not stretch.ration.firings):
            return record(checkpoints, pipeline, stretch, results, now)
        raise OverLimit("too large")

    monkeypatch.setattr(Checkpoints, "record", refuse)
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        request = await start(handle.checkpoint())
        await barrier_rises(host, line.one)
        line.release()
        await request
        await host.settle()
        assert (output(host), lost(host)) == ([], [(0, "Failed"), (1, "Failed")] * helps)
        assert ("waits for a worker that can run it" in caplog.text) is not helps
        if not helps:
            assert (await handle.send(Reset(), headers=CHECKPOINT)).status == "Consumed"
            await host.settle()
            assert (lost(host), stream_of(host, line.one)) == ([(0, "Cancelled"), (1, "Cancelled")], None)


async def test_a_marking_that_is_full_turns_batches_away_one_by_one_and_keeps_what_it_has():
    line, taken = Line(), []
    line.b.flow(to=line.activity.accept(Said, name="Take", do=lambda ctx, event: taken.extend(ctx.tokens(Item))))
    async with line.host() as host:
        for n in range(4):
            await host.client[line.one].feed(items(n, size=20_000))
        await host.settle()
        await host.client[line.one].send(Said(text=""))
        assert output(host) == [item.n for item in taken] == [0, 1]
        assert lost(host) == [(2, "Failed"), (3, "Failed")]


async def test_a_finalizer_that_makes_the_data_too_large_fails_the_finalize_and_loses_no_batch():
    line = Line()
    line.activity.on_finalize(bloat)
    async with line.host() as host:
        handle = await line.hold(host)
        result = await start(handle.finalize("Immediate"))
        await until(lambda: len(line.in_a) == 2)
        line.release()
        assert (await result).status == "Failed"
        assert (output(host), lost(host)) == ([0], [])


async def test_output_that_is_larger_than_a_journal_record_commits_whole_and_in_order():
    line = Line()
    line.work = lambda ctx, item: [ctx.publish(Said(text=str(n).ljust(600_000))) for n in range(12)]
    async with line.host() as host:
        await offer(host.client[line.one], 1)
        await host.settle()
        assert [int(text) for text in said(host)] == list(range(12))
        assert len(desks.turns(host)) > 3
