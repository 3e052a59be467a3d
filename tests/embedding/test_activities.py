"""Activities as children of states, and as entry and exit actions, effects and guards."""

import asyncio

import pytest

from stateflows_es import Activity, App, ChildFinalized, DefinitionError, Event, StateMachine, Status, Target
from stateflows_es.model.events import Finalize, Initialize
from tests.embedding.support import (
    Again,
    Box,
    Count,
    Leave,
    Pack,
    Scan,
    Seal,
    Traced,
    hosting,
    send,
    stage_of,
    states,
    trace,
    tracing,
)
from tests.hosted.support import DAY, HOUR, MINUTE, letters, stored


class Pay(Event):
    cents: int = 0


class Namesake(Event, name="Pay"):
    """So that the name alone does not tell an activity which class its pin is given."""


def traced(text):
    return lambda ctx: ctx.publish(Traced(text=text))


class Line:
    """An order whose state Packing hosts an activity, which counts scans, and takes `Seal` after the first."""

    def __init__(self, start=None, **options):
        self.packer = packer = Activity("Packer", data=Box)
        packer.initial().then(packer.action(traced("started"), name="Start"))
        packer.on_finalize(traced("finalized"))

        @packer.accept(Scan)
        def scan(ctx, event):
            ctx.data.scans += 1

        self.scan = scan
        scan.then(seal := packer.accept(Seal))
        seal.then(packer.final())

        self.order = order = StateMachine("Order", **options)
        idle, packing = order.state("Idle", initial=True), order.state("Packing")
        self.packing = packing
        idle.on(Pack, to=packing)
        packing.embed(packer, **({"start": start} if start else {}))
        packing.on(Again, to=packing)
        packing.on(Leave, to=idle)
        packing.on(Seal, do=tracing("host seal"))
        packing.on(ChildFinalized, to=order.state("Packed"))
        self.one, self.child = order["1"], order.child(packing)["1"]


async def test_sm_30_an_activity_starts_afresh_with_each_entry_gets_its_events_and_is_finalized_at_the_exit():
    line = Line()
    assert line.child.key == "host/Activity/Order.Packing/1"
    async with hosting(line.order) as host:
        assert await send(host, line.one, Pack(), Scan(), Scan()) == ["Consumed", "Forwarded", "Forwarded"]
        await host.restart()
        assert (host.data(line.child).scans, await states(host, line.child)) == (2, ["accept Scan", "accept Seal"])
        await send(host, line.one, Again())
        assert (host.data(line.child).scans, await states(host, line.child)) == (0, ["accept Scan"])
        await send(host, line.one, Leave())
        assert await stage_of(host, line.child) == "Finalized"
        assert (trace(host, line.child), letters(host)) == (["started", "finalized"] * 2, [])


@pytest.mark.parametrize("takes_it_by", ["a pin", "an initializer", "an accept node", "nothing"])
async def test_sm_30_the_event_that_the_host_builds_starts_it(takes_it_by):
    line = Line(start=lambda ctx: Pay(cents=5), on_unhandled="dead-letter")

    def note(ctx, pay: Pay):
        ctx.data.scans += pay.cents

    if takes_it_by == "a pin":
        line.packer.input(Pay).flow(to=line.packer.action(note))
    elif takes_it_by != "nothing":
        (line.packer.initializer if takes_it_by == "an initializer" else line.packer.accept)(Pay)(note)
    async with hosting(line.order) as host:
        await send(host, line.one, Pack())
        assert (host.data(line.child).scans, letters(host)) == (5 * (takes_it_by != "nothing"), [])


def test_sm_30_an_activity_that_cannot_start_on_what_it_would_be_given_is_a_mistake():
    line = Line()
    line.packer.initializer(Pay)(lambda ctx, pay: None)
    line.packing.on(Scan, do=line.packer)
    with pytest.raises(DefinitionError, match=r"(?s)does not start on Initialize.*would be given Scan"):
        App("shop", [line.order])


async def test_sm_30_leaving_the_state_ends_the_activitys_timers():
    line = Line()
    line.packer.after(HOUR, do=traced("late"))
    async with hosting(line.order) as host:
        await send(host, line.one, Pack())
        await host.advance(30 * MINUTE)
        await send(host, line.one, Again())
        await host.advance(59 * MINUTE)
        assert "late" not in trace(host)
        await host.advance(DAY)
        assert trace(host) == ["started", "finalized", "started", "late"]


