"""Mistakes in migrations, `start_on` and upcasters are found when the app is made."""

import pytest
from pydantic import BaseModel

from stateflows_es import Action, Activity, DefinitionError, Event, StateMachine
from stateflows_es.model.events import Reset
from tests.versions.support import Diary, Proceed, Remark, Retreat, order, shop, simple


class Other(BaseModel):
    count: int = 0


async def slowly(old):
    return old


def twice(v1, v2):
    v2.migrate(v1)
    v2.migrate(v1)


MISTAKES = {
    "takes another version of the StateMachine Order, not <StateMachine/Cart v1>": lambda v1, v2: v2.migrate(
        StateMachine("Cart")
    ),
    "takes another version of the StateMachine Order, not 1": lambda v1, v2: v2.migrate(1),
    "would migrate from version 2 to itself": lambda v1, v2: v2.migrate(v2),
    "is declared twice": twice,
    "must be a function of \\(old\\)": lambda v1, v2: v2.migrate(v1)(lambda ctx, old: old),
    "cannot be async": lambda v1, v2: v2.migrate(v1)(slowly),
    "takes dictionaries": lambda v1, v2: v2.migrate(v1, states=[v1.only]),
    "<State Open> is not a state of the old version": lambda v1, v2: v2.migrate(v1, states={v2.only: v1.only}),
    "'Open' is not a state of the new version": lambda v1, v2: v2.migrate(v1, states={v1.only: "Open"}),
    "the state Gone is gone; name the one": lambda v1, v2: (v1.state("Gone"), v2.migrate(v1)),
    "of Open and End, only one ends the machine": lambda v1, v2: v2.migrate(v1, states={v1.only: v2.final("End")}),
    "Other.count would be lost in the state Rich": lambda v1, v2: (
        v1.state("Rich", data=Other),
        v2.state("Rich"),
        v2.migrate(v1),
    ),
    "only one version has any": lambda v1, v2: v2.migrate(v1, state_data={v1.only: lambda old: old}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_a_migration_is_named_with_its_line(message):
    v1, v2 = simple(), simple(2)
    MISTAKES[message](v1, v2)
    with pytest.raises(DefinitionError, match=f"test_declarations.py:\\d+: .*{message}"):
        shop(v1, v2)


def test_data_that_differs_needs_a_function():
    v1, v2 = simple(), simple(2, data=Other)
    v2.migrate(v1)
    with pytest.raises(DefinitionError, match=r"from v1 to v2 of Order, Diary.notes would be lost; give the migration"):
        shop(v1, v2)


def test_a_changed_child_needs_a_migration_of_its_own():
    versions = simple(), simple(2)
    for host, state in zip(versions, "AB", strict=True):
        child = StateMachine("Packer")
        child.state(state, initial=True)
        host.only.embed(child)
    versions[1].migrate(versions[0])
    with pytest.raises(DefinitionError, match=r"of Order.Open, the state A is gone.*with migrate\(\) on Packer"):
        shop(*versions)


def test_a_node_becomes_one_of_its_own_kind():
    v1, v2 = Activity("Depot"), Activity("Depot", version=2)
    v2.migrate(v1, nodes={v1.accept(Proceed): v2.after(lambda ctx: None, name="Later")})
    with pytest.raises(DefinitionError, match="the accept node accept Proceed cannot become the time node Later"):
        shop(v1, v2)


def test_an_extension_may_name_inherited_states():
    v1 = simple()
    spare = v1.state("Spare")
    v2 = StateMachine("Order", extends=v1, version=2)
    v2.migrate(v1, states={spare: v1.only})
    assert shop(v1, v2)._pipelines["StateMachine/Order"].operations.route(1, 2) == [2]
    with pytest.raises(DefinitionError, match="already part of an App"):
        v2.migrate(order(3))


@pytest.mark.parametrize(
    ("start_on", "message"),
    [
        ({"Cart": 1}, "names 'Cart', which is none of the app's behaviors"),
        ({"StateMachine/Order": 3}, "asks for version 3 of StateMachine/Order, which has 1, 2"),
        ({"Order": 1}, "names several behaviors; write StateMachine/Order"),
        (1, "takes versions by name"),
    ],
)
def test_a_mistake_in_start_on(start_on, message):
    namesake = Action("Order")
    namesake.run(lambda ctx, event: None)
    with pytest.raises(DefinitionError, match=f"start_on= {message}"):
        shop(simple(), simple(2), namesake, start_on=start_on)


@pytest.mark.parametrize(
    ("old", "to", "function", "message"),
    [
        (Retreat, Diary, str, "takes two classes"),
        (Other, Reset, str, "a built-in event cannot be upcast"),
        (Proceed, Retreat, str, "Proceed already has an upcaster, to Remark"),
        (Remark, Proceed, str, "Remark would be upcast to itself"),
        (Other, Remark, slowly, "cannot be async"),
        (Other, Remark, lambda: Event(), "must be a function of"),
    ],
)
def test_a_mistake_in_an_upcaster(old, to, function, message):
    app = shop(simple())
    app.upcaster(Proceed, to=Remark)(lambda old: Remark())
    with pytest.raises(DefinitionError, match=message):
        app.upcaster(old, to=to)(function)
