"""What every behavior's turn promises, for an activity's: calls, outside work, ids, deadlines, limits and cost."""

import asyncio
import json
from datetime import timedelta

import pytest
from pydantic import BaseModel

from stateflows_es import Entity, Retry, Status, TokensInput
from stateflows_es.model.topics import Topic
from tests.activities.support import Count, Gate, Halt, Lab, Ping, Pong, fail, tell, until, write
from tests.hosted.support import HOUR, START, Act, Desk, Note, letters, texts, turns


def with_desk(**options):
    lab, desk = Lab(**options), Desk()
    lab.others.append(desk.machine)
    return lab, desk


def doubling(lab):
    node = lab.node("Double", lambda ctx: write("doubled")(ctx) or [2 * n for n in ctx.tokens(int)])
    lab.activity.input(int).flow(to=node)
    node.flow(int, to=lab.activity.output(int))


def for_each(lab, body, tokens=range(3)):
    """Each `Ping` runs the body in parallel chunks. What it returns is published."""
    each = lab.activity.parallel("Each", int)
    lab.on(Ping, lambda ctx, ping: list(tokens)).flow(int, to=each)
    node = lab.node("A", body, each)
    each.input(int).flow(to=node)
    node.flow(int, to=each.output(int))
    each.flow(to=lab.activity.output(int))
    return each


def failing_once():
    left = [ConnectionError("the line is down")]

    def body(ctx):
        if left:
            raise left.pop()

    return body


@pytest.mark.parametrize("join", [False, True])
async def test_a_caller_gets_an_activitys_output_tokens_and_its_responses(join):
    lab, desk = with_desk()
    doubling(lab)
    lab.on(Count, lambda ctx, count: ctx.respond(count, len(ctx.data.texts)))

    async def act(ctx):
        output = await ctx.request(lab.one, TokensInput.of([1, 2]), join=join)
        ctx.data.texts.append(f"{output.of(int)} {await ctx.request(lab.one, Count(), join=join)}")

    desk.act = act
    async with lab.hosted(partitions=3):
        await lab.host.client[desk.one].send(Act())
        await lab.host.settle()
    assert (lab.host.data(desk.one).texts, lab.host.published(int)) == (["[2, 4] 1"], [2, 4])


async def test_a_caller_is_told_which_token_fits_no_pin():
    lab, desk = with_desk()
    doubling(lab)
    desk.act = lambda ctx: ctx.request(lab.one, TokensInput.of([1, "a"]))
    async with lab:
        result = await lab.host.client[desk.one].send(Act())
    assert "ended Rejected: token 2, of type 'str', fits no input pin" in str(result.errors[0])


@pytest.mark.parametrize("commits", [True, False])
async def test_a_joined_activitys_marking_timers_and_output_commit_with_the_root_or_not_at_all(commits):
    lab, desk = with_desk()
    pin = lab.activity.input(int)
    pin.flow(to=lab.activity.output(int))
    pin.flow(to=lab.activity.after(HOUR, name="T", do=lambda ctx: lab.note(ctx)))

    async def act(ctx):
        for n in 1, 2:
            await ctx.call(lab.one, TokensInput.of([n]), join=True)
        assert commits

    desk.act = act
    async with lab.hosted(partitions=3) as handle:
        await handle.initialize()
        result = await lab.host.client[desk.one].send(Act())
        await lab.host.advance(2 * HOUR)
    assert result.status is (Status.CONSUMED if commits else Status.FAILED)
    assert (lab.seen["T"], lab.host.published(int)) == ([[1, 2]] * commits, [1, 2] * commits)


@pytest.mark.parametrize("join", [False, True])
@pytest.mark.parametrize("fails", [False, True])
async def test_branches_call_side_by_side_and_only_joined_calls_are_undone_with_the_event(join, fails):
    (lab, desk), gate = with_desk(), Gate()

    async def act(ctx):
        await gate.wait()
        ctx.data.texts.append("called")

    async def call(ctx):
        return (await ctx.call(desk.machine[str(*ctx.tokens(int))], Act(), join=join)).revision

    desk.act = act
    for_each(lab, call).then(lab.node("Last", fail() if fails else None))
    async with lab.hosted(partitions=3) as handle:
        sending = asyncio.create_task(handle.send(Ping()))
        await gate.holds(3)
        gate.open()
        assert (await sending).status is (Status.FAILED if fails else Status.CONSUMED)
        called = [(await lab.host.client[desk.machine[str(n)]].status()).status for n in range(3)]
    assert called == ["NotInitialized" if join and fails else "Initialized"] * 3
    assert lab.host.published(int) == ([] if fails else [1, 1, 1])


