"""What nodes and flows are called in a stored instance.

A deployment that changes a delay or an annotation must still find its tokens, so these are left out where they can be.
"""

from collections import Counter
from collections.abc import Mapping

from stateflows_es.behaviors.activities.graph import Flow, Graph, Node
from stateflows_es.behaviors.functions import name_of


def of_nodes(graph: Graph) -> dict[Node, str]:
    """The root has none, since its own changes where the activity is embedded."""
    brief = {node: _by_deed(node) for node in graph.root.walk()}
    uses = Counter(name for node, own in brief.items() for name in {own, node.name})
    return {graph.root: ""} | {node: name if uses[name] == 1 else node.name for node, name in brief.items()}


def of_flows(graph: Graph, nodes: Mapping[Node, str]) -> dict[Flow, str]:
    brief = {
        flow: f"{nodes[flow.source]} {'then' if flow.is_control else '->'} {nodes[flow.target]}{' else' * flow.is_else}"
        for flow in graph.flows()
    }
    uses = Counter(brief.values())
    return {flow: name if uses[name] == 1 else f"{name} {flow.types}" for flow, name in brief.items()}


def _by_deed(node: Node) -> str:
    """For a time node without a name of its own, `after / remind` or `after -> Cancel`."""
    if node.trigger is None or node.has_own_name:
        return node.name
    scope = "" if node.scope is None or node.scope.scope is None else f"{node.scope.name}."
    if node.body is not None and (function := name_of(node.body.call)).isidentifier():
        return f"{scope}{node.trigger.kind} / {function}"
    return scope + node.trigger.kind + "".join(f" -> {flow.target.name}" for flow in node.outgoing[:1])
