"""Choices, junctions, forks and joins."""

import pytest

from stateflows_es import Status
from tests.behaviors.support import Back, Count, Go, Sketch, bump, cause, no, yes


def is_one(ctx):
    return ctx.data.n == 1


@pytest.mark.parametrize(("kind", "state"), [("choice", "B"), ("junction", "C")])
def test_sm_19_sm_20_example_a_choice_sees_the_incoming_effect_and_a_junction_does_not(kind, state):
    chart = Sketch(f"A* B C K:{kind}")
    chart.A.on(Go, to=chart.K, do=bump)
    chart.K.then(to=chart.B, when=is_one)
    chart.K.then(to=chart.C, otherwise=True)
    subject = chart.started()
    assert (subject.send(Go()).status, subject.states, chart.trace()) == (Status.CONSUMED, state, f"-A +{state}")


def test_sm_19_a_choice_is_entered_and_then_left_in_the_next_round():
    chart, seen = Sketch("A* P(B* C K:choice)"), []
    chart.A.on(Go, to=chart.K)
    chart.K.then(to=chart.B, otherwise=True)
    chart.K.then(to=chart.C, when=lambda ctx: seen.append((ctx.states, type(ctx.event).__name__, ctx.trigger)) or True)
    outcome = chart.started().send(Go())
    assert (chart.trace(), list(outcome.transitions)) == ("-A +P init:P +C", ["A -> K", "K -> C"])
    assert seen == [(("P", "K"), "Completion", Go())]


def test_sm_19_a_choice_that_finds_no_way_out_fails_the_event_rather_than_stay_active():
    chart = Sketch("A* B K:choice J:junction")
    chart.A.on(Go, to=chart.K)
    chart.K.then(to=chart.B, when=no)
    chart.K.then(to=chart.J, otherwise=True)
    chart.J.then(to=chart.B, when=no)
    subject = chart.started()
    outcome = subject.send(Go())
    assert (outcome.status, subject.states) == (Status.FAILED, "A")
    assert "no way out of the choice K" in cause(outcome)


def test_sm_13_sm_19_a_loop_of_choices_fails_at_the_step_limit():
    chart = Sketch("A* K:choice")
    chart.A.on(Go, to=chart.K)
    chart.K.then(to=chart.K, when=yes)
    chart.K.then(to=chart.A, otherwise=True)
    assert "still firing after 1000 rounds; the last were K -> K" in cause(chart.started().send(Go()))


def test_sm_20_a_routes_guards_all_run_at_selection_and_its_effects_in_order_after_the_exits():
    chart = Sketch("A* B J:junction L:junction")
    chart.A.on(Go, to=chart.J, when=chart.note("a?", True), do=chart.note("/a"))
    chart.J.then(to=chart.L, when=chart.note("j?", True), do=chart.note("/j"))
    chart.L.then(to=chart.B, when=chart.note("l?", True), do=chart.note("/l"))
    outcome = chart.started().send(Go())
    assert (chart.trace(), list(outcome.transitions)) == ("a? j? l? -A /a /j /l +B", ["A -> J -> L -> B"])


def test_sm_20_each_route_is_a_candidate_with_else_routes_last():
    chart = Sketch("A* B C D J:junction L:junction")
    chart.A.on(Go, to=chart.J)
    chart.J.then(to=chart.D, otherwise=True)
    chart.J.then(to=chart.L, when=chart.note("l?", True))
    chart.J.then(to=chart.C, when=chart.note("c?", False))
    chart.L.then(to=chart.B, when=chart.note("b?", False))
    chart.started().send(Go())
    assert chart.trace() == "l? b? c? -A +D"


def test_sm_20_with_no_passing_route_the_transition_is_not_enabled():
    chart = Sketch("P*(A* B J:junction) Z")
    chart.A.on(Go, to=chart.J, do=chart.note("/a"))
    chart.A.on(Back, to=chart.J)
    chart.J.then(to=chart.B, when=no)
    chart.P.on(Go, to=chart.Z)
    subject = chart.started()
    assert (subject.send(Back()).status, chart.trace()) == (Status.NOT_CONSUMED, "")
    subject.send(Go())
    assert chart.trace() == "-A -P +Z"


def test_sm_20_a_junction_is_never_entered_so_its_place_does_not_widen_the_scope():
    chart, seen = Sketch("P*(A* B) J:junction"), []
    chart.A.on(Go, to=chart.J)
    chart.J.then(to=chart.B, when=lambda ctx: seen.append((ctx.states, ctx.event)) or True)
    chart.started().send(Go())
    assert (chart.trace(), seen) == ("-A +B", [(("P", "A"), Go())])


def forked(text, *targets):
    chart = Sketch(text)
    chart.A.on(Go, to=chart.F, do=chart.note("/in"))
    for target in targets:
        chart.F.then(to=getattr(chart, target), do=chart.note(f"/{target}"))
    return chart, chart.started()


def test_sm_21_each_branch_runs_its_effects_and_enters_leaving_later_branches_their_regions():
    chart, subject = forked("A* F:fork O(B* C | D* E | G* H)", "H", "C")
    outcome = subject.send(Go())
    assert (chart.trace(), subject.states) == ("-A /in /H +O init:O +D +H /C +C", "O C D H")
    assert list(outcome.transitions) == ["A -> F", "F -> H", "F -> C"]


def test_sm_21_branches_reach_into_nested_orthogonal_states():
    chart, subject = forked("A* F:fork O(B* N(C* D | E* G) | H* I)", "D", "I", "G")
    subject.send(Go())
    assert chart.trace() == "-A /in /D +O init:O +N init:N +D /I +I /G +G"


