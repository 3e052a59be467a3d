"""A deployment that changes a definition under instances that are waiting."""

import pytest

from stateflows_es import Status
from tests.activities.support import Lab, Ping, Pong
from tests.hosted.support import HOUR


async def redeployed(old, new, *events):
    await old.handle.initialize()
    await old.host.restart(new.app())
    return [await old.handle.send(event) for event in events]


def remind(ctx):
    ctx.data.texts.append(f"reminded of {ctx.tokens(int)}")


@pytest.mark.parametrize("has_body", [True, False])
async def test_a_new_delay_leaves_a_pending_timer_and_its_tokens_as_they_are(has_body):
    def build(delay):
        lab = Lab()
        timer = lab.activity.after(delay, do=remind if has_body else None)
        lab.source(tokens=[7]).flow(int, to=timer)
        timer.then(lab.node("Late"))
        lab.on(Ping)
        lab.activity.initial().then(lab.activity.after(99 * HOUR))
        return lab

    old, new = build(HOUR), build(5 * HOUR)
    async with old:
        assert [result.status for result in await redeployed(old, new, Ping())] == [Status.CONSUMED]
        await old.host.advance(HOUR)
        assert (new.order, old.texts) == (["on Ping", "Late"], ["reminded of [7]"] * has_body)


async def test_a_recurring_timer_goes_on_with_its_new_interval():
    old, new = Lab(), Lab()
    old.activity.every(HOUR, do=remind)
    new.activity.every(2 * HOUR, do=remind)
    async with old:
        await redeployed(old, new)
        await old.host.advance(5 * HOUR)
        assert len(old.texts) == 3


async def test_tokens_stay_on_a_flow_whose_type_has_been_widened():
    old, new = Lab(), Lab()
    old.source(tokens=[7]).flow(int, to=old.on(Ping))
    new.source(tokens=[7]).flow(int | str, to=new.on(Ping))
    async with old:
        await redeployed(old, new, Ping())
    assert new.seen["on Ping"] == [[7]]


async def test_a_scope_of_another_kind_does_not_take_over_stored_work():
    old, new = Lab(), Lab()
    for lab, scope in (old, old.activity.iterative("Each", int)), (new, new.activity.structured("Each")):
        lab.source().flow(int, to=scope)
        scope.input(int)
        inner = scope.structured("Inner")
        scope.initial().then(inner)
        inner.initial().then(lab.on(Ping, scope=inner))
    async with old:
        [result] = await redeployed(old, new, Ping())
    assert "the iterative or parallel node Each, which its version no longer has" in str(result.errors[0])


async def test_a_node_that_has_moved_to_another_scope_is_named():
    old, new = Lab(), Lab()
    for lab in old, new:
        lab.activity.initial().then(scope := lab.activity.structured("Scope"))
        lab.on(Pong, scope=scope)
        lab.on(Ping, scope=scope if lab is old else None)
    async with old:
        [result] = await redeployed(old, new, Ping())
    assert "the node on Ping in Scope, which its version no longer has" in str(result.errors[0])
