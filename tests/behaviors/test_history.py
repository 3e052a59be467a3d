"""Deep and shallow history."""

import json

import pytest

from stateflows_es import Event
from tests.behaviors.support import Back, Count, Go, Sketch, bump, no, yes


class Leave(Event): ...


def interrupted(history, **options):
    """An instance that has gone to D, deep inside P, and then out to Z. `Back` leads to the history."""
    chart = Sketch(f"Top*(P*(A* Q(B* C | E* D) H:{history}) | Side*) Z", **options)
    chart.A.on(Go, to=chart.D)
    chart.Top.on(Leave, to=chart.Z)
    chart.Z.on(Back, to=chart.H)
    return chart


def run(chart, *events):
    subject = chart.started()
    for event in events:
        chart.trace()
        subject.send(event)
    return subject


def test_sm_23_history_is_deep_and_enters_the_ancestors_then_the_record_without_init_hooks():
    chart = interrupted("history")
    subject = run(chart, Go(), Leave(), Back())
    assert (chart.trace(), subject.states) == ("-Z +Top +P +Q +B +D +Side", "Top P Q B D Side")


def test_sm_23_shallow_history_restores_only_the_top_state():
    chart = interrupted("shallow")
    run(chart, Go(), Leave(), Back())
    assert chart.trace() == "-Z +Top +P +Q +B +E +Side"


def test_sm_23_states_that_are_entered_by_default_beside_a_history_run_their_init_hooks():
    chart = Sketch("Z* O(A* H:history | P*(B*))")
    chart.Z.on(Go, to=chart.H)
    run(chart, Go())
    assert chart.trace() == "-Z +O +A +P init:P +B"


def test_sm_23_the_histories_of_a_region_share_one_record():
    chart = Sketch("P*(A* Q(B* C) Deep:history Shallow:shallow) Z")
    chart.A.on(Go, to=chart.C)
    chart.P.on(Leave, to=chart.Z)
    chart.Z.on(Back, to=chart.Shallow)
    chart.Z.on(Go, to=chart.Deep)
    subject = run(chart, Go(), Leave(), Go())
    assert (subject.states, subject.stored.history) == ("P Q C", {"P.0": ("Q", "C")})
    subject.send(Leave())
    subject.send(Back())
    assert subject.states == "P Q B"


def test_sm_23_a_region_records_whenever_its_active_state_exits_even_on_the_way_to_its_history():
    chart = Sketch("P*(A* B H:history)")
    chart.A.on(Go, to=chart.B)
    chart.B.on(Go, to=chart.H)
    run(chart, Go(), Go())
    assert chart.trace() == "-B +B"


@pytest.mark.parametrize(
    ("first", "second", "trace"),
    [(yes, yes, "+P /b +B"), (no, yes, "+P /c +Q init:Q +C"), (no, no, "+P +A")],
)
def test_sm_23_with_no_record_it_takes_its_first_enabled_way_out_or_else_the_initial_state(first, second, trace):
    chart = Sketch("Z* P(A* B Q(C*) H:history)")
    chart.Z.on(Go, to=chart.H)
    chart.H.then(to=chart.B, when=first, do=chart.note("/b"))
    chart.H.then(to=chart.C, when=second, do=chart.note("/c"))
    run(chart, Go())
    assert chart.trace() == f"-Z {trace}"


def test_sm_23_the_guards_of_its_ways_out_run_once_the_ancestors_are_entered():
    chart = Sketch("Z* P(A* B H:history)")
    chart.P.on_entry(bump)
    chart.Z.on(Go, to=chart.H)
    chart.H.then(to=chart.B, when=lambda ctx: (ctx.states, ctx.data.n) == (("P",), 1))
    subject = chart.started()
    assert (list(subject.send(Go()).transitions), subject.states) == (["Z -> H", "H -> B"], "P B")


def test_sm_23_a_record_beats_its_way_out():
    chart = interrupted("history")
    chart.H.then(to=chart.C)
    assert run(chart, Leave(), Back()).states == "Top P A Side"


def test_sm_23_a_choice_is_never_recorded():
    chart = Sketch("P*(A* B K:choice H:history) Z")
    chart.A.on(Go, to=chart.B)
    chart.B.on(Go, to=chart.K)
    chart.K.then(to=chart.A, when=no)
    chart.K.then(to=chart.Z, otherwise=True)
    chart.Z.on(Back, to=chart.H)
    assert run(chart, Go(), Go(), Back()).states == "P B"


def test_sm_23_a_recorded_state_that_the_code_no_longer_has_gives_way_to_the_initial_one():
    subject = run(interrupted("history"), Go(), Leave())
    later = Sketch("Top*(P*(A* H:history) | Side*) Z")
    later.Z.on(Back, to=later.H)
    subject.deploy(later.machine)
    subject.send(Back())
    assert subject.states == "Top P A Side"


def test_sm_9_a_reset_forgets_history():
    chart = interrupted("history")
    assert run(chart, Go(), Leave(), "Reset").stored.history == {}


def test_sm_27_states_within_a_region_that_has_history_keep_their_data_when_exited():
    chart = interrupted("history", state_data=Count)

    def count_exits(state):
        state.on_exit(lambda ctx: setattr(ctx.data_of(state), "n", ctx.data_of(state).n + 1))

    for state in chart.P, chart.A, chart.D, chart.Side:
        count_exits(state)
    subject = run(chart, Go(), Leave(), Back(), Leave())
    assert {name: json.loads(data)["n"] for name, data in subject.stored.state_data.items()} == {"A": 1, "D": 2}
