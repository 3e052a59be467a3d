"""Barriers, what a checkpoint holds, and recovery from one."""

import asyncio
from collections import Counter

import pytest

from stateflows_es import Activity, App, DefinitionError, Status
from stateflows_es.model import events
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import instances
from stateflows_es.testing import TestHost
from tests.hosted import support as desks
from tests.hosted.support import HOUR, letters
from tests.streams.support import (
    CHECKPOINT,
    SHORT,
    Act,
    Item,
    Line,
    Said,
    barrier_rises,
    crash,
    items,
    lost,
    offer,
    output,
    pass_time,
    said,
    start,
    stream_of,
    until,
)


async def checkpoint_during(host, line, request=None):
    """Asks for a checkpoint while a body is held, and then lets that return."""
    task = await start(request or host.client[line.one].checkpoint())
    await barrier_rises(host, line.one)
    assert not task.done()
    line.release(0)
    return await task


def hold_after_b(line):
    """Keeps the stream live after a checkpoint, and tells what was committed when the work went on."""

    async def c(ctx, batch: list[Item]) -> None:
        line.acts.append("c")
        await line.pass_gate("c")

    line.held.add("c")
    line.b.flow(to=line.activity.action(c))


async def test_example_row_8_a_checkpoint_during_a_and_a_restart_run_a_once_and_b_once_after_the_commit():
    line, commits = Line(), []
    async with line.host() as host:
        await line.hold(host)
        before_commit = host._log.before_commit

        async def stop_after_the_checkpoint(records):
            await before_commit(records)
            for _ in range(20):  # Time for B to run, if it did not wait.
                await asyncio.sleep(0)
            if (Topic.REPLIES, 0) in records:
                commits.append(list(line.in_b))
                host._worker._partitions[0].drain()
                host._worker._owner.stopping = True

        host._log.before_commit = stop_after_the_checkpoint
        assert (await checkpoint_during(host, line)).status == "Consumed"
        host._log.before_commit = before_commit
        assert (commits, line.in_b, host.data(line.one).seen) == ([[]], [], [0])
        await host.restart()
        await host.settle()
        assert line.in_a == line.in_b == output(host) == [0]


async def test_example_row_9_a_checkpoint_times_out_while_a_is_blocked_and_then_b_runs():
    line = Line(barrier_timeout=5 * SHORT)
    async with line.host() as host:
        result = await (await line.hold(host)).checkpoint()
        assert result.status == "Failed" and "timed out after 0.1 s: A had not returned" in str(result.errors[0])
        assert line.in_b == []
        line.release()
        await host.settle()
        assert line.in_a == line.in_b == output(host) == [0]


async def test_ac_50_a_checkpoint_is_consumed_once_it_has_committed_and_stops_nothing():
    line = Line()
    line.work = lambda ctx, item: ctx.publish(Said(text="a"))
    hold_after_b(line)
    async with line.host() as host:
        handle = await line.hold(host)
        assert (await checkpoint_during(host, line)).status == "Consumed"
        assert (host.data(line.one).seen, said(host), output(host)) == ([0], ["a"], [])
        assert await offer(handle, 1) == "Accepted"
        line.release()
        await host.settle()
        assert output(host) == [0, 1]


async def test_ac_50_a_checkpoint_queues_behind_earlier_regular_events():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        line.held.add("slow")
        await handle.post(Act(text="slow"))
        request = await start(handle.checkpoint())
        await until(lambda: line.acts)
        line.release(0)
        await until(lambda: line.in_b)
        assert not request.done()
        line.release()
        await request
        assert host.data(line.one).notes == ["slow"]


@pytest.mark.parametrize("is_live", [False, True])
async def test_ac_50_a_checkpoint_adds_no_token_and_fires_no_accept_node(is_live):
    line = Line()
    async with line.host() as host:
        await (line.hold(host) if is_live else host.client[line.one].initialize())
        result = await (checkpoint_during(host, line) if is_live else host.client[line.one].checkpoint())
        await host.settle()
        assert (result.status, line.acts, line.in_a, output(host)) == ("Consumed", [], [0] * is_live, [0] * is_live)


