"""Responses, status requests, and the turns that are not journaled."""

import json

import pytest
from pydantic import BaseModel, Field

from stateflows_es import Event, Request, Status
from stateflows_es.model.outcome import Instance
from tests.behaviors.support import Back, Count, Go, Sketch, Stray, boom, bump, cause, handling, no

READS = ["BehaviorInfoRequest", "StateMachineInfoRequest", "ContextValuesRequest"]


class Balance(BaseModel):
    in_cents: int = Field(alias="inCents")


class GetBalance(Request[Balance]): ...


def answer(ctx, request):
    ctx.respond(request, Balance(inCents=ctx.data.n))


def test_b_22_the_response_is_json_of_the_declared_type():
    outcome = handling(GetBalance, answer).send(GetBalance())
    assert (outcome.status, json.loads(outcome.response)) == (Status.CONSUMED, {"inCents": 0})


def test_b_22_without_a_handler_that_responds_there_is_no_response():
    silent, deaf = handling(GetBalance, bump).send(GetBalance()), handling(Go, bump).send(GetBalance())
    assert (silent.status, silent.response) == (Status.CONSUMED, None)
    assert (deaf.status, deaf.response) == (Status.NOT_CONSUMED, None)


def test_b_22_a_later_handler_of_the_turn_may_respond_and_the_last_response_stands():
    chart = Sketch("A* B C")
    chart.A.on(GetBalance, to=chart.B, do=[answer, bump])
    chart.B.default(to=chart.C, do=lambda ctx: answer(ctx, ctx.trigger))
    assert json.loads(chart.started().send(GetBalance()).response) == {"inCents": 1}


@pytest.mark.parametrize(
    ("event", "handler", "message"),
    [
        (GetBalance(), lambda ctx, request: ctx.respond(request, "five"), "the response"),
        (GetBalance(), lambda ctx, request: answer(ctx, GetBalance()), "the Request that this turn is handling"),
        (Go(), answer, "the Request that this turn is handling"),
        (GetBalance(), [answer, boom], "boom"),
    ],
)
def test_b_22_a_wrong_response_or_a_later_error_fails_the_turn_with_no_response(event, handler, message):
    outcome = handling(type(event), handler).send(event)
    assert (outcome.status, outcome.response) == (Status.FAILED, None)
    assert message in cause(outcome)


def test_b_21_a_request_that_changes_nothing_writes_nothing():
    outcome = handling(GetBalance, answer).send(GetBalance())
    assert (outcome.instance, outcome.revision, outcome.info) == (None, 1, None)


@pytest.mark.parametrize("change", ["data", "state data", "publication", "move"])
def test_b_21_a_request_that_changes_anything_is_written(change):
    chart = Sketch("A*", state_data=Count)
    chart.A.on_entry(lambda ctx: ctx.data_of(chart.A))
    options = {
        "data": {"do": bump},
        "state data": {"do": lambda ctx, request: setattr(ctx.data_of(chart.A), "n", 1)},
        "publication": {"do": lambda ctx, request: ctx.publish(Go())},
        "move": {"to": chart.A},
    }
    chart.A.on(GetBalance, **options[change])
    assert chart.started().send(GetBalance()).instance.revision == 2


def test_b_21_an_unconsumed_event_is_counted_and_changes_nothing_else():
    subject = handling(Go, bump)
    subject.send(Stray())
    assert (subject.stored.revision, subject.states, subject.data) == (2, "A", {"n": 0})


@pytest.mark.parametrize("read", READS)
def test_b_13_b_21_b_24_sm_7_built_in_reads_are_answered_without_starting_or_writing(read):
    chart = Sketch("A*")
    subject = chart.subject()
    outcome = subject.send(read)
    assert (outcome.status, outcome.instance, chart.trace(), subject.stored) == (Status.CONSUMED, None, "", Instance())
    assert json.loads(outcome.response)


@pytest.mark.parametrize("read", READS[:2])
def test_b_23_sm_7_info_lists_the_active_states_and_their_triggers(read):
    class Hidden(Event): ...

    class Loud(Event, name="Very loud"): ...

    chart = Sketch("Top*(A* B | C*)")
    chart.C.on(Go)
    chart.C.on(Loud, when=no)
    chart.A.on(Go, to=chart.B)
    chart.A.default(to=chart.B, when=no)
    chart.B.on(Hidden)
    chart.Top.on(Back)
    assert json.loads(chart.started().send(read).response) == {
        "key": "host/StateMachine/Sketch/1",
        "status": "Initialized",
        "version": 1,
        "states": ["Top", "A", "C"],
        "expected_events": ["Back", "Go", "Very loud"],
    }


@pytest.mark.parametrize(
    ("initializers", "expected"),
    [([], ["Initialize"]), ([Go, Back], ["Go", "Back"]), ([Go, None], ["Go", "Initialize"])],
)
def test_sm_7_before_the_start_the_initializers_events_are_expected(initializers, expected):
    chart = Sketch("A*")
    for event in initializers:
        chart.machine.initializer(event)
    info = chart.subject().info()
    assert (info["status"], info["states"], info["expected_events"]) == ("NotInitialized", [], expected)


def test_sm_7_a_finalized_instance_expects_nothing():
    chart = Sketch("A* End.")
    chart.A.on(Go, to=chart.End)
    subject = chart.subject()
    subject.send(Go())
    info = subject.info()
    assert (info["status"], info["states"], info["expected_events"]) == ("Finalized", ["End"], [])


def test_b_23_sm_7_every_move_publishes_the_info_retained():
    chart = Sketch("A* B")
    chart.A.on(Go, to=chart.B)
    chart.B.on(Go, to=chart.B)
    subject = chart.subject()
    for event in ("Initialize", Go(), Go(), "Finalize", "Reset"):
        info = subject.send(event).info
        assert (info.type, info.retain, json.loads(info.data)) == ("StateMachineInfo", True, subject.info())


def test_sm_7_a_turn_that_exits_and_enters_nothing_publishes_no_info():
    subject = handling(Go, bump)
    assert [subject.send(event).info for event in (Go(), Stray(), "Initialize")] == [None] * 3


def test_b_23_sm_7_publish_info_turns_the_notification_off_but_not_the_request():
    subject = Sketch("A*", publish_info=False).subject()
    assert (subject.send("Initialize").info, subject.info()["states"]) == (None, ["A"])
    assert subject.send("Reset").info is None


def test_b_23_a_values_request_returns_the_instances_and_the_states_data():
    chart = Sketch("A*", state_data=Count)
    chart.A.on(Go, do=[bump, lambda ctx, event: setattr(ctx.data_of(chart.A), "n", 5)])
    subject = chart.subject()
    subject.send(Go())
    assert json.loads(subject.send("ContextValuesRequest").response) == {
        "data": {"n": 1},
        "state_data": {"A": {"n": 5}},
    }
