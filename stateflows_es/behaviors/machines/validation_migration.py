"""The mistakes in a migration from one state machine to another."""

from collections.abc import Iterator

from stateflows_es.behaviors.functions import accepts
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.configurations import ends_the_machine
from stateflows_es.behaviors.machines.vertices import State
from stateflows_es.behaviors.refitting import Migration, mistakes_in_keeping


def mistakes_in_migration(old: Blueprint, new: Blueprint, migration: Migration) -> Iterator[str]:
    before, after = ({state.name: state for state in machine.states()} for machine in (old, new))
    declared, own = set(migration.source._blueprint.states()), set(after.values())
    wrong = [
        f"{state!r} is not a state of the old version"
        for state in (*migration.parts, *migration.state_data)
        if state not in declared
    ]
    for state in migration.parts.values():
        if not (isinstance(state, State) and state in own):
            wrong.append(f"{state!r} is not a state of the new version")
    for function in migration.state_data.values():
        if function is not None and not accepts(function, ("old",)):
            wrong.append(f"state_data= takes a function of (old), or None, not {function!r}")
    if wrong:
        yield from wrong
        return
    names, functions = migration.names, {state.name: function for state, function in migration.state_data.items()}
    for name, state in before.items():
        heir = after.get(names.get(name, name))
        kind = heir and heir._data_type
        # Where an instance is follows from its innermost states.
        if heir is None and not any(region._initial or region._initial_transition for region in state._regions):
            yield f"the state {name} is gone; name the one that takes its place in states="
        elif heir is not None and ends_the_machine(heir) != ends_the_machine(state):
            yield f"of {name} and {heir.name}, only one ends the machine"
        elif functions.get(name) and not (kind and state._data_type):
            yield f"state_data= converts the data of {name}, but only one version has any"
        elif state._data_type is not None and name not in functions:
            for mistake in mistakes_in_keeping(state._data_type, kind):
                yield f"{mistake} in the state {name}; convert it in state_data=, or drop it there with None"