async def test_ac_50_a_checkpoint_does_not_initialize_and_other_kinds_reject_it():
    line, desk = Line(), desks.Desk()
    async with line.host(desk.machine) as host:
        assert (await host.client[line.one].checkpoint()).status == "Consumed"
        assert (await host.client[line.one].status()).status == "NotInitialized"
        assert (await host.client[desk.one].checkpoint()).status == "Rejected"


@pytest.mark.parametrize(
    ("event", "status"),
    [(Act(), "Consumed"), (Said(text=""), "NotConsumed"), (events.BehaviorInfoRequest(), "Consumed")],
)
async def test_ac_51_any_event_can_carry_a_checkpoint_and_keeps_its_status(event, status):
    line = Line()
    hold_after_b(line)
    async with line.host() as host:
        handle = await line.hold(host)
        result = await checkpoint_during(host, line, handle.send(event, headers=CHECKPOINT))
        assert (result.status, host.data(line.one).seen) == (status, [0])


async def test_ac_52_at_a_barrier_bodies_finish_and_nothing_starts_and_the_event_commits_with_the_checkpoint():
    line, during = Line(reentrant=True), []
    line.act = lambda ctx, event: during.append((list(line.in_a), list(line.in_b), ctx.streamed))
    line.held.add(1)
    async with line.host() as host:
        handle = await line.hold(host)
        carrier = await start(handle.send(Act(), headers=CHECKPOINT))
        await barrier_rises(host, line.one)
        assert await offer(handle, 1) == "Accepted"
        assert line.acts == []
        line.release(0)
        assert (await carrier).status == "Consumed"
        assert during == [([0], [], False)]
        assert (host.data(line.one).seen, host.data(line.one).notes) == ([0], ["act"])
        await until(lambda: line.in_b == [0] and line.in_a == [0, 1])
        line.release()
        await host.settle()
        assert output(host) == [0, 1]


async def test_ac_52_a_flood_of_checkpoints_does_not_keep_the_work_from_running():
    line = Line()
    async with line.host() as host:
        handle = host.client[line.one]
        await handle.feed(items(1))
        for _ in range(50):
            await handle.post(events.ActivityCheckpoint())
        await handle.post(Act())
        line.act = lambda ctx, event: ctx.publish(Said(text=str(line.in_b)))
        await host.settle()
        assert (said(host), output(host)) == (["[1]"], [1])


async def test_ac_52_a_request_passes_batches_that_have_no_room_to_begin():
    line = Line()
    line.held |= {0, 1}
    async with line.host() as host:
        for n in range(3):
            await host.client[line.one].input(items(n, size=300_000), stream=True)
        await until(lambda: line.in_a)
        assert (await checkpoint_during(host, line)).status == "Consumed"
        assert host.data(line.one).seen == [0]
        line.release()
        await host.settle()
        assert output(host) == [0, 1, 2]


async def test_ac_52_a_steady_flow_of_slow_events_shares_checkpoints_and_does_not_put_them_off():
    line, committed = Line(checkpoint_every=SHORT), []
    async with line.host() as host:

        async def act(ctx, event):
            committed.append(len(host.data(line.one).notes))
            await asyncio.sleep(0.025)

        line.act = act
        await host.client[line.one].feed(items(0))
        for _ in range(8):
            await host.client[line.one].post(Act())
        await host.settle()
        assert len(committed) == 8 and all(stored >= n - 3 for n, stored in enumerate(committed))


