"""What is wrong with an action or an entity is reported with its file and line."""

import sys
from datetime import datetime, timedelta

import pytest
from pydantic import BaseModel

from stateflows_es import Action, App, DefinitionError, Entity, Event, FieldState, StateMachine
from stateflows_es.model.events import Reset
from tests.hosted.support import Note, Notes
from tests.kinds.support import Bin, Free, Shelf, Stock, shelves


class Dated(BaseModel):
    when: datetime


class Frozen(BaseModel, frozen=True):
    size: int = 0


class Opaque: ...


def two(first, second): ...


async def awaited(data, event): ...


def yields(ctx, event):
    yield


def takes_text(ctx, event: str): ...


def takes_nobody(ctx, event: "Nobody"): ...  # noqa: F821


def takes_reset(ctx, event: Reset): ...


def action(body=two, **options):
    made = Action("Act", **options)
    made.run(body)
    return made


def shelf_with(method, *arguments, **options):
    made = shelves()
    getattr(made, method)(*arguments, **options)
    return made


MISTAKES = {
    "needs a body": lambda: Action("Act"),
    "a body, so it must be a function of (ctx, event)": lambda: action(lambda ctx: None),
    "yields is a body and cannot yield": lambda: action(yields),
    "takes_text must be an Event class or a union of them": lambda: action(takes_text),
    "name 'Nobody' is not defined": lambda: action(takes_nobody),
    "Reset is a built-in event, which an action cannot handle": lambda: action(takes_reset),
    "Dated.when has no default": lambda: action(data=Dated),
    "consumes= takes a list": lambda: action(consumes=Note),
    "stateless= takes True or False": lambda: action(stateless="yes"),
    "a stateless action stores nothing": lambda: action(stateless=True, keep_finalized=timedelta(1)),
    "an entity needs data=": lambda: Entity("E"),
    "data= takes a pydantic model class": lambda: Entity("E", data=dict),
    "Dated.when has no default and its type has no zero": lambda: Entity("E", data=Dated),
    "Frozen.size is frozen": lambda: Entity("E", data=Frozen),
    "readable= takes a list of field names": lambda: shelves(readable="count"),
    "writable= names cuont, which is no field of Shelf": lambda: shelves(writable=["cuont"]),
    "free is computed, so it cannot be writable": lambda: shelves(writable=["free"]),
    "an entity never finalizes": lambda: shelves(reset_on_finalize=True),
    "extends= takes an Entity": lambda: Entity("E", data=Shelf, extends=Action("Act")),
    "a subclass of the inherited Shelf": lambda: Entity("E", data=Notes, extends=Entity("Base", data=Shelf)),
    "already a mutation for this event": lambda: shelf_with("mutation", Stock, do=two),
    "a mutation needs a function": lambda: shelf_with("mutation", Note),
    "awaited is a mutation and cannot be async": lambda: shelf_with("mutation", Note, do=awaited),
    "a guard, so it must be a function of (data, event)": lambda: shelf_with("mutation", Note, do=two, when=True),
    "is not a subclass of Event": lambda: shelf_with("mutation", Bin, do=two),
    "every entity handles FieldState itself": lambda: shelf_with("mutation", FieldState, do=two),
    "an initializer, so it must be a function of (data, event)": lambda: shelf_with("initializer", Note, do=id),
    "computed() takes the name of a field of Shelf": lambda: shelf_with("computed", "fere", do=id),
    "already a function for this field": lambda: shelf_with("computed", "free", do=id),
    "already a projection of this name": lambda: shelf_with("projection", Free, do=id),
    "takes the class of its result": lambda: shelf_with("projection", list[int], do=id),
    "Opaque cannot be written as JSON": lambda: shelf_with("projection", Opaque, do=id),
    "publish= takes True, or a list": lambda: shelf_with("projection", Bin, do=id, publish="parent"),
    "Bin must be an Event": lambda: shelf_with("projection", Bin, do=id, publish=["parent"]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_once_with_its_place(message):
    with pytest.raises(DefinitionError) as raised:
        App("kinds", [MISTAKES[message]()])
    [line] = str(raised.value).splitlines()[1:]
    assert message in line and "tests/kinds/" in line.partition(":")[0]


def test_the_place_is_the_line_that_registered_the_function():
    shelf = shelves()
    line = sys._getframe().f_lineno + 1
    shelf.mutation(Event, do=two)
    with pytest.raises(DefinitionError, match=f"test_definitions.py:{line}: "):
        App("kinds", [shelf])


def test_an_action_has_one_body():
    with pytest.raises(DefinitionError, match="Act already has a body, from "):
        action().run(two)


def test_a_definition_that_an_app_has_takes_no_more():
    act, shelf, machine = action(), shelves(), StateMachine("Machine")
    machine.state("Only", initial=True)
    machine.entity(shelf)
    App("kinds", [act, machine])
    for change in lambda: act.on_failure(print), lambda: shelf.mutation(Note), lambda: machine.entity(shelves("More")):
        with pytest.raises(DefinitionError, match="already part of an App"):
            change()


def test_a_related_entity_is_an_entity_and_not_its_own():
    outer, inner = shelves("Outer"), shelves("Inner")
    outer.entity(inner)
    with pytest.raises(DefinitionError, match="Outer would be an entity of itself"):
        inner.entity(outer)
    with pytest.raises(DefinitionError, match="takes an Entity"):
        outer.entity(action())
