"""`semantics="scxml"` on machines that are written in Python."""

from datetime import timedelta

import pytest

from stateflows_es import Status
from tests.behaviors.support import Back, Go, Sketch, Stray, cause, no


def scxml(text):
    return Sketch(text, semantics="scxml")


def raises(event):
    return lambda ctx, *_: ctx.raise_event(event)


def test_a_step_runs_all_exits_then_all_effects_then_all_entries():
    chart = scxml("O*(A* B | C* D)")
    chart.A.on(Go, to=chart.B, do=chart.note("/a"))
    chart.C.on(Go, to=chart.D, do=chart.note("/c"))
    chart.started().send(Go())
    assert chart.trace() == "-C -A /a /c +B +D"


def test_of_two_transitions_that_would_exit_one_state_the_earlier_wins():
    chart = scxml("O*(A* B | C*) Z")
    chart.A.on(Go, to=chart.B)
    chart.C.on(Go, to=chart.Z)
    chart.started().send(Go())
    assert chart.trace() == "-A +B"


def test_a_transition_may_cross_to_a_sibling_region_by_leaving_their_owner():
    chart = scxml("O*(A* | C* D)")
    chart.A.on(Go, to=chart.D)
    chart.started().send(Go())
    assert chart.trace() == "-C -A -O +O init:O +A +D"


def test_an_ancestors_guard_runs_once_for_all_the_leaves_that_ask_it():
    chart = scxml("O*(A* | C*)")
    chart.O.on(Go, when=chart.note("o?", True), do=chart.note("/o"))
    chart.started().send(Go())
    assert chart.trace() == "o? /o"


def test_raised_events_run_in_order_in_the_same_turn_after_default_transitions():
    chart, seen = scxml("A* B C D"), []
    chart.A.on(Go, to=chart.B, do=[raises(Stray()), raises(Back()), raises(Go())])
    chart.B.default(to=chart.C)
    chart.C.on(Back, to=chart.D, do=lambda ctx, event: seen.append((event, ctx.event, ctx.trigger)))
    chart.D.on(Go, do=chart.note("/last"))
    chart.started().send(Go())
    assert (chart.trace(), seen) == ("-A +B -B +C -C +D /last", [(Back(), Back(), Go())])


def test_default_transitions_are_tried_even_after_an_event_that_fires_nothing():
    chart = scxml("A* B")
    chart.A.default(to=chart.B, when=chart.note("a?", False))
    assert (chart.started().send(Go()).status, chart.trace()) == (Status.NOT_CONSUMED, "a?")


@pytest.mark.parametrize("fires", [True, False])
def test_a_loop_of_raised_events_fails_that_event_at_the_step_limit(fires):
    chart = scxml("A*")
    chart.A.on(Go, when=lambda ctx, go: ctx.raise_event(go) or fires)
    outcome = chart.started().send(Go())
    assert (outcome.status, "still firing after 1000 rounds" in cause(outcome)) == (Status.FAILED, True)


def test_raise_event_needs_these_semantics():
    chart = Sketch("A*")
    chart.A.on(Go, do=raises(Back()))
    assert 'needs semantics="scxml"' in cause(chart.started().send(Go()))


def test_pseudostates_deferral_and_timers_work_here_too():
    chart = scxml("A* L:junction K:choice F:fork O(B* C | D* E G) J:join Z")
    chart.A.defer(Back)
    chart.A.after(timedelta(hours=1), to=chart.L)
    chart.L.then(to=chart.K)
    chart.K.then(to=chart.Z, when=no)
    chart.K.then(to=chart.F, otherwise=True)
    chart.F.then(to=chart.C, do=chart.note("/c"))
    chart.F.then(to=chart.E, do=chart.note("/e"))
    chart.E.on(Back, to=chart.G)
    chart.C.default(to=chart.J)
    chart.G.default(to=chart.J, do=chart.note("/g"))
    chart.J.then(to=chart.Z)
    subject = chart.started()
    subject.send(Back())
    subject.fire()
    assert chart.trace() == "-A /c /e +O init:O +C +E -E +G -G -C -O /g +Z"


def test_an_event_raised_while_timers_are_armed_is_refused_rather_than_lost():
    chart = scxml("A*")
    chart.A.after(raises(Go()))
    assert "cannot be handled" in cause(chart.subject().send("Initialize"))
