"""Mistakes in a definition, which `App` reports together, each at the user's file and line."""

import linecache
import re
import sys
from datetime import timedelta

import pytest
from pydantic import BaseModel

from stateflows_es import App, DefinitionError, Event, StateMachine
from stateflows_es.model.events import Completion, Finalize, TimeEvent
from tests.behaviors.support import Back, Count, Go, Sketch, bump, mistakes, no, yes

DAY = timedelta(days=1)


class Named(BaseModel):
    name: str


class Twin(Event, name="Go"): ...


def generator(ctx, event):
    yield


def source_at(mistake):
    path, line = re.match(r"(.+?):(\d+): ", mistake).groups()
    assert path == __file__
    return linecache.getline(path, int(line)).strip()


def check(define, message):
    """`define` makes one mistake in a sound chart, on its own line."""
    chart = Sketch("Top*(A* B | C* Inner.) D End.")
    define(chart)
    (mistake,) = mistakes(chart.machine)
    assert message in mistake
    assert mistake.startswith(f"{__file__}:{define.__code__.co_firstlineno}: ")


def cases(*rows):
    return pytest.mark.parametrize(("define", "message"), rows, ids=[message for _, message in rows])


@cases(
    (lambda c: c.machine.state(""), "a state's name is text"),
    (lambda c: c.machine.final(" "), "a state's name is text"),
    (lambda c: c.machine.state("B"), "the state name B is already used at"),
    (lambda c: c.D.on(Go, to="End"), "to= takes a state of this machine, not 'End'"),
    (lambda c: c.D.default(too=c.End), "takes to=, when=, do=, otherwise= and external=, not too="),
    (lambda c: c.D.after(DAY, trigger=Go), "not trigger="),
    (lambda c: c.D.default(to=Sketch("A*").A), "to= takes a state of this machine"),
)
def test_sm_36_a_names_and_targets(define, message):
    check(define, message)


def test_sm_36_a_a_name_and_version_given_twice():
    first, second, third = Sketch("A*").machine, Sketch("B*").machine, Sketch("C*", version=2).machine
    (mistake,) = mistakes(first, second, third)
    assert "version 1 of Sketch is given twice" in mistake


def test_sm_36_b_the_machine_needs_an_initial_state():
    machine = StateMachine("M")
    machine.state("A")
    (mistake,) = mistakes(machine)
    assert "needs one state with initial=True" in mistake
    assert source_at(mistake) == 'machine = StateMachine("M")'


@cases(
    (lambda c: c.machine.state("X", initial=True), "X and Top are both initial"),
    (lambda c: [c.D.state("X", initial=True), c.D.state("Y", initial=True)], "Y and X are both initial"),
)
def test_sm_36_b_a_region_has_at_most_one_initial_state(define, message):
    check(define, message)


def test_sm_36_b_a_nested_region_without_an_initial_state_is_only_a_warning():
    chart = Sketch("A*")
    chart.A.region("Empty").state("B")
    with pytest.warns(UserWarning, match="a region of A has no initial state") as warned:
        App("test", [chart.machine])
    assert [source_at(f"{w.filename}:{w.lineno}: ") for w in warned] == ['chart.A.region("Empty").state("B")']


@cases(
    (lambda c: [c.A.on(Go, to=c.B, when=no), c.A.on(Go, to=c.B)], "A already has a transition with this trigger"),
    (lambda c: [c.A.default(to=c.B, when=no), c.A.default(to=c.B)], "A already has a transition with this trigger"),
    (lambda c: [c.A.on(Go), c.A.on(Go, do=bump)], "A already has a transition with this trigger"),
    (lambda c: c.A.on(Go, to=c.C), "A and C are in sibling regions"),
    (lambda c: c.A.state("X", initial=True).default(to=c.Inner), "X and Inner are in sibling regions"),
    (lambda c: c.A.default(do=bump), "would fire for ever"),
    (lambda c: [c.A.default(to=c.B, when=no), c.A.default(otherwise=True)], "would fire for ever"),
)
def test_sm_36_c_transitions(define, message):
    check(define, message)


