"""Actions as entry and exit actions, effects and guards."""

import pytest

from stateflows_es import Action, Event, StateMachine, Target
from stateflows_es.model.events import Finalize
from tests.embedding.support import Box, Leave, Pack, Scan, Shop, Traced, hosting, send, states, trace, tracing
from tests.hosted.support import HOUR, letters


class Pay(Event):
    cents: int = 0


def guard(name, verdict):
    action = Action(name)

    @action.run
    def check(ctx, event):
        ctx.publish(Traced(text=name))
        return verdict

    return action


def till(**options):
    order = StateMachine("Order", **options)
    return order, order.state("Unpaid", initial=True), order["1"]


async def test_sm_33_an_action_as_entry_exit_or_effect_starts_afresh_and_an_effect_gets_the_event():
    (order, unpaid, one), note, keys = till(), Action("Note", data=Box), set()

    @note.run
    def write(ctx, event):
        ctx.data.scans += 1
        keys.add(ctx.idempotency_key)
        ctx.publish(Traced(text=f"{event!r} {ctx.data.scans} {dict(ctx.headers)} {ctx.parent == one}"))

    paid = order.state("Paid")
    assert unpaid.on_exit(note) is paid.on_entry(note) is note
    unpaid.on(Pay, to=paid, do=[note, note])
    paid.after(HOUR, do=note)
    async with hosting(order) as host:
        await host.client[one].send(Pay(cents=5), headers={"till": "2"})
        await host.advance(HOUR)
        plain, effect = "Initialize() 1 {} True", "Pay(cents=5) 1 {'till': '2'} True"
        assert trace(host, Target("host/Action/Order~Note/1")) == [plain, effect, effect, plain, plain]
        assert len(keys) == 5


async def test_sm_33_the_host_does_not_await_an_action_and_a_turn_that_fails_runs_none():
    (order, unpaid, one), broken = till(), Action("Broken")
    broken.run(lambda ctx, event: 1 / 0)
    unpaid.on(Pack, do=[guard("never", None), lambda ctx, pack: 1 / 0])
    unpaid.on(Pay, to=order.state("Paid"), do=broken)
    async with hosting(order) as host:
        assert await send(host, one, Pack(), Pay()) == ["Failed", "Consumed"]
        assert (await states(host, one), trace(host)) == (["Paid"], [])
        assert host.dead_letters()[1].key == "host/Action/Order~Broken/1"


@pytest.mark.parametrize(
    ("output", "passes"), [(True, True), (False, False), (None, False), (1, False), (["a", True, False], True)]
)
async def test_an_12_sm_33_a_guard_passes_if_its_first_boolean_token_is_true(output, passes):
    order, unpaid, one = till(on_unhandled="dead-letter")
    effect = lambda ctx, pay: ctx.publish(Traced(text=f"{pay.cents} {ctx.event_id} {dict(ctx.headers)}"))  # noqa: E731
    unpaid.on(Pay, to=order.state("Paid"), when=guard("Check", output), do=effect)
    async with hosting(order) as host:
        result = await host.client[one].send(Pay(cents=5), id="p", headers={"till": "2"})
        await host.settle()
        assert (result.status, await states(host, one)) == ("Forwarded", ["Paid" if passes else "Unpaid"])
        assert trace(host, one) == ["5 p {'till': '2'}"] * passes
        assert letters(host) == [("Pay", "NotConsumed")] * (not passes)


@pytest.mark.parametrize("verdict", [True, False])
async def test_sm_33_a_later_alternative_fires_at_once_and_the_approved_event_fires_its_transition_alone(verdict):
    order, unpaid, one = till(on_unhandled="dead-letter")
    unpaid.on(Pay, when=guard("Check", verdict), do=tracing("approved"))
    unpaid.on(Pay, when=guard("Second", True), do=tracing("second"))
    unpaid.on(Pay, do=tracing("alternative"))
    async with hosting(order) as host:
        assert await send(host, one, Pay()) == ["Forwarded"]
        assert (trace(host, one), letters(host)) == (["alternative", *["approved"] * verdict], [])


async def test_an_approval_is_dropped_if_the_same_event_has_left_the_state():
    order, unpaid, one = till(on_unhandled="dead-letter")
    unpaid.on(Pay, to=order.state("Paid"), when=guard("Check", True))
    unpaid.on(Pay, to=order.state("Other"))
    async with hosting(order) as host:
        await send(host, one, Pay())
        assert (trace(host), await states(host, one), letters(host)) == (["Check"], ["Other"], [])


