"""States, regions, and the lists of handlers on them."""

import pytest

from stateflows_es import StateMachine, Status
from tests.behaviors.support import Back, Go, Sketch, Subject, no


def test_sm_1_each_region_of_an_active_state_has_one_active_state():
    assert Sketch("Top*(A* B | C(D*) E*(F* | G*)) Away").started().states == "Top A E F G"


def test_sm_1_nesting_without_a_region_makes_a_composite():
    machine = StateMachine("M")
    outer = machine.state("Outer", initial=True)
    first, second = outer.state("First", initial=True), outer.state("Second")
    first.on(Go, to=second)
    subject = Subject(machine)
    subject.send(Go())
    assert subject.states == "Outer Second"


def test_sm_1_document_order_follows_regions_before_declaration():
    machine = StateMachine("M")
    top = machine.state("Top", initial=True)
    left, right = top.region("Left"), top.region("Right")
    right.state("R", initial=True)
    left.state("L", initial=True).state("Inner", initial=True)
    subject = Subject(machine)
    subject.send("Initialize")
    assert subject.states == "Top L Inner R"


def test_sm_1_default_entry_leaves_a_region_without_an_initial_state_empty():
    chart = Sketch("Top*(A | B*)")
    chart.Top.on(Go, to=chart.A)
    with pytest.warns(UserWarning, match="no initial state"):
        subject = chart.started()
    assert subject.states == "Top B"
    subject.send(Go())
    assert (chart.trace(), subject.states) == ("+A", "Top A B")


def test_sm_2_actions_and_hooks_run_in_the_order_they_were_added():
    chart = Sketch("A* Top(B* End.)")
    chart.A.on_exit(chart.note("exit2"))
    chart.Top.on_init(chart.note("init2"))
    chart.Top.on_entry(chart.note("entry2"))
    chart.Top.on_finalize(chart.note("done2"))
    chart.A.on(Go, to=chart.Top, do=[chart.note("effect1"), chart.note("effect2")])(chart.note("decorated"))
    chart.B.default(to=chart.End)
    chart.started().send(Go())
    assert chart.trace() == "-A exit2 effect1 effect2 decorated +Top entry2 init:Top init2 +B -B done:Top done2"


def test_sm_2_guards_stop_at_the_first_that_is_false():
    chart = Sketch("A* B")
    chart.A.on(Go, to=chart.B, when=[chart.note("g1", True), chart.note("g2", False), chart.note("g3", True)])
    chart.A.on(Back, to=chart.B, when=(chart.note("g1", True), chart.note("g2", True)))
    subject = chart.started()
    assert (subject.send(Go()).status, chart.trace()) == (Status.NOT_CONSUMED, "g1 g2")
    assert (subject.send(Back()).status, chart.trace()) == (Status.CONSUMED, "g1 g2 -A +B")


@pytest.mark.parametrize(("answer", "state"), [(1, "B"), ("text", "B"), (0, "A"), ([], "A"), (None, "A")])
def test_sm_2_a_guard_is_judged_by_its_truth_value(answer, state):
    chart = Sketch("A* B")
    chart.A.on(Go, to=chart.B, when=lambda ctx, event: answer)
    subject = chart.started()
    subject.send(Go())
    assert subject.states == state


def test_sm_3_an_internal_transition_runs_only_its_effects():
    chart = Sketch("Top*(A*)")
    chart.Top.on(Go, do=chart.note("effect"))
    subject = chart.started()
    assert (subject.send(Go()).status, chart.trace(), subject.states) == (Status.CONSUMED, "effect", "Top A")


@pytest.mark.parametrize("event", [Go(), Back()])
def test_sm_3_stacked_decorators_give_one_effect_several_triggers(event):
    chart = Sketch("A* B")
    seen = []

    @chart.A.on(Go, to=chart.B)
    @chart.A.on(Back, to=chart.B)
    def effect(ctx, event):
        seen.append(event)

    subject = chart.started()
    subject.send(event)
    assert (seen, subject.states) == ([event], "B")


@pytest.mark.parametrize(("passes", "state"), [(True, "C"), (False, "B")])
def test_sm_3_else_is_tried_last_wherever_it_is_declared(passes, state):
    chart = Sketch("A* B C")
    chart.A.on(Go, to=chart.B, otherwise=True)
    chart.A.on(Go, to=chart.C, when=lambda ctx, event: passes)
    subject = chart.started()
    subject.send(Go())
    assert subject.states == state


def test_sm_3_a_default_transition_may_have_an_else():
    chart = Sketch("A* B C")
    chart.A.default(to=chart.B, otherwise=True)
    chart.A.default(to=chart.C, when=no)
    assert chart.started().states == "B"


def test_sm_3_a_trigger_does_not_match_its_subclasses():
    class GoFaster(Go): ...

    chart = Sketch("A* B C")
    chart.A.on(Go, to=chart.B)
    chart.B.on(GoFaster, to=chart.C)
    subject = chart.started()
    assert subject.send(GoFaster()).status is Status.NOT_CONSUMED
    assert subject.send(Go()).status is Status.CONSUMED
    assert subject.send(Go()).status is Status.NOT_CONSUMED
    assert subject.states == "B"
