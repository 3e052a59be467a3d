"""What a handler reads from its context, and what it publishes through it."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic import Field

from stateflows_es import Event, StateflowsError, Status
from tests.behaviors.support import START, Count, Go, Sketch, Subject, cause, handling, published


class Listed(Event, name="Was listed"):
    item_ids: list[int] = Field(alias="itemIds")


class Price(Event, retain=True, ttl=timedelta(minutes=1)): ...


def context_of(*, instance="1", offset=0, **sending):
    chart, seen = Sketch("A*", data=None), []
    chart.A.on(Go, do=lambda ctx, event: seen.append(ctx))
    subject = Subject(chart.machine, instance=instance)
    subject.offset = offset
    subject.send(Go(), **sending)
    return seen[0]


def test_b_3_the_key_is_encoded_and_the_instance_is_not():
    ctx = context_of(instance="a/b é")
    assert (ctx.key, ctx.instance) == ("host/StateMachine/Sketch/a%2Fb%20%C3%A9", "a/b é")


def test_b_5_the_context_shows_the_envelope():
    attributes = {"id": "x", "source": "shop", "replyto": "r", "specversion": "1.0", "region": "eu"}
    ctx = context_of(id="x", sent_at=START - 1500, attributes=attributes)
    assert (ctx.event_id, ctx.sender, ctx.headers) == ("x", "shop", {"region": "eu"})
    assert ctx.now == datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
    assert ctx.event_time == ctx.now - timedelta(seconds=1.5)


def test_a_bare_event_on_a_machine_without_data_has_no_sender_headers_or_data():
    ctx = context_of()
    assert (ctx.sender, ctx.headers, ctx.data) == (None, {}, None)


def test_b_26_an_event_without_an_id_is_named_after_its_position():
    assert context_of(offset=1).event_id == context_of(offset=1).event_id != context_of(offset=2).event_id


def test_the_idempotency_key_is_the_same_for_every_attempt_at_an_event():
    assert context_of().idempotency_key == context_of().idempotency_key
    assert context_of(id="x", offset=1).idempotency_key == context_of(id="x", offset=2).idempotency_key


def test_the_idempotency_key_differs_between_events():
    events = [
        {},
        {"offset": 1},
        {"id": "x"},
        {"id": "y"},
        {"id": "x", "instance": "2"},
        {"id": "x", "attributes": {"source": "a|b"}},
        {"id": "b|x", "attributes": {"source": "a"}},
    ]
    assert len({context_of(**event).idempotency_key for event in events}) == len(events)


def test_assigning_the_data_fails_the_turn():
    subject = handling(Go, lambda ctx, event: setattr(ctx, "data", Count(n=1)))
    assert (subject.send(Go()).status, subject.data) == (Status.FAILED, {"n": 0})


def test_b_30_a_publication_is_copied_when_it_is_published():
    def publish_twice(ctx, event):
        listed = Listed(itemIds=[1])
        ctx.publish(listed)
        listed.item_ids.append(2)
        ctx.publish(listed)

    outcome = handling(Go, publish_twice).send(Go())
    assert published(outcome) == [("Was listed", {"itemIds": [1]}), ("Was listed", {"itemIds": [1, 2]})]


def test_b_8_b_30_a_publication_carries_its_markers():
    outcome = handling(Go, lambda ctx, event: [ctx.publish(Price()), ctx.publish(Go())]).send(Go())
    assert [(p.retain, p.ttl_ms) for p in outcome.publications] == [(True, 60_000), (False, 0)]


@pytest.mark.parametrize("wrong", [Price, Count(), {"type": "Price"}])
def test_b_30_only_an_event_can_be_published(wrong):
    outcome = handling(Go, lambda ctx, event: ctx.publish(wrong)).send(Go())
    assert outcome.status is Status.FAILED
    assert "publish() takes an instance of an Event class" in cause(outcome)


def test_b_30_publishing_after_the_turn_raises_instead_of_being_lost():
    with pytest.raises(StateflowsError, match="turn has ended"):
        context_of().publish(Price())
