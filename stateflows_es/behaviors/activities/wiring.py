"""Works out what a definition leaves unsaid: its functions' tokens, and the type of each flow."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from stateflows_es.behaviors.activities.annotations import Nearby
from stateflows_es.behaviors.activities.graph import EVENT_NODES, PASS_ON, SCOPES, SILENT, Flow, Graph, Node
from stateflows_es.behaviors.activities.kinds import Types, fits
from stateflows_es.behaviors.activities.signatures import (
    Signature,
    output_types,
    parameters_of,
    result_types,
    token_hint,
)
from stateflows_es.behaviors.functions import accepts, name_of
from stateflows_es.model.errors import DefinitionError

Mistakes: TypeAlias = Iterator[tuple[str, str]]


def wire(graph: Graph) -> list[tuple[str, str]]:
    """May be repeated. Gives the mistakes in annotations; a flow that no token could take is left without a type."""
    root, flows = graph.root, [flow for flow in graph.flows() if not flow.is_control]
    mistakes = [mistake for node in root.walk() for mistake in _read_functions(node, graph.nearby)]
    mistakes += [mistake for flow in flows for mistake in _read_transformations(flow, graph.nearby)]
    _infer(flows, graph.nearby)
    for node in reversed([root, *root.walk()]):
        node.outgoing.sort(key=lambda flow: flow.is_else)
        listens = any(inner.stays or (inner.kind in EVENT_NODES and not inner.incoming) for inner in node.nodes)
        node.stays = listens or (node is root and bool(root.inner("input")))
    return mistakes


def given_by(node: Node) -> Types | None:
    """The types that a node is meant to emit, but for its handlers' output. None if it does not say."""
    if node.kind == "input" or (node.kind in ("accept", "decision") and node.body is None):
        return node.types
    if node.kind in PASS_ON:
        return received_by(node)
    if node.kind in SCOPES:
        return union(pin.types for pin in node.inner("output"))
    if node.body is None or node.kind in SILENT:
        return ()
    declared = node.signature.gives
    return node.produces or None if declared is None else union([declared, node.produces])


def offered_by(node: Node) -> Types | None:
    """All that it could emit, by a handler or by passing tokens on too. None if that may be anything."""
    given = given_by(node)
    return None if given is None or node.recovers is None else union([given, node.recovers, _passable(node)])


def taken_by(node: Node) -> Types | None:
    """The types that a node is meant to receive. None if it takes any."""
    if node.kind in ("output", "decision"):
        return node.types
    if node.kind in SCOPES:
        return union([node.types, *(pin.types for pin in node.inner("input"))])
    return union(parameter.types for parameter in node.signature.parameters) or None


def received_by(node: Node) -> Types:
    return union(flow.gives for flow in node.incoming)


def union(groups: Iterable[Types]) -> Types:
    return tuple(dict.fromkeys(kind for group in groups for kind in group))


def _passable(node: Node) -> Types:
    """What its body may give to `ctx.pass_on`."""
    return () if node.body is None else union([received_by(node), taken_by(node) or ()])


def _read_functions(node: Node, nearby: Nearby) -> Mistakes:
    recovered = [_loosely(catch.function.call, nearby) for catch in node.catches]
    node.recovers = None if None in recovered else union(filter(None, recovered))
    if node.body is None:
        return
    call, site = node.body
    try:
        parameters = parameters_of(call, ("ctx", "event") if node.kind == "accept" else ("ctx",), nearby)
        node.signature = Signature(parameters, (_loosely if node.kind in SILENT else output_types)(call, nearby))
    except DefinitionError as error:
        node.is_flawed = True
        yield site, f"the body of {node.title} {error}"


def _loosely(function: Any, nearby: Nearby) -> Types | None:
    """For a function that can run without its annotation being understood."""
    try:
        return output_types(function, nearby)
    except DefinitionError:
        return None


def _read_transformations(flow: Flow, nearby: Nearby) -> Mistakes:
    for stage in flow.transformations:
        call, site = stage.function
        try:
            stage.gives = stage.declared or result_types(call, nearby)
        except DefinitionError as error:
            flow.is_flawed = True
            yield site, f"the transformation {name_of(call)} of the flow {flow.label} {error}"
        flow.is_flawed |= not accepts(call, ("ctx", "token"))


def _infer(flows: list[Flow], nearby: Nearby) -> None:
    for flow in flows:
        flow.takes = flow.declared
        for last in flow.transformations[-1:]:
            last.gives = last.gives or _wanted_by(flow.target, nearby)
    # A flow's types only grow, so they settle in any order of definition, and round loops.
    pending = deque(open_flows := [flow for flow in flows if not flow.declared])
    waiting = set(open_flows)
    while pending:
        waiting.remove(flow := pending.popleft())
        if len(takes := union([flow.takes, _carried(flow, nearby)])) > len(flow.takes):
            flow.takes = takes
            after = [each for each in flow.target.outgoing if not (each.declared or each.is_control or each in waiting)]
            waiting.update(after)
            pending += after


def _carried(flow: Flow, nearby: Nearby) -> Types:
    source = flow.source
    given, offered = given_by(source), offered_by(source)
    if not flow.transformations and (taken := taken_by(flow.target)) is not None:
        return taken if offered is None else _common(offered, taken)
    if given is not None and source.body is None and not source.catches:
        return given
    # The target takes anything. What the source does not declare is carried only if something further on asks for it.
    wanted = _hint(flow, nearby) if flow.transformations else _wanted_by(flow.target, nearby) or _hint(flow, nearby)
    if given is None:
        return wanted and union([wanted, source.recovers or ()])
    more = wanted if offered is None else _common(_passable(source), wanted)
    return union([given or _passable(source), source.recovers or (), more])


def _wanted_by(target: Node, nearby: Nearby) -> Types:
    """The types that it names or, if it only passes tokens on, that are named beyond it."""
    wanted, nodes, seen = [], [target], {target}
    for node in nodes:
        if (taken := taken_by(node)) is not None:
            wanted.append(taken)
        elif node.kind in PASS_ON:
            for flow in node.outgoing:
                if flow.is_control or flow.declared or flow.transformations:
                    wanted.append(flow.declared or _hint(flow, nearby))
                elif flow.target not in seen:
                    seen.add(flow.target)
                    nodes.append(flow.target)
    return union(wanted)


def _hint(flow: Flow, nearby: Nearby) -> Types:
    return token_hint(flow.stages[0].function.call, nearby) if flow.stages and not flow.is_control else ()


def _common(some: Types, others: Types) -> Types:
    """Of a class and its subclass, the subclass."""
    return (*(kind for kind in some if fits(kind, others)), *(kind for kind in others if fits(kind, some)))
