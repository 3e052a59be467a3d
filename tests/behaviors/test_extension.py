"""A machine that extends another."""

from datetime import timedelta

import pytest

from stateflows_es import State, StateMachine, Status
from tests.behaviors.support import Back, Count, Go, Sketch, Subject, bump, mistakes, no, yes


class Sprint(Go): ...


class Tagged(Count):
    tag: str = "new"


def started(machine):
    subject = Subject(machine)
    assert subject.send("Initialize").status is Status.INITIALIZED
    return subject


@pytest.fixture
def base():
    chart = Sketch("A* B O(C* Done. | D*)")
    chart.A.on(Go, to=chart.B, when=chart.note("base?", True), do=chart.note("/base"))
    return chart


def test_sm_35_an_extension_adds_elements_and_appends_handlers_and_leaves_its_base_untouched(base):
    derived = StateMachine("Derived", extends=base.machine)
    a, b = derived.inherited(base.A), derived.inherited("B")
    a.on_exit(base.note("-more"))
    a.amend(Go, to=b, when=base.note("more?", True), do=base.note("/more"))(base.note("/most"))
    b.default(to=derived.final("End"))
    derived.on_finalize(base.note("last"))
    started(derived).send(Go())
    assert base.trace() == "+A base? more? -A -more /base /more /most +B -B finalizer last"
    base.started().send(Go())
    assert base.trace() == "base? -A /base +B"


def test_sm_35_extension_goes_to_any_depth_and_reaches_the_first_bases_states(base):
    middle = StateMachine("Middle", extends=base.machine)
    middle.inherited(base.A).amend(Go, to=base.B, do=base.note("/middle"))
    extra = middle.state("Extra")
    last = StateMachine("Last", extends=middle)
    last.inherited(base.A).amend(Go, to=base.B, do=base.note("/last"))
    last.inherited(base.B).default(to=extra)
    subject = started(last)
    subject.send(Go())
    assert (base.trace(), subject.states) == ("+A base? -A /base /middle /last +B -B", "Extra")
    started(middle).send(Go())
    assert base.trace() == "+A base? -A /base /middle +B"


def test_sm_35_a_simple_state_becomes_composite_or_orthogonal(base):
    derived = StateMachine("Derived", extends=base.machine)
    derived.inherited(base.A).state("Inner", initial=True)
    for name in "Left", "Right":
        derived.inherited(base.B).region(name).state(name, initial=True)
    subject = started(derived)
    assert subject.states == "A Inner"
    subject.send(Go())
    assert (subject.states, base.started().states) == ("B Left Right", "A")


def test_sm_35_regions_are_addressed_by_index_and_completed_sees_the_extensions_own(base):
    base.A.on(Back, to=base.Done)
    base.O.default(to=base.B, when=lambda ctx: base.O.completed(ctx))
    derived = StateMachine("Derived", extends=base.machine)
    derived.inherited(base.D).on(Go, to=derived.inherited(base.O).region_at(1).final("AlsoDone"))
    subject = started(derived)
    subject.send(Back())
    assert subject.states == "O Done D"
    subject.send(Go())
    assert subject.states == "B"


def test_sm_35_a_trigger_is_narrowed_to_a_subclass(base):
    derived = StateMachine("Derived", extends=base.machine)
    derived.inherited(base.A).narrow(Go, Sprint, to=base.B)
    derived.inherited(base.A).amend(Sprint, to=base.B, do=base.note("/sprint"))
    subject = started(derived)
    assert [subject.send(event).status for event in (Go(), Sprint())] == [Status.NOT_CONSUMED, Status.CONSUMED]
    assert base.trace() == "+A base? -A /base /sprint +B"
    assert base.started().send(Go()).status is Status.CONSUMED


