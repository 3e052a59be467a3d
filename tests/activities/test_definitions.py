"""How definition errors are reported: at registration, together, once each, and never for a valid graph."""

import inspect
from datetime import timedelta
from itertools import pairwise
from random import Random

import pytest
from pydantic import BaseModel

from stateflows_es import Activity, App, DefinitionError, Event, Status, TokensInput
from stateflows_es.behaviors.activities.validation import MAX_NESTING
from stateflows_es.testing import TestHost
from tests.activities.mistakes import Alarm, Cold, Go, Hot, Reading, causes, report, source, started, step


@pytest.fixture
def act():
    return Activity("Act")


def convert(ctx, readings: list[Reading]) -> list[Alarm]:
    return [Alarm(level=reading.value) for reading in readings]


def sound(ctx, alarms: list[Alarm]) -> None: ...


def test_ac_40_to_ac_42_independent_mistakes_come_together_in_the_order_of_their_lines(act):
    line = inspect.currentframe().f_lineno
    act.input(Reading).flow(to=act.output(Alarm))
    act.initial().then(act.final(), weight=-1)
    act.action(lambda ctx: None, name="idle")
    started(act.parallel("Each", int, chunk_size=0), act)
    other = Activity("Other")
    assert report(act, other) == [
        f"{__file__}:{line + 1}: no token could take the flow Reading in -> Alarm out: Reading in gives only Reading, "
        "and Alarm out takes only Alarm; lead it elsewhere, or add transform()",
        f"{__file__}:{line + 2}: the flow Initial -> Final: weight= takes a whole number from 0 up, not -1",
        f"{__file__}:{line + 3}: no flow leads to the action idle, so it would never run; lead one by then() or flow()",
        f"{__file__}:{line + 4}: the parallel node Each: chunk_size= takes a whole number from 1 up, not 0",
        f"{__file__}:{line + 5}: the activity Other has no nodes; start with initial(), input(T) or accept(E)",
    ]


def test_a_registered_activity_takes_no_more_changes_and_may_be_in_another_app(act):
    flow = act.input(Reading).flow(to=(node := act.action(convert)))
    App("first", [act])
    for change in (act.final, lambda: node.then(node), lambda: flow.when(bool), lambda: act.on_finalize(print)):
        with pytest.raises(DefinitionError, match="already part of an App"):
            change()
    assert report(act) == []


def test_the_activitys_own_options_and_functions_are_checked():
    class Data(BaseModel):
        count: int

    act = Activity("Act", data=Data, publish_info=1, max_queued_stream_events=0, barrier_timeout=5)
    act.accept(TokensInput)
    act.initializer(Go)(lambda ctx: None)
    act.initializer(Go)(lambda ctx, event: None)
    act.initializer(Reading)(lambda ctx, event: None)
    act.on_finalize(lambda: None)
    assert [cause.rpartition("<lambda> is ")[2] for cause in causes(act)] == [
        "publish_info= takes True or False, not 1",
        "max_queued_stream_events= takes a whole number from 1 up, not 0",
        "barrier_timeout= takes a timedelta that is not negative, not 5",
        "Data.count needs a default, which an initializer may then change",
        "TokensInput goes to the input pins, so no node or initializer can take it",
        "an initializer of Act, so it must be a function of (ctx, event)",
        "the activity Act already has an initializer for Go, at SITE",
        f"{Reading!r} is not a subclass of Event",
        "a finalizer of Act, so it must be a function of (ctx)",
    ]


