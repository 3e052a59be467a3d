"""AC-40: the mistakes in an activity's nodes."""

from datetime import timedelta

import pytest

from stateflows_es import Activity
from tests.activities.mistakes import Alarm, Go, Reading, causes, nothing, source, started, step

HOUR = timedelta(hours=1)

NODES = {
    "final node": lambda scope: scope.final("X"),
    "action": lambda scope: scope.action(nothing, name="X"),
    "decision": lambda scope: scope.decision("X"),
    "merge": lambda scope: scope.merge("X"),
    "fork": lambda scope: scope.fork("X"),
    "join": lambda scope: scope.join("X"),
    "data store": lambda scope: scope.store("X"),
    "send node": lambda scope: scope.send(to=None, name="X")(lambda ctx: Go()),
    "publish node": lambda scope: scope.publish(name="X")(lambda ctx: Go()),
    "structured node": lambda scope: scope.structured("X"),
    "iterative node": lambda scope: scope.iterative("X", int),
    "parallel node": lambda scope: scope.parallel("X", int),
}
WAITING = {
    "accept node": lambda scope: scope.accept(Go, name="X"),
    "time node": lambda scope: scope.after(HOUR, name="X"),
    "publish node": NODES["publish node"],
}


@pytest.fixture
def act():
    return Activity("Act")


@pytest.mark.parametrize("name", ["", "  ", 7, ["a"], "x" * 1025], ids=range(5))
def test_ac_40_an_empty_or_unusable_name(act, name):
    started(act.fork(name), act)
    assert causes(act) == [f"this fork node in Act needs a name of 1 to 1024 characters, not {name!r:.60}"]


def test_ac_40_a_duplicate_name_in_any_scope(act):
    scope = started(act.structured("Scope"), act)
    started(act.action(nothing, name="work"), act)
    started(scope.fork("work"), scope)
    assert causes(act) == ["the node name work is already used at SITE"]


def test_ac_40_a_duplicate_default_name(act):
    act.accept(Go)
    act.accept(Go)
    assert causes(act) == ["the node name accept Go is already used at SITE"]


def test_ac_40_two_initial_nodes_in_a_scope(act):
    act.initial("First")
    act.initial("Second")
    assert causes(act) == ["the activity Act already has its initial node, at SITE"]


def test_ac_40_two_final_nodes_in_a_scope(act):
    scope = started(act.structured("Scope"), act)
    started(scope.final("First"), scope)
    started(scope.final("Second"), scope)
    assert causes(act) == ["the structured node Scope already has its final node, at SITE"]


@pytest.mark.parametrize("direction", ["input", "output"])
def test_ac_40_two_pins_of_one_type_and_direction_in_a_scope(act, direction):
    getattr(act, direction)(Reading | Alarm)
    getattr(act, direction)(Alarm | Reading, name="Again")
    assert causes(act) == [f"the activity Act already has its {direction} pin for Alarm | Reading, at SITE"]


def test_ac_40_a_pin_that_is_asked_for_again_with_other_options(act):
    act.output(Alarm)
    act.output(Alarm, retain=True)
    assert causes(act) == ["the activity Act already has its output pin for Alarm, at SITE"]


def test_ac_40_each_scope_has_its_own_and_asking_again_gives_the_same_node(act):
    for scope in act, started(act.structured("Scope"), act):
        scope.initial().then(scope.final())
        scope.input(Reading, name=f"In {id(scope)}").flow(to=scope.output(Reading))
        assert scope.input(Reading).name == f"In {id(scope)}"
    assert causes(act) == []


@pytest.mark.parametrize("kind", NODES)
def test_ac_40_a_node_with_no_incoming_flow(act, kind):
    node = NODES[kind](act)
    if kind in ("merge", "join"):
        node.then(act.final())
    assert causes(act) == [f"no flow leads to the {kind} X, so it would never run"]


def test_ac_40_initial_nodes_pins_and_event_nodes_need_no_incoming_flow(act):
    act.initial(), act.input(int), act.output(int), act.accept(Go), act.every(HOUR)
    assert causes(act) == []


@pytest.mark.parametrize("kind", ["merge", "join"])
@pytest.mark.parametrize("count", [0, 2])
def test_ac_40_a_merge_or_a_join_without_exactly_one_outgoing_flow(act, kind, count):
    node = started(NODES[kind](act), act)
    for number in range(count):
        node.then(step(act, f"next {number}"))
    assert causes(act) == [f"the {kind} X needs exactly one outgoing flow, and has {count}"]


@pytest.mark.parametrize("kind", WAITING)
@pytest.mark.parametrize("chunked", ["iterative", "parallel"])
def test_ac_40_an_accept_time_or_publish_node_directly_inside_chunks(act, kind, chunked):
    scope = started(getattr(act, chunked)("Each", int), act)
    started(WAITING[kind](scope), scope)
    assert causes(act) == [f"the {kind} X cannot be directly inside the {chunked} node Each"]


@pytest.mark.parametrize("kind", WAITING)
def test_ac_40_they_may_be_in_a_structured_node_there(act, kind):
    scope = started(act.parallel("Each", int), act)
    inner = started(scope.structured("Inner"), scope)
    started(WAITING[kind](inner), inner)
    assert causes(act) == []


