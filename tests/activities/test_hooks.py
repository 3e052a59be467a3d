"""Observers, interceptors and exception hooks (AC-39)."""

import asyncio
from collections import Counter

import pytest

from stateflows_es import Status, per_event
from stateflows_es.testing import TestHost
from tests.activities.support import TEN, Lab, Ping, Pong, fail, write
from tests.barriers.graphs import Builder, Item, Trace
from tests.hosted.support import letters


def recording(steps):
    async def observer(ctx, step, proceed):
        steps.append(f"{step.kind} {step.name}" + ("" if step.value is None else f" {step.value}"))
        await proceed()

    return observer


async def dawdle(ctx, step, proceed):
    """It takes longer over some steps than whole firings take."""
    for _ in range(20 if step.kind == "activate" else 1):
        await asyncio.sleep(0)
    await proceed()
    return False


async def test_ac_39_observers_wrap_each_step_whether_or_not_it_has_code():
    lab, steps = Lab(), []
    lab.activity.observer(recording(steps))
    scope = lab.activity.structured("S")
    lab.source(tokens=[1, 2]).flow(int, to=scope, when=lambda ctx, n: n > 1).transform(lambda ctx, n: n, into=int)
    scope.input(int, name="In").flow(to=lab.node("A", scope=scope))
    await lab.run()
    assert steps == [
        *("initializer Lab", "node Initial", "flow Initial -> G", "activate G True", "node G"),
        *("flow G -> S", "guard G -> S", "guard G -> S", "transform G -> S", "activate S True"),
        *("init S", "node In", "flow In -> A", "activate A True", "node A", "finalize S", "finalizer Lab"),
    ]


async def test_ac_39_a_step_is_inside_its_observer():
    lab = Lab()

    @lab.activity.observer
    async def around(ctx, step, proceed):
        if step.kind in ("node", "guard", "init") and "Initial" not in step.name:
            lab.order.append(f"<{step.kind}")
            await proceed()
            lab.order.append(">")
        else:
            await proceed()

    scope = lab.activity.structured("S")
    scope.on_init(lambda ctx: lab.order.append("hook"))
    lab.started("A").then(scope, when=lambda ctx: not lab.order.append("guard"))
    await lab.run()
    assert lab.order == ["<node", "A", ">", "<guard", "guard", ">", "<init", "hook", ">"]


async def test_ac_39_activate_tells_whether_the_node_is_enabled():
    lab, steps = Lab(), []
    lab.activity.observer(recording(steps))
    every, either = lab.node("All"), lab.node("Any", fires="any")
    ping, pong = lab.numbers(), lab.on(Pong)
    ping.flow(int, to=every, weight=2)
    ping.flow(int, to=either, weight=0, when=lambda ctx, n: False)
    pong.then(every)
    pong.then(either)
    async with lab:
        for event in Pong(), Ping(), Ping():
            steps.append("activate by")
            await lab.statuses(event)
    activations = [step.removeprefix("activate ") for step in steps if step.startswith("activate")]
    assert activations == ["by", "All False", "Any True", "by", "Any True", "by", "All True", "Any True"]
    assert (len(lab.seen["All"]), len(lab.seen["Any"])) == (1, 3)


@pytest.mark.parametrize("times", [0, 2])
@pytest.mark.parametrize(
    "kind", ["initializer", "activate", "node", "flow", "guard", "transform", "init", "finalize", "finalizer"]
)
async def test_ac_39_an_observer_that_does_not_proceed_exactly_once_fails_the_event(kind, times):
    lab = Lab()

    @lab.activity.observer
    async def careless(ctx, step, proceed):
        for _ in range(times if step.kind == kind else 1):
            await proceed()

    scope = lab.activity.iterative("S", int)
    lab.source().flow(int, to=scope, when=lambda ctx, n: True).transform(lambda ctx, n: n, into=int)
    async with lab as handle:
        result = await handle.initialize()
    assert result.status is Status.FAILED
    assert "the observer careless m" in str(result.errors[0])


async def test_ac_39_an_observer_cannot_suppress_an_exception():
    lab = Lab()

    @lab.activity.observer
    async def swallow(ctx, step, proceed):
        await asyncio.gather(proceed(), return_exceptions=True)

    lab.started("A", fail()).then(lab.node("Never"))
    async with lab as handle:
        assert "ValueError: broken" in str((await handle.initialize()).errors[0])
    assert lab.order == ["A"]


