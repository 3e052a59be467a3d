"""Tokens, flows and firing (AC-1 to AC-8)."""

import asyncio

import pytest
from pydantic import BaseModel

from stateflows_es import Status
from tests.activities.support import TEN, Gate, Lab, Ping, Pong, until


class Animal(BaseModel):
    name: str = ""


class Dog(Animal):
    tricks: list[str] = []


async def test_ac_1_a_flow_takes_subtypes_and_they_keep_their_class():
    lab = Lab()
    source = lab.source(tokens=[Animal(name="a"), Dog(name="d")])
    source.flow(Animal, to=lab.node("Animals", kinds=[Animal]))
    source.flow(Dog, to=lab.node("Dogs", kinds=[Animal]))
    await lab.run()
    assert lab.seen["Animals"] == [[Animal(name="a"), Dog(name="d")]]
    assert lab.seen["Dogs"] == [[Dog(name="d")]]


async def test_ac_1_a_bool_is_no_int():
    lab = Lab()
    source = lab.source(tokens=[1, True])
    source.flow(int, to=lab.node("Ints", kinds=[int, bool]))
    source.flow(bool, to=lab.node("Bools", kinds=[int, bool]))
    await lab.run()
    assert repr((lab.seen["Ints"], lab.seen["Bools"])) == "([[1]], [[True]])"


async def test_ac_1_nulls_and_subtypes_survive_in_the_marking():
    lab = Lab()
    sink = lab.node("A", kinds=[Animal | None])
    lab.source(tokens=[Dog(name="d"), None]).flow(Animal | None, to=sink)
    lab.on(Ping).then(sink)
    async with lab as handle:
        await handle.initialize()
        await lab.host.restart()
        await handle.send(Ping())
    assert lab.seen["A"] == [[Dog(name="d"), None]]


async def test_ac_1_control_has_no_payload():
    lab = Lab()
    source = lab.source()
    source.then(lab.node("A", kinds=[int | None]))
    source.flow(int, to=lab.node("B"))
    await lab.run()
    assert lab.seen["A"] == [[]]


async def test_ac_2_equal_payloads_stay_distinct():
    lab = Lab()
    lab.source(tokens=[7, 7, 7]).flow(int, to=lab.node("A"))
    await lab.run()
    assert lab.seen["A"] == [[7, 7, 7]]


@pytest.mark.parametrize(("how", "expected"), [("pass", [1]), ("output", [1, 1]), ("transform", [1, 1])])
async def test_ac_2_only_passing_on_keeps_the_id(how, expected):
    lab = Lab()
    source, sink = lab.source(tokens=[1]), lab.node("A")
    middle = lab.node("M", lambda ctx: ctx.tokens(int)) if how == "output" else lab.relay("M")
    source.flow(int, to=sink)
    source.flow(int, to=middle)
    flow = middle.flow(int, to=sink)
    if how == "transform":
        flow.transform(lambda ctx, n: n, into=int)
    await lab.run()
    assert lab.seen["A"] == [expected]


async def test_ac_2_a_token_keeps_its_id_across_events():
    lab = Lab()
    source, sink = lab.source(tokens=[1, 1]), lab.node("A")
    later = lab.on(Ping, lambda ctx, ping: ctx.pass_on())
    source.flow(int, to=sink)
    source.flow(int, to=later)
    later.flow(int, to=sink)
    async with lab as handle:
        await handle.initialize()
        await lab.host.restart()
        await handle.send(Ping())
    assert lab.seen["A"] == [[1, 1]]


async def test_ac_2_each_reader_has_its_own_copy():
    lab = Lab()
    source, sink = lab.source(tokens=[Dog()]), lab.node("B", kinds=[Dog])
    trainer = lab.node("A", lambda ctx: ctx.tokens(Dog)[0].tricks.append("sit"))
    source.flow(Dog, to=trainer)
    source.flow(Dog, to=sink)
    trainer.then(sink)
    await lab.run()
    assert lab.seen["B"] == [[Dog()]]


async def test_ac_3_an_object_flow_carries_its_own_type():
    lab = Lab()
    source = lab.source(tokens=[1, "a", 2])
    source.flow(int, to=lab.node("Ints"))
    source.flow(str, to=lab.node("Texts"))
    await lab.run()
    assert (lab.seen["Ints"], lab.seen["Texts"]) == ([[1, 2]], [["a"]])


