"""The rules for where an activity's flows may lead (AC-28, AC-41), and for their options and functions."""

from collections.abc import Iterator
from inspect import isroutine

from stateflows_es.behaviors.activities.graph import CHUNKED, SILENT, Flow, Graph, Node, Stray
from stateflows_es.behaviors.activities.validation_nodes import in_function
from stateflows_es.behaviors.activities.wiring import Mistakes
from stateflows_es.behaviors.functions import name_of


def in_flows(graph: Graph) -> Mistakes:
    for stray in graph.strays:
        yield stray.flow.site, _unknown_target(stray)
        yield from _in_options(stray.flow)
    first: dict[str, Flow] = {}
    for flow in graph.flows():
        yield from _in_options(flow)
        causes = [*wrong_ends(flow)] or [*_crossings(flow)]
        yield from ((flow.site, f"the flow {flow.label} {cause}") for cause in causes)
        is_known = not causes and (flow.is_control or (flow.takes and flow.gives and not flow.is_flawed))
        if is_known and (twin := first.setdefault(flow.name, flow)) is not flow:
            yield from _in_namesake(flow, twin)


def wrong_ends(flow: Flow) -> Iterator[str]:
    source, target = flow.source.kind, flow.target.kind
    if source == "final":
        yield "leaves a final node, after which nothing runs; lead it from the node before, or from the scope"
    elif source == "output":
        yield "leaves an output pin, whose tokens go to its scope; lead it from the node before, or from the scope"
    elif flow.is_control and source in ("input", "store"):
        giver = "an input pin" if source == "input" else "a data store"
        yield f"carries control, and {giver} gives only tokens; use flow(to=...)"
    elif not flow.is_control and source in SILENT:
        yield f"carries tokens, and the {source} node gives only control; use then()"
    if target == "initial":
        yield "leads to an initial node, which only its scope starts; to loop, lead both to a merge"
    elif target == "input":
        yield "leads to an input pin, which only its scope feeds; lead it to the scope, or to a merge after the pin"
    elif flow.is_control and target == "output":
        yield "carries control, and an output pin takes only tokens; use flow(to=...)"


def _unknown_target(stray: Stray) -> str:
    start = f"the flow from {stray.flow.source.name} must lead to a node of the same activity"
    if isinstance(stray.to, Node):
        return f"{start}, not to {stray.to.title} of another"
    if isroutine(stray.to):
        return f"{start}, not to the function {name_of(stray.to)}; use the node that action() gives for it"
    return f"{start}, not to {stray.to!r}{'; give the node itself, not its name' if isinstance(stray.to, str) else ''}"


def _in_options(flow: Flow) -> Mistakes:
    if type(flow.weight) is not int or flow.weight < 0:
        yield flow.site, f"the flow {flow.label}: weight= takes a whole number from 0 up, not {flow.weight!r}"
    parameters = ("ctx",) if flow.is_control else ("ctx", "token")
    for stage in flow.stages:
        if stage.kind == "guard" and flow.is_else:
            cause = "has otherwise=True and gets all that is left, so it cannot have a guard"
            yield stage.function.site, f"the flow {flow.label} {cause}"
        else:
            role = "a guard" if stage.kind == "guard" else "a transformation"
            yield from in_function(stage.function, f"{role} of the flow {flow.label}", *parameters)


def _crossings(flow: Flow) -> Iterator[str]:
    """AC-28."""
    inside, goal = list(flow.source.scopes()), list(flow.target.scopes())
    for scope in inside:
        if scope.kind in CHUNKED and scope not in goal and scope.scope is not flow.target.scope:
            assert scope.scope is not None
            yield f"leaves the {scope.kind} node {scope.name}, so it must end directly inside {scope.scope.name}"
            break
    for scope in reversed(goal):
        if scope.kind in CHUNKED and scope not in inside:
            yield f"enters the {scope.kind} node {scope.name}; lead it to {scope.name} itself, and on from an input pin"
            break


def _in_namesake(flow: Flow, twin: Flow) -> Mistakes:
    """A marking is stored by the names of its flows. Nodes or classes that share a name are reported as such."""
    if (flow.source.name, flow.target.name) != (twin.source.name, twin.target.name):
        yield flow.site, f"the flow {flow.label} would be stored under the name of that at {twin.site}; rename a node"
    elif _identity(flow) == _identity(twin):
        advice = "keep one, with a guard that covers both"
        yield flow.site, f"the flow {flow.label} repeats that at {twin.site}; {advice}"


def _identity(flow: Flow) -> object:
    return flow.source, flow.target, {*flow.takes}, {*flow.gives}
