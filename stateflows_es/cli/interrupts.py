"""Makes Ctrl-C and SIGTERM end a command cleanly, so that its temporary files and brokers are removed."""

import asyncio
import signal
from types import FrameType

import typer

_BLOCKED_SECONDS = 2


def interrupt(number: int, frame: FrameType | None) -> None:
    """Does what Ctrl-C would. A loop is left to end the command, as an interrupt raised in a callback can be lost."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise KeyboardInterrupt from None
    # A loop that does not come round is blocked, as by a full pipe, and only an exception gets it out.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(_BLOCKED_SECONDS)
    loop.call_soon_threadsafe(signal.alarm, 0)
    if callable(handler := signal.getsignal(signal.SIGINT)):
        handler(number, frame)
    else:  # A script's background job ignores Ctrl-C, so asyncio has set no handler.
        loop.call_soon_threadsafe(signal.default_int_handler, number, None)


def require_consent(question: str) -> None:
    # A loop cannot cancel the command while it waits for the answer.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        typer.confirm(question, abort=True, err=True)
    finally:
        signal.signal(signal.SIGINT, handler)