def test_sm_35_default_timed_internal_and_pseudostate_transitions_can_be_amended():
    base = Sketch("A* B C K:choice")
    base.A.on(Go, when=no)
    base.A.on(Go, when=yes)
    base.A.after(timedelta(days=2))
    base.A.after(timedelta(days=1), to=base.B)
    base.B.default(to=base.K)
    base.K.then(to=base.A, when=yes)
    base.K.then(to=base.C, otherwise=True)
    derived = StateMachine("Derived", extends=base.machine)
    derived.inherited(base.A).amend(Go, index=1, do=base.note("/second"))
    derived.inherited(base.A).amend("after#2", to=base.B, do=base.note("/timer"))
    derived.inherited(base.B).amend(to=base.K, do=base.note("/default"))
    derived.inherited(base.K).amend(to=base.A, when=no)
    subject = started(derived)
    subject.send(Go())
    subject.fire()
    assert base.trace() == "+A /second -A /timer +B -B /default +C"


def test_sm_35_data_deferrals_and_options_are_inherited_but_not_the_version():
    base = Sketch("A*", state_data=Count, version=3, publish_info=False, on_failure="hold", max_default_rounds=5)
    base.A.defer(Back)
    base.A.on(Go, do=[bump, lambda ctx, _: setattr(ctx.data_of(base.A), "n", 7)])
    subject = Subject(StateMachine("Derived", extends=base.machine, data=Tagged, max_default_rounds=9))
    assert (subject.send(Go()).info, subject.send(Back()).status) == (None, Status.DEFERRED)
    assert (subject.data, subject.stored.state_data) == ({"n": 1, "tag": "new"}, {"A": b'{"n":7}'})
    assert (subject.stored.version, subject.pipeline.policy(1).on_failure) == (1, "hold")


def test_sm_35_an_initializer_is_inherited_or_replaced():
    base = Sketch("A*")
    base.machine.initializer(Go, do=lambda go: Count(n=1))
    base.machine.initializer(Back, do=lambda back: Count(n=2))
    derived = StateMachine("Derived", extends=base.machine)
    derived.initializer(Back, do=lambda back: Count(n=3))
    for machine, event, n in (derived, Go(), 1), (derived, Back(), 3), (base.machine, Back(), 2):
        subject = Subject(machine)
        subject.send(event)
        assert subject.data == {"n": n}


def test_sm_35_a_base_that_an_app_has_can_be_extended_into_its_next_version(base):
    old = base.started()
    second = StateMachine("Sketch", extends=base.machine, version=2)
    second.inherited(base.A).default(to=base.B)
    old.deploy(base.machine, second)
    new = Subject(base.machine, second)
    new.send("Initialize")
    assert (old.send(Back()).version, old.states, new.stored.version, new.states) == (1, "A", 2, "B")


MISSING = {
    "Derived does not inherit 'Nope'": lambda m, b: m.inherited("Nope").on(Go),
    "Derived does not inherit <State A>": lambda m, b: m.inherited(Sketch("A*").A),
    "Derived does not inherit <Choice K>": lambda m, b: m.inherited(Sketch("K:choice").K).then(to=b.A),
    "O has no region at index 2": lambda m, b: m.inherited(b.O).region_at(2).state("X"),
    "A has no transition on Back to B": lambda m, b: m.inherited(b.A).amend(Back, to=b.B, do=bump),
    "A has no transition on Go without a target": lambda m, b: m.inherited(b.A).narrow(Go, Sprint),
    "A has no transition on Go to B at index 1": lambda m, b: m.inherited(b.A).amend(Go, to=b.B, index=1),
    "A has no transition on after to B": lambda m, b: m.inherited(b.A).amend("after", to=b.B),
    "A has no default transition to B": lambda m, b: m.inherited(b.A).amend(to=b.B),
    "narrow() takes a class and one of its subclasses": lambda m, b: m.inherited(b.A).narrow(Go, Back, to=b.B),
    "Derived does not inherit 'Gone'": lambda m, b: m.inherited("Gone").then(to=b.A),
    "the state name A is already used": lambda m, b: m.state("A"),
}