class TestOneMistakeGivesOneMessage:
    def tail(self, act, node):
        """Nodes that would each lack their tokens."""
        node.flow(to=(fork := act.fork("Fork")))
        fork.flow(to=(merge := act.merge("Merge")))
        merge.flow(to=(decision := act.decision("Which", Alarm)))
        decision.flow(to=act.action(sound))
        fork.flow(Alarm, to=act.output(Alarm))

    def test_the_tail_is_valid(self, act):
        self.tail(act, act.input(Alarm))
        assert causes(act) == []

    def test_after_a_pin_without_a_type(self, act):
        self.tail(act, act.input("Alarm"))
        assert causes(act) == ["an input pin of Act: a token's type is a class or a union of classes, not 'Alarm'"]

    def test_after_a_body_that_cannot_be_read(self, act):
        def make(ctx, readings) -> Alarm: ...

        act.input(Reading).flow(to=(node := act.action(make)))
        self.tail(act, node)
        assert [cause.split(":")[0] for cause in causes(act)] == [
            "the body of the action make cannot get tokens as readings"
        ]

    def test_after_tokens_from_a_node_that_gives_control(self, act):
        self.tail(act, act.initial())
        assert causes(act) == ["the flow Initial -> Fork carries tokens, and the initial node gives only control"]

    def test_after_a_node_that_no_flow_leads_to(self, act):
        self.tail(act, act.store("Store"))
        assert causes(act) == ["no flow leads to the data store Store, so it would never run"]

    def test_after_a_node_that_receives_only_control(self, act):
        self.tail(act, started(act.join("Join"), act))
        assert causes(act) == ["the flow Join -> Fork carries tokens, but Join receives no tokens"]

    def test_after_control_from_a_pin(self, act):
        act.input(Alarm).then(join := act.join("Join"))
        self.tail(act, join)
        assert causes(act) == ["the flow Alarm in -> Join carries control, and an input pin gives only tokens"]

    def test_in_a_loop_that_no_token_enters(self, act):
        merge, fork = started(act.merge("Merge"), act), act.fork("Fork")
        merge.flow(to=fork)
        fork.flow(to=merge)
        assert causes(act) == ["the flow Merge -> Fork carries tokens, but Merge receives no tokens"]

    @pytest.mark.parametrize("to", ["convert", convert])
    def test_for_a_node_that_was_meant_by_its_name_or_its_body(self, act, to):
        act.input(Reading).flow(to=to)
        self.tail(act, act.action(convert))
        (cause,) = causes(act)
        assert cause.startswith("the flow from Reading in must lead to a node of the same activity")

    def test_for_a_scope_that_was_meant_by_its_pin(self, act):
        scope = act.parallel("Each", Alarm)
        act.input(Alarm).flow(to=scope.input(Alarm))
        scope.input(Alarm).flow(to=scope.output(Alarm))
        self.tail(act, scope)
        assert causes(act) == ["the flow Alarm in -> Each.Alarm in leads to an input pin, which only its scope feeds"]

    def test_for_two_scopes_of_one_name_and_the_nodes_named_after_them(self, act):
        for _ in range(2):
            scope = started(act.structured("Twice"), act)
            scope.initial().then(scope.final())
        assert causes(act) == ["the node name Twice is already used at SITE"]

    def test_for_two_classes_of_one_name(self, act):
        act.input(Alarm).flow(to=act.output(type("Alarm", (BaseModel,), {})))
        act.output(Alarm)
        assert causes(act) == ["two token classes have the wire name Alarm"]

    def test_but_a_mistake_of_its_own_further_on_is_reported(self, act):
        act.input("Reading").flow(to=(node := act.action(convert)))
        node.flow(int, to=act.output(int))
        assert causes(act) == [
            "an input pin of Act: a token's type is a class or a union of classes, not 'Reading'",
            "the flow convert -> int out carries int, but convert gives only Alarm",
        ]


class TestValidGraphs:
    def test_with_subclasses_unions_and_nulls(self, act):
        act.input(Hot | Cold).flow(to=act.output(Reading))
        act.input(Reading).flow(Hot, to=(decision := act.decision("Which", Reading | None)))
        decision.flow(Hot | None, to=act.output(Hot | None))
        decision.flow(to=act.action(convert), otherwise=True)
        assert causes(act) == []

    def test_with_several_flows_between_two_nodes(self, act):
        first, second = source(act, Reading | Alarm), step(act, "second")
        first.flow(Reading, to=second)
        first.flow(Reading, to=second, otherwise=True)
        first.flow(Reading, to=second).transform(lambda ctx, reading: 1, into=int)
        first.flow(Alarm, to=second, weight=0)
        first.then(second)
        first.then(second, otherwise=True)
        assert causes(act) == []

    def test_with_tokens_that_a_body_passes_on_or_a_handler_gives(self, act):
        act.input(Reading).flow(to=(node := act.action(convert)))
        node.flow(Reading, to=act.output(Reading))
        node.flow(to=act.output(str))

        @node.catch(ValueError)
        def explain(ctx, error) -> str: ...

        assert causes(act) == []

    def test_with_a_chunk_that_is_read_only_as_the_selection(self, act):
        act.input(Reading).flow(to=(each := act.iterative("Each", Reading)))
        started(step(each, "read"), each)
        assert causes(act) == []

    def test_with_default_names_that_would_be_too_long(self, act):
        scope = started(act.structured("x" * 1024), act)
        scope.initial().then(scope.final())
        assert scope.initial().name != scope.final().name
        assert causes(act) == []


