"""The data of an instance and of its states: kept exactly, or refused."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretStr

from stateflows_es import Event, Request, Status
from tests.behaviors.support import Back, Count, Go, Sketch, Subject, bump, cause, handling, published


class Pet(BaseModel):
    name: str = ""


class Dog(Pet):
    tricks: int = 0


class Household(BaseModel):
    pet: Pet = Pet()
    pets: list[Pet] = []
    either: Pet | Dog | None = None
    password: SecretStr | None = None
    hidden: int = Field(0, exclude=True)
    rooms: int = Field(1, gt=0, alias="roomCount")
    ratio: float = 0.0
    money: Decimal = Decimal(0)
    anything: Any = None
    days: dict[date, set[int]] = {}
    pair: tuple[datetime, bytes] | None = None
    _cache: int = PrivateAttr(0)


class Credit(Request[Decimal]):
    amount: Decimal


def assign(field, value):
    return lambda ctx, event: setattr(ctx.data, field, value)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("either", Dog(name="Rex", tricks=3)),
        ("rooms", 10**30),
        ("ratio", 0.1 + 0.2),
        ("money", Decimal("1.10")),
        ("anything", {"list": [1, None, "ż"]}),
        ("days", {date(2024, 2, 29): {1, 2}}),
    ],
)
def test_b_18_what_a_turn_stores_is_what_the_next_one_reads(field, value):
    chart = Sketch("A*", data=Household)
    seen = []
    chart.A.on(Go, do=assign(field, value))
    chart.A.on(Back, do=lambda ctx, event: seen.append(getattr(ctx.data, field)))
    subject = chart.started()
    subject.send(Go())
    subject.send(Back())
    assert repr(seen) == repr([value])


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("pet", Dog(tricks=3), "data.pet is a Dog, but would come back from JSON as a Pet"),
        ("pets", [Pet(), Dog()], "data.pets[1] is a Dog"),
        ("password", SecretStr("hunter2"), "data.password would come back from JSON with another value"),
        ("hidden", 1, "data.hidden"),
        ("_cache", 1, "data._cache"),
        ("rooms", 0, "rooms: Input should be greater than 0"),
        ("rooms", "2", "data.rooms is a str"),
        ("ratio", float("nan"), "ratio"),
        ("money", 0.1, "data.money is a float"),
        ("anything", Decimal("1.5"), "data.anything is a Decimal"),
        ("anything", {1: "one"}, "data.anything"),
        ("anything", object(), "cannot be written as JSON"),
        ("pair", (datetime(2024, 1, 1, tzinfo=UTC), b"\xff"), "cannot be written as JSON"),
    ],
)
def test_b_18_data_that_would_not_survive_json_fails_the_turn(field, value, message):
    subject = handling(Go, assign(field, value), data=Household)
    before = subject.data
    outcome = subject.send(Go())
    assert (outcome.status, subject.data) == (Status.FAILED, before)
    assert message in cause(outcome)
    assert "hunter2" not in cause(outcome)


def test_b_18_first_data_of_a_subclass_is_refused():
    chart = Sketch("A*", data=Pet)
    chart.machine.initializer(do=lambda: Dog(tricks=1))
    outcome = chart.subject().send("Initialize")
    assert outcome.status is Status.FAILED
    assert "data is a Dog" in cause(outcome)


def test_b_18_a_publication_that_would_lose_a_field_fails_the_turn():
    class Adopted(Event):
        pet: Pet

    outcome = handling(Go, lambda ctx, event: ctx.publish(Adopted(pet=Dog()))).send(Go())
    assert outcome.status is Status.FAILED
    assert "Adopted.pet is a Dog" in cause(outcome)


def test_b_18_handlers_work_on_a_copy_of_what_an_initializer_returned():
    shared = Count(n=1)
    chart = Sketch("A*")
    chart.machine.initializer(do=lambda: shared)
    chart.A.on_entry(bump)
    assert ([chart.started().data for _ in range(2)], shared.n) == ([{"n": 2}] * 2, 1)


def test_b_18_an_object_kept_from_an_earlier_turn_is_no_longer_the_data():
    kept = []
    subject = handling(Go, lambda ctx, event: kept.append(ctx.data))
    subject.send(Go())
    kept[0].n = 99
    subject.send(Go())
    assert (kept[1].n, subject.data) == (0, {"n": 0})


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("digits", ["0.10", "1234567890.123456789012345678", "123456789012345678901234567", "1E-20"])
def test_a_decimal_keeps_every_digit_from_the_event_to_data_response_and_notification(digits, quote):
    def credit(ctx, request):
        ctx.data.money = request.amount
        ctx.respond(request, request.amount)
        ctx.publish(request)

    subject = handling(Credit, credit, data=Household)
    outcome = subject.send("Credit", f'{{"amount": {quote}{digits}{quote}}}'.encode())
    assert (subject.data["money"], outcome.response) == (digits, f'"{digits}"'.encode())
    assert published(outcome) == [("Credit", {"amount": digits})]


def test_sm_27_the_instances_data_outlives_every_state():
    chart = Sketch("A* B End.")
    chart.A.on(Go, to=chart.B, do=bump)
    chart.B.on(Go, to=chart.End, do=bump)
    subject = chart.subject()
    subject.send(Go())
    subject.send(Go())
    assert subject.data == {"n": 2}


def test_sm_27_default_data_is_made_once_for_each_instance():
    class Tagged(BaseModel):
        tag: UUID = Field(default_factory=uuid4)

    chart = Sketch("A*", data=Tagged, state_data=Tagged)
    seen = []
    chart.A.on(Go, do=lambda ctx, event: seen.extend([ctx.data.tag, ctx.data_of(chart.A).tag]))
    one, other = chart.started(), Subject(chart.machine, instance="2")
    for subject in (one, one, other):
        subject.send(Go())
    assert seen[:2] == seen[2:4]
    assert len(set(seen)) == 4


def counting(state, seen):
    """A handler of any kind that adds one to a state's data and notes the result."""

    def handler(ctx, *_):
        ctx.data_of(state).n += 1
        seen.append(ctx.data_of(state).n)
        return True

    return handler


