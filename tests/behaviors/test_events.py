"""Addressing an instance, and what happens to an event before any handler sees it."""

from datetime import timedelta

import pytest
from pydantic import BaseModel, Field, ValidationError, model_validator

from stateflows_es import App, DefinitionError, Event, StateflowsError, StateMachine, Status
from stateflows_es.model.outcome import Instance
from tests.behaviors.support import START, Back, Go, Sketch, Stray, Subject, boom, bump, cause, handling


class Line(BaseModel):
    count: int = Field(gt=0)


class Basket(Event):
    owner: str = Field(min_length=1)
    lines: list[Line] = Field(default_factory=list)


def test_b_1_any_instance_can_be_addressed_and_shares_nothing():
    chart = Sketch("A*")
    chart.A.on(Go, do=bump)
    default, named = Subject(chart.machine, instance=""), Subject(chart.machine, instance="x")
    for subject in (default, named, named):
        assert subject.send(Go()).status is Status.CONSUMED
    assert (default.data, named.data) == ({"n": 1}, {"n": 2})


def test_b_1_a_class_is_a_kind_and_a_name():
    machines = [StateMachine("One"), StateMachine("One", version=2), StateMachine("Two words")]
    for machine in machines:
        machine.state("A", initial=True)
    assert list(App("test", machines)._pipelines) == ["StateMachine/One", "StateMachine/Two%20words"]


def test_b_1_an_instance_is_named_by_text():
    with pytest.raises(StateflowsError, match=r"write Order\['42'\]"):
        StateMachine("Order")[42]


@pytest.mark.parametrize(
    ("instance", "spelling"),
    [("a/b", "a%2Fb"), ("", ""), ("Az09-._~", "Az09-._~"), ("1 +%|", "1%20%2B%25%7C"), ("é٣", "%C3%A9%D9%A3")],
)
def test_b_3_each_part_of_a_key_is_percent_encoded(instance, spelling):
    assert StateMachine("In/Out")[instance].key == f"host/StateMachine/In%2FOut/{spelling}"


def test_b_5_an_event_travels_under_its_class_name_or_the_one_it_gives():
    class Renamed(Event, name="Another name"): ...

    class Derived(Renamed): ...

    subject = handling(Renamed, bump)
    assert subject.send("Another name").status is Status.CONSUMED
    assert subject.send("Renamed").status is Status.UNDELIVERED
    assert subject.send("Derived").status is Status.NOT_CONSUMED


def test_b_5_handlers_get_the_payload_as_a_frozen_model():
    seen = []
    handling(Basket, lambda ctx, event: seen.append(event)).send("Basket", b'{"owner": "x", "lines": [{"count": 2}]}')
    assert seen == [Basket(owner="x", lines=[Line(count=2)])]
    with pytest.raises(ValidationError, match="frozen"):
        seen[0].owner = "y"


@pytest.mark.parametrize(
    ("events", "status", "receipt"),
    [
        (["Initialize"], Status.INITIALIZED, True),
        (["Initialize", "Initialize"], Status.NOT_INITIALIZED, False),
        (["Misspelt"], Status.UNDELIVERED, False),
        (["Reset"], Status.REJECTED, False),
        (["Basket"], Status.INVALID, True),
        ([Go()], Status.CONSUMED, True),
        ([Stray()], Status.NOT_CONSUMED, True),
        ([Back()], Status.FAILED, False),
    ],
)
def test_b_6_only_some_statuses_leave_a_receipt(events, status, receipt):
    chart = Sketch("A*")
    chart.A.on(Go)
    chart.A.on(Basket)
    chart.A.on(Back, do=boom)
    subject = chart.subject()
    *_, outcome = [subject.send(event, id=str(number)) for number, event in enumerate(events)]
    assert (outcome.status, outcome.receipt is not None, outcome.revision) == (status, receipt, len(events))


def test_b_6_an_unknown_type_is_named_and_starts_nothing():
    subject = Sketch("A*").subject()
    assert cause(subject.send("Misspelt")) == "unknown event type 'Misspelt'"
    assert subject.stored == Instance(revision=1)


def test_b_6_an_instance_whose_version_is_missing_is_undelivered_and_kept():
    old = Sketch("A*")
    subject = old.started()
    subject.deploy(Sketch("B*", version=2).machine)
    outcome = subject.send(Go())
    assert (outcome.status, subject.states, subject.stored.version) == (Status.UNDELIVERED, "A", 1)
    assert "version 1" in cause(outcome)


