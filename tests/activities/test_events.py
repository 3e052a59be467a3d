"""Nodes that wait for an event or a time (AC-20 to AC-22)."""

import asyncio

from stateflows_es import Status
from tests.activities.support import Count, Halt, Lab, Ping, Pong, fail
from tests.hosted.support import HOUR, MINUTE, MS, START

CONSUMED, NOT_CONSUMED = Status.CONSUMED, Status.NOT_CONSUMED


class LoudPing(Ping): ...


def timed(lab, name, kind="after", when=HOUR, scope=None):
    """A time node whose firings are in `lab.seen`, as the time since the start and the tokens."""

    def body(ctx):
        lab.seen[name].append((ctx.now - START, *ctx.tokens(int)))

    return getattr(scope or lab.activity, kind)(when, name=name, do=body)


async def test_ac_20_a_node_is_armed_once_all_its_flows_are_ready_and_fires_once_with_their_tokens():
    lab = Lab()
    node = lab.on(Halt)
    lab.numbers().flow(int, to=node)
    lab.on(Pong).then(node)
    async with lab:
        assert await lab.statuses(Ping(n=1), Halt()) == [CONSUMED, NOT_CONSUMED]
        await lab.statuses(Pong(), Ping(n=2))
        assert await lab.statuses(Halt(), Halt()) == [CONSUMED, NOT_CONSUMED]
        await lab.statuses(Pong(), Ping(n=3), Halt())
    assert lab.seen["on Halt"] == [[1, 2], [3]]


async def test_ac_20_without_incoming_flows_it_is_armed_from_the_start_of_its_scope_and_stays_so():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.on(Pong).then(scope)
    lab.on(Ping, scope=scope)
    async with lab:
        assert await lab.statuses(Ping(), Pong(), Ping(), Ping()) == [NOT_CONSUMED, *[CONSUMED] * 3]


async def test_ac_20_a_union_without_a_body_emits_the_event():
    lab = Lab()
    lab.activity.accept(Ping | Pong).flow(to=lab.node("A", kinds=[Ping, Pong]))
    async with lab:
        statuses = await lab.statuses(Ping(n=1), Pong(n=2), LoudPing(n=3), Halt())
    assert statuses == [*[CONSUMED] * 3, NOT_CONSUMED]
    assert lab.seen["A"] == [[Ping(n=1)], [Pong(n=2)], [LoudPing(n=3)]]


async def test_ac_20_a_request_is_answered_by_its_node_or_one_behind_it():
    async def respond(ctx):
        await asyncio.sleep(0)
        ctx.respond(ctx.trigger, 42)

    lab = Lab()
    lab.on(Count).then(lab.node("A", respond))
    async with lab as handle:
        assert await handle.request(Count()) == 42


async def test_ac_21_the_deepest_node_gets_the_event_alone():
    lab = Lab()
    lab.on(Ping, name="Outer")
    scope = lab.activity.structured("S")
    lab.activity.initial().then(scope)
    scope.initial().then(lab.on(Ping, scope=scope, name="Inner"))
    async with lab:
        await lab.statuses(Ping(), Ping())
    assert lab.order == ["Inner", "Outer"]


async def test_ac_21_at_one_depth_the_earliest_armed_gets_it_even_after_a_restart():
    lab = Lab()
    lab.on(Pong).then(lab.on(Ping, name="Declared first"))
    lab.on(Halt).then(lab.on(Ping, name="Armed first"))
    async with lab:
        await lab.statuses(Halt())
        await lab.host.restart()
        await lab.statuses(Pong())
        assert await lab.statuses(Ping(), Ping(), Ping()) == [CONSUMED, CONSUMED, NOT_CONSUMED]
    assert lab.order[2:] == ["Armed first", "Declared first"]


async def test_ac_21_a_node_armed_by_an_event_that_it_accepts_fires_on_it():
    lab = Lab()
    lab.on(Ping, name="First").then(lab.on(Ping, lambda ctx, ping: lab.order.append(ping.n), name="Second"))
    async with lab:
        await lab.statuses(Ping(n=5))
    assert lab.order == ["First", "Second", 5]


async def test_ac_21_a_node_fires_on_the_event_of_a_typed_initializer():
    lab = Lab()
    lab.activity.initializer(Ping)(lambda ctx, ping: None)
    lab.activity.initial().then(lab.on(Ping))
    async with lab:
        assert await lab.statuses(Ping()) == [Status.INITIALIZED]
    assert lab.order == ["on Ping"]


