"""AC-41 and AC-42: the mistakes in an activity's flows, and in their types."""

import pytest

from stateflows_es import Activity
from tests.activities.mistakes import Alarm, Cold, Go, Hot, Reading, causes, source, started, step


@pytest.fixture
def act():
    return Activity("Act")


def convert(ctx, readings: list[Reading]) -> list[Alarm]: ...


def test_ac_41_an_unknown_target(act):
    act.initial().then("nowhere")
    act.initial().then(Activity("Other").final())
    act.initial().then(convert)
    act.initial().then(None)
    start = "the flow from Initial must lead to a node of the same activity, not to"
    ends = "'nowhere'", "the final node Final of another", "the function convert", "None"
    assert causes(act) == [f"{start} {end}" for end in ends]


@pytest.mark.parametrize("otherwise", [False, True])
def test_ac_41_a_duplicate_flow_whether_its_type_is_named_or_inferred(act, otherwise):
    first, second = source(act), step(act, "next")
    first.flow(Reading, to=second, otherwise=otherwise)
    first.flow(to=second, weight=2, otherwise=otherwise)
    assert causes(act) == ["the flow source -> next repeats that at SITE"]


def test_ac_41_a_duplicate_control_flow(act):
    act.initial().then(act.final())
    act.initial().then(act.final(), when=lambda ctx: True)
    assert causes(act) == ["the flow Initial -> Final repeats that at SITE"]


def test_two_flows_that_would_be_stored_under_one_name(act):
    started(step(act, "a -> b"), act).then(step(act, "c"))
    started(step(act, "a"), act).then(step(act, "b -> c"))
    assert causes(act) == ["the flow a -> b -> c would be stored under the name of that at SITE"]


@pytest.mark.parametrize("weight", [-1, 1.0, "2", True])
def test_ac_41_a_negative_weight(act, weight):
    source(act).flow(to=act.output(Reading), weight=weight)
    assert causes(act) == [f"the flow source -> Reading out: weight= takes a whole number from 0 up, not {weight!r}"]


def test_ac_41_a_guarded_else_flow(act):
    node = source(act)
    node.flow(to=act.output(Reading), otherwise=True).when(lambda ctx, reading: True)
    node.then(act.final(), otherwise=True, when=lambda ctx: True)
    cause = "has otherwise=True and gets all that is left, so it cannot have a guard"
    assert causes(act) == [f"the flow source -> Reading out {cause}", f"the flow source -> Final {cause}"]


@pytest.mark.parametrize("chunked", ["iterative", "parallel"])
def test_ac_41_and_ac_28_a_flow_from_a_chunk_past_the_enclosing_scope(act, chunked):
    outer = started(act.structured("Outer"), act)
    each = started(getattr(outer, chunked)("Each", int), outer)
    inner = started(each.structured("Inner"), each)
    node = source(inner)
    node.then(step(each, "in the chunk"))
    node.then(step(outer, "around"))
    node.then(step(act, "beyond"))
    node.then(step(started(outer.structured("Sibling"), outer), "beside"))
    cause = f"leaves the {chunked} node Each, so it must end directly inside Outer"
    assert causes(act) == [f"the flow source -> beyond {cause}", f"the flow source -> beside {cause}"]


@pytest.mark.parametrize("chunked", ["iterative", "parallel"])
def test_ac_41_and_ac_28_a_flow_into_a_scope_that_is_not_structured(act, chunked):
    each = getattr(act, chunked)("Each", int)
    act.initial().then(step(started(each.structured("Inner"), each), "deep"))
    assert causes(act) == [f"the flow Initial -> deep enters the {chunked} node Each"]


def test_ac_28_a_flow_may_enter_and_leave_structured_scopes_at_any_depth(act):
    outer = started(act.structured("Outer"), act)
    deep = step(started(outer.structured("Inner"), outer), "deep")
    act.initial().then(deep)
    deep.then(act.final())
    assert causes(act) == []


def test_ac_41_a_flow_into_an_initial_node(act):
    source(act).then(act.initial())
    assert causes(act) == ["the flow source -> Initial leads to an initial node, which only its scope starts"]


def test_ac_41_a_flow_into_an_input_pin(act):
    source(act).flow(to=act.input(Reading))
    assert causes(act) == ["the flow source -> Reading in leads to an input pin, which only its scope feeds"]


