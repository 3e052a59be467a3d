"""The program in docs/state-machines.md runs, and does what the page says."""

from decimal import Decimal
from types import ModuleType

import pytest

from stateflows_es import Context, Status
from tests.behaviors.guide import PAGE, PROGRAM, type_errors
from tests.behaviors.support import START, Subject, published


@pytest.fixture(scope="module")
def shop():
    module = ModuleType("shop")
    exec(compile(PROGRAM, "shop.py", "exec"), vars(module))
    return module


@pytest.fixture
def order(shop):
    subject = Subject(shop.order, instance="42")
    assert subject.send("Place Order", b'{"total": 19.90}').status is Status.INITIALIZED
    return subject


def test_the_program_passes_strict_mypy_without_help():
    assert type_errors()["shop"] == {}
    assert not any(escape in PROGRAM for escape in ("cast", "type: ignore", "Any"))


def test_a_placed_order_is_in_both_regions(order):
    assert order.info() == {
        "key": "host/StateMachine/Order/42",
        "status": "Initialized",
        "version": 1,
        "states": ["Active", "Unpaid", "Packing"],
        "expected_events": ["Cancel", "GetDue", "Pay", "Scan"],
    }


def test_only_an_order_with_a_total_starts_an_instance(shop):
    order = Subject(shop.order)
    events = [shop.Scan(), "Initialize", "Finalize", "Reset", shop.Place(total=0)]
    assert [order.send(event).status for event in events] == [Status.REJECTED] * 4 + [Status.NOT_INITIALIZED]
    assert order.info()["status"] == "NotInitialized"


def test_a_part_payment_counts_once_and_the_request_is_exact_and_not_journaled(shop, order):
    statuses = [order.send(shop.Pay(amount=Decimal("5.00")), id="payment-1").status for _ in range(2)]
    assert (statuses, order.states) == ([Status.CONSUMED, Status.DUPLICATED], "Active Unpaid Packing")
    outcome = order.send(shop.GetDue())
    assert (outcome.response, outcome.instance) == (b'"14.90"', None)


def test_a_wrong_late_or_misspelt_payment_changes_nothing(shop, order):
    assert order.send("Pay", b'{"amount": 0}').status is Status.INVALID
    assert order.send(shop.Pay(amount=1), sent_at=START - 3_600_000).status is Status.INVALID
    assert order.send("Payy", b'{"amount": 1}').status is Status.UNDELIVERED
    assert order.send(shop.Shipped(parcels=1)).status is Status.NOT_CONSUMED
    assert order.data["due"] == "19.90"


@pytest.mark.parametrize(("step", "waiting"), [(1, "Active Paid Packing"), (-1, "Active Unpaid Packed")])
async def test_the_order_ships_once_it_is_both_paid_and_packed(shop, order, step, waiting):
    first, second = [shop.Pay(amount=Decimal("19.90")), shop.Scan()][::step]
    assert (published(await order.run(first)), order.states) == ([], waiting)
    outcome = await order.run(second)
    assert published(outcome) == [("Shipped", {"parcels": 1})]
    assert (outcome.publications[0].retain, outcome.info.type) == (True, "StateMachineInfo")
    assert (order.stored.lifecycle, order.states, order.stored.state_data) == ("Finalized", "Done", {})


def test_a_cancelled_order_keeps_its_data_and_takes_nothing_until_it_is_reset(shop, order):
    order.send(shop.Cancel(), id="cancel")
    assert (order.stored.lifecycle, order.states, order.data["due"]) == ("Finalized", "Cancelled", "19.90")
    assert order.send(shop.Scan()).status is Status.NOT_CONSUMED
    assert (order.send("Reset").revision, order.states, order.data) == (4, "", None)
    assert order.send(shop.Cancel(), id="cancel").status is Status.DUPLICATED
    assert order.send(shop.Place(total=1)).status is Status.INITIALIZED


def test_finalize_leaves_no_state_active(order):
    order.send("Finalize")
    assert (order.stored.lifecycle, order.states) == ("Finalized", "")


def test_the_page_lists_every_member_of_the_context():
    section = PAGE.partition("## Context")[2].partition("\n## ")[0]
    members = [name for name in vars(Context) if not name.startswith("_")]
    assert [name for name in members if f"`{name}`" not in section and f"`{name}(" not in section] == []
