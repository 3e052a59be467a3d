"""Handlers that are `async`, alone or among plain ones."""

import asyncio
import inspect
import sys

import pytest

from stateflows_es import Status
from tests.behaviors.support import Count, Go, Sketch, Subject, boom, bump, cause, handling, published


def later(handler):
    async def run(*arguments):
        await asyncio.sleep(0)
        return handler(*arguments)

    return run


async def test_every_kind_of_handler_is_awaited_in_its_place():
    chart = Sketch("A* Top(B* Inner.) End.")

    def slow(word):
        return later(chart.note(word, True))

    chart.machine.initializer(do=slow("initializer"))
    chart.A.on(Go, to=chart.Top, when=slow("guard"), do=[slow("effect"), chart.note("plain")])
    chart.A.on_exit(slow("exit"))
    chart.Top.on_entry(slow("entry"))
    chart.Top.on_init(slow("init"))
    chart.B.default(to=chart.Inner, when=slow("if"), do=slow("then"))
    chart.Top.on_finalize(slow("hook"))
    chart.Top.default(to=chart.End)
    chart.machine.on_finalize(slow("last"))
    assert (await chart.subject().run(Go())).status is Status.CONSUMED
    assert chart.trace() == (
        "initializer +A guard -A exit effect plain +Top entry init:Top init +B "
        "if -B then done:Top hook -Top finalizer last"
    )


@pytest.mark.parametrize("wrap", [lambda guard: guard, lambda guard: lambda ctx, event: guard(ctx, event)])
async def test_sm_2_an_async_guard_can_refuse_even_from_behind_a_lambda(wrap):
    chart = Sketch("A* B")
    chart.A.on(Go, to=chart.B, when=[wrap(later(chart.note("first", False))), chart.note("second", True)])
    assert ((await chart.started().run(Go())).status, chart.trace()) == (Status.NOT_CONSUMED, "first")


@pytest.mark.parametrize(("answer", "status"), [(Count(n=3), Status.INITIALIZED), (None, Status.NOT_INITIALIZED)])
async def test_b_12_an_async_initializer_gives_the_data_or_declines(answer, status):
    chart = Sketch("A*")
    chart.machine.initializer(Go, do=later(lambda event: answer))
    subject = chart.subject()
    assert ((await subject.run(Go())).status, subject.data) == (status, answer and {"n": 3})


@pytest.mark.parametrize(("failure", "message"), [(boom, "RuntimeError: boom"), (lambda *_: sys.exit(), "SystemExit")])
async def test_b_19_a_failure_after_an_await_is_rolled_back(failure, message):
    subject = handling(Go, [bump, lambda ctx, event: ctx.publish(event), later(failure)])
    outcome = await asyncio.create_task(subject.run(Go()))
    assert (outcome.status, cause(outcome), published(outcome), subject.data) == (Status.FAILED, message, [], {"n": 0})


async def test_sm_4_interleaved_turns_of_two_instances_share_nothing():
    chart = Sketch("A* B C")
    chart.A.on(Go, to=chart.B, when=later(lambda ctx, event: ctx.instance == "1"), do=[later(bump), later(bump)])
    chart.A.on(Go, to=chart.C, otherwise=True, do=later(bump))
    one, two = Subject(chart.machine), Subject(chart.machine, instance="2")
    two.pipeline = one.pipeline
    await asyncio.gather(one.run(Go()), two.run(Go()))
    assert (one.states, one.data, two.states, two.data) == ("B", {"n": 2}, "C", {"n": 1})


async def test_a_turn_steps_inline_up_to_its_first_async_handler_which_then_runs_in_the_task():
    tasks = []

    def note_task(ctx, event):
        tasks.append(asyncio.current_task())

    async def note_task_async(ctx, event):
        note_task(ctx, event)

    turn = handling(Go, [note_task, note_task_async]).run(Go())
    assert turn.send(None) is None
    task = asyncio.create_task(turn)
    assert (await task).status is Status.CONSUMED
    assert tasks == [asyncio.current_task(), task]


def test_a_turn_that_is_dropped_closes_the_handler_it_was_about_to_enter():
    handler = later(bump)(None)
    turn = handling(Go, lambda ctx, event: handler).run(Go())
    turn.send(None)
    turn.close()
    assert inspect.getcoroutinestate(handler) == inspect.CORO_CLOSED