def test_sm_36_c_guarded_internal_transitions_may_share_a_trigger():
    chart = Sketch("A*")
    chart.A.on(Go, when=no)
    chart.A.on(Go, when=yes, do=chart.note("second"))
    chart.A.on(Go, otherwise=True)
    chart.started().send(Go())
    assert chart.trace() == "second"


@cases(
    (lambda c: [c.A.on(Go, when=no), c.A.on(Go, to=c.B, when=no, otherwise=True)], "cannot have when="),
    (lambda c: c.A.on(Go, otherwise=True), "needs a guarded transition of A"),
    (lambda c: [c.A.on(Go, to=c.B), c.A.on(Go, otherwise=True)], "needs a guarded transition of A"),
    (lambda c: [c.A.on(Back, when=no), c.A.on(Go, otherwise=True)], "needs a guarded transition of A"),
    (lambda c: [c.Top.on(Go, when=no), c.A.on(Go, otherwise=True)], "needs a guarded transition of A"),
    (lambda c: [c.A.on(Go, when=no), *(c.A.on(Go, to=s, otherwise=True) for s in (c.B, c.D))], "already has otherwise"),
)
def test_sm_36_d_else_transitions(define, message):
    check(define, message)


@cases(
    (lambda c: c.machine.final("X").on(Go, to=c.D), "the final state X cannot have"),
    (lambda c: c.machine.final("X").default(to=c.D), "the final state X cannot have"),
    (lambda c: c.machine.final("X").on_entry(bump), "the final state X cannot have"),
    (lambda c: c.machine.final("X").on_exit(bump), "the final state X cannot have"),
    (lambda c: c.machine.final("X").state("Y", initial=True), "the final state X cannot have"),
    (lambda c: c.machine.final("X").on_init(bump), "X has no regions"),
    (lambda c: c.machine.state("X").on_init(bump), "X has no regions"),
    (lambda c: c.machine.state("X").on_finalize(bump), "X has no regions"),
)
def test_sm_36_e_final_states_and_hooks(define, message):
    check(define, message)


@cases(
    (lambda c: c.machine.final("X").defer(Go), "the final state X cannot have"),
    (lambda c: c.machine.final("X").after(DAY, to=c.D), "the final state X cannot have"),
    (lambda c: c.machine.junction("J").then(do=bump), "a way out of the junction J needs to="),
    (lambda c: c.machine.junction("J"), "the junction J needs a way out"),
    (lambda c: c.machine.junction("A").then(to=c.D), "the state name A is already used"),
)
def test_sm_36_e_final_states_and_pseudostates(define, message):
    check(define, message)


@pytest.mark.parametrize("method", ["on", "after", "defer", "on_entry", "on_exit", "region", "state", "embed"])
def test_sm_36_e_a_pseudostate_has_no_events_actions_deferrals_regions_or_child(method):
    assert not hasattr(Sketch("K:choice").K, method)


def leading(vertex, *targets, **options):
    """Gives a pseudostate its ways out."""
    for target in targets:
        vertex.then(to=target, **options)
    return vertex


def check_one_of(chart, message):
    assert [mistake for mistake in mistakes(chart.machine) if message in mistake and source_at(mistake)]


def test_sm_36_f_a_choice_needs_an_else():
    chart = Sketch("A* B")
    chart.machine.choice("K").then(to=chart.B, when=yes)
    (mistake,) = mistakes(chart.machine)
    assert "the choice K needs a way out with otherwise=True" in mistake
    assert 'choice("K")' in source_at(mistake)


def test_sm_36_f_junctions_form_no_cycle():
    chart = Sketch("A*")
    one, two = chart.machine.junction("J"), chart.machine.junction("L")
    chart.A.on(Go, to=leading(one, leading(two, one)))
    check_one_of(chart, "junctions form a cycle: J -> L -> J")


def test_sm_36_c_a_route_through_junctions_does_not_cross_to_a_sibling_region():
    chart = Sketch("O*(A* | B*)")
    chart.A.on(Go, to=leading(chart.machine.junction("J"), chart.B))
    check_one_of(chart, "J leads from A to B, in a sibling region")


