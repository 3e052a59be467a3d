"""Which transitions an event fires, and the default transitions that follow."""

import pytest

from stateflows_es import Status
from tests.behaviors.support import Back, Go, Sketch, Stray, bump, cause, no, yes


def test_sm_10_an_event_is_consumed_only_if_it_fires_a_transition():
    chart = Sketch("A* B")
    chart.A.on(Go, to=chart.B)
    chart.A.on(Back, to=chart.B, when=no)
    subject = chart.started()
    statuses = [subject.send(event).status for event in (Stray(), Back(), Go(), Go())]
    assert statuses == [Status.NOT_CONSUMED, Status.NOT_CONSUMED, Status.CONSUMED, Status.NOT_CONSUMED]


def test_sm_10_default_transitions_after_an_implicit_start_do_not_consume_the_event():
    chart = Sketch("A* B")
    chart.A.default(to=chart.B)
    subject = chart.subject()
    assert (subject.send(Stray()).status, subject.states) == (Status.NOT_CONSUMED, "B")


def test_sm_11_guards_run_deepest_first_then_in_document_order():
    chart = Sketch("Top*(A* | B*(C*) | D*(E*))")
    for name in ("Top", "A", "B", "C", "D", "E"):
        getattr(chart, name).on(Go, when=chart.note(name, False))
    chart.started().send(Go())
    assert chart.trace() == "C E A B D Top"


def test_sm_11_a_state_that_contains_any_selected_source_is_skipped():
    chart = Sketch("Top*(Left*(A*) | Right*(B*))")
    for name in ("Top", "Left", "A", "Right", "B"):
        getattr(chart, name).on(Go, when=chart.note(f"{name}?", True), do=chart.note(f"{name}!"))
    chart.started().send(Go())
    assert chart.trace() == "A? B? A! B!"


def test_sm_11_an_outer_state_takes_what_the_inner_guards_refuse():
    chart = Sketch("Top*(A* B) Away")
    chart.A.on(Go, to=chart.B, when=no)
    chart.Top.on(Go, to=chart.Away)
    subject = chart.started()
    subject.send(Go())
    assert subject.states == "Away"


def test_sm_11_an_inner_else_beats_an_outer_transition():
    chart = Sketch("Top*(A* B C) Away")
    chart.Top.on(Go, to=chart.Away)
    chart.A.on(Go, to=chart.B, when=no)
    chart.A.on(Go, to=chart.C, otherwise=True)
    subject = chart.started()
    subject.send(Go())
    assert subject.states == "Top C"


def test_sm_11_a_state_fires_only_its_first_enabled_transition():
    chart = Sketch("A* B C D")
    chart.A.on(Go, to=chart.B, when=chart.note("B?", False))
    chart.A.on(Go, to=chart.C, when=chart.note("C?", True))
    chart.A.on(Go, to=chart.D, when=chart.note("D?", True))
    chart.started().send(Go())
    assert chart.trace() == "B? C? -A +C"


def test_sm_11_all_guards_run_before_anything_fires():
    chart = Sketch("Top*(A* | B*)")
    for state in (chart.A, chart.B):
        state.on(Go, when=lambda ctx, event: ctx.data.n == 0, do=bump)
    subject = chart.started()
    subject.send(Go())
    assert subject.data == {"n": 2}


def test_sm_12_each_transition_finishes_before_the_next_begins():
    chart = Sketch("Top*(A* B | C* D)")
    chart.C.on(Go, to=chart.D, do=chart.note("right"))
    chart.A.on(Go, to=chart.B, do=chart.note("left"))
    outcome = chart.started().send(Go())
    assert chart.trace() == "-A left +B -C right +D"
    assert outcome.transitions == ["A -> B", "C -> D"]


def test_sm_12_example_a_move_in_one_region_and_a_later_exit_both_fire():
    chart = Sketch("Top*(A* B | C*) Away")
    chart.A.on(Go, to=chart.B)
    chart.C.on(Go, to=chart.Away)
    assert chart.started().send(Go()).status is Status.CONSUMED
    assert chart.trace() == "-A +B -C -B -Top +Away"


