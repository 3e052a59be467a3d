"""Days of an order's life, in milliseconds and without a broker."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

import pytest

from stateflows_es import Event, Status
from stateflows_es.testing import TestHost

from .app import (
    Approve,
    Cancel,
    Packed,
    Paid,
    Pay,
    PaymentReminder,
    Picked,
    Place,
    RefundDue,
    Release,
    RunningLate,
    Shipped,
    Suspend,
    app,
    order,
)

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


@pytest.fixture
def carrier() -> FakeCarrier:
    return FakeCarrier()


@pytest.fixture
async def host(carrier: FakeCarrier) -> AsyncIterator[TestHost]:
    async with TestHost(app, services=[carrier], now=START) as host:
        yield host


def place(cents: int = 1200) -> Place:
    return Place(cents=cents, address="1 High Street", deliver_by=DELIVER_BY)


async def send(host: TestHost, *events: Event) -> list[Status]:
    return [(await host.client[ORDER].send(event)).status for event in events]


async def states(host: TestHost) -> list[str]:
    return (await host.client[ORDER].status()).states


async def test_an_order_is_paid_in_parts_and_shipped(host: TestHost) -> None:
    await send(host, place(), Pay(cents=200), Pay(cents=1000), Picked(), Packed())
    await host.advance(30 * DAY)
    assert await states(host) == ["Shipped"]
    assert host.data(ORDER).tracking == "T1"
    assert host.published(Paid) == [Paid(cents=1200)]
    assert host.published(Shipped) == [Shipped(tracking="T1")]
    assert not host.published(PaymentReminder)
    assert not host.published(RunningLate)


async def test_an_unpaid_order_gets_a_reminder_and_then_lapses(host: TestHost) -> None:
    await send(host, place(), Pay(cents=200))
    await host.advance(3 * DAY - INSTANT)
    assert host.published(PaymentReminder) == [PaymentReminder(due=1000)]
    assert await states(host) == ["Unpaid"]

    await host.advance(INSTANT)
    assert await states(host) == ["Cancelled"]
    assert host.published(RefundDue) == [RefundDue(cents=200)]


async def test_the_deadline_holds_while_no_worker_runs(host: TestHost) -> None:
    await send(host, place())
    await host.restart(after=7 * DAY)
    assert await states(host) == ["Cancelled"]
    assert len(host.published(PaymentReminder)) == 1


async def test_a_payment_that_is_sent_twice_counts_once(host: TestHost) -> None:
    await send(host, place())
    for _ in range(2):
        await host.client[ORDER].send(Pay(cents=600), id="transfer-1")
    assert host.data(ORDER).paid == 600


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
        await send(host, place(), Pay(cents=1200), Picked(), Packed())
    assert capsys.readouterr().out == f"a label for 1 High Street\na pickup of {host.data(ORDER).tracking}\n"
