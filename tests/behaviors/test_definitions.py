"""Mistakes in a definition, which `App` reports together, each at the user's file and line."""

import linecache
import re
import sys

import pytest
from pydantic import BaseModel

from stateflows_es import App, DefinitionError, Event, StateMachine
from stateflows_es.model.events import Finalize
from tests.behaviors.support import Back, Count, Go, Sketch, bump, no, yes


class Named(BaseModel):
    name: str


class Twin(Event, name="Go"): ...


def generator(ctx, event):
    yield


def mistakes(*behaviors, name="test"):
    with pytest.raises(DefinitionError) as caught:
        App(name, behaviors)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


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
