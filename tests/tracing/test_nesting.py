"""A turn begins in its partition's task and may go on in its own, beside others."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar

import pytest
from opentelemetry import trace

from stateflows_es import Action, Activity, App, StateMachine, Status
from stateflows_es.testing import TestHost
from tests.support.waiting import until
from tests.tracing.shop import Mail, Pay
from tests.tracing.support import OTHER_PARENT, TRACE, TRACED, failed, own_span, traces_on


def mark(name):
    with own_span(name):
        pass


async def test_the_users_spans_are_children_and_stay_with_their_instance(spans, caplog):
    machine, all_began = StateMachine("M"), asyncio.Barrier(3)
    first, second = machine.state("A", initial=True), machine.state("B")
    first.on_exit(lambda ctx: mark(f"plain {ctx.instance}"))
    second.on_entry(lambda ctx: mark(f"later {ctx.instance}"))

    @first.on(Pay, to=second)
    async def pay(ctx, event):
        with own_span(f"async {ctx.instance}"):
            await all_began.wait()
            await ctx.run(mark, f"thread {ctx.instance}")
        mark(f"after {ctx.instance}")

    async with TestHost(App("nest", [machine]), partitions=1) as host:
        await asyncio.gather(*(host.client[machine[name]].send(Pay()) for name in "xyz"))
        assert not trace.get_current_span().get_span_context().is_valid
    assert spans.tree() == [
        line
        for name in "xyz"
        for line in (
            f"StateMachine 'M:{name}' processing 'traced.Pay'",
            "  Initialization",
            "  State 'A' entry",
            "  State 'A' exit",
            f"    plain {name}",
            "  Transition 'A -> B' effect",
            f"    async {name}",
            f"      thread {name}",
            f"    after {name}",
            "  State 'B' entry",
            f"    later {name}",
        )
    ]
    assert caplog.records == []


async def test_interceptors_and_observers_nest_and_see_the_same_context_variables(spans, caplog):
    machine, variable, seen = StateMachine("M"), ContextVar("variable"), []
    state = machine.state("A", initial=True)
    state.on(Pay, when=lambda ctx, pay: variable.set(7), do=lambda ctx, pay: seen.append(variable.get()))

    @machine.interceptor
    async def intercept(ctx, event, proceed):
        with own_span("interceptor"):
            return await asyncio.create_task(proceed())

    @machine.observer
    async def observe(ctx, step, proceed):
        with own_span(step.kind):
            await proceed()

    async with TestHost(App("nest", [machine])) as host:
        await host.client[machine["1"]].send(Pay())
    assert spans.above(spans.all[-1]) == ["Transition 'A' effect", "interceptor", spans.all[0].name]
    assert (seen, caplog.records) == ([7], [])


async def test_branches_that_run_side_by_side_are_siblings(spans):
    fork, both_began = Activity("Fork"), asyncio.Barrier(2)
    start = fork.initial()

    async def work(ctx):
        with own_span(f"in {ctx.node}"):
            await both_began.wait()
            mark(f"inside {ctx.node}")

    for name in "left", "right":
        start.then(fork.action(work, name=name))
    async with TestHost(App("nest", [fork])) as host:
        await host.client[fork["1"]].initialize()
    for name in "left", "right":
        assert spans.above(spans.one(f"inside {name}")) == [f"in {name}", f"Node '{name}'", spans.all[0].name]


@pytest.mark.parametrize("manner", ["obeys", "returns", "goes on"])
async def test_a_turn_that_misses_its_deadline_ends_its_spans_as_failed(spans, manner):
    machine, released = StateMachine("M"), asyncio.Event()

    @machine.state("A", initial=True).on(Pay)
    async def hang(ctx, event):
        with suppress(*[asyncio.CancelledError] * (manner != "obeys")):
            await released.wait()
        if manner == "goes on":
            await released.wait()

    async with TestHost(App("nest", [machine]), turn_timeout=0.05) as host:
        assert (await host.client[machine["1"]].send(Pay())).status is Status.FAILED
        await until(lambda: not spans.open, 10)
        ended = spans.names
        released.set()
        await host.settle()
    event = spans.all[0]
    assert (event.attributes["EventStatus"], failed(event), spans.names) == ("Failed", True, ended)
    assert "deadline" in event.status.description and "Transition 'A' effect" in ended


async def test_a_timeout_of_the_handlers_own_is_no_failure(spans):
    action = Action("A")

    @action.run
    async def try_briefly(ctx, event):
        with suppress(TimeoutError):
            await ctx.run(asyncio.sleep, 60, timeout=0.01)

    async with TestHost(App("nest", [action])) as host:
        await host.client[action["1"]].send(Mail())
    assert (spans.all[0].attributes["EventStatus"], failed(spans.all[0])) == ("Consumed", False)


async def test_a_turn_that_its_worker_drops_ends_its_spans(spans):
    action, began = Action("A"), asyncio.Event()

    @action.run
    async def hang(ctx, event):
        began.set()
        await asyncio.Event().wait()

    async with TestHost(App("nest", [action])) as host:
        await host.client[action["1"]].post(Mail())
        await began.wait()
        assert len(spans.open) == 1
    await until(lambda: not spans.open, 10)
    assert "dropped" in spans.all[0].status.description


async def test_streamed_work_has_no_spans_and_keeps_each_batchs_context_beside_a_regular_event(spans):
    stream, released = Activity("Stream"), asyncio.Event()

    @stream.action
    async def work(ctx, number: int) -> int:
        await released.wait()
        mark(f"token {number}")
        return number

    stream.input(int).flow(to=work)
    work.flow(to=stream.output(int))
    stream.accept(Pay, do=lambda ctx, pay: mark("regular") or released.set())
    async with TestHost(App("nest", [stream])) as host:
        handle = host.client[stream["1"]]
        await handle.initialize()
        spans.clear()
        for number, headers in enumerate([TRACED, {}, {"traceparent": OTHER_PARENT}]):
            assert (await handle.input([number], stream=True, headers=headers)).status is Status.ACCEPTED
        await handle.send(Pay())
        await host.settle()
        outputs = [each[1:] for each in traces_on(host) if each[0] == "int"]
    assert outputs == [tuple(TRACED.values()), (), (OTHER_PARENT,)]
    parents = [spans.one(f"token {number}").parent for number in range(3)]
    assert [parent and parent.trace_id for parent in parents] == [TRACE, None, 7]
    assert spans.above(spans.one("regular"))[1:] == ["Activity 'Stream:1' processing 'traced.Pay'"]
    assert len(spans.named("TokensInput'")) == 3 and not spans.named("Node 'work'")
