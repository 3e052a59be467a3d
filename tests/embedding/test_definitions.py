"""Mistakes in embedding, and how a diagram shows it."""

import re

import pytest

from stateflows_es import Action, App, ChildFinalized, DefinitionError, Entity, Event, StateflowsError, StateMachine
from stateflows_es.diagrams.mermaid import to_mermaid
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.diagrams.plantuml import to_plantuml
from stateflows_es.model.events import Reset
from tests.embedding.support import Box, Pack, Scan, Shop
from tests.hosted.support import HOUR


class Namesake(Event, name="Parcel"): ...


class Parcel(Event): ...


def machine(name="Child", **options):
    made = StateMachine(name, **options)
    made.state("Start", initial=True)
    return made


def start_of(made):
    return made._root._initial


def action(name="Check"):
    made = Action(name)
    made.run(lambda ctx, event: True)
    return made


def scanner():
    made = Action("Scanner")

    @made.run
    def scan(ctx, event: Scan): ...

    return made


def with_initializer():
    made = machine()
    made.initializer(Pack)
    return made


def hosting(child, trigger=Pack):
    made = machine("Middle")
    start_of(made).embed(child)
    start_of(made).on(trigger)
    return made


MISTAKES = {
    "embed() takes a state machine, an activity or an action, not 'Child'": lambda m, s: s.embed("Child"),
    "embed() takes a state machine, an activity or an action, not <Entity/Stock": lambda m, s: s.embed(
        Entity("Stock", data=Box)
    ),
    "Start already hosts a behavior": lambda m, s: (s.embed(machine()), s.embed(action())),
    "the final state End cannot host a behavior": lambda m, s: m.final("End").embed(machine()),
    "Host would be embedded in itself": lambda m, s: s.embed(m),
    "Middle would be embedded in itself": lambda m, s: s.embed(hosting(m)),
    "start= takes an event of your own, or a function": lambda m, s: s.embed(machine(), start=Pack),
    "of (ctx) that gives one, not Reset": lambda m, s: s.embed(machine(), start=Reset()),
    "Child does not start on Initialize": lambda m, s: s.embed(with_initializer()),
    "Scanner does not start on Pack": lambda m, s: s.embed(scanner(), start=Pack()),
    "different event classes named Parcel": lambda m, s: (s.on(Parcel), s.embed(hosting(machine(), Namesake))),
    "Start hosts no behavior, so ChildFinalized": lambda m, s: s.on(ChildFinalized),
    "ChildFinalized is a built-in event": lambda m, s: s.defer(ChildFinalized),
    "the machine needs one state with initial=True": lambda m, s: s.embed(StateMachine("Empty")),
    "Scanner would be given Initialize here": lambda m, s: s.on_entry(scanner()),
    "Scanner would be given Pack here": lambda m, s: s.on(Pack, when=scanner()),
    "Check can guard only a transition on an event of your own": lambda m, s: s.after(HOUR, when=action()),
    "is a guard, so it must be a function": lambda m, s: s.defer(Pack, when=action()),
    "is an effect, so it must be a function": lambda m, s: s.on(Pack, do=machine()),
    "otherwise=True would fire before the guard Check has answered": lambda m, s: (
        s.on(Pack, when=action()),
        s.on(Pack, otherwise=True),
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_sm_36_sm_33_a_mistake_is_reported_with_its_file_and_line(message):
    host = machine("Host")
    MISTAKES[message](host, start_of(host))
    with pytest.raises(DefinitionError, match=rf"test_definitions.py:\d+: .*{re.escape(message)}"):
        App("shop", [host])


def test_sm_36_scxml_semantics_have_no_children_and_no_delegated_guards():
    host = machine(semantics="scxml")
    start_of(host).embed(machine())
    start_of(host).on(Pack, when=action())
    with pytest.raises(DefinitionError, match=r"(?s)cannot host a behavior.*a guard must be a function"):
        App("shop", [host])


def test_child_names_only_what_a_state_hosts():
    shop = Shop()
    with pytest.raises(StateflowsError, match="<State Idle> is not a state of Order that hosts a behavior"):
        shop.order.child(shop.idle)
    shop.idle.embed(action())
    with pytest.raises(StateflowsError, match="which has no states"):
        shop.order.child(shop.idle, shop.open)


def test_an_embedded_machine_takes_no_changes_once_its_host_is_in_an_app():
    shop = Shop()
    App("shop", [shop.order])
    with pytest.raises(DefinitionError, match="already part of an App"):
        shop.open.on(Pack)


@pytest.mark.parametrize("write", [to_mermaid, to_plantuml])
def test_a_diagram_shows_children_and_the_actions_that_stand_for_handlers(write):
    shop = Shop()
    shop.packed.on(Pack, to=shop.idle, when=action(), do=action("Mail"))
    text = write(picture_of("Order", shop.order._blueprint))
    text = re.sub(r"#(\d+);|<U\+(\w+)>", lambda code: chr(int(code[1]) if code[1] else int(code[2], 16)), text)
    for part in ("do / «StateMachine» Packer", ": ChildFinalized", "[«Action» Check]", "/ «Action» Mail"):
        assert part in text