def test_ac_41_a_flow_out_of_a_final_node(act):
    started(act.final(), act).then(step(act, "next"))
    assert causes(act) == ["the flow Final -> next leaves a final node, after which nothing runs"]


def test_ac_41_a_flow_out_of_an_output_pin(act):
    act.output(Reading).flow(to=act.action(convert))
    assert causes(act) == ["the flow Reading out -> convert leaves an output pin, whose tokens go to its scope"]


def test_ac_41_no_flow_can_leave_a_handler_since_it_stays_a_function(act):
    def handler(ctx, error): ...

    assert source(act).catch(ValueError)(handler) is handler


@pytest.mark.parametrize("kind", ["initial", "send", "publish"])
def test_ac_41_an_object_flow_from_an_initial_send_or_publish_node(act, kind):
    def body(ctx) -> Go: ...

    if kind == "initial":
        node = act.initial("X")
    else:
        node = started((act.send(to=None, name="X") if kind == "send" else act.publish(name="X"))(body), act)
    node.flow(Go, to=act.output(Go))
    assert causes(act) == [f"the flow X -> Go out carries tokens, and the {kind} node gives only control"]


def test_ac_41_a_control_flow_from_an_input_pin(act):
    act.input(Reading).then(act.final())
    assert causes(act) == ["the flow Reading in -> Final carries control, and an input pin gives only tokens"]


def test_ac_41_a_control_flow_from_a_data_store(act):
    source(act).flow(to=(store := act.store("Store")))
    store.then(act.final())
    assert causes(act) == ["the flow Store -> Final carries control, and a data store gives only tokens"]


def test_ac_41_a_control_flow_into_an_output_pin(act):
    source(act).then(act.output(Reading))
    assert causes(act) == ["the flow source -> Reading out carries control, and an output pin takes only tokens"]


def test_ac_41_control_cannot_be_transformed(act):
    assert act.initial().then(act.final(), transform=str) is None
    assert causes(act) == ["the flow Initial -> Final has no option transform="]


def test_a_guard_or_a_transformation_of_the_wrong_form(act):
    def single(token): ...

    def double(ctx, token): ...

    node = source(act)
    node.flow(to=act.output(Reading), when=single)
    node.flow(to=act.output(Alarm)).transform(single)
    node.then(act.final(), when=double)
    node.then(step(act, "next"), when=True)
    assert causes(act) == [
        "single is a guard of the flow source -> Reading out, so it must be a function of (ctx, token)",
        "single is a transformation of the flow source -> Alarm out, so it must be a function of (ctx, token)",
        "double is a guard of the flow source -> Final, so it must be a function of (ctx)",
        "a guard of the flow source -> next must be a function of (ctx), not True",
    ]


def test_ac_42_an_input_pin_with_a_flow_of_another_type(act):
    act.input(Reading).flow(Alarm, to=step(act, "next"))
    assert causes(act) == ["the flow Reading in -> next carries Alarm, but Reading in gives only Reading"]


@pytest.mark.parametrize("kind", [Alarm, Reading])
def test_ac_42_an_output_pin_with_a_flow_of_another_type_or_a_base_type(act, kind):
    source(act, kind).flow(kind, to=act.output(Hot))
    assert causes(act) == [f"the flow source -> Hot out brings {kind.__name__}, but Hot out takes only Hot"]


def test_ac_42_a_pin_after_a_transformation_into_another_type(act):
    source(act).flow(to=act.output(Reading)).transform(lambda ctx, reading: 1, into=int)
    assert causes(act) == ["the flow source -> Reading out brings int, but Reading out takes only Reading"]


def test_ac_42_a_decision_with_an_incoming_flow_of_another_type(act):
    source(act, Alarm).flow(Alarm, to=(decision := act.decision("Which", Reading)))
    decision.flow(to=act.output(Reading))
    assert causes(act) == ["the flow source -> Which brings Alarm, but Which takes only Reading"]


def test_ac_42_a_decision_with_an_outgoing_flow_of_another_type(act):
    source(act).flow(to=(decision := act.decision("Which", Reading)))
    decision.flow(Alarm, to=act.output(Alarm))
    assert causes(act) == ["the flow Which -> Alarm out carries Alarm, but Which gives only Reading"]


