"""Names a handler that blocks the event loop. It looks in from a thread of its own, so turns pay nothing for it."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from stateflows_es.behaviors.activities.run import Run
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.behaviors.shortcuts import Shortcut
from stateflows_es.behaviors.sources import Source

logger = logging.getLogger("stateflows")

_LOOKS_PER_TIMEOUT = 4
_INNERMOST_FRAMES = 3
_RUNS_A_TURN = (Pipeline.run.__code__, Shortcut.run.__code__, Pipeline.tell_handlers.__code__, Run.perform.__code__)
_RUNS_A_SOURCE = (Source.route.__code__, Source._route_later.__code__)


@contextmanager
def watch_for_blocking(timeout: float) -> Iterator[None]:
    """Call on the loop's thread."""
    stop = threading.Event()
    arguments = asyncio.get_running_loop(), threading.get_ident(), timeout, stop
    thread = threading.Thread(target=_watch, args=arguments, name="stateflows-watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _watch(loop: asyncio.AbstractEventLoop, thread: int, timeout: float, stop: threading.Event) -> None:
    answered = threading.Event()
    answered.set()
    since, patience = 0.0, timeout
    while not stop.wait(timeout / _LOOKS_PER_TIMEOUT):
        if answered.is_set():
            answered.clear()
            since, patience = time.monotonic(), timeout
            loop.call_soon_threadsafe(answered.set)
        elif (blocked := time.monotonic() - since) >= patience and _report(sys._current_frames().get(thread), blocked):
            patience = 4 * blocked


def _report(innermost: FrameType | None, seconds: float) -> bool:
    """Returns False if no handler is running."""
    users: list[tuple[FrameType, int]] = []
    for frame, line in traceback.walk_stack(innermost) if innermost else ():
        if frame.f_code in _RUNS_A_TURN and users:
            local, handler = frame.f_locals, users[-1][0].f_code
            # Streamed work is for a batch, which its turn knows nothing of.
            cause = local["firing"].cause if "firing" in local else None
            envelope = cause.turn.envelope if cause else local["envelope"]
            event = cause.source.type if cause else envelope.type
            shown = users if len(users) <= _INNERMOST_FRAMES + 1 else [*users[:_INNERMOST_FRAMES], users[-1]]
            logger.warning(
                "the handler %s (%s:%d) has blocked this worker for %.1f s, on %r for %s. Every other instance waits: "
                "move blocking work to `await ctx.run(...)` in an `async def`\n%s",
                *(handler.co_name, handler.co_filename, handler.co_firstlineno, seconds, event, envelope.key),
                "".join(traceback.StackSummary.extract(iter(shown[::-1])).format()).rstrip(),
            )
            return True
        if frame.f_code in _RUNS_A_SOURCE and users:
            record, function = frame.f_locals["record"], users[-1][0].f_code
            logger.warning(
                "the source function %s (%s:%d) has blocked this worker for %.1f s, on offset %d of %s[%d]. Every "
                "instance waits: make it an `async def`, or leave the slow work to a handler's `ctx.run`",
                *(function.co_name, function.co_filename, users[-1][1], seconds),
                *(record.offset, record.topic, record.partition),
            )
            return True
        if not frame.f_globals.get("__name__", "").startswith(("stateflows_es.behaviors.", "contextlib")):
            users.append((frame, line))
    return False