async def test_ac_3_guards_and_transformations_apply_in_declared_order():
    async def is_long(ctx, text):
        await asyncio.sleep(0)
        return len(text) > 1

    async def as_text(ctx, n) -> str:
        return str(n)

    lab = Lab()
    source = lab.source()
    flow = source.flow(int, to=lab.node("A"), when=lambda ctx, n: n % 2)
    flow.transform(lambda ctx, n: n * 3, into=int).transform(as_text).when(is_long)
    source.flow(int, to=lab.node("B"))
    await lab.run()
    assert (lab.seen["A"], lab.seen["B"]) == ([["15", "21", "27"]], [TEN])


async def test_ac_3_a_transformation_that_gives_another_type_fails():
    lab = Lab()
    lab.source().flow(int, to=lab.node("A")).transform(lambda ctx, n: n, into=str)
    async with lab as handle:
        result = await handle.initialize()
    assert result.status is Status.FAILED
    assert "is to give str, not int" in str(result.errors[0])


async def test_ac_3_a_control_flow_has_guards():
    lab = Lab()
    source = lab.source()
    source.then(lab.node("A"), when=lambda ctx: False)
    source.then(lab.node("B"), when=lambda ctx: True)
    await lab.run()
    assert lab.order == ["G", "B"]


async def test_ac_4_tokens_queue_across_events_until_the_weight_is_reached():
    lab = Lab()
    lab.numbers().flow(int, to=lab.node("A"), weight=3, when=lambda ctx, n: n != 2)
    async with lab:
        await lab.statuses(*(Ping(n=n) for n in range(9)))
    assert lab.seen["A"] == [[0, 1, 3], [4, 5, 6]]


async def test_ac_4_a_control_flow_has_a_weight():
    lab = Lab()
    lab.on(Ping).then(lab.node("A"), weight=2)
    async with lab:
        await lab.statuses(*[Ping()] * 5)
    assert lab.order == ["on Ping", "on Ping", "A", "on Ping", "on Ping", "A", "on Ping"]


async def test_ac_4_weight_0_is_ready_whenever_the_source_has_fired():
    lab = Lab()
    sink = lab.node("A")
    lab.numbers().flow(int, to=sink, weight=0, when=lambda ctx, n: n > 0)
    lab.on(Pong).then(sink)
    async with lab:
        await lab.statuses(Pong())
        assert "A" not in lab.order
        await lab.statuses(Ping(n=0), Ping(n=0), Pong(), Ping(n=5), Pong(), Pong())
    assert lab.seen["A"] == [[], [], [5]]


async def test_ac_5_an_all_node_waits_for_every_flow_and_empties_them():
    lab = Lab()
    sink = lab.node("A")
    lab.numbers().flow(int, to=sink)
    lab.on(Pong, lambda ctx, pong: str(pong.n)).flow(str, to=sink)
    async with lab:
        await lab.statuses(Ping(n=1), Ping(n=2), Pong(n=3), Pong(n=4), Ping(n=5))
    assert lab.seen["A"] == [[1, 2, "3"], [5, "4"]]


async def test_ac_5_an_any_node_takes_only_its_ready_flows():
    lab = Lab()
    sink = lab.node("A", fires="any")
    lab.numbers().flow(int, to=sink, weight=2)
    lab.on(Pong, lambda ctx, pong: str(pong.n)).flow(str, to=sink)
    async with lab:
        await lab.statuses(Ping(n=1), Pong(n=2), Ping(n=3))
    assert lab.seen["A"] == [["2"], [1, 3]]


async def test_ac_5_a_node_takes_more_than_the_weight():
    lab = Lab()
    lab.source().flow(int, to=lab.node("A"), weight=3)
    await lab.run()
    assert lab.seen["A"] == [TEN]


async def test_ac_6_flows_are_offered_in_declared_order_and_else_flows_last():
    lab, offered = Lab(), []
    source = lab.source(tokens=[1, 2, 3])
    rest = source.flow(int, to=lab.node("Rest"), otherwise=True)
    rest.transform(lambda ctx, n: offered.append(f"else {n}") or n, into=int)
    source.flow(int, to=lab.node("A"), when=lambda ctx, n: offered.append(f"a {n}") or n == 1)
    source.flow(int, to=lab.node("B"), when=lambda ctx, n: offered.append(f"b {n}") or n == 2)
    await lab.run()
    assert offered == ["a 1", "a 2", "a 3", "b 1", "b 2", "b 3", "else 3"]