def test_sm_21_a_fork_inside_another_state_exits_that_too():
    chart, subject = forked("P*(A* F:fork) O(B* C | D* E)", "C", "E")
    subject.send(Go())
    assert chart.trace() == "-A /in -P /C +O init:O +C /E +E"


def test_sm_21_a_branch_may_lead_to_a_history():
    chart = Sketch("O*(B* C H:history | D* E) A F:fork")
    chart.B.on(Back, to=chart.C)
    chart.C.on(Back, to=chart.A)
    chart.A.on(Go, to=chart.F)
    chart.F.then(to=chart.E)
    chart.F.then(to=chart.H)
    subject = chart.started()
    for event in Back(), Back(), Go():
        chart.trace()
        subject.send(event)
    assert chart.trace() == "-A +O +E +C"


def joined(text, *sources):
    chart = Sketch(text)
    for source in sources:
        getattr(chart, source).default(to=chart.J, do=chart.note(f"/{source}"))
    return chart


def test_sm_22_a_join_waits_until_all_its_sources_are_active():
    chart = joined("O*(A* B | C* D) J:join Z", "B", "D")
    chart.A.on(Go, to=chart.B)
    chart.C.on(Back, to=chart.D)
    chart.J.then(to=chart.Z, do=chart.note("/out"))
    subject = chart.started()
    subject.send(Go())
    assert (chart.trace(), subject.states) == ("-A +B", "O B C")
    outcome = subject.send(Back())
    assert chart.trace() == "-C +D -B /B -D -O /D /out +Z"
    assert list(outcome.transitions) == ["C -> D", "B -> J", "D -> J", "J -> Z"]


def test_sm_22_inputs_fire_in_selection_order_and_exit_the_ancestors_that_they_leave_empty():
    chart = joined("A* O(B* | P*(C*) | Q*(D*)) J:join Z", "B", "C")
    chart.A.on(Go, to=chart.O)
    chart.J.then(to=chart.Z)
    chart.started().send(Go())
    assert chart.trace().partition("+D ")[2] == "-C -P /C -B -D -Q -O /B +Z"


def test_sm_22_a_join_fires_only_if_all_its_inputs_are_selected():
    chart = Sketch("A* O(B* | C* D) J:join Z")
    chart.A.on(Go, to=chart.O)
    chart.C.default(to=chart.D, when=yes)
    chart.B.default(to=chart.J)
    chart.C.default(to=chart.J)
    chart.J.then(to=chart.Z)
    subject = chart.started()
    subject.send(Go())
    assert subject.states == "O B D"


def test_sm_22_a_join_is_skipped_whole_if_another_transition_exits_a_source():
    chart = joined("A* O(B* | C* | D*) J:join Y Z", "B", "D")
    chart.A.on(Go, to=chart.O)
    chart.C.default(to=chart.Y)
    chart.J.then(to=chart.Z)
    chart.started().send(Go())
    assert chart.trace().partition("+D ")[2] == "-D -C -B -O +Y"


@pytest.mark.parametrize(("passes", "state"), [(yes, "Y"), (no, "Z")])
def test_sm_22_a_join_may_branch(passes, state):
    chart = joined("O*(B* | C*) J:join X Y Z", "B", "C")
    chart.J.then(to=chart.Z, otherwise=True)
    chart.J.then(to=chart.X, when=no)
    chart.J.then(to=chart.Y, when=passes)
    assert chart.started().states == state


def test_sm_27_the_effects_of_forks_and_joins_reach_the_data_of_their_ends():
    chart, seen = Sketch("A* F:fork O(B* | C*) J:join Z", state_data=Count), []
    chart.A.on(Go, to=chart.F)
    for number, state in enumerate([chart.B, chart.C], 1):
        chart.F.then(to=state, do=lambda ctx, state=state, number=number: setattr(ctx.data_of(state), "n", number))
        state.default(to=chart.J, do=lambda ctx, state=state: seen.append(ctx.data_of(state).n))
    chart.J.then(to=chart.Z)
    subject = chart.started()
    subject.send(Go())
    assert (seen, subject.stored.state_data) == ([1, 2], {})


@pytest.mark.parametrize("semantics", ["uml", "scxml"])
@pytest.mark.parametrize(("external", "trace"), [(False, "-A +B"), (True, "-A -P +P init:P +B")])
def test_sm_14_sm_20_a_route_is_external_if_any_part_of_it_is(semantics, external, trace):
    chart = Sketch("P*(A* B J:junction)", semantics=semantics)
    chart.P.on(Go, to=chart.J)
    chart.J.then(to=chart.B, external=external)
    chart.started().send(Go())
    assert chart.trace() == trace


def test_sm_21_in_scxml_a_fork_exits_what_holds_all_its_branches():
    chart = Sketch("O*(A* B F:fork | C* D)", semantics="scxml")
    chart.A.on(Go, to=chart.F)
    chart.F.then(to=chart.B)
    chart.F.then(to=chart.D)
    subject = chart.started()
    subject.send(Go())
    assert (chart.trace(), subject.states) == ("-A -C -O +O init:O +B +D", "O B D")


@pytest.mark.parametrize("semantics", ["uml", "scxml"])
def test_sm_27_a_state_that_is_left_for_a_choice_comes_back_with_fresh_data(semantics):
    chart, seen = Sketch("A* B K:choice", state_data=Count, semantics=semantics), []
    chart.A.on_entry(lambda ctx: seen.append(ctx.data_of(chart.A).n))
    chart.A.on(Go, to=chart.K, do=lambda ctx, _: setattr(ctx.data_of(chart.A), "n", 7))
    chart.K.then(to=chart.B, when=no)
    chart.K.then(to=chart.A, otherwise=True)
    chart.started().send(Go())
    assert seen == [0, 0]