def test_b_7_expiry_comes_before_the_duplicate_check():
    subject = handling(Go, bump)
    subject.send(Go(), id="x")
    assert subject.send(Go(), id="x", sent_at=START - 10, ttl_ms=5).status is Status.INVALID


def test_b_7_the_duplicate_check_comes_before_validation():
    subject = handling(Basket, bump)
    subject.send(Basket(owner="x"), id="x")
    assert subject.send("Basket", b"{}", id="x").status is Status.DUPLICATED


def test_b_7_b_9_sm_4_an_invalid_payload_runs_nothing_not_even_the_start():
    chart = Sketch("A*")
    chart.machine.initializer(do=chart.note("initializer", True))
    chart.A.on(Basket, when=chart.note("guard", True))
    subject = chart.subject()
    assert subject.send("Basket", b'{"owner": ""}').status is Status.INVALID
    assert (chart.trace(), subject.stored) == ("", Instance(revision=1))


def test_b_8_subclasses_inherit_every_marker_but_the_name():
    class Base(Event, name="base", retain=True, ttl=timedelta(seconds=1), deduplicate=False): ...

    class Child(Base, retain=False): ...

    subject = handling(Child, lambda ctx, event: ctx.publish(event))
    outcome = subject.send(Child(), id="x")
    assert [(p.type, p.retain, p.ttl_ms) for p in outcome.publications] == [("Child", False, 1000)]
    assert outcome.receipt is None


@pytest.mark.parametrize(
    "marker", [{"retian": True}, {"retain": "yes"}, {"ttl": 5}, {"ttl": timedelta()}, {"name": ""}]
)
def test_b_8_a_wrong_marker_is_refused_when_the_class_is_defined(marker):
    with pytest.raises(DefinitionError, match=f"Wrong: {next(iter(marker))}="):

        class Wrong(Event, **marker): ...


def test_b_8_a_ttl_marker_beats_the_senders():
    class Brief(Event, ttl=timedelta(seconds=1)): ...

    subject = handling(Brief, bump)
    assert subject.send(Brief(), sent_at=START - 500, ttl_ms=100).status is Status.CONSUMED
    assert subject.send(Brief(), sent_at=START - 1500, ttl_ms=9000).status is Status.INVALID


@pytest.mark.parametrize("flag", ["Stream", "JoinTransaction"])
def test_b_8_flags_that_a_state_machine_cannot_honour_are_rejected(flag):
    subject = handling(Go, bump)
    outcome = subject.send(Go(), flags=[flag])
    assert (outcome.status, subject.data) == (Status.REJECTED, {"n": 0})
    assert flag in cause(outcome)


def test_b_9_every_problem_names_its_member_nested_ones_too():
    outcome = handling(Basket, bump).send("Basket", b'{"lines": [{"count": 1}, {"count": 0}]}')
    assert outcome.status is Status.INVALID
    assert [error.members for error in outcome.errors] == [("owner",), ("lines.1.count",)]
    assert "greater than 0" in outcome.errors[1].message


@pytest.mark.parametrize("data", [b"[]", b"7", b"{", b"\xff", b"[" * 5000])
def test_b_9_a_payload_that_is_no_json_object_is_invalid(data):
    assert handling(Basket, bump).send("Basket", data).status is Status.INVALID


@pytest.mark.parametrize(("error", "status"), [(ValueError, Status.INVALID), (KeyError, Status.FAILED)])
def test_b_9_the_models_own_validator_may_refuse_or_crash(error, status):
    class Checked(Event):
        @model_validator(mode="after")
        def check(self):
            raise error("not today")

    outcome = handling(Checked, bump).send("Checked")
    assert outcome.status is status
    assert "not today" in cause(outcome)


def test_b_8_b_9_a_class_that_the_machine_never_names_keeps_its_markers_and_constraints():
    class Glance(Event, implicit_initialization=False):
        seconds: int

    subject = Sketch("A*").subject()
    assert subject.send(Glance(seconds=1)).status is Status.NOT_INITIALIZED
    assert subject.send("Glance").status is Status.INVALID

    class Namesake(Event, name="Glance"): ...

    assert subject.send("Glance").status is Status.NOT_CONSUMED
