"""Begins a turn's `async` code at once, as the task that it will go on in. Python 3.11 has no eager tasks.

Most such handlers never wait. Their turns then end in the slice that began them, with no mailbox and no deadline.
"""

import asyncio
import types
from asyncio.tasks import _enter_task, _leave_task
from collections.abc import Coroutine, Generator
from contextvars import copy_context
from typing import Any

from stateflows_es.model.outcome import Outcome

_AT_ONCE = object()


def start_eagerly(
    loop: asyncio.AbstractEventLoop, turn: Coroutine[Any, Any, Outcome]
) -> tuple[asyncio.Task[Outcome], Outcome | None]:
    """The outcome is None if the turn waits. Either way its code has had a task and a context of its own."""
    ended: list[Outcome] = []
    context, work, outer = copy_context(), _work(turn, ended), asyncio.current_task(loop)
    task = asyncio.Task(work, loop=loop, context=context)
    assert outer is not None
    _leave_task(loop, outer)
    _enter_task(loop, task)
    try:
        context.run(work.send, None)
    finally:
        _leave_task(loop, task)
        _enter_task(loop, outer)
    return task, ended[0] if ended and not task.cancelling() else None


@types.coroutine
def leave_the_slice() -> Generator[object, None, None]:
    """Only for an eager step. The turn goes on before any task that it has started."""
    work = (task := asyncio.current_task()) and task.get_coro()
    # From Python 3.12 on, a task that the handler has started may be in an eager step of its own.
    yield _AT_ONCE if getattr(work, "cr_code", None) is _work.__code__ else None


async def _work(turn: Coroutine[Any, Any, Outcome], ended: list[Outcome]) -> Outcome:
    """A real coroutine, since libraries such as anyio inspect a task's."""
    return await _steps(turn, ended)


@types.coroutine
def _steps(turn: Coroutine[Any, Any, Outcome], ended: list[Outcome]) -> Generator[Any, None, Outcome]:
    """Its first yield ends the eager step. The task's own first step then takes over what the turn waits for."""
    try:
        awaited = turn.send(None)
    except StopIteration as done:
        ended.append(done.value)
    if ended:
        yield
        return ended[0]

    # A future that is awaited sets this for its task to clear, and another task may await it before this one runs.
    if is_future := asyncio.isfuture(awaited):
        awaited._asyncio_future_blocking = False
    error: BaseException | None = None
    try:
        yield
    except asyncio.CancelledError as cancellation:
        error = None if is_future and awaited.cancel(*cancellation.args) else cancellation
    if is_future and error is None:
        awaited._asyncio_future_blocking = True
    while True:
        if error is None and awaited is not _AT_ONCE:
            try:
                yield awaited
            except BaseException as raised:
                error = raised
        try:
            awaited = turn.send(None) if error is None else turn.throw(error)
        except StopIteration as done:
            outcome: Outcome = done.value
            return outcome
        finally:
            error = None
