"""Days of an order's life, in milliseconds and without a broker."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

import pytest

from stateflows_es import Event, Status
from stateflows_es.testing import TestHost

from .app import app
from .mail import MailFailed
from .order import (
    Approve,
    Cancel,
    Packed,
    Paid,
    Pay,
    Picked,
    Place,
    RefundDue,
    Release,
    RunningLate,
    Shipped,
    Suspend,
    order,
)
from .payment import Received, payment
from .stock import Restock, Shelf, StockLevel, stock

START = datetime(2030, 3, 4, 9, tzinfo=UTC)
DELIVER_BY = START + timedelta(days=10)
DAY, INSTANT = timedelta(days=1), timedelta(milliseconds=1)
ORDER = order["42"]


class FakeCarrier:
    def __init__(self) -> None:
        self.calls = 0
        self.pickups_to_refuse = 0
        self.labels: dict[str, str] = {}
        self.pickups: dict[str, str] = {}

    async def buy_label(self, address: str, key: str) -> str:
        self.calls += 1
        return self.labels.setdefault(key, f"T{len(self.labels) + 1}")

    async def book_pickup(self, tracking: str, key: str) -> None:
        if self.pickups_to_refuse:
            self.pickups_to_refuse -= 1
            raise ConnectionError("the carrier is down")
        self.pickups[key] = tracking


class FakeMailer:
    def __init__(self) -> None:
        self.calls = 0
        self.calls_to_refuse = 0
        self._sent: dict[str, str] = {}

    async def send(self, to: str, text: str, key: str) -> None:
        self.calls += 1
        if self.calls <= self.calls_to_refuse:
            raise ConnectionError("the mail server is down")
        self._sent[key] = text

    @property
    def texts(self) -> list[str]:
        return list(self._sent.values())


@pytest.fixture
def mailer() -> FakeMailer:
    return FakeMailer()


@pytest.fixture
def carrier() -> FakeCarrier:
    return FakeCarrier()


@pytest.fixture
async def host(carrier: FakeCarrier, mailer: FakeMailer) -> AsyncIterator[TestHost]:
    async with TestHost(app, services=[carrier, mailer], now=START) as host:
        await fill_shelves(host)
        yield host


async def fill_shelves(host: TestHost) -> None:
    await host.client[stock["pen"]].send(Restock(count=10))
    await host.client[stock["ink"]].send(Restock(count=3))


async def shelves(host: TestHost) -> list[Shelf]:
    await host.settle()
    return [host.data(stock["pen"]), host.data(stock["ink"])]


def place(cents: int = 1200, lines: dict[str, int] | None = None) -> Place:
    lines = lines or {"pen": 2, "ink": 1}
    return Place(lines=lines, cents=cents, email="ann@example.com", address="1 High Street", deliver_by=DELIVER_BY)


async def receive(host: TestHost, payment_id: str, cents: int) -> None:
    await host.feed("payments", Received(id=payment_id, order="42", cents=cents).model_dump_json())
    await host.settle()


async def send(host: TestHost, *events: Event) -> list[Status]:
    return [(await host.client[ORDER].send(event)).status for event in events]


async def states(host: TestHost) -> list[str]:
    return (await host.client[ORDER].status()).states


async def test_an_order_is_paid_in_parts_and_shipped(host: TestHost, mailer: FakeMailer) -> None:
    await send(host, place(), Pay(cents=200), Pay(cents=1000), Picked(), Packed())
    await host.advance(30 * DAY)
    assert await states(host) == ["Shipped"]
    assert host.data(ORDER).tracking == "T1"
    assert host.published(Paid) == [Paid(cents=1200)]
    assert host.published(Shipped) == [Shipped(tracking="T1")]
    assert await shelves(host) == [Shelf(free=8), Shelf(free=2)]
    assert mailer.texts == ["Order 42 is reserved for you.", "Order 42 is on its way."]
    assert not host.published(RunningLate)


async def test_an_unpaid_order_gets_a_reminder_and_then_lapses(host: TestHost, mailer: FakeMailer) -> None:
    await send(host, place(), Pay(cents=200))
    await host.advance(3 * DAY - INSTANT)
    assert mailer.texts[1:] == ["Order 42 still has 1000 cents to pay."]
    assert await states(host) == ["Unpaid"]

    await host.advance(INSTANT)
    assert await states(host) == ["Cancelled"]
    assert host.published(RefundDue) == [RefundDue(cents=200)]
    assert await shelves(host) == [Shelf(free=10), Shelf(free=3)]


async def test_the_deadline_holds_while_no_worker_runs(host: TestHost, mailer: FakeMailer) -> None:
    await send(host, place())
    await host.restart(after=7 * DAY)
    assert await states(host) == ["Cancelled"]
    await host.settle()
    assert mailer.texts[1:] == ["Order 42 still has 1200 cents to pay.", "Order 42 is cancelled."]


async def test_stock_is_reserved_once_despite_a_crash_and_freed_by_a_cancellation(host: TestHost) -> None:
    host.crash_before_commit()
    await send(host, place())
    assert await shelves(host) == [Shelf(free=8, reserved=2), Shelf(free=2, reserved=1)]
    await send(host, Cancel())
    assert await shelves(host) == [Shelf(free=10), Shelf(free=3)]
    assert [level.free for level in host.published(StockLevel, by=stock["pen"])] == [10, 8, 10]


async def test_nothing_is_reserved_if_one_line_is_short(host: TestHost, mailer: FakeMailer) -> None:
    await send(host, place(lines={"pen": 2, "ink": 4, "quill": 1}))
    assert await states(host) == ["SoldOut"]
    assert await shelves(host) == [Shelf(free=10), Shelf(free=3)]
    assert mailer.texts == ["Order 42 cannot be filled: we are short of ink, quill."]
    assert not host.dead_letters()


async def test_rival_orders_never_get_more_than_there_is(host: TestHost) -> None:
    rivals = [host.client[order[str(number)]] for number in range(8)]
    places = [place(lines={"pen": 1, "ink": 1}), place(lines={"ink": 1, "pen": 1})] * 4
    await asyncio.gather(*(rival.send(event) for rival, event in zip(rivals, places, strict=True)))
    assert sorted([(await rival.status()).states for rival in rivals]) == [["SoldOut"]] * 5 + [["Unpaid"]] * 3
    assert await shelves(host) == [Shelf(free=7, reserved=3), Shelf(free=0, reserved=3)]


async def test_a_payment_that_the_provider_writes_twice_counts_once(host: TestHost) -> None:
    await send(host, place())
    host.crash_before_commit()
    await receive(host, "p1", 600)
    await receive(host, "p1", 600)
    assert host.data(ORDER).paid == 600
    await receive(host, "p2", 600)
    assert await states(host) == ["InWarehouse", "Picking"]


@pytest.mark.parametrize("events", [[place(), Cancel()], [place(), Pay(cents=1200)]])
async def test_a_payment_that_comes_too_late_is_due_back(host: TestHost, events: list[Event]) -> None:
    await send(host, *events)
    await receive(host, "p1", 700)
    assert host.published(RefundDue, by=payment["p1"]) == [RefundDue(cents=700)]


async def test_an_early_payment_waits_for_its_order(host: TestHost) -> None:
    await receive(host, "p1", 700)
    await send(host, place())
    await host.advance(timedelta(seconds=1))
    assert (host.data(ORDER).paid, host.published(RefundDue), host.dead_letters()) == (700, [], [])


async def test_a_payment_for_no_order_is_held_until_it_is_resumed(host: TestHost) -> None:
    await receive(host, "p1", 700)
    await host.advance(timedelta(minutes=9))
    assert [(letter.key, letter.held) for letter in host.dead_letters()] == [(payment["p1"].key, True)]

    await send(host, place())
    await host.client[payment["p1"]].resume()
    await host.settle()
    assert host.data(ORDER).paid == 700


async def test_a_malformed_payment_is_a_dead_letter_and_the_next_is_booked(host: TestHost) -> None:
    await send(host, place())
    await host.feed("payments", '{"id": "p1", "order": "42"}')
    await receive(host, "p2", 700)
    [letter] = host.dead_letters()
    assert "cents" in letter.error
    assert host.data(ORDER).paid == 700


async def test_mail_waits_out_an_outage_in_order_while_the_order_goes_on(host: TestHost, mailer: FakeMailer) -> None:
    mailer.calls_to_refuse = 2
    await send(host, place(), Pay(cents=1200), Picked(), Packed())
    assert (await states(host), mailer.texts, host.now) == (["Shipped"], [], START)
    await host.advance(timedelta(minutes=1 + 2))
    assert mailer.texts == ["Order 42 is reserved for you.", "Order 42 is on its way."]


async def test_a_mail_is_given_up_after_five_attempts(host: TestHost, mailer: FakeMailer) -> None:
    mailer.calls_to_refuse = 5
    await send(host, place(), Cancel())
    await host.advance(DAY)
    [failed] = host.published(MailFailed)
    assert (failed.text, failed.cause) == ("Order 42 is reserved for you.", "the mail server is down")
    assert mailer.texts == ["Order 42 is cancelled."]


async def test_a_large_order_waits_for_approval(host: TestHost) -> None:
    await send(host, place(100_000), Pay(cents=100_000))
    assert await states(host) == ["InReview"]
    await send(host, Approve())
    assert await states(host) == ["InWarehouse", "Picking"]


async def test_a_late_order_is_reported_once(host: TestHost) -> None:
    await send(host, place(), Pay(cents=1200))
    await host.advance(8 * DAY - INSTANT)
    assert not host.data(ORDER).is_late
    await host.advance(INSTANT)
    assert host.data(ORDER).is_late

    await send(host, Suspend(), Release())
    await host.advance(DAY)
    assert host.published(RunningLate) == [RunningLate(deliver_by=DELIVER_BY)]


async def test_a_suspended_order_goes_on_where_it_was(host: TestHost) -> None:
    await send(host, place(), Pay(cents=1200), Picked(), Suspend(), Release())
    assert await states(host) == ["InWarehouse", "Packing"]


async def test_work_done_during_a_suspension_counts_after_it(host: TestHost, carrier: FakeCarrier) -> None:
    await send(host, place(), Pay(cents=1200), Suspend())
    assert await send(host, Picked(), Packed()) == [Status.DEFERRED, Status.DEFERRED]
    await host.restart()
    assert not carrier.labels

    await send(host, Release())
    assert await states(host) == ["Shipped"]


async def test_a_cancelled_order_is_refunded_and_forgotten_after_90_days(host: TestHost) -> None:
    await send(host, place(), Pay(cents=1200), Cancel())
    assert host.published(RefundDue) == [RefundDue(cents=1200)]
    await host.advance(90 * DAY - INSTANT)
    assert await states(host) == ["Cancelled"]
    await host.advance(INSTANT)
    assert await states(host) == []


async def test_a_crash_buys_no_second_label(host: TestHost, carrier: FakeCarrier) -> None:
    await send(host, place(), Pay(cents=1200), Picked())
    host.crash_before_commit()
    await send(host, Packed())
    assert (carrier.calls, len(carrier.labels), len(carrier.pickups)) == (2, 1, 1)
    assert host.published(Shipped) == [Shipped(tracking="T1")]


async def test_a_short_outage_of_the_carrier_is_retried(host: TestHost, carrier: FakeCarrier) -> None:
    carrier.pickups_to_refuse = 2
    await send(host, place(), Pay(cents=1200), Picked())
    assert await send(host, Packed()) == [Status.CONSUMED]
    assert host.now == START + timedelta(seconds=2 + 4)
    assert (carrier.calls, len(carrier.labels)) == (3, 1)


async def test_a_long_outage_holds_the_order_until_it_is_resumed(host: TestHost, carrier: FakeCarrier) -> None:
    carrier.pickups_to_refuse = 3
    await send(host, place(), Pay(cents=1200), Picked())
    await host.client[ORDER].post(Packed())
    await host.client[ORDER].post(Cancel())
    await host.advance(DAY)
    [letter] = host.dead_letters()
    assert (letter.type, letter.error) == ("Packed", "ConnectionError: the carrier is down")
    assert await states(host) == ["InWarehouse", "Packing"]

    await host.client[ORDER].resume()
    await host.settle()
    assert await states(host) == ["Shipped"]
    assert len(carrier.labels) == 1
    assert not host.published(RefundDue)


async def test_without_fakes_the_apps_own_services_run(capsys: pytest.CaptureFixture[str]) -> None:
    async with TestHost(app, now=START) as host:
        await fill_shelves(host)
        await send(host, place(), Pay(cents=1200), Picked(), Packed())
        await host.settle()
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "a label for 1 High Street",
        "a mail to ann@example.com: Order 42 is on its way.",
        "a mail to ann@example.com: Order 42 is reserved for you.",
        f"a pickup of {host.data(ORDER).tracking}",
    ]
