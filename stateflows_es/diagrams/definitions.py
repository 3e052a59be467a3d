"""The behaviors of an app that have a diagram."""

from typing import NamedTuple

from stateflows_es.app import App
from stateflows_es.behaviors.activities.activity import Activity
from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.activities.graph import Graph
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.engine import MachineEngine
from stateflows_es.behaviors.machines.machine import StateMachine


class Name(NamedTuple):
    kind: str
    name: str


Definitions = dict[Name, dict[int, Blueprint | Graph]]
"""By name and version."""


def definitions_of(app: App) -> Definitions:
    definitions: Definitions = {}
    for pipeline in app._pipelines.values():
        for version, engine in pipeline.engines.items():
            if isinstance(engine, MachineEngine):
                definitions.setdefault(Name(StateMachine.kind, engine._machine.name), {})[version] = engine._machine
            elif isinstance(engine, ActivityEngine):
                definitions.setdefault(Name(Activity.kind, engine.name), {})[version] = engine.graph
    return definitions
