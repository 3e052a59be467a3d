"""Structured, iterative and parallel nodes (AC-23 to AC-28)."""

import asyncio

import pytest

from stateflows_es import Status
from tests.activities.support import TEN, Gate, Halt, Lab, Ping, Pong, after
from tests.hosted.support import HOUR


def through(lab, scope, gate=None):
    """Leads the scope's ints through the action `In`, and then out to the action `Out`."""
    relay = lab.relay("In", scope, gate)
    scope.input(int).flow(to=relay)
    relay.flow(int, to=scope.output(int))
    scope.flow(int, to=lab.node("Out"))
    return relay


def two_arrivals(lab, scope, gate, first=(1,), second=(2,), kinds=(int,)):
    """The second comes while the gate holds a body. `Arrived` fires once it has."""
    merge = lab.activity.merge("Merge")

    async def later(ctx):
        await gate.holds()
        return list(second)

    sources = lab.source("First", first), lab.started("Second", later)
    for kind in kinds:
        for source in sources:
            source.flow(kind, to=merge)
    fork = lab.activity.fork("Fork")
    merge.flow(to=fork)
    fork.flow(to=scope)
    fork.then(lab.node("Arrived", lambda ctx: gate.open()), weight=2)


async def test_ac_23_a_scope_completes_when_its_work_has_drained_whatever_tokens_are_idle():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.activity.initial().then(scope)
    lab.source(scope=scope).flow(int, to=lab.on(Ping, scope=scope), weight=11)
    scope.then(lab.node("Next"))
    assert await lab.run() == "Finalized"
    assert lab.order == ["G", "Next"]


@pytest.mark.parametrize("waits_for", ["event", "time"])
async def test_ac_23_an_armed_node_at_any_depth_keeps_its_scopes_open(waits_for):
    lab = Lab()
    outer = lab.activity.structured("Outer")
    inner = outer.structured("Inner")
    lab.activity.initial().then(outer)
    outer.initial().then(inner)
    inner.initial().then(lab.on(Ping, scope=inner) if waits_for == "event" else inner.after(HOUR))
    outer.then(lab.node("Next"))
    async with lab as handle:
        await handle.initialize()
        assert ((await handle.status()).status, lab.order) == ("Initialized", [])
        await (handle.send(Ping()) if waits_for == "event" else lab.host.advance(HOUR))
        assert ((await handle.status()).status, lab.order[-1]) == ("Finalized", "Next")


async def test_ac_23_an_event_node_without_incoming_flows_keeps_its_scopes_open_even_unarmed():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.activity.initial().then(scope, when=lambda ctx: False)
    lab.on(Ping, scope=scope)
    assert await lab.run() == "Initialized"


async def test_ac_23_a_root_with_input_pins_completes_only_by_a_final_node():
    lab = Lab()
    node = lab.node("A")
    lab.activity.input(int).flow(to=node)
    node.then(lab.activity.final(), when=lambda ctx: ctx.tokens(int) == [2])
    async with lab as handle:
        for n, status in (1, "Initialized"), (2, "Finalized"):
            assert (await handle.input([n])).status is Status.CONSUMED
            assert (await handle.status()).status == status


async def test_ac_24_the_hook_comes_first_and_last_and_output_leaves_with_control():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.hooks(scope)
    lab.source().flow(int, to=scope)
    lab.started("Started", scope=scope)
    through(lab, scope)
    scope.then(lab.node("Next"))
    await lab.run()
    assert lab.order == ["G", "init S", "Started", "In", "finalize S", "Out", "Next"]
    assert lab.seen["Out"] == [TEN]


async def test_ac_24_nothing_inside_starts_before_an_async_hook_has_returned():
    async def hook(ctx):
        await asyncio.sleep(0)
        lab.order.append("hook")

    lab = Lab()
    scope = lab.activity.structured("S")
    scope.on_init(hook)
    scope.on_finalize(hook)
    lab.source().flow(int, to=scope)
    through(lab, scope)
    await lab.run()
    assert lab.order == ["G", "hook", "In", "hook", "Out"]


@pytest.mark.parametrize("weight", [1, 0])
async def test_ac_24_each_drain_emits_what_was_collected_and_with_nothing_only_completion_emits(weight):
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.hooks(scope)
    lab.activity.initial().then(scope)
    lab.numbers(scope).flow(int, to=scope.output(int), when=lambda ctx, n: n > 0, weight=weight)
    lab.on(Halt, scope=scope).then(scope.final())
    scope.flow(to=lab.node("Out"))
    scope.then(lab.node("Next"))
    async with lab:
        await lab.statuses(Ping(n=1), Ping(n=0))
        await lab.host.restart()
        await lab.statuses(Ping(n=2), Halt())
    emitting = ["on Ping", "Out", "Next"]
    assert lab.order == ["init S", *emitting, "on Ping", *emitting, "on Halt", "finalize S", "Next"]
    assert lab.seen["Out"] == [[1], [2]]