def test_sm_12_a_transition_whose_source_was_exited_is_skipped():
    chart = Sketch("Top*(A* | C* D) Away")
    chart.A.on(Go, to=chart.Away)
    chart.C.on(Go, to=chart.D, do=chart.note("skipped"))
    chart.started().send(Go())
    assert chart.trace() == "-C -A -Top +Away"


def test_sm_12_an_exited_source_stays_skipped_after_another_transition_fires():
    chart = Sketch("Top*(D*(E*) | Mid*(A*(B*) | C*) Other)")
    chart.B.on(Go, to=chart.Other)
    chart.E.on(Go, do=chart.note("between"))
    chart.C.on(Go, do=chart.note("skipped"))
    chart.started().send(Go())
    assert chart.trace() == "-C -B -A -Mid +Other between"


def test_sm_12_a_source_that_was_exited_and_entered_again_is_still_skipped():
    chart = Sketch("Top*(A* | C* D)")
    chart.A.on(Go, to=chart.Top, external=True)
    chart.C.on(Go, to=chart.D)
    chart.started().send(Go())
    assert chart.trace() == "-C -A -Top +Top init:Top +A +C"


def test_sm_13_default_transitions_chain_after_the_start():
    chart = Sketch("A* B C")
    chart.A.default(to=chart.B, do=chart.note("effect"))
    chart.B.default(to=chart.C)
    chart.subject().send("Initialize")
    assert chart.trace() == "+A -A effect +B -B +C"


def test_sm_13_example_a_composite_does_not_wait_for_a_final_state():
    chart = Sketch("A* Top(B*) Away")
    chart.A.on(Go, to=chart.Top)
    chart.Top.default(to=chart.Away)
    assert chart.started().send(Go()).status is Status.CONSUMED
    assert chart.trace() == "-A +Top init:Top +B -B -Top +Away"


def test_sm_13_a_guarded_default_is_retried_after_each_firing_in_any_region():
    chart = Sketch("Top*(A* | B* C)")
    chart.A.on(Go, do=bump)
    chart.B.default(to=chart.C, when=lambda ctx: ctx.data.n == 2)
    subject = chart.started()
    subject.send(Go())
    assert subject.states == "Top A B"
    subject.send(Go())
    assert subject.states == "Top A C"


def test_sm_13_defaults_are_not_tried_when_nothing_fired():
    chart = Sketch("A* B")
    chart.A.on(Go, when=no)
    chart.A.default(to=chart.B, when=chart.note("tried", False))
    subject = chart.started()
    subject.send(Go())
    subject.send(Stray())
    assert chart.trace() == ""


def test_sm_13_the_completed_guard_waits_for_every_region():
    chart = Sketch("Top*(A* LeftEnd. | B* RightEnd.) Away")
    chart.A.on(Go, to=chart.LeftEnd)
    chart.B.on(Back, to=chart.RightEnd)
    chart.Top.default(to=chart.Away, when=chart.Top.completed)
    subject = chart.started()
    subject.send(Go())
    assert subject.states == "Top LeftEnd B"
    subject.send(Back())
    assert subject.states == "Away"


@pytest.mark.parametrize(("options", "limit"), [({}, 1000), ({"max_default_rounds": 3}, 3)])
@pytest.mark.parametrize(("excess", "status"), [(0, Status.INITIALIZED), (1, Status.FAILED)])
def test_sm_13_the_event_fails_only_past_the_limit_of_rounds(options, limit, excess, status):
    chart = Sketch("A*", **options)
    chart.A.default(when=lambda ctx: ctx.data.n < limit + excess, do=bump)
    assert chart.subject().send("Initialize").status is status


def test_sm_13_an_endless_loop_is_named_and_rolled_back():
    chart = Sketch("A* B C", max_default_rounds=10)
    chart.A.on(Go, to=chart.B)
    chart.B.default(to=chart.C)
    chart.C.default(to=chart.B, when=yes)
    subject = chart.started()
    outcome = subject.send(Go())
    assert (outcome.status, subject.states) == (Status.FAILED, "A")
    assert "10 rounds" in cause(outcome)
    assert "B -> C, C -> B" in cause(outcome)


def test_sm_13_completion_cannot_be_sent_from_outside():
    chart = Sketch("A* B")
    chart.A.default(to=chart.B, when=chart.note("tried", False))
    assert (chart.started().send("Completion").status, chart.trace()) == (Status.REJECTED, "")