async def test_ac_21_a_node_in_a_loop_fires_once_on_each_event():
    lab = Lab()
    merge, node = lab.activity.merge("M"), lab.on(Ping)
    lab.activity.initial().then(merge)
    merge.then(node)
    node.then(merge)
    async with lab:
        assert await lab.statuses(Ping(), Ping()) == [CONSUMED] * 2
    assert lab.order == ["on Ping"] * 2


async def test_ac_22_arming_sets_a_timer_which_fires_once_with_the_queued_tokens():
    lab = Lab()
    node = timed(lab, "T")
    lab.numbers().flow(int, to=node)
    node.then(lab.node("Next"))
    async with lab:
        await lab.statuses(Pong())
        await lab.host.advance(2 * HOUR)
        await lab.statuses(Ping(n=1))
        await lab.host.advance(HOUR - MS)
        await lab.statuses(Ping(n=2))
        assert not lab.seen["T"]
        await lab.host.advance(5 * HOUR)
    assert (lab.seen["T"], lab.seen["Next"]) == ([(3 * HOUR, 1, 2)], [[]])


async def test_ac_22_each_occurrence_fires_its_own_node():
    lab = Lab()
    timed(lab, "Late", when=2 * HOUR)
    timed(lab, "At", "at", START + MINUTE)
    timed(lab, "Early")
    async with lab as handle:
        await handle.initialize()
        await lab.host.restart()
        await lab.host.advance(9 * HOUR)
        assert (await handle.status()).states == []
    assert lab.seen == {"At": [(MINUTE,)], "Early": [(HOUR,)], "Late": [(2 * HOUR,)]}


async def test_ac_22_only_a_recurring_node_without_incoming_flows_arms_again():
    lab = Lab()
    timed(lab, "Every", "every")
    timed(lab, "Cron", "cron", "0 * * * *")
    lab.activity.initial().then(timed(lab, "Once", "every"))
    async with lab as handle:
        await handle.initialize()
        await lab.host.advance(2 * HOUR)
    assert lab.seen == {"Every": [(HOUR,), (2 * HOUR,)], "Cron": [(MINUTE,), (HOUR + MINUTE,)], "Once": [(HOUR,)]}


async def test_ac_22_a_computed_delay_is_computed_at_each_arming_round_a_loop():
    async def delay(ctx):
        return HOUR * (len(lab.seen["T"]) + 1)

    lab = Lab()
    merge, node = lab.activity.merge("M"), timed(lab, "T", when=delay)
    lab.activity.initial().then(merge)
    merge.then(node)
    node.then(merge)
    async with lab as handle:
        await handle.initialize()
        await lab.host.advance(7 * HOUR)
    assert lab.seen["T"] == [(HOUR,), (3 * HOUR,), (6 * HOUR,)]


async def test_ac_22_completion_disarms_and_the_old_timer_does_not_fire_the_next_invocation():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.on(Ping).then(scope)
    timed(lab, "T", "every", scope=scope)
    lab.on(Halt, scope=scope).then(scope.final())
    async with lab as handle:
        await lab.statuses(Ping())
        await lab.host.advance(30 * MINUTE)
        assert await lab.statuses(Halt(), Halt()) == [CONSUMED, NOT_CONSUMED]
        assert (await handle.status()).states == ["on Ping"]
        await lab.statuses(Ping())
        await lab.host.advance(HOUR)
    assert lab.seen["T"] == [(90 * MINUTE,)]


async def test_ac_22_a_recurring_node_that_ends_its_scope_does_not_recur():
    lab = Lab()
    scope = lab.activity.structured("S")
    lab.activity.initial().then(scope)
    timed(lab, "T", "every", scope=scope).then(scope.final())
    async with lab as handle:
        await handle.initialize()
        await lab.host.advance(3 * HOUR)
    assert (lab.seen["T"], lab.host.dead_letters()) == ([(HOUR,)], [])


async def test_ac_22_a_recurring_node_goes_on_after_a_failed_occurrence():
    lab = Lab()
    timed(lab, "T", "every").then(lab.node("A", fail()), when=lambda ctx: ctx.now == START + HOUR)
    async with lab as handle:
        await handle.initialize()
        await lab.host.advance(2 * HOUR)
    assert lab.seen["T"] == [(HOUR,), (2 * HOUR,)]
    assert [letter.status for letter in lab.host.dead_letters()] == [Status.FAILED]
