"""The kinds of node, but for those that wait (AC-9 to AC-19)."""

import asyncio
from datetime import timedelta

import pytest

from stateflows_es import Context, Status, Target
from tests.activities.support import TEN, Gate, Halt, Lab, Ping, Pong, Told, Values, after, tell, until, write
from tests.hosted.support import START, Desk, Note, texts


async def test_ac_9_initial_emits_control_each_time_that_its_scope_starts():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.started("Root")
    lab.started("Inner", scope=scope)
    lab.on(Ping).then(scope)
    async with lab:
        await lab.statuses(Ping(), Ping())
    assert lab.order == ["Root", "on Ping", "Inner", "on Ping", "Inner"]


async def test_ac_10_final_fires_on_any_flow_and_completes_its_scope():
    lab = Lab()
    for event in Ping, Pong:
        lab.on(event).then(lab.activity.final())
    async with lab as handle:
        assert await lab.statuses(Pong(), Ping()) == [Status.CONSUMED, Status.NOT_CONSUMED]
        assert (await handle.status()).status == "Finalized"


async def test_ac_10_final_cancels_the_other_work_and_waits_for_its_bodies():
    lab, slow, fast, flags = Lab(), Gate(stubborn=True), Gate(), []
    late = after(slow, lambda ctx: flags.append(ctx.cancelled), write("late"), tell("late"), lambda ctx: [1])
    lab.started("Slow", late).flow(int, to=lab.activity.output(int))
    lab.started("Fast", after(fast, write("fast"))).then(lab.activity.final())
    lab.activity.on_finalize(write("finalizer"))
    async with lab as handle:
        sending = asyncio.create_task(handle.initialize())
        await slow.holds()
        fast.open()
        await until(lambda: slow.cancelled)
        assert not sending.done()
        slow.open()
        assert (await sending).status is Status.INITIALIZED
    assert (flags, lab.texts, lab.told, lab.host.published(int)) == ([True], ["fast", "finalizer"], [], [])


async def test_ac_10_an_inner_final_leaves_the_outer_work_alone():
    lab, inner, outer = Lab(), Gate(), Gate()
    scope = lab.activity.structured("S")
    lab.activity.initial().then(scope)
    lab.started("Inner", inner.wait, scope).then(lab.node("Never", scope=scope))
    lab.started("Ender", lambda ctx: inner.holds(), scope).then(scope.final())
    lab.started("Outer", after(outer, write("outer")))
    scope.then(lab.node("Next", lambda ctx: outer.open()))
    assert await lab.run() == "Finalized"
    assert (inner.cancelled, outer.cancelled, lab.texts, lab.seen["Never"]) == (1, 0, ["outer"], [])


async def test_ac_10_what_reached_an_output_pin_with_the_final_node_counts():
    lab = Lab()
    source = lab.source()
    source.then(lab.activity.final())
    source.flow(int, to=lab.activity.output(int))
    await lab.run()
    assert lab.host.published(int) == TEN


async def test_ac_11_an_input_pin_emits_its_type_and_is_silent_without_any():
    lab = Lab()
    lab.activity.input(int).flow(to=lab.node("Ints"), weight=0)
    lab.activity.input(str).flow(to=lab.node("Texts"), weight=0)
    async with lab as handle:
        await handle.input([1, "a", 2])
        await handle.input([3])
    assert (lab.seen["Ints"], lab.seen["Texts"]) == ([[1, 2], [3]], [["a"]])


async def test_ac_12_a_nested_output_pin_collects_from_any_flow_and_publishes_nothing():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.activity.initial().then(scope)
    for name, tokens in ("P", [1]), ("Q", []), ("R", [2]):
        lab.source(name, tokens, scope).flow(int, to=scope.output(int))
    scope.flow(to=lab.node("A"))
    await lab.run()
    assert (lab.seen["A"], lab.host.published(int)) == ([[1, 2]], [])


async def test_ac_13_a_body_gets_its_tokens_by_annotation_and_the_values():
    lab = Lab()

    @lab.activity.action
    async def body(ctx: Context[Values], numbers: list[int], text: str, scale: float = 0.5) -> str:
        ctx.data.texts.append(f"{ctx.node} {ctx.cancelled} {ctx.streamed}")
        return f"{text} {sum(numbers) * scale}"

    for kind in int, str:
        lab.activity.input(kind).flow(to=body)
    body.flow(to=lab.activity.output(str))
    async with lab as handle:
        assert (await handle.input([1, "sum", 2])).tokens(str) == ["sum 1.5"]
        result = await handle.input([1, "a", "b"])
    assert lab.texts == ["body False False"]
    assert result.status is Status.FAILED
    assert "takes one str as text, and has 2" in str(result.errors[0])


async def test_ac_14_a_decision_sends_each_token_down_the_first_flow_that_takes_it():
    lab = Lab()
    decision = lab.activity.decision("D", int)
    lab.source().flow(int, to=decision)
    decision.flow(to=lab.node("A"), when=lambda ctx, n: n < 3)
    decision.flow(to=lab.node("B"), when=lambda ctx, n: n < 5)
    await lab.run()
    assert (lab.seen["A"], lab.seen["B"]) == ([[0, 1, 2]], [[3, 4]])


@pytest.mark.parametrize(("n", "taken"), [(1, "A"), (2, "B"), (3, "Rest")])
async def test_ac_14_a_control_decision_takes_one_flow(n, taken):
    lab = Lab()
    decision = lab.activity.decision("D")
    lab.on(Ping).then(decision)
    decision.then(lab.node("Rest"), otherwise=True)
    decision.then(lab.node("A"), when=lambda ctx: ctx.trigger.n <= 1)
    decision.then(lab.node("B"), when=lambda ctx: ctx.trigger.n <= 2)
    async with lab:
        await lab.statuses(Ping(n=n))
    assert lab.order == ["on Ping", taken]