class Chunks:
    """Pin, scope, pin. The scope's action waits for a gate in the chunks that are `held`."""

    def __init__(self, kind, **options):
        self.line = line = Line("Unused")
        self.activity = activity = Activity("Chunks", checkpoint_every=HOUR)
        self.one = line.one = activity["1"]
        self.runs, self.hooks, self.running, self.widest = [], Counter(), 0, 0
        scope = getattr(activity, kind)("Scope", Item, **options)

        @scope.action
        async def work(ctx, chunk: list[Item], rate: float = 1.0) -> list[Item]:
            self.runs.append(([item.n for item in ctx.selection(Item)], rate, ctx.streamed))
            self.running += 1
            self.widest = max(self.widest, self.running)
            try:
                await line.pass_gate(chunk[0].n)
            finally:
                self.running -= 1
            return chunk

        scope.on_init(lambda ctx: self.hooks.update(["init"]))
        scope.on_finalize(lambda ctx: self.hooks.update(["finalize"]))
        activity.input(Item | float).flow(to=scope)
        scope.input(Item | float).flow(to=work)
        work.flow(to=scope.output(Item))
        scope.flow(to=activity.output(Item))

    def host(self):
        return TestHost(App("chunks", [self.activity]), partitions=1)

    async def checkpoint_and_crash(self, host, during, then):
        """The checkpoint waits for the chunks `during`, and the crash comes in the chunks `then`."""
        await until(lambda: self.running == len(during))
        request = await start(host.client[self.one].checkpoint())
        await barrier_rises(host, self.one)
        self.line.release(*during)
        assert (await request).status == "Consumed"
        await until(lambda: [run[0][0] for run in self.runs[-len(then) :]] == then)
        await crash(host)
        self.line.release()
        await host.settle()


async def test_ac_53_and_ac_56_a_loop_goes_on_from_its_middle_with_its_input_output_and_waiting_arrivals():
    chunks = Chunks("iterative", chunk_size=2)
    chunks.line.held |= {2, 4}
    async with chunks.host() as host:
        await host.client[chunks.one].input([*items(*range(7)), 0.5], stream=True)
        await host.client[chunks.one].input(items(7), stream=True)
        await chunks.checkpoint_and_crash(host, during=[2], then=[4])
        first = [(chunk, 0.5, True) for chunk in ([0, 1], [2, 3], [4, 5], [4, 5], [6])]
        assert chunks.runs == [*first, ([7], 1.0, True)]
        assert (output(host), chunks.hooks) == (list(range(8)), {"init": 2, "finalize": 2})


async def test_ac_56_unfinished_chunks_go_on_under_their_limit_and_hooks_run_once():
    chunks = Chunks("parallel", max_concurrency=2)
    chunks.line.held |= set(range(8))
    async with chunks.host() as host:
        await host.client[chunks.one].input(items(*range(8)), stream=True)
        await chunks.checkpoint_and_crash(host, during=[0, 1], then=[2, 3])
        assert sorted(run[0][0] for run in chunks.runs) == [0, 1, 2, 2, 3, 3, 4, 5, 6, 7]
        assert (sorted(output(host)), chunks.hooks, chunks.widest) == (list(range(8)), {"init": 1, "finalize": 1}, 2)


async def test_ac_53_an_interleaved_scope_keeps_the_output_of_the_chunks_that_it_has_dropped():
    chunks = Chunks("iterative", interleave=True)
    chunks.line.held |= {1, 2}
    async with chunks.host() as host:
        for batch in items(0, 1), items(2, 3):
            await host.client[chunks.one].input(batch, stream=True)
        await chunks.checkpoint_and_crash(host, during=[1], then=[2])
        assert [run[0] for run in chunks.runs] == [[0], [1], [2], [2], [3]]
        assert (output(host), chunks.hooks) == ([0, 1, 2, 3], {"init": 1, "finalize": 1})


async def test_ac_53_ready_work_keeps_its_identity():
    line, keys = Line(), []

    async def c(ctx, batch: list[Item]) -> None:
        keys.append((ctx.idempotency_key, ctx.new_id(), ctx.random.random()))
        await line.pass_gate("c")

    line.held.add("c")
    line.a.flow(to=line.activity.action(c))
    async with line.host() as host:
        await line.hold(host)
        await checkpoint_during(host, line)
        await until(lambda: keys)
        await crash(host)
        line.release()
        await host.settle()
        first, second = keys
        assert first == second and line.in_a == [0]