async def test_sm_11_guards_are_asked_one_at_a_time_in_the_order_of_selection():
    order, unpaid, one = till(on_unhandled="dead-letter")
    left, right = (unpaid.region(name).state(name, initial=True) for name in ("Left", "Right"))
    left.on(Pay, when=[guard("A", True), guard("B", False), guard("C", True)], do=tracing("abc"))
    left.on(Pay, when=[guard("D", True), lambda ctx, pay: False], do=tracing("d"))
    left.on(Pay, when=[guard("E", True), guard("F", True)], do=tracing("ef"))
    left.on(Pay, when=guard("G", True), do=tracing("g"))
    right.on(Pay, when=guard("H", True), do=tracing("h"))
    unpaid.on(Pay, when=guard("I", True), do=tracing("i"))
    async with hosting(order, partitions=1) as host:
        await send(host, one, Pay())
        assert (trace(host), letters(host)) == (["A", "B", "E", "F", "ef", "H", "h"], [])


async def test_the_plain_guards_of_an_approved_transition_run_again_and_its_junction_and_defaults_follow():
    (order, unpaid, one), answers = till(), [True, False, True, True]
    way, paid = order.junction("Way"), order.state("Paid")
    unpaid.on(Pay, to=way, when=[guard("Check", True), lambda ctx, pay: answers.pop(0)])
    way.then(to=paid, do=guard("Effect", None))
    paid.default(to=order.state("Shipped"))
    async with hosting(order, partitions=1) as host:
        await send(host, one, Pay())
        assert await states(host, one) == ["Unpaid"]
        await send(host, one, Pay())
        assert (await states(host, one), trace(host)) == (["Shipped"], ["Check", "Check", "Effect"])


async def test_sm_31_an_event_that_a_childs_guard_declines_bubbles_and_may_meet_the_hosts_guard():
    shop = Shop()
    shop.open.on(Pay, when=guard("Inner", False), do=tracing("inner"))
    shop.packing.on(Pay, when=guard("Outer", True), do=tracing("outer"))
    async with shop.host(partitions=1) as host:
        await send(host, shop.one, Pack(), Pay(), Leave(), Finalize())
        assert (trace(host), letters(host)) == (["+Open", "Inner", "Outer", "outer", "-Open"], [])


async def test_an_approval_that_was_deferred_does_not_fire_in_a_later_entry():
    order, unpaid, one = till(on_unhandled="dead-letter")
    check = Action("Check")
    check.run(lambda ctx, event: ctx.send(ctx.parent, Pack()) or True)
    busy = unpaid.state("Busy")
    unpaid.state("Ready", initial=True).on(Pack, to=busy)
    busy.defer(Pay)
    unpaid.on(Pay, to=order.state("Paid"), when=check)
    unpaid.on(Scan, to=unpaid)
    async with hosting(order) as host:
        await send(host, one, Pay(), Scan())
        assert (await states(host, one), letters(host)) == (["Unpaid", "Ready"], [("Pay", "NotConsumed")])


async def test_sm_34_observers_wrap_each_message_to_an_action():
    (order, unpaid, one), steps = till(), []
    unpaid.on(Pay, when=guard("Check", True), do=guard("Mail", None))

    @order.observer
    async def watch(ctx, step, proceed):
        steps.append(f"{step.kind}: {step.name}")
        await proceed()

    async with hosting(order, partitions=1) as host:
        await send(host, one, Pay())
        assert steps[2:] == ["guard: Unpaid", "child: ask Check", "guard: Unpaid", "effect: Unpaid", "child: run Mail"]
        assert trace(host) == ["Check", "Mail"]


async def test_sm_35_an_extension_appends_an_action_as_a_guard():
    order, unpaid, one = till()
    paid = order.state("Paid")
    unpaid.on(Pay, to=paid)
    strict = StateMachine("Strict", extends=order)
    strict.inherited(unpaid).amend(Pay, to=paid, when=guard("Check", False))
    async with hosting(order, strict) as host:
        assert await send(host, one, Pay()) + await send(host, strict["1"], Pay()) == ["Consumed", "Forwarded"]
        assert await states(host, strict["1"]) == ["Unpaid"]


async def test_an_12_a_guard_that_fails_approves_nothing_and_keeps_the_event_as_its_dead_letter():
    (order, unpaid, one), broken = till(), Action("Broken")
    broken.run(lambda ctx, event: 1 / 0)
    broken.on_failure(lambda ctx, event, error: True)
    for check in broken, guard("Next", True):
        unpaid.on(Pay, to=order.state(f"Past{check.name}"), when=check)
    async with hosting(order) as host:
        assert await send(host, one, Pay(cents=5)) == ["Forwarded"]
        assert (await states(host, one), trace(host)) == (["Unpaid"], [])
        [letter] = host.dead_letters()
        assert (letter.key, letter.type, letter.data) == ("host/Action/Order~Broken/1", "Pay", {"cents": 5})