async def test_sm_30_leaving_the_state_waits_for_the_activitys_running_event():
    line, entered, gate = Line(), asyncio.Event(), asyncio.Event()

    @line.packer.action
    async def slow(ctx):
        entered.set()
        await gate.wait()
        ctx.publish(Traced(text=f"cancelled: {ctx.cancelled}"))

    line.scan.then(slow)
    async with hosting(line.order) as host:
        for event in Pack(), Scan():
            await host.client[line.one].send(event)
        await entered.wait()
        assert (await host.client[line.one].send(Leave())).status is Status.CONSUMED
        gate.set()
        await host.settle()
        assert trace(host) == ["started", "cancelled: False", "finalized"]


async def test_sm_30_others_may_give_it_input_and_requests_only_while_it_runs_and_never_end_it():
    line = Line()
    line.packer.input(int).flow(to=line.packer.output(int))
    line.packer.accept(Count, do=lambda ctx, count: ctx.respond(count, 7))
    async with hosting(line.order) as host:
        child = host.client[line.child]
        assert (await child.input([1])).status is Status.REJECTED
        await send(host, line.one, Pack())
        assert ((await child.input([2])).tokens(int), await child.request(Count())) == ([2], 7)
        assert (await child.finalize("Immediate")).status is Status.REJECTED
        await send(host, line.one, Leave())
        assert ((await child.input([3])).status, host.published(int)) == (Status.NOT_CONSUMED, [2])


async def test_sm_31_an_event_for_which_no_node_is_armed_bubbles():
    line = Line(on_unhandled="dead-letter")
    async with hosting(line.order) as host:
        assert await send(host, line.one, Pack(), Seal()) == ["Consumed", "Forwarded"]
        assert (trace(host, line.one), letters(host)) == (["host seal"], [])


async def test_sm_32_an_activity_that_completes_tells_its_state():
    line = Line()
    async with hosting(line.order) as host:
        await send(host, line.one, Pack(), Scan(), Seal())
        assert (await states(host, line.one), trace(host)) == (["Packed"], ["started", "finalized"])


@pytest.mark.parametrize("waits", [False, True])
async def test_sm_32_so_does_one_that_completes_as_it_starts_or_by_a_timer(waits):
    work, order = Activity("Work"), StateMachine("Order")
    work.initial().then(work.after(HOUR) if waits else work.final())
    working = order.state("Working", initial=True)
    working.embed(work)
    working.on(ChildFinalized, to=order.state("Done"))
    async with hosting(order) as host:
        await send(host, order["1"], Initialize())
        assert await states(host, order["1"]) == ["Working" if waits else "Done"]
        await host.advance(HOUR)
        assert await states(host, order["1"]) == ["Done"]


@pytest.mark.parametrize("audience", ["self", "parent", "root"])
async def test_sm_32_ac_19_ac_34_its_publish_nodes_and_pins_publish_as_itself_its_parent_or_its_root(audience):
    work, middle, order = Activity("Work"), StateMachine("Middle"), StateMachine("Order")
    work.initial().then(work.publish(name="Tell", audience=audience)(lambda ctx: Traced(text="told")))
    work.initial().then(number := work.action(lambda ctx: 7, name="Number"))
    number.flow(int, to=work.output(int, audience=audience))
    (inner := middle.state("Inner", initial=True)).embed(work)
    (outer := order.state("Outer", initial=True)).embed(middle)
    publisher = {"self": order.child(outer, inner), "parent": order.child(outer), "root": order}[audience]["1"]
    async with hosting(order) as host:
        await send(host, order["1"], Initialize())
        assert (trace(host), host.published(int)) == (trace(host, publisher), host.published(int, publisher))
        assert (trace(host), host.published(int)) == (["told"], [7])


async def test_sm_32_its_send_node_reaches_the_parent_and_the_event_is_not_forwarded_back():
    line = Line()
    line.scan.then(line.packer.send(to=lambda ctx: ctx.parent, name="Report")(lambda ctx: Seal()))
    async with hosting(line.order) as host:
        await send(host, line.one, Pack(), Scan())
        assert (trace(host, line.one), await states(host, line.one)) == (["host seal"], ["Packing"])


def till(**options):
    order = StateMachine("Order", **options)
    return order, order.state("Unpaid", initial=True), order["1"]


def delegate(name):
    return Target(f"host/Activity/Order~{name}/1")