def test_ac_42_a_control_decision_with_object_flows(act):
    source(act).flow(to=act.decision("Into"))
    started(act.decision("From"), act).flow(to=act.output(Reading))
    assert causes(act) == [
        "the flow source -> Into carries tokens, but the decision Into routes control",
        "the flow From -> Reading out carries tokens, but the decision From routes control",
    ]


@pytest.mark.parametrize("named", [(), (Reading,)])
def test_ac_42_a_flow_into_a_scope_without_a_matching_pin(act, named):
    node, other = source(act), act.structured("Other")
    other.input(Alarm)
    node.flow(*named, to=act.structured("Bare"))
    node.flow(*named, to=other)
    assert causes(act) == (
        [
            "the flow source -> Bare brings Reading, but Bare has no input pin",
            "the flow source -> Other brings Reading, but Other takes only Alarm",
        ]
        if named
        else [
            "the flow source -> Bare carries tokens, but Bare has no input pin",
            "no token could take the flow source -> Other: source gives only Reading, and Other takes only Alarm",
        ]
    )


def test_ac_42_a_flow_out_of_a_scope_without_a_matching_pin(act):
    bare, other = started(act.structured("Bare"), act), started(act.parallel("Other", Reading), act)
    other.output(Alarm)
    bare.flow(to=act.output(Reading))
    other.flow(Reading, to=act.output(Reading))
    assert causes(act) == [
        "the flow Bare -> Reading out carries tokens, but Bare has no output pin",
        "the flow Other -> Reading out carries Reading, but the output pins of Other give Alarm",
    ]


@pytest.mark.parametrize("kind", ["fork", "join", "merge", "store"])
def test_ac_42_a_node_that_passes_on_a_type_which_it_never_receives(act, kind):
    source(act).flow(to=(node := getattr(act, kind)("X")))
    node.flow(Alarm, to=act.output(Alarm))
    assert causes(act) == ["the flow X -> Alarm out carries Alarm, but X receives only Reading"]


def test_ac_42_a_decision_that_emits_a_type_which_it_never_receives(act):
    source(act, Hot).flow(to=(decision := act.decision("Which", Reading)))
    decision.flow(to=act.output(Reading))
    decision.flow(to=act.output(Hot))
    decision.flow(to=act.output(Cold))
    assert causes(act) == ["the flow Which -> Cold out carries Cold, but Which receives only Hot"]


def test_ac_42_a_decision_that_receives_no_tokens_at_all(act):
    decision = started(act.decision("Which", Reading), act)
    decision.flow(to=act.output(Hot))
    decision.flow(to=act.output(Cold))
    assert causes(act) == ["the decision Which routes Reading, but receives no tokens"]


def test_ac_42_an_action_with_an_incoming_flow_that_it_does_not_declare(act):
    act.input(Reading).flow(to=(node := act.action(convert)))
    act.input(int).flow(int, to=node)
    act.input(str).flow(to=node)
    assert causes(act) == [
        "the flow int in -> convert brings int, but convert takes only Reading",
        "no token could take the flow str in -> convert: str in gives only str, and convert takes only Reading",
    ]


def test_ac_42_an_action_with_an_outgoing_flow_that_it_does_not_declare(act):
    act.input(Reading).flow(to=(node := act.action(convert)))
    node.flow(int, to=act.output(int))
    node.flow(to=act.output(str))
    assert causes(act) == [
        "the flow convert -> int out carries int, but convert gives only Alarm",
        "no token could take the flow convert -> str out: convert gives only Alarm, and str out takes only str",
    ]


def test_ac_42_an_action_with_a_required_input_that_nothing_feeds(act):
    def rate(ctx, readings: list[Reading], alarm: Alarm, limit: int = 3) -> None: ...

    started(act.action(rate), act)
    assert causes(act) == [
        "the action rate takes Reading as readings, and no flow brings it",
        "the action rate takes Alarm as alarm, and no flow brings it",
    ]


def test_ac_42_an_action_that_declares_no_types_may_have_any_flows(act):
    act.input(Reading).flow(to=(node := step(act, "any")))
    node.flow(Alarm, to=act.output(Alarm))
    node.flow(to=act.output(int))
    assert causes(act) == []


def test_a_token_that_is_named_like_a_built_in_event(act):
    act.input(type("Initialize", (Reading,), {}))
    assert causes(act) == ["a token cannot be named Initialize, which is built in"]
