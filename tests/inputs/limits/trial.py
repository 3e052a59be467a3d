"""A trial takes a size, and gives what the product said against it, which is nothing if it was taken."""

import re
from collections.abc import Callable
from inspect import isasyncgenfunction, isawaitable
from typing import NamedTuple

from stateflows_es import StateflowsError, Status

TAKEN = ""
TOO_LARGE = "bytes, and the limit is {n:,}"


class Trial(NamedTuple):
    function: Callable
    says: str
    """Part of the message for one past the limit, with `{n}` for the limit."""
    is_slow: bool

    async def run(self, limit):
        """What was said at the limit, and past it. A generator is given the limit, and yields both."""
        if isasyncgenfunction(self.function):
            return [said async for said in self.function(limit)]
        return [await said_by(self.function, size) for size in (limit, limit + 1)]


TRIALS = {}


def limit(row, says, *, slow=False):
    def add(function):
        assert TRIALS.setdefault(row, Trial(function, says, slow)).function is function
        return function

    return add


async def said_by(function, *arguments):
    try:
        said = function(*arguments)
        return (await said if isawaitable(said) else said) or TAKEN
    except StateflowsError as error:
        return f"{type(error).__name__}: {error}"


async def said_by_all(size, *functions):
    """One limit in several places, which must agree."""
    said = [await said_by(function, size) for function in functions]
    assert all(said) or not any(said), said
    return "\n".join(filter(None, said))


def said_in(result, good=Status.CONSUMED):
    return TAKEN if result.status is good else f"{result.status}: {'; '.join(map(str, result.errors))}"


async def lettered(host):
    await host.settle()
    return "\n".join(f"{letter.status}: {letter.error}" for letter in host.dead_letters())


def padded(attempt, most_added=1000):
    """For a record of which `attempt(length)` sets only the payload. The first refusal tells what is added to that."""

    async def trial(size):
        found = re.search(r"too large: ([\d,]+) bytes", said := await said_by(attempt, size))
        assert found, said
        added = int(found[1].replace(",", "")) - size
        assert 0 < added < most_added, said
        yield await said_by(attempt, size - added)
        yield await said_by(attempt, size - added + 1)

    trial.__name__ = attempt.__name__
    return trial