async def test_sm_33_an_activity_as_entry_exit_or_effect_starts_afresh_and_an_effect_gets_the_event_as_input():
    (order, unpaid, one), note, keys = till(), Activity("Note", data=Box, on_unhandled="dead-letter"), set()

    @note.action(fires="any")
    def write(ctx, pay: Pay | None = None):
        ctx.data.scans += 1
        keys.add(ctx.idempotency_key)
        ctx.publish(Traced(text=f"{pay!r} {ctx.data.scans}"))

    note.initial().then(write)
    note.input(Pay).flow(to=write)
    note.on_finalize(traced("end"))
    paid = order.state("Paid")
    unpaid.on_exit(note)
    unpaid.on(Pay, to=paid, do=[note, note])
    paid.on_entry(note)
    paid.on(Scan, do=note)
    async with hosting(order) as host:
        assert await send(host, one, Pay(cents=5), Scan()) == ["Consumed"] * 2
        plain, effect = ["None 1", "end"], ["None 1", "Pay(cents=5) 2", "end"]
        assert trace(host, delegate("Note")) == [*plain, *effect, *effect, *plain, *plain]
        assert (len(keys), letters(host)) == (7, [])


async def test_sm_33_an_effect_may_wait_for_a_time_and_for_events_and_the_next_run_replaces_it():
    (order, unpaid, one), remind = till(), Activity("Remind")
    wait = remind.after(HOUR, do=lambda ctx: ctx.send(Target(ctx.key), Seal()) or ctx.pass_on())
    sealed = remind.accept(Seal, do=lambda ctx, seal: ctx.publish(Traced(text=repr(ctx.tokens(Pay)))))
    remind.input(Pay).flow(to=wait)
    wait.flow(Pay, to=sealed)
    unpaid.on(Pay, do=remind)
    async with hosting(order) as host:
        for cents in 1, 2:
            await send(host, one, Pay(cents=cents))
            await host.advance(30 * MINUTE)
        await host.advance(DAY)
        assert (trace(host), letters(host)) == (["[Pay(cents=2)]"], [])
        assert await stage_of(host, delegate("Remind")) == "Finalized"


def guard(verdicts):
    check = Activity("Check")

    @check.action
    def judge(ctx, pay: Pay) -> list[bool | int]:
        return verdicts(pay)

    check.input(Pay).flow(to=judge)
    for kind in int, bool:
        judge.flow(kind, to=check.output(kind))
    return check


@pytest.mark.parametrize(
    ("output", "passes"), [([True], True), ([False], False), ([], False), ([1], False), ([0, True, False], True)]
)
async def test_sm_33_an_activity_as_a_guard_passes_if_its_first_boolean_output_is_true(output, passes):
    order, unpaid, one = till(on_unhandled="dead-letter")
    unpaid.on(Pay, to=order.state("Paid"), when=guard(lambda pay: output))
    async with hosting(order) as host:
        assert await send(host, one, Pay()) == ["Forwarded"]
        assert await states(host, one) == ["Paid" if passes else "Unpaid"]
        assert letters(host) == [("Pay", "NotConsumed")] * (not passes)


async def test_sm_33_a_guard_judges_each_event_afresh_and_a_later_alternative_fires_at_once():
    order, unpaid, one = till()
    unpaid.on(Pay, when=guard(lambda pay: [pay.cents < 100]), do=lambda ctx, pay: tracing(str(pay.cents))(ctx))
    unpaid.on(Pay, do=tracing("alternative"))
    async with hosting(order) as host:
        await send(host, one, Pay(cents=5), Pay(cents=500), Pay(cents=6))
        assert trace(host, one) == ["alternative", "5", "alternative", "alternative", "6"]


async def test_sm_33_a_guard_that_fails_approves_nothing_and_keeps_the_event_as_its_dead_letter():
    order, unpaid, one = till()
    unpaid.on(Pay, to=order.state("Paid"), when=guard(lambda pay: 1 / 0))
    async with hosting(order) as host:
        await send(host, one, Pay(cents=5))
        [letter] = host.dead_letters()
        assert (await states(host, one), letter.key, letter.data) == (["Unpaid"], delegate("Check").key, {"cents": 5})


async def test_sm_33_a_guard_has_one_turn_to_answer_so_one_that_waits_declines():
    (order, unpaid, one), check = till(on_unhandled="dead-letter"), Activity("Check")
    wait = check.after(MINUTE, do=lambda ctx: True)
    check.initial().then(wait)
    wait.flow(bool, to=check.output(bool))
    unpaid.on(Pay, to=order.state("Paid"), when=check)
    async with hosting(order) as host:
        await send(host, one, Pay())
        await host.advance(HOUR)
        assert (await states(host, one), letters(host)) == (["Unpaid"], [("Pay", "NotConsumed")])


async def test_activities_are_deleted_with_their_host():
    line = Line(keep_finalized=DAY)
    line.packing.on(Pay, when=guard(lambda pay: [True]), do=tracing("paid"))
    async with hosting(line.order) as host:
        await send(host, line.one, Pack(), Pay(), Finalize())
        assert "paid" in trace(host) and "instance" in stored(host)
        await host.advance(DAY)
        assert "instance" not in stored(host)