async def test_ac_53_and_ac_56_idle_tokens_stay_idle_and_armed_nodes_armed():
    line, taken = Line(), []
    hold_after_b(line)
    line.a.flow(to=line.activity.action(lambda ctx: taken.append(ctx.tokens(Item)), name="Pair"), weight=2)
    line.a.flow(to=line.activity.accept(Said, name="Armed", do=lambda ctx, event: taken.append(ctx.tokens(Item))))
    async with line.host() as host:
        handle = await line.hold(host)
        await checkpoint_during(host, line)
        await crash(host)
        line.release()
        await host.settle()
        assert taken == [] and "Armed" in (await handle.status()).states
        await handle.send(Said(text=""))
        await handle.input(items(1))
        assert taken == [items(0), items(0, 1)]


async def test_ac_53_a_checkpoint_becomes_a_snapshot():
    line = Line()
    hold_after_b(line)
    async with line.host() as host:
        await line.hold(host)
        await checkpoint_during(host, line)
        name = instances.TABLE + line.one.key
        stored = host._worker.caches[0].get(name)
        assert b'"ready"' in stored
        await pass_time(host, HOUR)
        await until(lambda: any(stored in (record.value or b"") for record in host._log.committed(Topic.SNAPSHOTS)))


async def test_ac_54_a_carrying_event_that_times_out_has_not_run_and_live_effects_stay():
    line = Line(barrier_timeout=0 * SHORT)
    line.act = lambda ctx, event: ctx.publish(Said(text="act"))
    async with line.host() as host:
        handle = await line.hold(host)
        assert (await handle.send(Act(), id="e", headers=CHECKPOINT)).status == "Failed"
        line.release()
        await host.settle()
        assert (line.acts, said(host), host.data(line.one).seen) == ([], [], [0])
        assert (await handle.send(Act(), id="e", headers=CHECKPOINT)).status == "Consumed"


async def test_ac_54_the_timeout_does_not_limit_the_carrying_event():
    line = Line(barrier_timeout=0 * SHORT)
    line.act = lambda ctx, event: asyncio.sleep(0.03)
    async with line.host() as host:
        await host._stop()
        await host.client[line.one].feed([])
        await host.client[line.one].post(Act(), headers=CHECKPOINT)
        await host._start()
        await host.settle()
        assert (host.data(line.one).notes, letters(host)) == (["act"], [])
        assert [turn["type"] for turn in desks.turns(host)] == ["TokensInput", "Act", "stateflows.Checkpoint"]


async def test_ac_54_the_default_timeout_is_30_s(monkeypatch):
    line, loop = Line(), asyncio.get_running_loop()
    async with line.host(turn_timeout=600) as host:
        request = await start((await line.hold(host)).checkpoint())
        await barrier_rises(host, line.one)
        monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + 30)
        assert "timed out after 30 s: A had not returned" in str((await request).errors[0])


def test_ac_54_the_timeout_is_not_negative():
    with pytest.raises(DefinitionError, match="barrier_timeout"):
        Line(barrier_timeout=-SHORT).app()


async def test_ac_54_a_checkpoint_whose_commit_fails_is_answered_only_by_the_one_that_succeeds():
    line = Line()
    hold_after_b(line)
    async with line.host() as host:
        await line.hold(host)
        request = await start(host.client[line.one].checkpoint())
        await barrier_rises(host, line.one)
        await host.client[line.one].status()
        host.crash_before_commit()
        line.release()
        assert (await request).status == "Consumed"
        await host.settle()
        assert (line.in_a, host.data(line.one).seen, output(host)) == ([0, 0], [0], [0])


async def test_a_busy_stream_takes_checkpoints_by_its_period():
    line = Line(checkpoint_every=SHORT)
    hold_after_b(line)
    async with line.host() as host:
        await line.hold(host)
        await barrier_rises(host, line.one)
        line.release(0)
        await until(lambda: host.data(line.one).seen == [0])
        assert stream_of(host, line.one) is not None