async def test_ac_24_an_invocation_starts_on_a_blank_marking():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.numbers().flow(int, to=scope)
    scope.input(int).flow(to=lab.node("A", scope=scope), weight=2)
    async with lab:
        await lab.statuses(Ping(), Ping())
    assert lab.order == ["on Ping"] * 2


@pytest.mark.parametrize("kind", ["iterative", "parallel"])
async def test_ac_25_each_chunk_has_its_selection_and_all_other_input(kind):
    lab, selections = Lab(), []
    scope = getattr(lab.activity, kind)("Each", int, chunk_size=2)
    source, node = lab.source(tokens=[0, "a", 1, 2, "b"]), lab.node("A", scope=scope)
    for each in int, str:
        source.flow(each, to=scope)
        scope.input(each).flow(to=node)
    nested = scope.structured("Nested")
    scope.initial().then(nested)
    lab.started("Reader", lambda ctx: selections.append(ctx.selection(int, str)), nested)
    await lab.run()
    assert lab.seen["A"] == [[0, 1, "a", "b"], [2, "a", "b"]]
    assert selections == [[0, 1], [2]]


@pytest.mark.parametrize("kind", ["iterative", "parallel"])
async def test_ac_25_hooks_run_once_and_output_leaves_once(kind):
    lab = Lab()
    scope = getattr(lab.activity, kind)("Each", int)
    lab.hooks(scope)
    lab.source(tokens=range(100)).flow(int, to=scope)
    through(lab, scope)
    await lab.run()
    assert lab.order == ["G", "init Each", *["In"] * 100, "finalize Each", "Out"]
    assert lab.seen["Out"] == [list(range(100))]


@pytest.mark.parametrize("kind", ["iterative", "parallel"])
async def test_ac_25_a_chunk_has_a_marking_of_its_own(kind):
    lab = Lab()
    scope = getattr(lab.activity, kind)("Each", int, chunk_size=2)
    lab.source().flow(int, to=scope)
    scope.input(int).flow(to=lab.node("Never", scope=scope), weight=3)
    assert await lab.run() == "Finalized"
    assert lab.order == ["G"]


async def test_ac_25_without_tokens_of_its_type_only_the_hooks_run():
    lab = Lab()
    scope = lab.activity.iterative("Each", int)
    lab.hooks(scope)
    lab.source(tokens=[]).flow(int, to=scope, weight=0)
    lab.started("Never", scope=scope)
    through(lab, scope)
    scope.then(lab.node("Next"))
    await lab.run()
    assert lab.order == ["G", "init Each", "finalize Each", "Next"]


async def test_ac_25_chunked_scopes_nest():
    lab = Lab()
    outer = lab.activity.parallel("Outer", int, chunk_size=4)
    inner = outer.iterative("Inner", int, chunk_size=3)
    total = lab.node("Sum", lambda ctx: sum(ctx.selection(int)), inner)
    lab.source().flow(int, to=outer)
    outer.input(int).flow(to=inner)
    inner.input(int).flow(to=total)
    total.flow(int, to=inner.output(int))
    inner.flow(to=outer.output(int))
    outer.flow(to=lab.node("Out"))
    await lab.run()
    assert list(map(sorted, lab.seen["Out"])) == [[3, 3, 7, 15, 17]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("limit", "hourly"), [(1, [[1], [2], [3]]), (2, [[1, 2], [3], []]), (-1, [[1, 2, 3], [], []])])
async def test_ac_23_a_chunk_lasts_while_a_scope_in_it_waits(limit, hourly, stream):
    lab = Lab()
    each = lab.activity.parallel("Each", int, max_concurrency=limit)
    nested = each.structured("Nested")
    pause = nested.after(HOUR, name="Pause", do=lambda ctx: lab.note(ctx) or ctx.pass_on())
    lab.activity.input(int).flow(to=each)
    each.input(int).flow(to=nested)
    nested.input(int).flow(to=pause)
    pause.flow(int, to=nested.output(int))
    nested.flow(to=each.output(int))
    each.flow(to=lab.activity.output(int))
    async with lab as handle:
        await handle.input([1, 2, 3], stream=stream)
        await lab.host.settle()
        assert ((await handle.status()).states, lab.host.published(int)) == (["Each", "Nested", "Pause"], [])
        for expected in hourly:
            await lab.host.restart()
            await lab.host.advance(HOUR)
            assert sorted(n for [n] in lab.seen.pop("Pause", [])) == expected
        assert ((await handle.status()).states, lab.host.published(int)) == ([], [1, 2, 3])


