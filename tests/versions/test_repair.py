"""Correcting an instance by hand."""

from datetime import datetime
from decimal import Decimal

import pytest

from stateflows_es import ChildFinalized, StateMachine
from tests.versions.support import (
    HOUR,
    START,
    Diary,
    Proceed,
    Remark,
    hosting,
    note_remark,
    noting,
    order,
    repair,
    simple,
    stored,
    turns,
)

ONE = order()["1"]
REPAIRED = "Consumed: "


class Account(Diary):
    due: Decimal = Decimal(0)
    deadline: datetime = START + 5 * HOUR


async def test_the_given_fields_change_with_every_digit_and_the_others_stay():
    async with hosting(simple(data=Account)) as host:
        await host.client[ONE].send(Remark(text="a"))
        order = '{"operator": "ann", "reason": "typo", "revision": 1, "data": {"due": 12345678901234567.80}}'
        await host.post_raw(ONE.key, f'{{"type": "stateflows.Repair", "data": {order}}}')
        await host.restart()
        assert (host.data(ONE).notes, str(host.data(ONE).due)) == (["a"], "12345678901234567.80")
        assert turns(host)[1:] == [("stateflows.Repair", "Consumed")]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"data": {"due": "much"}}, "the data does not fit Account: due: "),
        ({"data": {"dew": 1}}, "Account has no place for data.dew"),
        ({"data": [1]}, "the data is a JSON object"),
        ({"states": ["Opne"]}, "version 1 has no state Opne; it has Open, Shut"),
        ({"states": ["Open", "Shut"]}, "the states Open and Shut cannot be active together"),
        ({"states": ["Shut"], "revision": 0}, "the instance has moved on, from revision 0 to 1"),
        ({}, "a repair needs data or states"),
    ],
)
async def test_what_does_not_fit_changes_nothing(given, cause):
    machine = simple(data=Account)
    machine.state("Shut")
    async with hosting(machine) as host:
        assert "not initialized" in await repair(host, machine["2"], {"due": 1})
        await host.client[ONE].initialize()
        assert (await repair(host, ONE, **given)).startswith(f"Rejected: {cause}")
        assert (stored(host, ONE).states, host.data(ONE), host.dead_letters()) == (("Open",), Account(), [])


async def test_other_regions_stay_no_action_runs_and_timers_and_children_follow():
    machine, child = order(), StateMachine("Packer")
    child.state("Busy", initial=True)
    both = machine.state("Both", initial=True)
    left, right = both.region("Left"), both.region("Right")
    a, b, x, y = left.state("A", initial=True), left.state("B"), right.state("X", initial=True), right.state("Y")
    x.on(Proceed, to=y)
    for state in a, b:
        state.embed(child)
        state.on_exit(noting("exit"))
    b.on_entry(noting("entry"))
    for state in a, b, y:
        state.after(2 * HOUR, do=noting(state.name))
    async with hosting(machine) as host:
        await host.client[ONE].send(Proceed())
        await host.advance(HOUR)
        assert await repair(host, ONE, states=["B"]) == REPAIRED
        await host.advance(HOUR)
        assert (stored(host, ONE).states, host.data(ONE).notes) == (("Both", "B", "Y"), ["Y"])
        await host.advance(HOUR)
        assert host.data(ONE).notes == ["Y", "B"]
        assert [stored(host, machine.child(state)["1"]).lifecycle for state in (a, b)] == ["Finalized", "Initialized"]


async def test_a_moment_that_is_read_from_the_data_moves_with_it():
    machine = simple(data=Account)
    machine.only.at(lambda ctx: ctx.data.deadline, do=lambda ctx: ctx.data.notes.append(f"{ctx.now:%H}"))
    async with hosting(machine) as host:
        await host.client[ONE].initialize()
        await repair(host, ONE, {"deadline": "2030-01-01T08:00Z"})
        await host.advance(10 * HOUR)
        await repair(host, ONE, {"deadline": "2030-01-01T11:00Z"})
        await host.advance(10 * HOUR)
        assert host.data(ONE).notes == ["08"]


async def test_deferred_events_and_default_transitions_follow_in_an_ordinary_turn():
    machine = order()
    waiting, passing, opened = machine.state("Waiting", initial=True), machine.state("Passing"), machine.state("Open")
    waiting.defer(Remark)
    passing.default(to=opened)
    opened.on(Remark, do=note_remark)
    async with hosting(machine) as host:
        await host.client[ONE].send(Remark(text="a"))
        await repair(host, ONE, states=["Passing"])
        await host.settle()
        assert (stored(host, ONE).states, host.data(ONE).notes) == (("Open",), ["a"])
        assert [name for name, _ in turns(host)] == ["Remark", "stateflows.Repair", "stateflows.Settle"]


async def test_a_held_instance_is_repaired_and_then_resumed():
    machine = simple(data=Account, on_failure="hold")
    machine.only.on(Proceed, do=lambda ctx, _: ctx.data.notes.append(str(1 / ctx.data.due)))
    async with hosting(machine) as host:
        await host.client[ONE].initialize()
        for event in Proceed(), Remark(text="behind"):
            await host.client[ONE].post(event)
        await host.settle()
        assert await repair(host, ONE, {"due": 2}, revision=2) == REPAIRED
        assert (await host.client[ONE].status()).held.type == "Proceed"
        await host.client[ONE].resume()
        await host.settle()
        assert host.data(ONE).notes == ["0.5", "behind"]


async def test_an_instance_is_ended_and_opened_again():
    machine = simple(keep_finalized=2 * HOUR)
    machine.final("Done")
    machine.on_finalize(noting("finalizer"))
    async with hosting(machine) as host:
        for name in "12":
            await host.client[machine[name]].initialize()
            await repair(host, machine[name], states=["Done"])
        assert (await host.client[ONE].status()).status == "Finalized"
        await repair(host, ONE, states=["Open"])
        await host.advance(3 * HOUR)
        await host.client[ONE].send(Remark(text="a"))
        assert (host.data(ONE).notes, stored(host, machine["2"])) == (["a"], None)


async def test_a_child_that_is_ended_by_hand_tells_its_host():
    machine, child = simple(), StateMachine("Packer")
    child.state("Busy", initial=True)
    child.final("Done")
    machine.only.embed(child)
    machine.only.on(ChildFinalized, do=noting("ended"))
    packer = machine.child(machine.only)["1"]
    async with hosting(machine) as host:
        await host.client[ONE].initialize()
        await host.settle()
        assert await repair(host, packer, states=["Done"]) == REPAIRED
        assert "only its host" in await repair(host, packer, states=["Busy"])
        await host.settle()
        assert host.data(ONE).notes == ["ended"]