async def test_ac_15_a_merge_passes_on_each_arrival_round_a_loop():
    lab = Lab()
    merge, decision = lab.activity.merge("M"), lab.activity.decision("D", int)
    step = lab.node("Step", lambda ctx: [n + 1 for n in ctx.tokens(int)])
    lab.source(tokens=[0]).flow(int, to=merge)
    merge.flow(int, to=step)
    step.flow(int, to=decision)
    decision.flow(to=merge, when=lambda ctx, n: n < 3)
    decision.flow(to=lab.node("A"), otherwise=True)
    assert await lab.run() == "Finalized"
    assert (lab.seen["Step"], lab.seen["A"]) == ([[0], [1], [2]], [[3]])


async def test_ac_16_a_fork_copies_and_a_join_waits_for_all():
    lab = Lab()
    fork, join = lab.activity.fork("Fork"), lab.activity.join("Join")
    lab.source().flow(int, to=fork)
    fork.flow(to=lab.node("A"))
    fork.flow(to=join)
    lab.on(Ping).then(join)
    join.flow(to=lab.node("B"))
    async with lab as handle:
        await handle.initialize()
        assert (lab.seen["A"], lab.seen["B"]) == ([TEN], [])
        await lab.statuses(Ping(), Ping())
    assert lab.seen["B"] == [TEN]


async def test_ac_17_a_store_accumulates_from_any_flow():
    lab = Lab()
    store = lab.activity.store("Store")
    lab.numbers().flow(int, to=store)
    lab.on(Pong, lambda ctx, pong: pong.n).flow(int, to=store)
    store.flow(to=lab.node("A"))
    store.flow(to=lab.node("B"), weight=3)
    async with lab:
        await lab.statuses(Ping(n=1), Pong(n=2), Ping(n=1), Ping(n=3))
    assert lab.seen["A"] == [[1], [1, 2], [1, 2, 1], [1, 2, 1, 3]]
    assert lab.seen["B"] == lab.seen["A"][2:]


@pytest.mark.parametrize("by_final", [False, True])
async def test_ac_17_a_flow_from_a_store_into_a_scope_outlasts_each_invocation(by_final):
    lab, keys = Lab(), []
    store, outer = lab.activity.store("Store"), lab.activity.structured("Outer")
    inner = outer.structured("Inner")
    outer.initial().then(inner)
    reader = lab.node("A", lambda ctx: keys.append(ctx.idempotency_key), inner)
    if by_final:
        reader.then(outer.final())
    lab.numbers().flow(int, to=store)
    store.flow(to=reader)
    lab.on(Pong).then(outer)
    async with lab:
        await lab.statuses(Ping(n=1), Pong(), Pong(), Ping(n=2), Pong())
    assert lab.seen["A"] == [[1], [1], [1, 2]]
    assert len(set(keys)) == 3


async def test_ac_18_a_send_node_builds_the_event_and_the_target_and_emits_control():
    lab, desk = Lab(), Desk()
    lab.others.append(desk.machine)

    @lab.activity.send(to=lambda ctx: desk.machine[str(ctx.tokens(int)[0])])
    async def send(ctx, numbers: list[int]):
        return Note(text=f"{numbers}")

    lab.source(tokens=[2, 3]).flow(int, to=send)
    send.then(lab.node("Next"))
    async with lab as handle:
        await handle.initialize()
        await lab.host.settle()
    assert (texts(lab.host, desk.two), lab.order) == (["[2, 3]"], ["G", "Next"])


@pytest.mark.parametrize("target", [None, Target("host/StateMachine/Nobody/1")])
async def test_ac_18_an_unknown_target_is_skipped(target):
    lab = Lab()
    send = lab.activity.send(to=lambda ctx: target, name="Send")(lambda ctx: Halt())
    lab.activity.initial().then(send)
    send.then(lab.node("Next"))
    async with lab as handle:
        await handle.initialize()
        await lab.host.settle()
    assert (lab.order, lab.host.dead_letters()) == (["Next"], [])


def publishing(**options):
    lab = Lab()
    node = lab.activity.publish(name="Publish", **options)(lambda ctx: [Told(text="a"), Told(text="b")])
    lab.activity.initial().then(node)
    return lab, node


async def test_ac_19_a_publish_node_publishes_and_emits_control_and_by_default_nothing_is_kept():
    lab, node = publishing()
    node.then(lab.node("Next"))
    async with lab as handle:
        await handle.initialize()
        assert await handle.notifications(Told, since=START) == []
    assert (lab.told, lab.order) == (["a", "b"], ["Next"])


async def test_ac_19_retain_keeps_the_last():
    lab, _ = publishing(retain=True)
    async with lab as handle:
        await handle.initialize()
        assert await handle.notifications(Told) == [Told(text="b")]


async def test_ac_19_ttl_keeps_the_history_for_that_long():
    lab, _ = publishing(ttl=timedelta(minutes=1))
    async with lab as handle:
        await handle.initialize()
        assert await handle.notifications(Told, since=START) == [Told(text="a"), Told(text="b")]
        await lab.host.advance(timedelta(minutes=2))
        assert await handle.notifications(Told, since=START) == []


async def test_ac_19_immediate_goes_out_while_the_event_runs():
    (lab, node), gate = publishing(immediate=True), Gate()
    node.then(lab.node("Next", gate.wait))
    async with lab as handle:
        sending = asyncio.create_task(handle.initialize())
        await until(lambda: len(lab.told) == 2)
        gate.open()
        await sending
    assert lab.told == ["a", "b"]