async def test_a_final_node_that_cancels_a_joined_call_aborts_the_transaction():
    lab, desk = with_desk()
    gate = Gate()
    desk.act = gate.wait
    lab.started("Caller", lambda ctx: ctx.call(desk.one, Act(), join=True))
    lab.started("Ender", lambda ctx: gate.holds()).then(lab.activity.final())
    async with lab as handle:
        result = await handle.initialize()
        gate.open()
        assert (await lab.host.client[desk.one].status()).status == "NotInitialized"
    assert result.status is Status.ABORTED
    assert f"the call to {desk.one.key} was given up" in str(result.errors[0])


async def test_an_activity_that_loses_a_conflict_runs_again_and_commits_once():
    lab, desk = with_desk()
    older, younger = Gate(), Gate()

    async def act(ctx):
        await older.wait()
        await ctx.call(desk.two, Note(text="older"), join=True)

    async def call(ctx):
        await ctx.call(desk.two, Note(text=f"younger {ctx.tokens(int)}"), join=True)
        await younger.wait()
        ctx.pass_on()

    desk.act = act
    for_each(lab, call, [7])
    async with lab as handle:
        first = asyncio.create_task(lab.host.client[desk.one].send(Act()))
        await older.holds()
        lab.host._clock.now += 1
        second = asyncio.create_task(handle.send(Ping()))
        await younger.holds()
        older.open()
        await until(lambda: younger.cancelled)
        younger.open()
        assert [result.status for result in await asyncio.gather(first, second)] == [Status.CONSUMED] * 2
        await lab.host.settle()
    assert (texts(lab.host), lab.host.published(int), letters(lab.host)) == (["older", "younger [7]"], [7], [])


async def test_a_call_to_itself_is_a_cycle():
    lab = Lab()
    lab.on(Ping, lambda ctx, ping: ctx.call(lab.one, Pong()))
    async with lab as handle:
        assert "cycle" in str((await handle.send(Ping())).errors[0])


class Stock(BaseModel):
    items: int = 0


async def test_a_node_reaches_the_activitys_own_entity():
    lab, stock = Lab(), Entity("Stock", data=Stock)
    stock.mutation(Pong)(lambda data, pong: setattr(data, "items", data.items + pong.n))
    related = lab.activity.entity(stock)

    async def add(ctx):
        await ctx.call(ctx.entity(stock), Pong(n=ctx.tokens(int)[0]), join=True)

    for_each(lab, add, [1, 2, 4])
    async with lab:
        await lab.statuses(Ping())
        await lab.host.settle()
    assert lab.host.data(related["1"]).items == 7


@pytest.mark.parametrize("again", ["retry", "crash"])
async def test_each_firings_ids_are_its_own_and_the_same_when_the_event_runs_again_and_its_calls_run_once(again):
    (lab, desk), runs = with_desk(retry=Retry(attempts=2)), []

    async def body(ctx):
        [n] = ctx.tokens(int)
        place = n if len(runs) < 3 else 2 - n  # The second attempt's branches go in another order.
        await until(lambda: len(runs) % 3 == place)
        runs.append((n, ctx.idempotency_key, ctx.step_key("mail"), ctx.new_id(), ctx.new_id(), ctx.random.random()))
        if again == "retry":
            await ctx.call(desk.one, Note(text=f"call {ctx.random.random()}"))
        ctx.send(desk.two, Note(text=str(n)))

    for_each(lab, body).then(lab.node("Last", failing_once() if again == "retry" else None))
    async with lab as handle:
        if again == "crash":
            lab.host.crash_before_commit()
        assert (await handle.send(Ping())).status is Status.CONSUMED
        await lab.host.settle()
        assert (len(runs), runs[3:]) == (6, runs[2::-1])
        assert (len(texts(lab.host, desk.one)), sorted(texts(lab.host, desk.two))) == (3 * (again == "retry"), [*"012"])
        await handle.send(Ping())
    assert len({value for run in runs[3:] for value in run[1:]}) == 6 * 5


async def test_each_lap_of_a_loop_and_each_reader_of_a_store_has_its_own_key():
    lab, keys = Lab(), []
    merge, store = lab.activity.merge("M"), lab.activity.store("Store")
    lap = lab.node("Lap", lambda ctx: keys.append(ctx.idempotency_key) or ctx.pass_on())
    lab.source(tokens=[1]).flow(int, to=merge)
    merge.flow(int, to=lap)
    lap.flow(int, to=merge, when=lambda ctx, n: len(lab.seen["Lap"]) < 5)
    lap.flow(int, to=store)
    store.flow(to=lab.node("Reader", lambda ctx: keys.append(ctx.idempotency_key)))
    await lab.run()
    assert (len(set(keys)), lab.seen["Reader"]) == (10, [[1]] * 5)