async def test_ac_6_a_target_is_tried_once_after_all_flows():
    lab = Lab()
    source, sink = lab.source(tokens=[1, "a"]), lab.node("A", fires="any")
    source.flow(int, to=sink)
    source.flow(str, to=sink)
    source.then(sink)
    await lab.run()
    assert lab.seen["A"] == [[1, "a"]]


async def test_ac_6_unmatched_output_is_dropped_and_input_is_not_passed_on():
    lab = Lab()
    middle = lab.node("M", lambda ctx: [1.5, "a"])
    lab.source().flow(int, to=middle)
    middle.flow(int, to=lab.node("A"))
    middle.then(lab.node("B"))
    assert await lab.run() == "Finalized"
    assert lab.order == ["G", "M", "B"]


async def test_ac_7_a_copy_node_offers_each_token_to_every_flow():
    lab = Lab()
    source = lab.source()
    source.flow(int, to=lab.node("A"), when=lambda ctx, n: n < 3)
    source.flow(int, to=lab.node("B"), when=lambda ctx, n: n < 5)
    source.flow(int, to=lab.node("Rest"), otherwise=True)
    await lab.run()
    assert [lab.seen[name] for name in ("A", "B", "Rest")] == [[TEN[:3]], [TEN[:5]], [TEN[5:]]]


async def test_ac_7_an_exclusive_node_withdraws_what_a_ready_flow_accepts():
    lab = Lab()
    source = lab.source(exclusive=True)
    source.flow(int, to=lab.node("Never"), weight=11)
    source.flow(int, to=lab.node("A"), when=lambda ctx, n: n < 3)
    source.flow(int, to=lab.node("B"), when=lambda ctx, n: n < 5)
    source.flow(int, to=lab.node("Rest"), otherwise=True)
    await lab.run()
    assert [lab.seen[name] for name in ("Never", "A", "B", "Rest")] == [[], [TEN[:3]], [[3, 4]], [TEN[5:]]]


async def test_ac_7_a_scope_may_be_any_and_exclusive():
    lab = Lab()
    scope = lab.activity.structured("S", fires="any", exclusive=True)
    lab.numbers().flow(int, to=scope)
    lab.on(Pong).then(scope)
    scope.input(int).flow(to=scope.output(int))
    scope.flow(to=lab.node("A"), when=lambda ctx, n: n < 2)
    scope.flow(to=lab.node("B"))
    async with lab:
        await lab.statuses(Ping(n=1), Ping(n=2))
    assert (lab.seen["A"], lab.seen["B"]) == ([[1]], [[2]])


async def test_ac_8_branches_run_concurrently_and_the_event_waits_for_them():
    lab, gate = Lab(), Gate()
    for name in "AB":
        lab.started(name, gate.wait).then(lab.node(f"after {name}"))
    async with lab as handle:
        sending = asyncio.create_task(handle.initialize())
        await gate.holds(2)
        assert not sending.done()
        gate.open()
        assert (await sending).status is Status.INITIALIZED
    assert sorted(lab.order) == ["A", "B", "after A", "after B"]


def fed_one_by_one(lab, node, count):
    each = lab.activity.iterative("Each", int)
    lab.source(tokens=range(count)).flow(int, to=each)
    relay = lab.relay("Out", each)
    each.input(int).flow(to=relay)
    relay.flow(int, to=node)
    each.then(lab.node("Fed"))


@pytest.mark.parametrize(("reentrant", "most"), [(False, 1), (True, 16)])
async def test_ac_8_firings_overlap_only_in_a_reentrant_action_and_up_to_16(reentrant, most):
    lab, gate = Lab(), Gate()
    fed_one_by_one(lab, lab.node("A", gate.wait, reentrant=reentrant), 20)
    async with lab as handle:
        sending = asyncio.create_task(handle.initialize())
        await until(lambda: "Fed" in lab.order and gate.inside >= most)
        gate.open()
        await sending
    assert gate.most == most
    assert lab.seen["A"] == [[n] for n in range(20)]


async def test_ac_8_routing_is_part_of_the_firing():
    lab, gate = Lab(), Gate()

    async def slow_guard(ctx, n):
        await gate.wait()
        return True

    relay = lab.relay("A")
    fed_one_by_one(lab, relay, 3)
    relay.flow(int, to=lab.node("B"), when=slow_guard)
    async with lab as handle:
        sending = asyncio.create_task(handle.initialize())
        await until(lambda: "Fed" in lab.order and gate.inside)
        assert lab.seen["A"] == [[0]]
        gate.open()
        await sending
    assert lab.seen["B"] == [[0], [1], [2]]