async def test_ac_39_a_slow_observer_does_not_let_a_final_node_take_half_of_a_delivery():
    lab = Lab()
    lab.activity.observer(dawdle)
    scope = lab.activity.structured("S")
    lab.activity.initial().then(scope)
    source = lab.source(scope=scope)
    source.then(scope.final())
    source.flow(int, to=scope.output(int))
    source.flow(int, to=lab.node("Outside"))
    scope.flow(to=lab.node("Out"))
    await lab.run()
    assert (lab.seen["Out"], lab.seen["Outside"]) == ([TEN], [TEN])


@pytest.mark.parametrize("seed", range(8))
async def test_ac_39_an_observer_changes_nothing_in_a_random_graph(seed):
    outcomes = []
    for observers in [], [dawdle]:
        built = Builder(seed, Trace())
        target = built.activity["1"]
        for observer in observers:
            built.app.observer(observer)
        async with TestHost(built.app, partitions=1) as host:
            result = await host.client[target].input([Item(value=n) for n in range(4)])
            outcomes.append((Counter(item.value for item in result.tokens(Item)), host.data(target)))
    assert outcomes[0] == outcomes[1] and outcomes[0][1].seen


@pytest.mark.parametrize(
    ("runs", "answer", "texts"),
    [
        (False, Status.CONSUMED, []),
        (True, Status.NOT_CONSUMED, ["ping"]),
        (True, Status.REJECTED, []),
    ],
)
async def test_ac_39_an_interceptor_may_skip_an_event_or_replace_its_status(runs, answer, texts):
    lab = Lab()

    @lab.activity.interceptor
    async def decide(ctx, event, proceed):
        if not isinstance(event, Ping):
            return await proceed()
        if runs:
            assert await proceed() is Status.CONSUMED
        return answer

    lab.on(Ping, write("ping")).then(lab.on(Pong))
    async with lab as handle:
        await handle.initialize()
        assert await lab.statuses(Ping(), Pong()) == [answer, Status.CONSUMED if texts else Status.NOT_CONSUMED]
    assert (lab.texts, "on Ping" in lab.order) == (texts, runs)


async def test_ac_39_the_apps_hooks_wrap_the_activitys_and_the_first_registered_is_outermost():
    lab, order = Lab(), []

    def hook(name):
        async def wrap(ctx, what, proceed):
            if isinstance(what, Ping) or getattr(what, "kind", "") == "node":
                order.append(name)
            return await proceed()

        return wrap

    lab.on(Ping)
    for n in "12":
        lab.activity.interceptor(hook(f"own interceptor {n}"))
        lab.activity.observer(hook(f"own observer {n}"))
    app = lab.app()
    for n in "12":
        app.interceptor(hook(f"app interceptor {n}"))
        app.observer(hook(f"app observer {n}"))
    async with lab.hosted(app):
        await lab.statuses(Ping())
    kinds = "interceptor", "observer"
    assert order == [f"{owner} {kind} {n}" for kind in kinds for owner in ("app", "own") for n in "12"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_ac_39_a_hook_for_each_event_is_made_once_for_all_its_branches(is_async):
    lab, made = Lab(), []

    def factory(ctx):
        made.append(steps := [])
        return recording(steps)

    async def slow_factory(ctx):
        await asyncio.sleep(0)
        return factory(ctx)

    lab.activity.observer(per_event(slow_factory if is_async else factory))
    for kind in int, str:
        lab.activity.input(kind).flow(to=lab.node(kind.__name__))
    async with lab as handle:
        for _ in range(2):
            await handle.input([1, "a"])
    assert [sum(step.startswith("node") for step in steps) for steps in made] == [4, 4]


@pytest.mark.parametrize("where", ["initializer", "finalizer", "body", "handled body", "guard", "transformation"])
async def test_ac_39_exception_hooks_hear_of_every_error_local_first_and_cannot_suppress_it(where):
    lab, heard = Lab(), []

    def at(place, result=None):
        return fail() if where.endswith(place) else lambda ctx, *_: result

    lab.activity.initializer()(at("initializer"))
    lab.activity.on_finalize(at("finalizer"))
    node = lab.started("A", at("body", [1]))
    node.flow(int, to=lab.node("B"), when=at("guard", True)).transform(at("transformation", 1), into=int)
    if where == "handled body":
        node.catch(ValueError)(lambda ctx, error: None)
    lab.activity.on_exception(lambda ctx, error: heard.append(f"own {error}") or True)
    app = lab.app()
    app.on_exception(lambda ctx, error: heard.append(f"app {error}") or True)
    async with lab.hosted(app):
        assert await lab.statuses(Ping()) == [Status.FAILED]
    assert (heard, letters(lab.host)) == (["own broken", "app broken"], [("Ping", "Failed")])