async def test_ac_55_a_reset_with_the_flag_waits_for_the_barrier_and_discards_ready_work_in_the_same_commit():
    line, commits = Line(), []
    line.work = lambda ctx, item: ctx.publish(Said(text=str(item.n)))
    async with line.host() as host:
        handle = await line.hold(host)
        await offer(handle, 1)
        await handle.input(items(2, size=300_000), stream=True)
        await offer(handle, 3)
        before_commit = host._log.before_commit

        async def note(records):
            commits.append({topic for topic, _ in records})
            await before_commit(records)

        host._log.before_commit = note
        reset = await start(handle.send(events.Reset(), headers=CHECKPOINT))
        await handle.feed(items(4))
        assert (await checkpoint_during(host, line, reset)).status == "Consumed"
        assert {Topic.NOTIFICATIONS, Topic.REPLIES} <= next(each for each in commits if Topic.NOTIFICATIONS in each)
        await host.settle()
        assert (said(host), output(host), host.data(line.one).seen) == (["0", "4"], [4], [4])
        assert lost(host) == [(n, "Cancelled") for n in range(4)]


async def test_ac_55_a_reset_with_the_flag_survives_a_crash_and_stays_behind_earlier_events():
    line = Line()
    line.act = lambda ctx, event: ctx.publish(Said(text=event.text))
    async with line.host() as host:
        handle = await line.hold(host)
        await handle.post(Act(text="before"))
        await handle.post(events.Reset(), headers=CHECKPOINT)
        await handle.post(Act(text="after"))
        await barrier_rises(host, line.one)
        await crash(host)
        line.release()
        await host.settle()
        data = host.data(line.one)
        assert (said(host), data.notes, data.seen) == (["before", "after"], ["after"], [])
        assert sorted(output(host) + [n for n, _ in lost(host)]) == [0]


@pytest.mark.parametrize("times_out", [False, True])
async def test_ac_55_a_reset_that_times_out_or_is_refused_discards_nothing(times_out):
    line = Line(barrier_timeout=SHORT if times_out else HOUR)

    @line.activity.interceptor
    async def guard(ctx, event, proceed):
        if isinstance(event, events.Reset):
            await asyncio.sleep(0)
            return Status.REJECTED
        return await proceed()

    async with line.host() as host:
        handle = await line.hold(host)
        reset = handle.send(events.Reset(), headers=CHECKPOINT)
        result = await (reset if times_out else checkpoint_during(host, line, reset))
        assert result.status == ("Failed" if times_out else "Rejected")
        line.release()
        await host.settle()
        assert (line.in_a, output(host), lost(host)) == ([0], [0], [])


async def test_ac_55_after_a_separate_checkpoint_the_work_goes_on_before_the_reset():
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        await checkpoint_during(host, line)
        assert (await handle.reset()).status == "Consumed"
        assert (output(host), lost(host), (await handle.status()).status) == ([0], [], "NotInitialized")


async def test_ac_56_a_new_owner_resumes_ready_work_unasked_and_as_streamed():
    line, modes = Line(), []
    store = line.activity.store("Store")

    async def last(ctx, event: Act) -> None:
        modes.append(ctx.streamed)
        await line.pass_gate("last")

    line.held.add("last")
    line.activity.accept(Said, do=lambda ctx, event: Act()).flow(Act, to=store)
    store.flow(to=line.activity.action(last))
    async with line.host() as host:
        handle = await line.hold(host)
        await checkpoint_during(host, line, handle.send(Said(text=""), headers=CHECKPOINT))
        await until(lambda: modes)
        await crash(host)
        line.release()
        await host.settle()
        assert (modes, line.in_a, output(host)) == ([True, True], [0], [0])


@pytest.mark.parametrize("change", ["version", "node", "behavior"])
async def test_a_worker_that_cannot_run_a_stream_says_so_and_keeps_it_for_one_that_can(change, caplog):
    line = Line()
    hold_after_b(line)
    other = {"version": Line(version=2), "node": Line(), "behavior": Line("Other")}[change]
    line.a.flow(to=line.activity.action(lambda ctx: line.pass_gate("c"), name="Extra"))
    async with line.host() as host:
        await line.hold(host)
        await checkpoint_during(host, line)
        await crash(host, other.app())
        await host.settle()
        assert f"the stream of {line.one.key} waits for a worker that can run it" in caplog.text
        assert not host._worker._partitions[0].has_waits
        assert host._worker._partitions[0].report().waiting == 1
        line.release()
        await host.restart(line.app())
        await host.settle()
        assert (line.in_a, output(host), letters(host)) == ([0], [0], [])
