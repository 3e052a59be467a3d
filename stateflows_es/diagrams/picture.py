"""The picture of a state machine or an activity, which either format can write."""

from collections.abc import Collection

from stateflows_es.behaviors.activities.graph import Graph
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.diagrams.activities import paint_activity
from stateflows_es.diagrams.machines import paint_machine
from stateflows_es.diagrams.parts import Picture


def picture_of(title: str, definition: Blueprint | Graph, active: Collection[str] = ()) -> Picture:
    """`active` names the states or nodes to mark. An activity must have been in an `App`, which types its flows."""
    if isinstance(definition, Graph):
        return paint_activity(title, definition, active)
    return paint_machine(title, definition, active)
