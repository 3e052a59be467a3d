import asyncio
import inspect
import time


async def until(condition, seconds=60, pause=0.02):
    """The first true value of `condition`, which may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"this never held: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(pause)


def wait_until(condition, seconds=60, pause=0.01):
    """`until`, for code that is not async."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"this never held: {inspect.getsource(condition).strip()}"
        time.sleep(pause)
