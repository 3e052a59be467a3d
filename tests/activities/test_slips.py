"""Mistakes and corner cases that could pass without a word."""

from dataclasses import dataclass
from decimal import Decimal
from itertools import count

import pytest
from pydantic import BaseModel

from stateflows_es import Activity, App, DefinitionError, StateMachine, Status, TokensInput
from stateflows_es.behaviors.activities import activation
from tests.activities.mistakes import Alarm, Reading, causes
from tests.activities.support import Count, Lab, Ping


class Level(BaseModel):
    value: int = 0


@dataclass
class Point:
    x: int


@dataclass
class Spot(Point):
    y: int


async def error_of(lab):
    async with lab as handle:
        result = await handle.initialize()
    assert result.status is Status.FAILED
    return str(result.errors[0])


async def test_ac_34_a_null_is_not_published_as_its_pins_model():
    lab = Lab()
    lab.activity.input(Level | None).flow(to=lab.activity.output(Level | None))
    async with lab as handle:
        await handle.input([Level(value=1), None, Level(value=2)])
        assert lab.host.published(Level) == [Level(value=1), Level(value=2)]
        assert lab.host.published(type(None)) == [None]


async def test_ac_1_a_results_tokens_match_the_subclasses_of_a_dataclass():
    lab = Lab()
    lab.activity.input(Point).flow(to=lab.activity.output(Point))
    async with lab as handle:
        assert (await handle.input([Spot(1, 2), Point(3)])).tokens(Point) == [Spot(1, 2), Point(3)]


async def test_a_later_node_responds_to_the_request_that_it_got_as_a_token():
    lab = Lab()
    answer = lab.node("Answer", lambda ctx: ctx.respond(ctx.tokens(Count)[0], 42))
    lab.activity.accept(Count).flow(to=answer)
    async with lab as handle:
        assert await handle.request(Count()) == 42


async def test_ac_36_a_client_gets_the_active_nodes_as_a_tree():
    lab = Lab()
    lab.activity.initial().then(scope := lab.activity.structured("Scope"))
    lab.on(Ping, scope=scope)
    async with lab as handle:
        await handle.initialize()
        [top] = (await handle.status()).active_nodes
    assert (top.name, [(node.name, node.nodes) for node in top.nodes]) == ("Scope", [("on Ping", [])])


@pytest.mark.parametrize(("value", "kind"), [(0, "int"), ([Decimal(1)], "list")])
async def test_output_of_a_type_that_is_not_declared_fails_its_node(value, kind):
    lab = Lab()
    lab.started("Sum", lambda ctx: ctx.output(value), produces=[Decimal]).flow(to=lab.activity.output(Decimal))
    assert f"Sum is annotated to give Decimal, and output a {kind}" in await error_of(lab)


async def test_a_container_whose_items_would_change_is_told_to_be_a_model():
    lab = Lab()
    lab.source(tokens=[{"fee": Decimal("1.10")}]).flow(dict[str, Decimal], to=lab.activity.output(dict))
    assert "A dict token is stored without the types of its items, so put it in a model" in await error_of(lab)


@pytest.mark.parametrize("output", [count, lambda: ["x" * 600] * 2], ids=["tokens", "bytes"])
async def test_too_much_output_fails_the_firing(output, monkeypatch):
    monkeypatch.setattr(activation, "MAX_OUTPUT_BYTES", 1000 if output is not count else 1 << 30)
    lab = Lab()
    lab.started("Flood", lambda ctx: output()).flow(int | str, to=lab.activity.output(int | str))
    assert "Flood outputs too much at once: a firing may give 250,000 tokens" in await error_of(lab)


def test_ac_42_a_flow_that_only_the_sources_input_could_take_must_name_its_type():
    def convert(ctx, reading: Reading) -> Alarm: ...

    def book(ctx, reading: Reading) -> None: ...

    act = Activity("Act")
    act.input(Reading).flow(to=(node := act.action(convert)))
    node.flow(to=act.action(book))
    assert causes(act) == [
        "no token could take the flow convert -> book: convert gives only Alarm, and book takes only Reading"
    ]


def test_ac_32_no_initializer_takes_a_batch_away_from_the_pins():
    act = Activity("Act")
    act.input(int)
    act.initializer(TokensInput)(lambda ctx, batch: None)
    assert causes(act) == ["TokensInput goes to the input pins, so no node or initializer can take it"]


def test_sm_33_an_activity_that_can_give_no_verdict_is_no_guard():
    check, machine = Activity("Check"), StateMachine("Machine")
    check.input(Ping).flow(to=check.output(Ping))
    machine.state("A", initial=True).on(Ping, to=machine.state("B"), when=check)
    with pytest.raises(DefinitionError, match=r"Check could never pass as a guard; lead its verdict to output\(bool\)"):
        App("app", [machine])