async def test_ac_26_a_final_node_in_one_chunk_ends_the_timers_of_those_that_wait():
    lab = Lab()
    each = lab.activity.parallel("Each", int)
    nested = each.structured("Nested")
    lab.source().flow(int, to=each)
    each.initial().then(nested)
    nested.initial().then(nested.after(lambda ctx: HOUR * (1 + ctx.selection(int)[0]), do=lab.note, name="Pause"))
    nested.then(each.final())
    each.then(lab.on(Ping))
    async with lab as handle:
        await handle.initialize()
        await lab.host.advance(20 * HOUR)
        assert ((await handle.status()).states, lab.order) == (["on Ping"], ["G", "Pause"])


async def test_ac_26_iterative_runs_one_chunk_after_another():
    lab = Lab()
    scope = lab.activity.iterative("Each", int)
    lab.source(tokens=[1, 2, 3]).flow(int, to=scope)
    first = lab.node("First", lambda ctx: asyncio.sleep(0), scope)
    scope.input(int).flow(to=first)
    first.then(lab.node("Second", lambda ctx: asyncio.sleep(0), scope))
    await lab.run()
    assert (lab.order[1:], lab.seen["First"]) == (["First", "Second"] * 3, [[1], [2], [3]])


async def test_ac_26_a_final_node_skips_the_rest_and_the_output_so_far_leaves():
    lab = Lab()
    scope = lab.activity.iterative("Each", int)
    lab.hooks(scope)
    lab.source().flow(int, to=scope)
    through(lab, scope).then(scope.final(), when=lambda ctx: ctx.selection(int) == [2])
    assert await lab.run() == "Finalized"
    assert lab.order == ["G", "init Each", *["In"] * 3, "finalize Each", "Out"]
    assert lab.seen["Out"] == [[0, 1, 2]]


async def test_ac_26_a_final_node_cancels_the_other_parallel_chunks():
    lab, gate = Lab(), Gate()

    async def body(ctx):
        await (gate.holds(3) if ctx.tokens(int) == [1] else gate.wait())
        ctx.pass_on()

    scope = lab.activity.parallel("Each", int, max_concurrency=4)
    node = lab.node("In", body, scope)
    lab.source().flow(int, to=scope)
    scope.input(int).flow(to=node)
    node.flow(int, to=scope.output(int))
    node.then(scope.final())
    scope.flow(to=lab.node("Out"))
    assert await lab.run() == "Finalized"
    assert (len(lab.seen["In"]), gate.cancelled, lab.seen["Out"]) == (4, 3, [[1]])


@pytest.mark.parametrize(("options", "most"), [({"max_concurrency": 3}, 3), ({}, 100)])
async def test_ac_26_parallel_runs_up_to_max_concurrency_at_once(options, most):
    lab, gate = Lab(), Gate()
    scope = lab.activity.parallel("Each", int, **options)
    lab.source(tokens=range(100)).flow(int, to=scope)
    through(lab, scope, gate)
    async with lab as handle:
        sending = asyncio.create_task(handle.initialize())
        await gate.holds(most)
        gate.open()
        await sending
    assert (gate.most, list(map(sorted, lab.seen["Out"]))) == (most, [list(range(100))])


def scope_of(lab, kind, **options):
    scope = getattr(lab.activity, kind)("S", *[int][: kind != "structured"], **options)
    lab.hooks(scope)
    return scope


def without(order, *names):
    return [name for name in order if name not in ("First", "Second", "Arrived", *names)]


@pytest.mark.parametrize("kind", ["structured", "iterative", "parallel"])
async def test_ac_27_an_arrival_at_a_busy_scope_waits_for_a_new_invocation(kind):
    lab, gate = Lab(), Gate()
    scope = scope_of(lab, kind)
    two_arrivals(lab, scope, gate)
    through(lab, scope, gate)
    assert await lab.run() == "Finalized"
    assert without(lab.order, "Out") == ["init S", "In", "finalize S"] * 2
    assert lab.seen["Out"] == [[1], [2]]


@pytest.mark.parametrize("kind", ["structured", "iterative", "parallel"])
async def test_ac_27_with_interleave_it_joins_the_running_one(kind):
    lab, gate = Lab(), Gate()
    scope = scope_of(lab, kind, interleave=True)
    two_arrivals(lab, scope, gate)
    through(lab, scope, gate)
    lab.started("Started", scope=scope)
    assert await lab.run() == "Finalized"
    assert without(lab.order, "Started") == ["init S", "In", "In", "finalize S", "Out"]
    assert len(lab.seen["Started"]) == (1 if kind == "structured" else 2)
    assert lab.seen["Out"] == [[1, 2]]


async def test_ac_27_each_interleaved_arrival_is_chunked_apart_with_its_own_other_tokens():
    lab, gate = Lab(), Gate()
    scope = lab.activity.iterative("S", int, chunk_size=2, interleave=True)
    two_arrivals(lab, scope, gate, (1, 2, 3, "a"), (4, 5, "b"), (int, str))
    node = lab.node("In", gate.wait, scope)
    for kind in int, str:
        scope.input(kind).flow(to=node)
    await lab.run()
    assert (lab.seen["In"], gate.most) == ([[1, 2, "a"], [3, "a"], [4, 5, "b"]], 1)