def test_junctions_that_multiply_into_too_many_routes_are_refused_quickly():
    chart = Sketch("A* Z")
    end = chart.Z
    for layer in range(60):
        sides = [leading(chart.machine.junction(f"{side}{layer}"), end) for side in "LR"]
        end = leading(chart.machine.junction(f"J{layer}"), *sides)
    chart.A.on(Go, to=end)
    check_one_of(chart, "more than 10,000 routes pass through J59")


@cases(
    (lambda c: leading(c.F, c.B, c.C), "the fork F needs an input"),
    (lambda c: [leading(c.F, c.B, c.C), c.D.on(Go, to=c.F), c.A.on(Go, to=c.F)], "takes one input"),
    (lambda c: [leading(c.F, c.B, c.C), c.D.on(Go, to=c.F), c.D.default(to=c.F)], "takes one input"),
    (lambda c: [leading(c.F, c.B, c.C), c.D.on(Go, to=c.F), c.D.on(Back, to=c.F, do=bump)], "takes one input"),
    (lambda c: c.D.on(Go, to=leading(c.F, c.B)), "needs two or more branches"),
    (lambda c: c.D.on(Go, to=leading(c.F, c.B, c.C, when=yes)), "cannot have when="),
    (lambda c: c.D.on(Go, to=leading(c.F, c.A, c.B)), "leads to A and B, which are not orthogonal"),
    (lambda c: c.D.on(Go, to=leading(c.F, c.Top, c.B)), "leads to Top and B, which are not orthogonal"),
    (lambda c: c.D.on(Go, to=leading(c.F, c.C, leading(c.A._region.junction("J"), c.A))), "not to <Junction J>"),
)
def test_sm_36_g_forks(define, message):
    chart = Sketch("Top*(A* B | C*) D")
    chart.F = chart.machine.fork("F")
    define(chart)
    check_one_of(chart, message)


def test_sm_3_sm_36_g_a_forks_one_input_may_have_several_triggers():
    chart = Sketch("D* F:fork Top(A* B | C*)")
    chart.D.on(Go, to=leading(chart.F, chart.B, chart.C))
    chart.D.on(Back, to=chart.F)
    subject = chart.started()
    subject.send(Back())
    assert subject.states == "Top B C"


@cases(
    (lambda c: c.A.default(to=c.J), "needs two or more inputs"),
    (lambda c: [c.A.default(to=c.J), c.C.on(Go, to=c.J)], "is a state's default(), without when="),
    (lambda c: [c.A.default(to=c.J), c.C.default(to=c.J, when=yes)], "is a state's default(), without when="),
    (lambda c: leading(c.A._region.junction("L"), c.J), "is a state's default(), without when="),
    (lambda c: [c.A.default(to=c.J), c.B.default(to=c.J)], "waits for A and B, which are not orthogonal"),
    (lambda c: None, "needs one unguarded way out, or two or more guarded ones and otherwise=True"),
    (lambda c: leading(c.J, c.D, when=yes).then(to=c.Top, otherwise=True), "two or more guarded ones"),
    (lambda c: leading(c.J, c.D, when=yes), "needs one unguarded way out"),
    (lambda c: leading(c.J, c.D, c.Top), "needs one unguarded way out"),
    (lambda c: leading(leading(c.J, c.D, when=yes), c.Top), "needs one unguarded way out"),
)
def test_sm_36_h_joins(define, message):
    chart = Sketch("Top*(A* B | C*) D")
    chart.J = chart.machine.join("J")
    define(chart)
    check_one_of(chart, message)


@cases(
    (lambda c: c.machine.history("Root"), "the history Root must be inside a state"),
    (lambda c: leading(c.H, c.D), "leads to a state in its region, not to <State D>"),
    (lambda c: leading(c.H, c.Top), "leads to a state in its region, not to <State Top>"),
    (lambda c: leading(c.H, c.H), "leads to a state in its region, not to <History H>"),
    (lambda c: leading(c.H, c.A, c.B), "already has an unguarded way out"),
)
def test_sm_36_i_histories(define, message):
    chart = Sketch("Top*(A* B H:history | C*) D")
    define(chart)
    check_one_of(chart, message)