@pytest.mark.parametrize("message", MISSING)
def test_sm_35_naming_a_missing_element_is_an_error_at_the_users_line(base, message):
    derived, define = StateMachine("Derived", extends=base.machine), MISSING[message]
    define(derived, base)
    (mistake,) = mistakes(derived, base.machine)
    assert mistake.startswith(f"{__file__}:{define.__code__.co_firstlineno}: {message}")


def test_sm_35_the_base_is_a_machine_and_the_data_a_subclass_of_its_data(base):
    assert "a subclass of the inherited Count" in mistakes(StateMachine("D", extends=base.machine, data=Go))[0]
    assert "extends= takes a StateMachine" in mistakes(StateMachine("D", extends=base.A))[-1]


def nullary():
    return True


MISPLACED = [
    ("is an action of A", lambda m, b: m.inherited(b.A).on_entry(nullary)),
    ("is an action of A", lambda m, b: m.inherited(b.A).on_exit(nullary)),
    ("is an action of O", lambda m, b: m.inherited(b.O).on_init(nullary)),
    ("is an action of O", lambda m, b: m.inherited(b.O).on_finalize(nullary)),
    ("is a finalizer", lambda m, b: m.on_finalize(nullary)),
    ("is a guard", lambda m, b: m.inherited(b.A).amend(Go, to=b.B, when=nullary)),
    ("is an effect", lambda m, b: m.inherited(b.A).amend(Go, to=b.B, do=nullary)),
    ("is an effect", lambda m, b: m.inherited(b.A).amend(Go, to=b.B)(nullary)),
    ("A has no regions", lambda m, b: m.inherited(b.A).on_init(yes)),
    ("the final state Done cannot", lambda m, b: m.inherited(b.Done).on_entry(yes)),
    ("two regions of O", lambda m, b: m.inherited(b.O).region("first").state("X", initial=True)),
    ("O has regions", lambda m, b: m.inherited(b.O).state("X", initial=True)),
    ("otherwise=True cannot have when=", lambda m, b: m.inherited(b.K).amend(to=b.B, when=yes)),
    ("takes the choice K itself", lambda m, b: m.inherited("K").then(to=b.A)),
]


@pytest.mark.parametrize(("message", "define"), MISPLACED)
def test_sm_35_sm_36_a_mistake_in_an_extension_is_reported_at_its_own_line(base, message, define):
    base.K = base.machine.choice("K")
    base.K.then(to=base.A, when=no)
    base.K.then(to=base.B, otherwise=True)
    derived = StateMachine("Derived", extends=base.machine)
    define(derived, base)
    (mistake,) = mistakes(derived, base.machine)
    assert mistake.startswith(f"{__file__}:{define.__code__.co_firstlineno}: ")
    assert message in mistake


def test_sm_35_the_mistakes_of_a_base_that_no_app_has_are_reported_with_its_extension(base):
    base.O.region_at(5)
    (mistake,) = mistakes(StateMachine("Derived", extends=base.machine))
    assert "O has no region at index 5" in mistake


def test_sm_35_a_composite_state_becomes_orthogonal():
    base = Sketch("P*")
    base.P.state("A", initial=True)
    derived = StateMachine("Derived", extends=base.machine)
    p = derived.inherited(base.P)
    p.region("Side").state("Side", initial=True)
    derived.inherited("A").on(Go, to=p.state("B"))
    subject = started(StateMachine("Last", extends=derived))
    subject.send(Go())
    assert (subject.states, base.started().states, type(p)) == ("P B Side", "P A", State)


def test_sm_35_a_timer_is_amended_by_its_name():
    base = Sketch("A*")
    base.A.after(timedelta(days=2), do=no)
    base.A.after(timedelta(days=1), do=bump)
    derived = StateMachine("Derived", extends=base.machine)
    derived.inherited(base.A).amend("after / bump", do=bump)
    subject = started(derived)
    subject.fire()
    assert subject.data == {"n": 2}
