"""What one transition exits and enters, in which order, and what its handlers see."""

import pytest

from stateflows_es import Status
from stateflows_es.model.events import Completion
from tests.behaviors.support import Back, Go, Sketch


def trace_of(text, source, target, **options):
    chart = Sketch(text)
    getattr(chart, source).on(Go, to=getattr(chart, target), do=chart.note("effect"), **options)
    assert chart.started().send(Go()).status is Status.CONSUMED
    return chart.trace()


def test_sm_14_example_from_inside_one_composite_to_inside_another():
    assert trace_of("From*(A*) To(B* C)", "A", "C") == "-A -From effect +To init:To +C"


def test_sm_14_example_from_a_composite_to_its_child():
    assert trace_of("Top*(A* B)", "Top", "B") == "-A effect +B"
    assert trace_of("Top*(A* B)", "Top", "B", external=True) == "-A -Top effect +Top init:Top +B"


def test_sm_14_states_around_the_scope_stay_active():
    assert trace_of("Top*(Mid*(From*(A*) B))", "A", "B") == "-A -From effect +B"


@pytest.mark.parametrize("external", [False, True])
def test_sm_14_a_self_transition_exits_and_enters_again(external):
    assert trace_of("Top*(A*(B*))", "A", "A", external=external) == "-B -A effect +A init:A +B"


def test_sm_14_a_local_transition_exits_the_states_between_its_ends():
    assert trace_of("Top*(Mid*(A* B))", "Top", "B") == "-A -Mid effect +Mid init:Mid +B"


def test_sm_14_a_local_transition_leaves_sibling_regions_alone():
    assert trace_of("Top*(A* | B* C | D*)", "Top", "C") == "-B effect +C"


def test_sm_14_a_local_transition_to_the_outer_state_enters_the_initial_of_its_own_region():
    chart = Sketch("Top*(A* B | C* D)")
    chart.A.on(Go, to=chart.B)
    chart.C.on(Go, to=chart.D)
    chart.D.on(Back, to=chart.Top)
    subject = chart.started()
    subject.send(Go())
    chart.trace()
    subject.send(Back())
    assert (chart.trace(), subject.states) == ("-D +C", "Top B C")


def test_sm_14_an_external_transition_to_the_outer_state_restarts_every_region():
    assert trace_of("Top*(A* | B*)", "A", "Top", external=True) == "-B -A -Top effect +Top init:Top +A +B"


def test_sm_14_one_transition_exits_whatever_is_active_each_time():
    chart = Sketch("Top*(A* B)")
    chart.A.on(Go, to=chart.B)
    chart.Top.on(Back, to=chart.Top)
    subject = chart.started()
    for event in (Back(), Go(), Back(), Back()):
        subject.send(event)
    assert [word for word in chart.trace().split() if word in ("-A", "-B")] == ["-A", "-A", "-B", "-A"]


@pytest.mark.parametrize("source", ["Top", "A", "B", "C", "E"])
def test_sm_15_exits_run_in_reverse_document_order_from_any_source(source):
    assert trace_of("Top*(A*(B*) | C* | D*(E* | F*)) Away", source, "Away") == "-F -E -D -C -B -A -Top effect +Away"


def test_sm_15_finalize_exits_in_the_same_order():
    chart = Sketch("Top*(A*(B*) | C*)")
    chart.started().send("Finalize")
    assert chart.trace() == "-C -B -A -Top finalizer"


def test_sm_16_every_region_is_entered_once_in_order_by_the_path_or_its_initial():
    trace = trace_of("Start* Top(A*(B*) | C* D(E* F) | G*)", "Start", "F")
    assert trace == "-Start effect +Top init:Top +A init:A +B +D init:D +F +G"


def test_sm_17_the_finalize_hook_runs_once_when_the_last_region_is_final():
    chart = Sketch("Top*(A* LeftEnd. | B* RightEnd.)")
    chart.A.on(Go, to=chart.LeftEnd)
    chart.B.on(Back, to=chart.RightEnd)
    subject = chart.started()
    subject.send(Back())
    assert chart.trace() == "-B"
    subject.send(Go())
    assert chart.trace() == "-A done:Top"
    assert (subject.states, subject.stored.lifecycle) == ("Top LeftEnd RightEnd", "Initialized")


def test_sm_17_regions_that_end_on_one_event_run_the_hook_once():
    chart = Sketch("Top*(A* LeftEnd. | B* RightEnd.)")
    chart.A.on(Go, to=chart.LeftEnd)
    chart.B.on(Go, to=chart.RightEnd)
    chart.started().send(Go())
    assert chart.trace() == "-A -B done:Top"


def test_sm_17_a_final_state_finishes_only_its_own_owner():
    assert trace_of("A* Top(Mid*(B* End.))", "A", "End") == "-A effect +Top init:Top +Mid init:Mid done:Mid"


def test_sm_18_guards_see_the_states_before_the_step_and_effects_those_after_the_exits():
    chart = Sketch("Top*(A* B | C* D)")
    seen = []

    def look(ctx, event):
        seen.append(" ".join(ctx.states))
        return True

    chart.A.on(Go, to=chart.B, when=look, do=look)
    chart.C.on(Go, to=chart.D, when=look, do=look)
    chart.started().send(Go())
    assert seen == ["Top A C", "Top A C", "Top C", "Top B"]


def test_sm_18_a_state_is_active_during_its_own_entry_and_exit():
    chart = Sketch("A* Top(B*)")
    seen = []
    for register in (chart.A.on_exit, chart.Top.on_entry, chart.B.on_entry):
        register(lambda ctx: seen.append(" ".join(ctx.states)))
    chart.A.on(Go, to=chart.Top)
    chart.started().send(Go())
    assert seen == ["A", "Top", "Top B"]


def test_sm_18_handlers_read_both_the_current_event_and_the_trigger():
    chart = Sketch("A* B C D")
    seen = []
    for state in (chart.B, chart.C, chart.D):
        state.on_entry(lambda ctx: seen.append((type(ctx.event), type(ctx.trigger))))
    chart.A.default(to=chart.B)
    chart.B.on(Go, to=chart.C)
    chart.C.default(to=chart.D)
    chart.subject().send(Go())
    assert seen == [(Completion, Go), (Go, Go), (Completion, Go)]