@pytest.mark.filterwarnings("error")
def test_sm_36_b_a_region_with_history_needs_no_initial_state():
    assert Sketch("Top*(A H:history)").started().states == "Top"


@cases(
    (lambda c: c.A.defer(Completion), "Completion is a built-in event"),
    (lambda c: c.A.defer(Finalize), "Finalize is a built-in event"),
    (lambda c: c.A.defer(TimeEvent), "TimeEvent is a built-in event"),
    (lambda c: c.A.defer(ValueError), "is not a subclass of Event"),
    (lambda c: [c.A.defer(Go), c.A.on(Go, to=c.B, when=yes)], "A always defers this event"),
    (lambda c: c.A.defer(Go, when=lambda ctx: True), "must be a function of (ctx, event)"),
)
def test_sm_36_j_deferrals(define, message):
    check(define, message)


@cases(
    (lambda c: c.A.after(60), "after() takes a timedelta that is not negative, or a function of (ctx), not 60"),
    (lambda c: c.A.after(-DAY), "after() takes a timedelta that is not negative"),
    (lambda c: c.A.after(None), "after() takes a timedelta"),
    (lambda c: c.A.after(lambda: DAY), "is given to after(), so it must be a function of (ctx)"),
    (lambda c: c.A.after(DAY, do=lambda ctx, event: None), "is an effect, so it must be a function of (ctx)"),
    (lambda c: c.A.at("2030-01-01"), "at() takes a datetime"),
    (lambda c: c.A.every(timedelta(0)), "every() takes a positive timedelta"),
    (lambda c: c.A.every(lambda ctx: DAY), "every() takes a positive timedelta"),
    (lambda c: c.A.cron("61 * * * *"), "has a bad minute"),
    (lambda c: c.A.cron("0 0 30 2 *"), "never fires"),
    (lambda c: c.A.cron(["*"]), "cron() takes text"),
    (lambda c: c.A.cron("* * * * *", zone="Europe/Roma"), "'Europe/Roma' is not a time zone"),
    (lambda c: c.A.calendar("EveryFunday"), "'EveryFunday' is not a calendar rule"),
    (lambda c: c.A.calendar("EveryMonday", zone="Mars"), "'Mars' is not a time zone"),
    (lambda c: [c.A.after(DAY, to=c.B), c.A.after(DAY, to=c.B)], "already has a transition with this trigger"),
    (lambda c: [c.A.after(DAY, when=no), c.A.after(2 * DAY, otherwise=True)], "needs a guarded transition of A"),
    (lambda c: [c.A.on(KeyError, when=no), c.A.on(LookupError, otherwise=True)], "needs a guarded transition of A"),
)
def test_b_39_sm_36_timers_and_exception_triggers(define, message):
    check(define, message)


@cases(
    (lambda c: c.A.on(Go, do=lambda ctx: None), "is an effect, so it must be a function of (ctx, event)"),
    (lambda c: c.A.on(Go, when=True), "True is a guard, so it must be a function of (ctx, event)"),
    (lambda c: c.A.default(to=c.B, when=lambda ctx, event: True), "must be a function of (ctx)"),
    (lambda c: c.A.on(Go, do=generator), "generator is an effect and cannot yield"),
    (lambda c: c.machine.state("X").on_entry(lambda: None), "is an action of X"),
    (lambda c: c.machine.initializer(Go, do=lambda ctx, event: True), "must be a function of (event)"),
    (lambda c: [c.machine.initializer(Go), c.machine.initializer(Go)], "already has an initializer"),
    (lambda c: [c.machine.initializer(), c.machine.initializer()], "already has an initializer"),
    (lambda c: c.machine.initializer([Go, Back]), "is not a subclass of Event"),
    (lambda c: c.A.on([Go, Back]), "is not a subclass of Event"),
    (lambda c: c.A.on(Go()), "is not a subclass of Event"),
    (lambda c: c.A.on(Finalize), "Finalize is a built-in event"),
    (lambda c: [c.A.on(Go), c.D.on(Twin)], "two event classes have the wire name Go"),
    (lambda c: c.A.on(Go, external=True), "external=True needs to="),
    (lambda c: c.machine.state("X", data=dict), "data= takes a pydantic model class"),
    (lambda c: c.machine.state("X", data=Named), "Named.name has no default"),
)
def test_handlers_events_and_data_of_the_wrong_shape(define, message):
    check(define, message)


