"""An `async` handler begins inside its slice, and must not be able to tell."""

import asyncio
from asyncio.tasks import _enter_task, _leave_task
from contextvars import ContextVar

import anyio
import pytest

from stateflows_es import App, Event, StateMachine, Status
from stateflows_es.runtime.eager import leave_the_slice, start_eagerly
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.testing import TestHost

COLOUR = ContextVar("colour", default="none")


class Run(Event, name="eager.Run"):
    n: int = 0


def host_of(handler):
    machine = StateMachine("Eager")
    machine.state("On", initial=True).on(Run, do=handler)
    return TestHost(App("eager", [machine]), partitions=1), machine


@pytest.fixture(params=["post", "send"])
def run(request):
    """A post takes the short way, and a send the long one."""

    async def run(handler, count=1):
        host, machine = host_of(handler)
        async with host:
            await asyncio.gather(
                *(getattr(host.client[machine[str(n)]], request.param)(Run(n=n)) for n in range(count))
            )
            await host.settle()
            return [(letter.status, letter.error) for letter in host.dead_letters()]

    return run


async def test_one_that_never_waits_needs_no_mailbox(run, monkeypatch):
    ran = []

    async def note(n):
        ran.append(n)

    async def handler(ctx, event):
        await note(event.n)

    monkeypatch.setattr(Mailboxes, "add", None)
    assert await run(handler, 3) == []
    assert ran == [0, 1, 2]


async def test_each_has_a_task_and_a_context_of_its_own_before_and_after_it_waits(run):
    tasks, seen = [], {}

    async def handler(ctx, event):
        tasks.append(task := asyncio.current_task())
        before, token = COLOUR.get(), COLOUR.set(f"colour {event.n}")
        if event.n % 2:
            await asyncio.sleep(0.001)
        seen[event.n] = before, COLOUR.get(), asyncio.current_task() is task
        if event.n % 2:
            COLOUR.reset(token)

    assert await run(handler, 4) == []
    assert seen == {n: ("none", f"colour {n}", True) for n in range(4)}
    assert len(set(tasks)) == 4
    assert all(task.done() and task.exception() is None for task in tasks)


@pytest.mark.parametrize("seconds", [0, 0.001])
async def test_a_timeout_that_begins_before_the_first_wait_ends_only_that_wait(run, seconds):
    ended = []

    async def handler(ctx, event):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.Event().wait()
        ended.append("asyncio")

    async def with_anyio(ctx, event):
        with anyio.move_on_after(seconds) as scope:
            await anyio.sleep_forever()
        ended.append(scope.cancelled_caught)

    assert await run(handler) == await run(with_anyio) == []
    assert ended == ["asyncio", True]


async def test_several_can_wait_for_one_future(run):
    answer, got = asyncio.get_running_loop().create_future(), []

    async def handler(ctx, event):
        if event.n == 2:
            asyncio.get_running_loop().call_later(0.001, answer.set_result, "yes")
        got.append(await answer)

    assert await run(handler, 3) == []
    assert got == ["yes"] * 3


async def test_a_task_that_it_starts_runs_while_it_sleeps(run):
    order = []

    async def child():
        order.append("child")

    async def handler(ctx, event):
        task = asyncio.create_task(child())
        await asyncio.sleep(0)
        order.append("handler")
        await task

    assert await run(handler) == []
    assert order == ["child", "handler"]


async def test_its_first_call_goes_before_that_of_a_task_that_it_has_started():
    order = []

    async def handler(ctx, event):
        if event.n:
            order.append(event.n)
            return
        second = asyncio.create_task(ctx.call(machine["callee"], Run(n=2)))
        await ctx.call(machine["callee"], Run(n=1))
        await second

    host, machine = host_of(handler)
    async with host:
        assert (await host.client[machine["caller"]].send(Run())).status is Status.CONSUMED
    assert order == [1, 2]


async def test_one_that_cancels_its_own_task_fails_alone(run):
    ran = []

    async def handler(ctx, event):
        ran.append(event.n)
        if not event.n:
            asyncio.current_task().cancel()

    [(status, error)] = await run(handler, 2)
    assert (status, ran) == (Status.FAILED, [0, 1])
    assert "the handler cancelled its own task" in error


@pytest.mark.parametrize("waits_for", ["a future", "the loop"])
async def test_a_cancellation_before_the_tasks_first_step_reaches_what_it_waits_for(waits_for):
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    async def turn():
        try:
            await (future if waits_for == "a future" else asyncio.sleep(0))
        except asyncio.CancelledError:
            await asyncio.sleep(0)
            return "tidied up"

    task, outcome = start_eagerly(loop, turn())
    assert outcome is None
    task.cancel()
    assert await task == "tidied up"
    assert future.cancelled() == (waits_for == "a future")


async def test_a_task_that_is_started_eagerly_within_the_step_gives_way_like_any_other():
    loop, yielded = asyncio.get_running_loop(), []

    async def turn():
        # What Python 3.12 does for `eager_start`.
        own, child = asyncio.current_task(), loop.create_task(asyncio.sleep(0))
        _leave_task(loop, own), _enter_task(loop, child)
        yielded.append(next(leave_the_slice()))
        _leave_task(loop, child), _enter_task(loop, own)
        await child

    await start_eagerly(loop, turn())[0]
    assert yielded == [None]
