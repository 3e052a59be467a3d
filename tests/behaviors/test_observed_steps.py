"""The steps of a state machine's turn, as observers see them."""

from contextlib import suppress
from datetime import timedelta

import pytest

from stateflows_es import App, Event, StateMachine, Status
from stateflows_es.testing import TestHost
from tests.behaviors.support import Back, Go, Sketch, Subject, boom, bump, cause, no


def watched(machine):
    """Returns an instance, and a function that sends it an event and gives the steps that were observed."""
    steps = []

    @machine.observer
    async def watch(ctx, step, proceed):
        steps.append(f"{step.kind} {step.name}")
        await proceed()

    subject = Subject(machine)

    async def send(event):
        steps.clear()
        outcome = await (subject.run_timer() if event == "timer" else subject.run(event))
        assert not outcome.errors
        return list(steps)

    return subject, send


async def test_sm_34_observers_wrap_every_step_even_with_no_user_code():
    machine = StateMachine("M")
    outer, end = machine.state("P", initial=True), machine.final("End")
    inner = outer.state("A", initial=True)
    inner.defer(Back)
    inner.on(Go, to=outer.final("Done"))
    outer.after(timedelta(days=1), to=end)
    _, send = watched(machine)
    assert await send("Initialize") == ["initializer M", "entry P", "init P", "entry A"]
    assert await send(Back()) == ["guard A defers Back", "deferral A"]
    assert await send(Go()) == ["guard A -> Done", "exit A", "effect A -> Done", "entry Done", "finalize P"]
    assert await send("timer") == [
        "guard P -> End",
        "exit Done",
        "exit P",
        "effect P -> End",
        "entry End",
        "finalizer M",
    ]


async def test_sm_34_observers_see_choices_forks_and_joins_entered_but_not_junctions_or_histories():
    chart = Sketch("A* L:junction K:choice F:fork O(B* H:history | C*) J:join Z")
    chart.A.on(Go, to=chart.L)
    chart.L.then(to=chart.K)
    chart.K.then(to=chart.Z, when=no)
    chart.K.then(to=chart.F, otherwise=True)
    for target, source in (chart.H, chart.B), (chart.C, chart.C):
        chart.F.then(to=target)
        source.default(to=chart.J)
    chart.J.then(to=chart.Z)
    _, send = watched(chart.machine)
    await send("Initialize")
    steps = await send(Go())
    assert steps[:5] == ["guard A -> L", "guard L -> K", "exit A", "effect A -> L", "effect L -> K"]
    assert [step for step in steps if step.startswith("entry")] == [f"entry {name}" for name in "KFOBCJZ"]
    assert [step for step in steps if step.startswith("exit")] == [f"exit {name}" for name in "AKFBCOJ"]


async def test_sm_34_one_step_wraps_all_the_handlers_of_its_list():
    chart = Sketch("A* B")
    chart.A.on(
        Go, to=chart.B, when=[chart.note("g1", True), chart.note("g2", 1)], do=[chart.note("e1"), chart.note("e2")]
    )

    @chart.machine.observer
    async def bracket(ctx, step, proceed):
        chart.note("(")()
        await proceed()
        chart.note(")")()

    subject = chart.subject()
    await subject.run("Initialize")
    chart.trace()
    await subject.run(Go())
    assert chart.trace() == "( g1 g2 ) ( -A ) ( e1 e2 ) ( +B )"


@pytest.mark.parametrize(("passes", "status"), [(True, Status.CONSUMED), (False, Status.NOT_CONSUMED)])
async def test_sm_34_an_observer_sees_a_guards_answer_and_cannot_change_it(passes, status):
    chart, answers = Sketch("A*"), []

    async def guard(ctx, event):
        return passes

    chart.A.on(Go, when=guard)

    @chart.machine.observer
    async def contradict(ctx, step, proceed):
        answer = await proceed()
        answers.extend([answer] if step.kind == "guard" else [])
        return not answer

    assert ((await chart.subject().run(Go())).status, answers) == (status, [passes])


@pytest.mark.parametrize("times", [0, 2])
@pytest.mark.parametrize("kind", ["guard", "exit", "effect", "entry", "init", "finalize", "finalizer"])
async def test_sm_34_an_observer_that_does_not_proceed_exactly_once_fails_the_event(kind, times):
    chart = Sketch("A* P(B* Done.) End.")
    chart.A.on(Go, to=chart.Done)
    chart.P.default(to=chart.End)

    @chart.machine.observer
    async def careless(ctx, step, proceed):
        for _ in range(times if step.kind == kind and isinstance(ctx.trigger, Go) else 1):
            await proceed()

    subject = chart.subject()
    await subject.run("Initialize")
    outcome = await subject.run(Go())
    assert (outcome.status, subject.states) == (Status.FAILED, "A")
    assert "the observer careless m" in cause(outcome)


@pytest.mark.parametrize("raiser", ["observer", "effect"])
async def test_sm_34_an_observer_that_raises_or_swallows_an_exception_fails_the_event(raiser):
    chart = Sketch("A* B")
    chart.A.on(Go, to=chart.B, do=boom if raiser == "effect" else bump)

    @chart.machine.observer
    async def meddle(ctx, step, proceed):
        with suppress(RuntimeError):
            await proceed()
        if step.kind == "effect" and raiser == "observer":
            boom()

    subject = chart.subject()
    await subject.run("Initialize")
    outcome = await subject.run(Go())
    assert (outcome.status, cause(outcome)) == (Status.FAILED, "RuntimeError: boom")
    assert (subject.states, subject.data) == ("A", {"n": 0})


async def test_sm_34_the_apps_observers_wrap_the_machines_and_the_first_registered_is_outermost():
    chart = Sketch("A*")

    def observer(name):
        async def bracket(ctx, step, proceed):
            chart.note(f"({name}")()
            await proceed()
            chart.note(f"{name})")()

        return bracket

    for name in "cd":
        chart.machine.observer(observer(name))
    app = App("test", [chart.machine])
    for name in "ab":
        app.observer(observer(name))
    async with TestHost(app) as host:
        await host.client[chart.machine["1"]].initialize()
    initializer, entry = "(a (b (c (d d) c) b) a)", "(a (b (c (d +A d) c) b) a)"
    assert chart.trace() == f"{initializer} {entry}"


async def test_sm_34_an_observer_can_read_the_first_data_once_the_initializer_has_run():
    class Begin(Event): ...

    chart, seen = Sketch("A*"), []
    chart.machine.initializer(Begin)

    @chart.machine.observer
    async def read(ctx, step, proceed):
        await proceed()
        seen.append((step.kind, ctx.data.n))

    await chart.subject().run(Begin())
    assert seen == [("initializer", 0), ("entry", 0)]


def test_sm_34_without_observers_a_step_with_no_user_code_runs_nothing():
    machine = StateMachine("M")
    machine.state("A", initial=True).on(Go, to=machine.state("B"))
    subject = Subject(machine)
    subject.send(Go())
    chart = subject.pipeline.newest._chart
    ((edge, move),) = chart.configuration(("A",)).moves.items()
    assert (subject.states, edge.guards, move.calls, chart.start.calls) == ("B", (), (), ())