@pytest.mark.parametrize("chunked", ["iterative", "parallel"])
@pytest.mark.parametrize("size", [0, -1, 1.5, True, None])
def test_ac_40_a_chunk_size_below_1(act, chunked, size):
    started(getattr(act, chunked)("Each", int, chunk_size=size), act)
    assert causes(act) == [f"the {chunked} node Each: chunk_size= takes a whole number from 1 up, not {size}"]


@pytest.mark.parametrize("limit", [0, -2, "8", None, -1, 1])
def test_ac_40_a_max_concurrency_of_0_or_below_minus_1(act, limit):
    started(act.parallel("Each", int, max_concurrency=limit), act)
    cause = "the parallel node Each: max_concurrency= takes a whole number from 1 up, or -1 for no limit"
    assert causes(act) == ([] if limit in (-1, 1) else [cause])


def test_ac_40_reentrant_on_a_node_that_is_no_action(act):
    started(act.structured("Scope", reentrant=True), act)
    act.every(HOUR, name="Tick", reentrant=True)
    started(act.action(nothing, name="work", reentrant=True), act)
    assert causes(act) == [
        "the structured node Scope has no option reentrant=",
        "the time node Tick has no option reentrant=",
    ]
    with pytest.raises(TypeError, match=r"merge\(\).*reentrant"):
        act.merge("Merge", reentrant=True)


def test_ac_40_interleave_on_a_node_that_is_no_scope(act):
    started(act.action(nothing, name="work", interleave=True), act)
    started(act.structured("Scope", interleave=True), act)
    assert causes(act) == ["the action work has no option interleave="]
    with pytest.raises(TypeError, match=r"fork\(\).*interleave"):
        act.fork("Fork", interleave=True)


def test_an_option_with_a_wrong_value(act):
    scope = started(act.structured("Scope", interleave="no"), act)
    started(act.action(nothing, name="work", fires="some"), act)
    act.output(Alarm, audience="all")
    scope.output(Alarm, retain=True)
    started(act.publish(name="Tell", immediate=1)(lambda ctx: None), act)
    started(act.send(to="Order/1", name="Ask")(lambda ctx: Go()), act)
    act.cron("0 0 * * *", zone=None, name="Nightly")
    assert causes(act) == [
        "the structured node Scope: interleave= takes True or False, not 'no'",
        "the action work: fires= takes 'all' or 'any', not 'some'",
        "the output pin Alarm out: audience= takes 'self' or 'parent' or 'root', not 'all'",
        "the output pin Scope.Alarm out takes no retain=, since only the activity's own output pins publish",
        "the publish node Tell: immediate= takes True or False, not 1",
        'the send node Ask: to= takes an instance, such as behavior["42"], or a function of (ctx)',
        'the time node Nightly: zone= takes a name such as "Europe/Warsaw", not None',
    ]


def test_a_wrong_time_names_its_node(act):
    act.after(5, name="A"), act.at("noon", name="B"), act.every(-HOUR, name="C"), act.cron("daily", name="D")
    act.after(5), act.at("noon"), act.cron(None), act.every(lambda ctx: HOUR), act.output(Alarm, ttl=5)
    found = [cause.split(":")[0] for cause in causes(act)]
    assert found[:4] == [f"the time node {name}" for name in "ABCD"]
    assert len(found) == 9 and "the output pin Alarm out" in found


def test_a_node_with_a_wrong_type(act):
    act.accept(Reading, name="Wait")
    source(act).flow(to=act.decision("Which", 3))
    started(act.iterative("Each", object), act)
    started(act.action(nothing, name="work", produces=["Alarm"]), act)
    rule = "a token's type is a class or a union of classes"
    assert causes(act) == [
        f"the accept node Wait takes an Event class or a union of them, not {Reading!r}",
        f"the decision Which: {rule}, not 3",
        f"the iterative node Each: {rule}, not <class 'object'>",
        f"produces= of the action work: {rule}, not 'Alarm'",
    ]


def test_a_function_of_the_wrong_form(act):
    def bare(): ...

    scope = started(act.structured("Scope"), act)
    scope.on_init(bare)
    scope.catch(ValueError)(bare)
    scope.catch(KeyboardInterrupt)(lambda ctx, error: None)
    started(act.send(to=bare, name="Ask")(lambda ctx: Go()), act)
    act.after(bare, name="Later")
    act.accept(Go, do=lambda ctx: None)
    act.every(HOUR, name="Tick", do=lambda ctx: None)(lambda ctx: None)
    started(act.action("work")(lambda ctx: None), act)
    assert causes(act) == [
        "bare is a hook of the structured node Scope, so it must be a function of (ctx)",
        "bare is a handler of the structured node Scope, so it must be a function of (ctx, error)",
        "the structured node Scope: catch() takes one subclass of Exception, as in @node.catch(ValueError)",
        "bare is the to= of the send node Ask, so it must be a function of (ctx)",
        "bare is the time of the time node Later, so it must be a function of (ctx)",
        "the body of the accept node accept Go must be a function of (ctx, event, and then its tokens)",
        "the time node Tick already has a body, from SITE",
        "the action work takes its name by keyword: write name='work'",
    ]


def test_ac_29_a_handler_on_a_node_that_takes_none(act):
    started(act.fork("Fork"), act).catch(ValueError)(lambda ctx, error: None)
    assert causes(act) == ["the fork Fork takes no handler"]
