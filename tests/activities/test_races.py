"""An event that runs again keeps its ids and makes its calls once, however its branches race."""

import asyncio

import pytest

from stateflows_es import Retry, Status
from tests.activities.support import Lab, Ping
from tests.hosted.support import Desk, Note, texts


class Race:
    """Its lookups finish in one order on the first attempt, and in the other on the second."""

    def __init__(self):
        self.lab, self.desk = Lab(retry=Retry(attempts=2)), Desk()
        self.lab.others.append(self.desk.machine)
        self.attempts, self.arrivals = [], []
        self.start = self.lab.on(Ping, self.begin)

    def begin(self, ctx, ping):
        self.attempts.append({})
        self.arrivals.append([])
        return [1, 2]

    async def look_up(self, n):
        for _ in range(20 * (n == len(self.attempts))):
            await asyncio.sleep(0)
        self.arrivals[-1].append(n)
        return n

    async def pay(self, ctx):
        tokens = str(sorted(ctx.tokens(int)))
        self.attempts[-1][tokens] = ctx.idempotency_key
        await ctx.call(self.desk.one, Note(text=tokens))

    def in_chunks(self):
        each = self.lab.activity.parallel("Each", int)
        self.start.flow(int, to=each)
        node = self.lab.node("Look up", lambda ctx: self.look_up(*ctx.tokens(int)), each)
        each.input(int).flow(to=node)
        return each, node


def by_weight(race):
    race.in_chunks()[1].flow(int, to=(pay := race.lab.node("Pay", race.pay)), weight=2)
    return pay, ["[1, 2]"]


def behind_the_scope(race):
    each, node = race.in_chunks()
    node.flow(int, to=(pay := race.lab.node("Pay", race.pay)))
    each.then(pay)
    return pay, ["[1, 2]"]


def with_control_that_piles_up(race):
    each, node = race.in_chunks()
    node.then(pay := race.lab.node("Pay", race.pay))
    each.then(pay)
    return pay, ["[]"]


def into_a_scope_by_weight(race):
    scope = race.lab.activity.structured("Scope")
    race.in_chunks()[1].flow(int, to=scope, weight=2)
    scope.input(int).flow(to=race.lab.node("Pay", race.pay, scope))
    return scope, ["[1, 2]"]


def in_chunks_of_what_a_scope_has_collected(race):
    find, loop = race.lab.activity.structured("Find"), race.lab.activity.iterative("Loop", int)
    race.start.then(find)
    for n in 1, 2:
        race.lab.started(f"Find {n}", lambda ctx, n=n: race.look_up(n), find).flow(int, to=find.output(int))
    find.flow(to=loop)
    loop.input(int).flow(to=race.lab.node("Pay", race.pay, loop))
    return loop, ["[1]", "[2]"]


@pytest.mark.parametrize("again", ["retry", "crash"])
@pytest.mark.parametrize(
    "shape",
    [
        by_weight,
        behind_the_scope,
        with_control_that_piles_up,
        into_a_scope_by_weight,
        in_chunks_of_what_a_scope_has_collected,
    ],
)
async def test_a_firing_on_the_same_tokens_has_the_same_key_in_whatever_order_they_came(shape, again):
    race = Race()
    last, calls = shape(race)

    def break_off(ctx):
        if len(race.attempts) == 1 and again == "retry":
            raise ConnectionError("the line is down")
        if len(race.attempts) == 1:
            race.lab.host.crash_before_commit()

    last.then(race.lab.node("Last", break_off))
    async with race.lab as handle:
        assert (await handle.send(Ping())).status is Status.CONSUMED
        await race.lab.host.settle()
    assert race.arrivals == [[2, 1], [1, 2]]
    assert race.attempts[0] == race.attempts[1]
    assert len(set(race.attempts[0].values())) == len(calls)
    assert sorted(texts(race.lab.host, race.desk.one)) == calls