def test_sm_27_a_states_data_lasts_while_it_is_active_and_its_children_reach_it():
    chart, seen = Sketch("Top*(A* B)", state_data=Count), []
    chart.Top.on_entry(counting(chart.Top, seen))
    chart.B.on_entry(counting(chart.Top, seen))
    chart.A.on(Go, to=chart.B)
    chart.B.on(Go, do=counting(chart.Top, seen))
    subject = chart.started()
    subject.send(Go())
    subject.send(Go())
    assert seen == [1, 2, 3]


def test_sm_27_a_transition_reaches_both_ends_and_the_source_is_cleared_after_the_effects():
    chart, source, target = Sketch("A* B", state_data=Count), [], []
    both = [counting(chart.A, source), counting(chart.B, target)]
    chart.A.on_exit(counting(chart.A, source))
    chart.A.on(Go, to=chart.B, when=both, do=both)
    chart.B.on_entry(counting(chart.B, target))
    subject = chart.started()
    subject.send(Go())
    assert (source, target) == ([1, 2, 3], [1, 2, 3])
    assert subject.stored.state_data == {"B": b'{"n":3}'}


def test_sm_27_a_state_entered_again_in_the_same_turn_starts_afresh():
    chart, seen = Sketch("A* B", state_data=Count), []
    chart.A.on_entry(counting(chart.A, seen))
    chart.A.on(Go, to=chart.B, do=counting(chart.A, seen))
    chart.B.default(to=chart.A)
    chart.started().send(Go())
    assert seen == [1, 2, 1]


def test_sm_27_only_the_target_keeps_its_data_across_an_exit():
    chart, outer, inner = Sketch("Top*(A*)", state_data=Count), [], []
    chart.Top.on_entry(counting(chart.Top, outer))
    chart.A.on_entry(counting(chart.A, inner))
    chart.Top.on(Go, to=chart.Top)
    chart.Top.on(Back, to=chart.A, external=True)
    subject = chart.started()
    subject.send(Go())
    subject.send(Back())
    assert (outer, inner) == ([1, 2, 1], [1, 1, 2])


def test_sm_27_finalize_clears_the_states_data():
    chart = Sketch("A*", state_data=Count)
    chart.A.on_entry(counting(chart.A, []))
    subject = chart.started()
    subject.send("Finalize")
    assert subject.stored.state_data == {}


@pytest.mark.parametrize(("state_data", "message"), [(Count, "A is out of reach"), (None, "A declares no data=")])
def test_sm_27_data_of_an_inactive_state_or_one_without_any_fails_the_turn(state_data, message):
    chart = Sketch("A* B", state_data=state_data)
    chart.A.on(Go, to=chart.B)
    chart.B.on_entry(lambda ctx: ctx.data_of(chart.A))
    outcome = chart.started().send(Go())
    assert outcome.status is Status.FAILED
    assert message in cause(outcome)


def test_sm_27_state_data_that_would_not_survive_json_fails_the_turn():
    chart = Sketch("A*", state_data=Household)
    chart.A.on(Go, do=lambda ctx, event: ctx.data_of(chart.A).pets.append(Dog()))
    assert "the data of A.pets[0] is a Dog" in cause(chart.started().send(Go()))