def scribble(random):
    """Any nodes, joined anyhow."""
    act, kinds = Activity("Scribble"), [Reading, Hot, Alarm, int, Reading | None, Go, "wrong"]
    scopes, nodes = [act], []
    for name in map(str, range(random.randrange(1, 8))):
        scope, kind = random.choice(scopes), random.choice(kinds)
        method, *arguments = random.choice(
            [
                *[(method, name) for method in ("merge", "fork", "join", "store", "decision", "structured")],
                *[(method, name, kind) for method in ("decision", "parallel")],
                *[(method, kind) for method in ("input", "output", "accept")],
                *[("action", body) for body in (convert, sound, lambda ctx: None, None)],
                *[("initial",), ("final",), ("after", timedelta(1))],
            ]
        )
        nodes.append(getattr(scope, method)(*arguments))
        scopes += nodes[-1:] if method in ("structured", "parallel") else []
    for _ in range(random.randrange(10)):
        first, second = random.choice(nodes), random.choice([*nodes, *nodes, "0", None, act])
        if random.random() < 0.3:
            first.then(second)
        else:
            flow = first.flow(*random.sample(kinds, random.randrange(2)), to=second)
            if random.random() < 0.2:
                flow.transform(lambda ctx, token: token, into=random.choice([None, *kinds]))
    return act


def test_any_graph_is_accepted_or_refused_with_the_same_report_each_time():
    reports = []
    for seed in range(600):
        act = scribble(Random(seed))
        reports.append(causes(act))
        assert causes(act) == reports[-1], seed
    assert [] in reports and max(map(len, reports)) > 5


def nest(depth):
    """An accept node and a way through, inside so many scopes."""
    scopes = [Activity("Deep")]
    for level in range(depth):
        scopes.append(scopes[-1].structured(f"level {level}"))
        scopes[-2].input(int).flow(to=scopes[-1])
        scopes[-1].flow(to=scopes[-2].output(int))
    inmost = scopes[-1]
    inmost.input(int).flow(to=(wait := inmost.accept(Go, do=lambda ctx, event: ctx.pass_on())))
    wait.flow(to=inmost.output(int))
    return scopes[0]


async def test_scopes_nest_to_the_limit():
    act = nest(MAX_NESTING)
    async with TestHost(app := App("test", [act])) as host:
        for name in "12":
            await host.client[act[name]].input([7])
        await host.restart(app)
        assert len((await host.client[act["1"]].status()).states) == MAX_NESTING + 1
        assert (await host.client[act["1"]].send(Go())).status is Status.CONSUMED
        assert (await host.client[act["2"]].finalize()).status is Status.CONSUMED
        assert host.published(int) == [7]


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 1500])
def test_deeper_scopes_are_refused_with_the_limit(depth):
    assert causes(nest(depth)) == [
        "the structured node level 32 is inside 32 scopes, and they nest no deeper than that"
    ]


async def test_a_chain_longer_than_pythons_stack_is_inferred_and_runs(act):
    nodes = [act.merge(f"m{n}") if n % 2 else act.action(lambda ctx: ctx.pass_on(), name=f"a{n}") for n in range(1500)]
    nodes = [act.input(int), *nodes, act.output(int)]
    for first, second in reversed(list(pairwise(nodes))):
        first.flow(*[int] * second.name.startswith("m"), to=second)
    async with TestHost(App("test", [act])) as host:
        assert (await host.client[act["1"]].input([7])).tokens(int) == [7]


async def test_a_wide_graph_runs(act):
    fork, join = act.fork("Fork"), act.join("Join")
    act.input(Reading).flow(to=fork)
    for number in range(1100):
        fork.flow(to=(node := act.action(convert, name=f"a{number}")))
        node.flow(to=join)
    join.flow(to=act.output(Alarm))
    async with TestHost(App("test", [act])) as host:
        assert (await host.client[act["1"]].input([Reading(value=2)])).tokens(Alarm) == [Alarm(level=2)] * 1100


def test_a_long_chain_after_one_mistake_gives_one_message(act):
    last = started(act.merge("m"), act)
    for number in range(1500):
        last.flow(to=(last := act.merge(f"m{number}")))
    last.flow(to=act.output(int))
    assert causes(act) == ["the flow m -> m0 carries tokens, but m receives no tokens"]


def test_two_events_of_one_wire_name_are_reported_once(act):
    class Twin(Event, name="Go"): ...

    act.accept(Go)
    act.accept(Twin)
    assert causes(act) == ["two event classes have the wire name Go"]