async def test_ac_27_an_interleaved_arrival_during_the_hook_waits_for_it():
    lab, gate = Lab(), Gate()
    scope = scope_of(lab, "structured", interleave=True)
    scope.on_init(gate.wait)
    two_arrivals(lab, scope, gate)
    through(lab, scope)
    await lab.run()
    assert without(lab.order) == ["init S", "In", "In", "finalize S", "Out"]


@pytest.mark.parametrize("kind", ["structured", "parallel"])
async def test_ac_27_once_closing_has_begun_an_arrival_starts_afresh(kind):
    lab, gate = Lab(), Gate()
    scope = scope_of(lab, kind, interleave=True)
    scope.on_finalize(gate.wait)
    two_arrivals(lab, scope, gate)
    through(lab, scope)
    await lab.run()
    assert without(lab.order) == ["init S", "In", "finalize S", "Out"] * 2
    assert lab.seen["Out"] == [[1], [2]]


@pytest.mark.parametrize(("interleave", "seen"), [(False, [[1], [2], [3]]), (True, [[1, 2, 3]])])
async def test_ac_27_arrivals_at_a_scope_that_waits_for_an_event_outlast_a_restart(interleave, seen):
    lab = Lab()
    scope = scope_of(lab, "structured", interleave=interleave)
    lab.numbers().flow(int, to=scope)
    scope.input(int).flow(to=lab.on(Pong, scope=scope))
    async with lab:
        await lab.statuses(Ping(n=1), Ping(n=2), Ping(n=3))
        await lab.host.restart()
        statuses = await lab.statuses(*[Pong()] * 4)
    assert (lab.seen["on Pong"], statuses.count(Status.CONSUMED)) == (seen, len(seen))
    assert lab.order.count("init S") == lab.order.count("finalize S") == len(seen)


@pytest.mark.parametrize("kind", ["structured", "parallel"])
async def test_ac_28_a_flow_that_leaves_a_scope_delivers_at_once(kind):
    lab, gate = Lab(), Gate()
    scope = scope_of(lab, kind)
    lab.source(tokens=[1]).flow(int, to=scope)
    relay = lab.relay("In", scope)
    scope.input(int).flow(to=relay)
    relay.then(lab.node("Slow", gate.wait, scope))
    relay.flow(int, to=lab.node("Outside", lambda ctx: gate.open()))
    await lab.run()
    assert lab.seen["Outside"] == [[1]]
    assert lab.order.index("Outside") < lab.order.index("finalize S")


async def test_ac_28_what_has_left_survives_the_completion():
    lab, gate = Lab(), Gate()
    scope = scope_of(lab, "structured")
    lab.activity.initial().then(scope)
    source = lab.source(scope=scope)
    source.then(scope.final())
    source.flow(int, to=lab.on(Ping))
    source.then(lab.node("Running", after(gate, lambda ctx: lab.order.append("returned"))))
    scope.then(lab.node("Next", lambda ctx: gate.open()))
    async with lab:
        await lab.statuses(Ping())
    assert (lab.seen["on Ping"], gate.cancelled, "returned" in lab.order) == ([TEN], 0, True)


async def test_ac_28_tokens_that_enter_wait_until_each_scope_is_active():
    lab = Lab()
    outer = lab.activity.structured("Outer")
    inner = outer.structured("Inner")
    lab.on(Pong).then(outer)
    outer.initial().then(opener := lab.on(Halt, scope=outer))
    opener.then(inner)
    lab.numbers().flow(int, to=lab.node("A", scope=inner))
    async with lab:
        await lab.statuses(Ping(n=1), Pong(), Ping(n=2))
        await lab.host.restart()
        assert not lab.seen["A"]
        await lab.statuses(Halt(), Ping(n=3))
        assert lab.seen["A"] == [[1, 2]]
        await lab.statuses(Pong(), Halt())
    assert lab.seen["A"] == [[1, 2], [3]]


async def test_ac_28_tokens_enter_an_active_scope_at_once_and_from_a_sibling():
    lab = Lab()
    left, right = lab.activity.structured("Left"), lab.activity.structured("Right")
    for scope in left, right:
        lab.activity.initial().then(scope)
    lab.on(Halt, scope=right)
    relay = lab.relay("A", right)
    lab.numbers(left).flow(int, to=relay)
    relay.flow(int, to=right.output(int))
    right.flow(to=lab.node("Out"))
    async with lab:
        await lab.statuses(Ping(n=1), Ping(n=2))
    assert lab.seen["Out"] == [[1], [2]]