def test_regions_are_named_apart_and_hold_all_of_their_owners_states():
    chart = Sketch("Mixed*(A*) Twice(B*)")
    chart.Mixed.state("Loose", initial=True)
    chart.Twice.region("first").state("C", initial=True)
    mixed, twice = mistakes(chart.machine)
    assert "Mixed has regions, so its states belong in one of them" in mixed
    assert "two regions of Twice have the same name" in twice


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": 0}, "version= takes a whole number"),
        ({"version": "2"}, "version= takes a whole number"),
        ({"max_default_rounds": 0}, "max_default_rounds= takes a whole number"),
        ({"max_default_rounds": None}, "max_default_rounds= takes a whole number"),
        ({"semantics": "w3c"}, 'semantics= takes "uml" or "scxml"'),
        ({"data": Count()}, "data= takes a pydantic model class"),
        ({"data": Named}, "Named.name has no default"),
    ],
)
def test_wrong_options_of_a_machine(options, message):
    (mistake,) = mistakes(Sketch("A*", **options).machine)
    assert message in mistake


def test_required_data_needs_a_function_in_every_initializer():
    chart = Sketch("A*", data=Named)
    chart.machine.initializer(Go, do=lambda event: Named(name="x"))
    chart.machine.initializer(Back)
    (mistake,) = mistakes(chart.machine)
    assert "Named.name has no default" in mistake


def test_an_initializer_given_a_second_function_does_not_drop_the_first():
    register = Sketch("A*").machine.initializer(Go, do=yes)
    with pytest.raises(DefinitionError, match="already has a function"):
        register(no)


def test_sm_36_all_mistakes_of_all_machines_come_together_each_with_its_line():
    one = StateMachine("One")
    a = one.state("A", initial=True)
    one.state("A")

    @a.on(Go, otherwise=True)
    def effect(ctx, event): ...

    two = StateMachine("")
    assert [source_at(mistake) for mistake in mistakes(one, two)] == [
        'one.state("A")',
        "@a.on(Go, otherwise=True)",
        'two = StateMachine("")',
        'two = StateMachine("")',
    ]


@pytest.mark.parametrize("module", ["typing_tutor", "stateflows_es_shop"])
def test_sm_36_the_line_is_the_users_whatever_their_module_is_called(module, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "__name__", module)
    machine = StateMachine("M")
    monkeypatch.undo()
    assert source_at(mistakes(machine)[0]) == 'machine = StateMachine("M")'


def test_an_app_needs_a_name_fit_for_topics_and_only_behaviors():
    name, stranger = mistakes(Go, name="my shop")
    assert "prefix of its topics" in name
    assert "is not a behavior" in stranger


def test_an_app_given_a_behavior_without_a_list_says_so():
    with pytest.raises(DefinitionError, match="takes a list of behaviors"):
        App("test", Sketch("A*").machine)


@pytest.mark.parametrize(
    "change",
    [
        lambda c: c.machine.state("X"),
        lambda c: c.A.state("X"),
        lambda c: c.A.region("X"),
        lambda c: c.A.on(Back),
        lambda c: c.A.on_entry(bump),
        lambda c: c.machine.initializer(Back),
        lambda c: c.machine.on_finalize(bump),
        lambda c: c.machine.choice("X"),
        lambda c: c.A.after(DAY),
        lambda c: c.A.defer(Back),
        lambda c: c.A.amend(Go, do=bump),
        lambda c: c.transition(bump),
        lambda c: c.initializer(yes),
    ],
)
def test_a_machine_cannot_change_once_an_app_has_it(change):
    chart = Sketch("A*")
    chart.transition, chart.initializer = chart.A.on(Go), chart.machine.initializer(Go)
    App("test", [chart.machine])
    with pytest.raises(DefinitionError, match=rf"py:{change.__code__.co_firstlineno}: the machine is already part"):
        change(chart)