@pytest.mark.parametrize("fails", [False, True])
async def test_the_answers_of_every_branchs_outside_work_are_journaled_with_the_event(fails):
    lab = Lab()
    for_each(lab, lambda ctx: ctx.run(pow, ctx.tokens(int)[0], 2)).then(lab.node("Last", fail() if fails else None))
    async with lab:
        await lab.statuses(Ping())
    [turn] = turns(lab.host)
    assert [(answer["function"], json.loads(answer["value"])) for answer in turn["answers"]] == [
        ("pow", square) for square in (0, 1, 4)
    ]
    assert lab.host.published(int) == ([] if fails else [0, 1, 4])


async def test_a_context_does_nothing_once_its_firing_has_ended():
    lab, kept = Lab(), []
    lab.started("A", kept.append).then(lab.node("B", lambda ctx: tell("stale")(kept[0])))
    async with lab as handle:
        assert "turn has ended" in str((await handle.initialize()).errors[0])


async def test_a_held_event_runs_again_on_the_same_marking_when_it_is_resumed():
    lab = Lab(on_failure="hold")
    once = failing_once()
    lab.numbers().flow(int, to=lab.on(Halt, lambda ctx, halt: once(ctx)))
    async with lab as handle:
        for event in Ping(n=1), Halt(), Ping(n=2), Halt():
            await handle.post(event)
        await lab.host.restart()
        assert lab.seen["on Halt"] == [[1]]
        await handle.resume()
        await lab.host.settle()
    assert lab.seen["on Halt"] == [[1], [1], [2]]


@pytest.mark.parametrize("where", ["body", "initializer"])
async def test_past_the_turns_deadline_the_event_fails_and_a_body_that_goes_on_can_do_nothing(where):
    lab, gate, refusals = Lab(), Gate(stubborn=True), []

    async def slow(ctx):
        if isinstance(ctx.trigger, Ping):
            await gate.wait()
            ctx.data.texts.append("late")
            refusals.extend(await asyncio.gather(ctx.run(lab.order.append, "ran"), return_exceptions=True))

    if where == "initializer":
        lab.activity.initializer()(slow)
    lab.started("A", slow if where == "body" else None).then(lab.node("Next", write("next")))
    lab.on(Pong)
    async with lab.hosted(turn_timeout=0.2) as handle:
        assert "deadline of 0.2 s" in str((await handle.send(Ping())).errors[0])
        assert await lab.statuses(Pong()) == [Status.CONSUMED]
        ran = list(lab.order)
        gate.open()
        await until(lambda: refusals)
        await lab.host.settle()
    assert (lab.order, lab.texts, gate.cancelled) == (ran, ["next"], 1)
    assert "turn has ended" in str(refusals[0])


def looping(lab, goes_on, body=None):
    merge, lap = lab.activity.merge("M"), lab.activity.action(body or (lambda ctx: None), name="Lap")
    lab.on(Ping).then(merge)
    merge.then(lap)
    lap.then(merge, when=goes_on)


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_endless_loop_in_the_graph_lets_its_partition_answer_others_and_can_be_finalized(is_async):
    async def never_waits(ctx):
        pass

    (lab, desk), laps = with_desk(), []
    looping(lab, lambda ctx: not laps.append(None), never_waits if is_async else None)
    async with lab as handle:
        sending = asyncio.create_task(handle.send(Ping()))
        for _ in range(3):
            await until(lambda before=len(laps): len(laps) > before)  # noqa: B008
            assert (await lab.host.client[desk.one].send(Note())).status is Status.CONSUMED
        assert not sending.done()
        assert (await handle.finalize("Immediate")).status is (await sending).status is Status.CANCELLED


async def test_an_endless_loop_ends_at_the_turns_deadline():
    lab, laps = Lab(), []
    looping(lab, lambda ctx: not laps.append(None))
    lab.on(Pong)
    async with lab.hosted(turn_timeout=0.2) as handle:
        assert "deadline of 0.2 s" in str((await handle.send(Ping())).errors[0])
        ran = len(laps)
        assert await lab.statuses(Pong()) == [Status.CONSUMED]
    assert len(laps) == ran > 0


async def test_timers_that_fell_due_while_no_worker_ran_fire_late_and_once_with_their_tokens():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.numbers().flow(int, to=scope)

    def body(ctx):
        lab.seen[ctx.node].append((ctx.now - START, *ctx.tokens(int)))

    scope.input(int).flow(to=scope.after(HOUR, name="Once", do=body))
    lab.activity.every(2 * HOUR, name="Every", do=body)
    async with lab:
        await lab.statuses(Ping(n=1), Ping(n=2))
        lab.host.crash_before_commit()
        await lab.statuses(Halt())
        await lab.host.restart(after=9 * HOUR)
        await lab.host.advance(2 * HOUR)
    assert lab.seen["Once"] == [(9 * HOUR, 1), (10 * HOUR, 2)]
    assert lab.seen["Every"] == [(9 * HOUR,), (11 * HOUR,)]


