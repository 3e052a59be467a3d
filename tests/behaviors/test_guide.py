"""The programs in the guides to state machines run, and do what their pages say."""

from datetime import timedelta
from decimal import Decimal

import pytest

from stateflows_es import Context, DefinitionError, Status
from stateflows_es.scxml import Signal, load
from stateflows_es.testing import TestHost
from tests.behaviors.guide import PAGES, blocks, run_program, type_errors
from tests.behaviors.support import START, Subject, published


@pytest.fixture(scope="module")
def shop():
    return run_program("shop")


@pytest.fixture(scope="module")
def loans():
    return run_program("loans")


@pytest.fixture
def document(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "door.scxml"
    path.write_text(blocks("house", "xml"))
    return path


@pytest.fixture
def order(shop):
    subject = Subject(shop.order, instance="42")
    assert subject.send("Place Order", b'{"total": 19.90}').status is Status.INITIALIZED
    return subject


@pytest.mark.parametrize("name", PAGES)
def test_the_program_passes_strict_mypy_without_help(name):
    assert type_errors()[name] == {}
    assert not any(escape in blocks(name, "python") for escape in ("cast", "type: ignore", "Any"))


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
    section = PAGES["shop"].partition("## Context")[2].partition("\n## ")[0]
    members = [name for name in vars(Context) if not name.startswith("_")]
    assert [name for name in members if f"`{name}`" not in section and f"`{name}(" not in section] == []


async def test_an_overpayment_is_refused_and_an_unpaid_order_is_cancelled_after_three_days(shop):
    async with TestHost(shop.app) as host:
        assert await shop.place_and_pay(host.client) == Decimal("14.90")
        handle = host.client[shop.order["42"]]
        assert (await handle.send(shop.Pay(amount=20))).status is Status.FAILED
        await host.advance(timedelta(days=3))
        assert host.published(shop.PaymentRefused) == [shop.PaymentRefused(reason="only 14.90 is due")]
        assert (await handle.status()).states == ["Cancelled"]


def test_a_cancellation_waits_for_the_packing_that_has_begun(shop):
    order = Subject(shop.order)
    events = [shop.Place(total=1, parcels=2), shop.Scan(), shop.Cancel()]
    assert [order.send(event).status for event in events][-1] is Status.DEFERRED
    order.send(shop.Scan())
    assert order.states == "Cancelled"


def test_a_small_loan_skips_scoring(loans):
    loan = Subject(loans.loan)
    loan.send(loans.Apply(amount=1000))
    assert loan.states == "Review Checks Unverified Scored"
    loan.send(loans.Verified())
    assert loan.states == "Granted"


def test_a_large_loan_resumes_where_it_was_paused(loans):
    loan = Subject(loans.loan)
    for event in loans.Apply(amount=90_000), loans.Verified(), loans.Pause(), loans.Proceed():
        loan.send(event)
    assert loan.states == "Review Checks Verified Unscored"
    loan.send(loans.Scored())
    assert loan.states == "Granted"


def test_the_online_loan_narrows_amends_and_adds_to_its_base(loans):
    small, large = Subject(loans.online), Subject(loans.online)
    assert small.send(loans.Apply(amount=1)).status is Status.NOT_CONSUMED
    small.send(loans.ApplyOnline(amount=1))
    small.send(loans.Verified())
    large.send(loans.ApplyOnline(amount=50_000))
    assert (small.states, small.data, large.states) == ("Granted", {"amount": 1, "grants": 1}, "Rejected")


@pytest.mark.usefixtures("document")
async def test_the_door_closes_by_itself_and_its_extension_publishes():
    house = run_program("house")
    async with TestHost(house.app) as host:
        assert await house.open_door(host.client) == ["opened"]
        await host.advance(timedelta(seconds=30))
        assert (await host.client[house.door["front"]].status()).states == ["closed"]
    assert published(Subject(house.watched).send(Signal("open"))) == [("Opened", {})]


def test_the_page_shows_a_refusal_as_it_is_printed(document):
    document.write_text(
        document.read_text().replace('"open"', '"open" cond="x"').replace("<onentry>", "<onentry><script/>")
    )
    with pytest.raises(DefinitionError) as caught:
        load("door.scxml")
    assert f"{caught.value}\n" == blocks("house", "text")
