"""Works out what a definition leaves unsaid: its functions' tokens, and the type of each flow."""

from collections.abc import Iterator
from typing import TypeAlias

from stateflows_es.behaviors.activities.graph import EVENT_NODES, PASS_ON, SCOPES, Flow, Graph, Node
from stateflows_es.behaviors.activities.kinds import Types, fits, names_in
from stateflows_es.behaviors.activities.signatures import result_types, signature_of
from stateflows_es.behaviors.hooks import name_of
from stateflows_es.model.errors import DefinitionError

Mistakes: TypeAlias = Iterator[tuple[str, str]]


def wire(graph: Graph) -> list[tuple[str, str]]:
    """May be repeated. A flow whose type is left empty has a mistake here, or no token could ever take it."""
    root = graph.root
    mistakes = [*_read_bodies(graph), *_read_transformations(graph)]
    open_flows = [flow for flow in graph.flows() if not (flow.is_control or flow.takes)]
    # Types pass through merges and the like, in any order of definition and round loops.
    for is_patient in (True, False):
        while any([_infer(flow, is_patient) for flow in open_flows if not flow.takes]):  # noqa: C419
            pass
    for flow in open_flows:
        if not flow.takes and given_by(flow.source) is None:
            mistakes.append(
                (flow.site, f"the type of the flow {flow.label} is unknown; name it, as in flow(T, to=...)")
            )
    for node in (root, *root.walk()):
        node.outgoing.sort(key=lambda flow: flow.is_else)
        listens = any(inner.kind in EVENT_NODES and not inner.incoming for inner in node.walk())
        node.stays = listens or (node is root and bool(root.inner("input")))
    return mistakes


def given_by(node: Node) -> Types | None:
    """The types that a node is meant to emit. None if it does not say."""
    if node.kind == "input" or (node.kind in ("accept", "decision") and node.body is None):
        return node.types
    if node.kind in PASS_ON:
        return received_by(node)
    if node.kind in SCOPES:
        return _union(pin.types for pin in node.inner("output"))
    if node.kind in ("action", *EVENT_NODES) and node.body is not None:
        declared = node.signature.gives
        return node.produces or None if declared is None else _union([declared, node.produces])
    return ()


def taken_by(node: Node) -> Types | None:
    """The types that a node is meant to receive. None if it takes any."""
    if node.kind in ("output", "decision"):
        return node.types
    if node.kind in SCOPES:
        return _union([node.types, *(pin.types for pin in node.inner("input"))])
    return _union(parameter.types for parameter in node.signature.parameters) or None


def received_by(node: Node) -> Types:
    return _union(flow.gives for flow in node.incoming)


def _union(groups: Iterator[Types] | list[Types]) -> Types:
    return tuple(dict.fromkeys(kind for group in groups for kind in group))


def _read_bodies(graph: Graph) -> Mistakes:
    for node in graph.root.walk():
        if node.body is not None:
            fixed = ("ctx", "event") if node.kind == "accept" else ("ctx",)
            try:
                node.signature = signature_of(node.body.call, fixed, graph.nearby)
            except DefinitionError as error:
                yield node.body.site, f"the body of {node.name}: {str(error).removeprefix('the ')}"


def _read_transformations(graph: Graph) -> Mistakes:
    for flow in graph.flows():
        stages = [stage for stage in flow.stages if stage.kind == "transform"]
        for stage in stages:
            call, site = stage.function
            try:
                stage.gives = stage.gives or result_types(call, graph.nearby)
            except DefinitionError as error:
                yield site, f"the transformation {name_of(call)}: {error}"
                continue
            if not stage.gives and stage is stages[-1]:
                stage.gives = taken_by(flow.target) or ()
            if not stage.gives:
                takes = f" from {names_in(flow.takes)}" if flow.takes else ""
                yield site, f"say what the transformation{takes} gives: annotate its result, or add into="


def _infer(flow: Flow, is_patient: bool) -> bool:
    source = flow.source
    if is_patient and source.kind in PASS_ON and not all(f.is_control or f.gives for f in source.incoming):
        return False
    given = given_by(source)
    taken = None if any(stage.kind == "transform" for stage in flow.stages) else taken_by(flow.target)
    if given is None or taken is None:
        flow.takes = given or (taken if given is None else None) or ()
    else:
        # With nothing in common it takes the source's, and validation says what is wrong with that.
        both = [kind for kind in given if fits(kind, taken)] + [kind for kind in taken if fits(kind, given)]
        flow.takes = tuple(dict.fromkeys(both)) or given
    return bool(flow.takes)