async def test_a_time_nodes_failed_occurrence_is_retried_with_its_tokens():
    lab, once = Lab(retry=Retry(attempts=2, delay=timedelta(minutes=1))), failing_once()
    lab.source(tokens=[1]).flow(int, to=lab.activity.after(HOUR, name="T", do=lambda ctx: lab.note(ctx) or once(ctx)))
    async with lab as handle:
        await handle.initialize()
        await lab.host.advance(2 * HOUR)
        assert (await handle.status()).status == "Finalized"
    assert (lab.seen["T"], letters(lab.host)) == ([[1], [1]], [])


async def test_a_node_schedules_an_event_for_its_own_instance():
    lab = Lab()
    lab.on(Ping, lambda ctx, ping: ctx.schedule(lab.one, Pong(), after=HOUR) and None)
    lab.on(Pong)
    async with lab:
        await lab.statuses(Ping())
        await lab.host.restart(after=HOUR)
        await lab.host.settle()
    assert lab.order == ["on Ping", "on Pong"]


class Box(BaseModel):
    content: object = None


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda ctx: ctx.data.any.update(lock=asyncio.Lock()), "data cannot be written as JSON"),
        (lambda ctx: ctx.data.texts.append(5), "data no longer fits its type"),
        (lambda ctx: Box(content=asyncio.Lock()), "Box cannot be written as JSON"),
        (lambda ctx: Box(content={1, 2}), "content"),
        (lambda ctx: [Box(content="x" * (1 << 20)) for _ in range(17)], "limit"),
    ],
    ids=["value", "mistyped value", "token", "token that would change", "marking"],
)
async def test_what_cannot_be_stored_fails_the_event_that_made_it_and_no_later_one(body, cause):
    lab = Lab()
    node = lab.on(Ping, lambda ctx, ping: body(ctx) if ping.n else Box(content="fine"))
    node.flow(Box, to=lab.on(Halt, lambda ctx, halt: ctx.data.texts.extend(box.content for box in ctx.tokens(Box))))
    async with lab as handle:
        await handle.send(Ping())
        result = await handle.send(Ping(n=1))
        await lab.host.restart()
        assert await lab.statuses(Halt()) == [Status.CONSUMED]
    assert (result.status, lab.texts) == (Status.FAILED, ["fine"])
    assert cause in str(result.errors[0])


async def test_a_marking_whose_node_has_gone_fails_events_by_name_and_can_still_be_finalized():
    old, new = Lab(), Lab()
    old.on(Ping, name="Old")
    new.on(Ping, name="New")
    async with old as handle:
        await handle.initialize()
        await old.host.restart(new.app(), accept=True)
        assert "the node Old, which its version no longer has" in str((await handle.send(Ping())).errors[0])
        assert (await handle.finalize()).status is Status.CONSUMED


def control_piles_up(lab):
    join = lab.node("Never")
    lab.on(Ping).then(join)
    lab.on(Halt).then(join)


def nothing_piles_up(lab):
    join = lab.node("Never")
    lab.numbers().flow(int, to=join, weight=0, when=lambda ctx, n: False)
    lab.on(Halt).then(join)


def a_store_gets_its_own_tokens_back(lab):
    store, relay = lab.activity.store("Store"), lab.relay("A")
    lab.source().flow(int, to=store)
    store.flow(to=relay)
    lab.on(Ping).then(relay)
    relay.flow(int, to=store)
    relay.flow(int, to=lab.on(Halt))


def scopes_and_timers_come_and_go(lab):
    scope = lab.activity.structured("S", interleave=True)
    each = scope.parallel("Each", int)
    lab.numbers().flow(int, to=scope)
    scope.input(int).flow(to=each)
    each.input(int).flow(to=each.output(int))
    each.flow(to=scope.output(int))
    scope.flow(to=lab.activity.output(int))
    scope.every(HOUR)
    each.then(scope.after(HOUR))


@pytest.mark.parametrize(
    "build", [control_piles_up, nothing_piles_up, a_store_gets_its_own_tokens_back, scopes_and_timers_come_and_go]
)
async def test_what_a_turn_reads_and_writes_does_not_grow_with_the_events_before_it(build):
    lab, sizes = Lab(), []
    build(lab)
    async with lab as handle:
        for _ in range(2):
            for _ in range(70):
                await handle.post(Ping())
            await lab.host.settle()
            assert await lab.statuses(Ping()) == [Status.CONSUMED]
            last = [record for record in lab.host._log.committed(Topic.JOURNAL) if record.key][-1]
            sizes.append((len(lab.stored), len(last.value)))
    # Counters may gain a digit.
    assert all(early > 0 and late <= early + 4 for early, late in zip(*sizes, strict=True)), sizes
    assert letters(lab.host) == []
