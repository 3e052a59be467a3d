"""Receipts and expiry, as the pipeline decides them. Storing receipts is the runtime's part."""

import pytest

from stateflows_es import Event, Request, Status
from tests.behaviors.support import RECEIPT_MS, START, Go, Stray, boom, bump, cause, handling


class Next(Request[int]): ...


class Tick(Event, deduplicate=False): ...


def take_a_number(ctx, request):
    bump(ctx)
    ctx.publish(Go())
    ctx.respond(request, ctx.data.n)


def test_b_26_events_without_an_id_all_run_and_need_no_receipt():
    subject = handling(Go, bump)
    assert [subject.send(Go()).receipt for _ in range(2)] == [None, None]
    assert subject.data == {"n": 2}


def test_b_26_only_the_same_id_is_a_duplicate():
    subject = handling(Go, bump)
    statuses = [subject.send(Go(), id=id).status for id in ("a", "b", "a")]
    assert statuses == [Status.CONSUMED, Status.CONSUMED, Status.DUPLICATED]


def test_b_27_a_duplicate_gets_the_first_result_and_writes_nothing():
    subject = handling(Next, take_a_number)
    first = subject.send(Next(), id="x")
    subject.send(Next())
    again = subject.send(Next(), id="x")
    assert (again.status, again.original_status) == (Status.DUPLICATED, Status.CONSUMED)
    assert (again.revision, again.response) == (first.revision, b"1")
    assert (again.instance, again.receipt, list(again.publications), subject.data) == (None, None, [], {"n": 2})


def test_b_27_a_receipt_comes_with_the_state_to_commit_even_for_a_read():
    outcome = handling(Next, lambda ctx, request: ctx.respond(request, 5)).send(Next(), id="x")
    assert outcome.receipt.revision == outcome.instance.revision == 2


def test_b_27_a_duplicate_of_an_unconsumed_event_says_so():
    subject = handling(Go, bump)
    subject.send(Stray(), id="x")
    assert subject.send(Stray(), id="x").original_status is Status.NOT_CONSUMED


def test_b_27_a_failed_event_may_be_sent_again():
    attempts = iter([boom, bump])
    subject = handling(Go, lambda ctx, event: next(attempts)(ctx))
    assert [subject.send(Go(), id="x").status for _ in range(3)] == [Status.FAILED, Status.CONSUMED, Status.DUPLICATED]


def test_b_15_b_27_a_receipt_is_honoured_after_a_reset():
    subject = handling(Go, bump)
    subject.send(Go(), id="x")
    subject.send("Reset", id="reset")
    assert [subject.send(Go(), id="x").status, subject.send("Reset", id="reset").status] == [Status.DUPLICATED] * 2


def test_b_28_without_a_ttl_a_receipt_lasts_the_period_from_processing():
    subject = handling(Go, bump)
    subject.send(Go(), id="x", sent_at=START - 10 * RECEIPT_MS)
    subject.now = START + RECEIPT_MS - 1
    assert subject.send(Go(), id="x").status is Status.DUPLICATED
    subject.now += 1
    assert subject.send(Go(), id="x").status is Status.CONSUMED


@pytest.mark.parametrize("ttl_ms", [500, 3 * RECEIPT_MS])
def test_b_28_with_a_ttl_the_receipt_lasts_as_long_as_the_event_and_at_least_the_period(ttl_ms):
    subject = handling(Go, bump)
    sending = {"id": "x", "sent_at": START - 100, "ttl_ms": ttl_ms}
    assert subject.send(Go(), **sending).receipt.expires == max(START - 100 + ttl_ms, START + RECEIPT_MS)
    subject.now = START - 100 + ttl_ms - 1
    assert subject.send(Go(), **sending).status is Status.DUPLICATED
    subject.now += 1
    assert (subject.send(Go(), **sending).status, subject.data) == (Status.INVALID, {"n": 1})


def test_b_28_a_retry_with_a_new_time_is_a_duplicate_after_a_short_ttl():
    subject = handling(Go, bump)
    subject.send(Go(), id="x", ttl_ms=500)
    subject.now += 1000
    assert subject.send(Go(), id="x", ttl_ms=500).status is Status.DUPLICATED


def test_b_28_an_expired_event_never_runs_and_leaves_no_receipt():
    subject = handling(Go, bump)
    outcome = subject.send(Go(), id="x", sent_at=START - 1000, ttl_ms=1000)
    assert (outcome.status, outcome.receipt, subject.data) == (Status.INVALID, None, {"n": 0})
    assert cause(outcome) == "the event expired at 2023-11-14T22:13:20.000Z"


@pytest.mark.parametrize(
    ("event", "flags"),
    [
        (Tick(), ()),
        (Stray(), ["NoDeduplication"]),
        ("BehaviorInfoRequest", ()),
        ("StateMachineInfoRequest", ()),
    ],
)
def test_b_8_b_29_exempt_events_are_not_checked_and_leave_no_receipt(event, flags):
    subject = handling(Tick, bump)
    subject.send(Stray(), id="used")
    assert subject.send(event, id="used", flags=flags).status is not Status.DUPLICATED
    assert subject.send(event, id="new", flags=flags).receipt is None
