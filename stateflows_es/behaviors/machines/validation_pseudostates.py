"""The rules for choices, junctions, forks, joins and histories (SM-36 e to i)."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from operator import attrgetter

from stateflows_es.behaviors.machines.geometry import are_orthogonal
from stateflows_es.behaviors.machines.transitions import Transition
from stateflows_es.behaviors.machines.vertices import AnyVertex, State
from stateflows_es.model.events import Completion

Mistakes = Iterator[tuple[str, str]]

MAX_ROUTES = 10_000


def in_pseudostates(vertices: Sequence[AnyVertex], sound: Sequence[Transition], is_scxml: bool) -> Mistakes:
    """`sound` are the transitions whose targets are this machine's."""
    inputs: dict[AnyVertex, list[Transition]] = {vertex: [] for vertex in vertices}
    outputs: dict[AnyVertex, list[Transition]] = {vertex: [] for vertex in vertices}
    for transition in sound:
        for target in transition._targets[:1]:
            inputs[target].append(transition)
            outputs[transition._source].append(transition)
    for vertex in vertices:
        if vertex._kind == "choice" and not any(transition._is_else for transition in vertex._transitions):
            yield vertex._site, f"the choice {vertex.name} needs a way out with otherwise=True"
        elif vertex._kind == "junction" and not vertex._transitions:
            yield vertex._site, f"the junction {vertex.name} needs a way out"
        elif vertex._kind == "fork":
            yield from _in_fork(vertex, inputs[vertex], outputs[vertex])
        elif vertex._kind == "join":
            yield from _in_join(vertex, inputs[vertex])
        elif vertex._kind == "history":
            yield from _in_history(vertex, outputs[vertex], is_scxml)
    yield from _in_junction_routes(outputs, is_scxml)


def _in_fork(fork: AnyVertex, inputs: list[Transition], outputs: list[Transition]) -> Mistakes:
    if not inputs:
        yield fork._site, f"the fork {fork.name} needs an input"
    for extra in inputs[1:]:
        if not _are_one_input(inputs[0], extra):
            yield extra._site, f"the fork {fork.name} takes one input, and already has it at {inputs[0]._site}"
    if len(fork._transitions) < 2:
        yield fork._site, f"the fork {fork.name} needs two or more branches"
    for branch in outputs:
        target = branch._targets[0]
        if branch._guards or branch._is_else:
            yield branch._guard_site, f"a branch of the fork {fork.name} cannot have when= or otherwise=True"
        if not isinstance(target, State) and target._kind != "history":
            yield branch._site, f"a branch of the fork {fork.name} leads to a state or a history, not to {target!r}"
    for earlier, branch in combinations(outputs, 2):
        if not are_orthogonal(one := earlier._targets[0], other := branch._targets[0]):
            yield branch._site, f"the fork {fork.name} leads to {one.name} and {other.name}, which are not orthogonal"


def _are_one_input(one: Transition, other: Transition) -> bool:
    """A transition with several triggers (SM-3) is written as several that differ in nothing else."""
    parts = attrgetter("_source", "_guards", "_effects", "_is_else", "_is_external")
    return Completion not in (one._trigger, other._trigger) and parts(one) == parts(other)


def _in_join(join: AnyVertex, inputs: list[Transition]) -> Mistakes:
    if len(inputs) < 2:
        yield join._site, f"the join {join.name} needs two or more inputs"
    for each in inputs:
        if each._trigger is not Completion or each._guards or each._is_else or not isinstance(each._source, State):
            rule = f"an input of the join {join.name} is a state's default(), without when= or otherwise="
            yield each._guard_site, rule
    for earlier, each in combinations(inputs, 2):
        if not are_orthogonal(one := earlier._source, other := each._source):
            yield each._site, f"the join {join.name} waits for {one.name} and {other.name}, which are not orthogonal"
    outputs = join._transitions
    unguarded = [output for output in outputs if not output._guards]
    if len(unguarded) != 1 or len(outputs) == 2 or unguarded[0]._is_else != (len(outputs) > 1):
        site = outputs[-1]._guard_site if outputs else join._site
        yield site, f"the join {join.name} needs one unguarded way out, or two or more guarded ones and otherwise=True"


def _in_history(history: AnyVertex, outputs: list[Transition], is_scxml: bool) -> Mistakes:
    regions = history._region._remembered_regions
    if history._region._owner is None:
        yield history._site, f"the history {history.name} must be inside a state, since the machine is never re-entered"
    for output in outputs:
        for target in output._targets:
            is_deeper_history = is_scxml and target._kind == "history" and target._region not in regions
            if not (isinstance(target, State) or is_deeper_history) or not any(r._holds(target) for r in regions):
                yield output._site, f"the history {history.name} leads to a state in its region, not to {target!r}"
    for output in [output for output in outputs if not output._guards][1:]:
        yield output._site, f"the history {history.name} already has an unguarded way out"


def _in_junction_routes(outputs: dict[AnyVertex, list[Transition]], is_scxml: bool) -> Mistakes:
    onward = {
        vertex: [transition._targets[0] for transition in transitions]
        for vertex, transitions in outputs.items()
        if vertex._kind == "junction"
    }
    try:
        targets_first = list(TopologicalSorter(onward).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield cycle[0]._site, f"junctions form a cycle: {' -> '.join(junction.name for junction in cycle)}"
        return
    routes: dict[AnyVertex, int] = {}
    ends: dict[AnyVertex, dict[AnyVertex, None]] = {}
    for vertex in targets_first:
        if vertex in onward:
            routes[vertex] = sum(routes[target] for target in onward[vertex])
            ends[vertex] = {end: None for target in onward[vertex] for end in ends[target]}
        else:
            routes[vertex], ends[vertex] = 1, {vertex: None}
    for source, transitions in outputs.items():
        for transition in transitions if source not in onward else ():
            if (junction := transition._targets[0]) not in onward:
                continue
            if routes[junction] > MAX_ROUTES:
                yield transition._site, f"more than {MAX_ROUTES:,} routes pass through {junction.name}; use a choice"
            for end in ends[junction] if not is_scxml else ():
                if are_orthogonal(source, end):
                    yield (
                        transition._site,
                        f"{junction.name} leads from {source.name} to {end.name}, in a sibling region",
                    )
