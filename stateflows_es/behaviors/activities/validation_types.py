"""The rules for the types of an activity's tokens (AC-42)."""

from collections.abc import Iterable, Iterator
from types import NoneType

from stateflows_es.behaviors.activities.graph import EVENT_NODES, PASS_ON, SCOPES, SILENT, Flow, Graph, Node
from stateflows_es.behaviors.activities.kinds import Types, fits, names_in, overlap
from stateflows_es.behaviors.activities.validation_flows import wrong_ends
from stateflows_es.behaviors.activities.validation_nodes import is_cut_off, missed_targets
from stateflows_es.behaviors.activities.wiring import Mistakes, given_by, offered_by, received_by, taken_by, union
from stateflows_es.behaviors.functions import name_of
from stateflows_es.model.events import BUILT_INS
from stateflows_es.model.values import type_name

_RESERVED = frozenset({*BUILT_INS, "ActivityInfo"})


def in_types(graph: Graph) -> Mistakes:
    """A wrong type spreads down the flows after it, so only the first flow that has it is reported."""
    yield from _in_wire_names(graph)
    unsure = missed_targets(graph) | {node for node in graph.root.walk() if _is_flawed(node)}
    doubts = _Doubts()
    doubts.add(flow for flow in graph.flows() if _is_reported(flow, unsure))
    flows = [flow for flow in graph.flows() if not (flow.is_control or flow in doubts.mistaken)]
    for flow in flows:
        if mistakes := list(_at_target(flow)):
            doubts.add([flow])
            yield from mistakes
    causes = {flow: cause for flow in flows if flow not in doubts and (cause := _at_source(flow))}
    followers = _Doubts()
    followers.add(causes)
    # In a loop each comes after the others, and the first is taken for the cause.
    for flow in sorted(causes, key=lambda flow: flow in followers.after):
        if flow not in doubts:
            doubts.add([flow])
            yield flow.site, causes[flow]
    for node in graph.root.walk():
        if node not in unsure and not is_cut_off(node) and not any(flow in doubts for flow in node.incoming):
            yield from _in_parameters(node)
            yield from _in_decision(node, doubts)


class _Doubts:
    """The flows that have a mistake, and those after them whose types follow from theirs."""

    def __init__(self) -> None:
        self.mistaken: set[Flow] = set()
        self.after: set[Flow] = set()
        self._reached: set[Node] = set()

    def __contains__(self, flow: Flow) -> bool:
        return flow in self.mistaken or flow in self.after

    def add(self, flows: Iterable[Flow]) -> None:
        self.mistaken.update(ahead := list(flows))
        while ahead:
            node = ahead.pop().target
            if node not in self._reached and _relays(node):
                self._reached.add(node)
                self.after.update(more := [flow for flow in node.outgoing if not flow.is_control])
                ahead += [flow for flow in more if not (flow.declared or flow.transformations)]


def _is_flawed(node: Node) -> bool:
    """Whether a mistake that is reported elsewhere hides what it takes and gives."""
    return node.is_flawed or any(pin.is_flawed for pin in (*node.inner("input"), *node.inner("output")))


def _is_reported(flow: Flow, unsure: set[Node]) -> bool:
    if flow.is_flawed or any(wrong_ends(flow)):
        return True
    source = flow.source
    is_starved = is_cut_off(source) and _relays(source) and not given_by(source)
    return not flow.is_control and (is_starved or source in unsure or flow.target in unsure)


def _relays(node: Node) -> bool:
    """Whether what it may emit is known only from what it receives."""
    return taken_by(node) is None and (node.kind in PASS_ON or node.body is not None)


def _at_source(flow: Flow) -> str | None:
    source, start = flow.source, f"the flow {flow.label}"
    offered, taken = offered_by(source), taken_by(flow.target)
    if flow.declared:
        # These have no produces=, by which to declare what they give to ctx.output.
        if offered is None or (source.kind in EVENT_NODES and source.body is not None):
            return None
        foreign = _foreign(flow.declared, offered)
        return f"{start} carries {names_in(foreign)}, but {_giver(source)}{_how_to_give(source)}" if foreign else None
    if (
        source.signature.gives
        and offered is not None
        and not (flow.transformations or overlap(flow.takes, _own_output(source)))
    ):
        offered = _own_output(source)  # Rather than believe that its body passes the input on.
    elif flow.takes:
        return None
    if taken == () and not flow.transformations:
        return f"{start} carries tokens, but {_taker(flow.target)}; {_how_to_take(flow.target)}"
    if offered is None:
        return f"the type of {start} is unknown; name it, as in flow(T, to=...), or annotate what {source.name} returns"
    if not offered or taken is None:
        return f"{start} carries tokens, but {_giver(source)}; use then() for control{_how_to_give(source)}"
    if _share_a_name(offered, taken):
        return None
    advice = _how_to_give(source) if source.body else "; lead it elsewhere, or add transform()"
    return f"no token could take {start}: {_giver(source)}, and {_taker(flow.target)}{advice}"


def _at_target(flow: Flow) -> Mistakes:
    target, taken = flow.target, taken_by(flow.target)
    for stage in flow.transformations:
        if not stage.gives:
            call, site = stage.function
            subject = f"the transformation {name_of(call)} of the flow {flow.label}"
            yield site, f"{subject} gives an unknown type; annotate its result, or add into="
    if taken is None or not (flow.declared or flow.transformations):
        return
    if target.kind in ("output", "decision"):
        # They pass on all that arrives, so a base class of their type will not do.
        foreign = tuple(kind for kind in flow.gives if not (fits(kind, taken) or _share_a_name((kind,), taken)))
    else:
        foreign = _foreign(flow.gives, taken) if target.kind in ("action", *SCOPES) else ()
    if foreign:
        cause = f"brings {names_in(foreign)}, but {_taker(target)}; {_how_to_take(target)}"
        yield flow.site, f"the flow {flow.label} {cause}"


def _in_parameters(node: Node) -> Mistakes:
    received = received_by(node)
    for name, types, takes_several, is_required in node.signature.parameters:
        is_needed = is_required and (node.kind == "action" or not takes_several)
        if is_needed and not (overlap(types, received) or _share_a_name(types, received)):
            advice = "lead one to it with flow(to=...), or give the parameter a default"
            yield node.site, f"{node.title} takes {names_in(types)} as {name}, and no flow brings it; {advice}"


def _in_decision(node: Node, doubts: _Doubts) -> Mistakes:
    """Its flows have the type that it names, whatever it receives."""
    if node.kind != "decision" or not node.types:
        return
    received = received_by(node)
    flows = [flow for flow in node.outgoing if not (flow.is_control or flow in doubts)]
    if flows and not received:
        advice = "lead them to it with flow(to=...), or write decision(name) for control"
        yield node.site, f"{node.title} routes {names_in(node.types)}, but receives no tokens; {advice}"
        return
    for flow in flows:
        if foreign := _foreign(flow.declared if overlap(flow.takes, received) else flow.takes, received):
            cause = f"carries {names_in(foreign)}, but {node.name} receives only {names_in(received)}"
            yield flow.site, f"the flow {flow.label} {cause}"


def _foreign(types: Types, known: Types) -> Types:
    """A flow may allow for nulls that never come."""
    kinds = [kind for kind in types if kind is not NoneType] or types
    return tuple(kind for kind in kinds if not (overlap((kind,), known) or _share_a_name((kind,), known)))


def _share_a_name(some: Types, others: Types) -> bool:
    """Two classes with one name are reported as that."""
    return any(type_name(kind) == type_name(other) for kind in some for other in others)


def _own_output(node: Node) -> Types:
    return union([given_by(node) or (), node.recovers or ()])


def _giver(node: Node) -> str:
    names = names_in(_own_output(node))
    if node.kind in SCOPES:
        return f"the output pins of {node.name} give {names}" if names else f"{node.name} has no output pin"
    if node.kind == "decision" and not names:
        return f"the decision {node.name} routes control"
    verb = "receives" if node.kind in PASS_ON - {"decision"} else "gives"
    return f"{node.name} {verb} {f'only {names}' if names else 'no tokens'}"


def _how_to_give(node: Node) -> str:
    if node.kind == "action":
        return "; declare what it outputs in its return annotation, or with produces="
    if node.body is not None:
        return "; if its body outputs another type, name that, as in flow(T, to=...)"
    if node.kind in SCOPES:
        return "; add a pin with output(T)"
    if node.kind == "decision" and not node.types:
        return "; for tokens, write decision(name, T)"
    return "; bring that type to it, or name another" if node.kind in PASS_ON and given_by(node) else ""


def _taker(node: Node) -> str:
    if names := names_in(taken_by(node) or ()):
        return f"{node.name} takes only {names}"
    return f"{node.name} has no input pin" if node.kind in SCOPES else f"the decision {node.name} routes control"


def _how_to_take(node: Node) -> str:
    if node.kind in SCOPES:
        return "add a pin with input(T), or use then() for control"
    if node.kind == "action":
        return "give its body a parameter of that type"
    return "name that type in the flow, or add transform()" if node.types else "use then(), or write decision(name, T)"


def _in_wire_names(graph: Graph) -> Mistakes:
    """Tokens are stored and published by the names of their classes."""
    first: dict[str, type] = {}
    events = {kind for node in graph.root.walk() if node.kind == "accept" for kind in node.types}
    sites = {kind: site for site, types in reversed(list(_uses(graph))) for kind in reversed(types)}
    for kind in union(types for _, types in _uses(graph)):
        name = type_name(kind)
        if name in _RESERVED and kind not in events:
            yield sites[kind], f"a token cannot be named {name}, which is built in; rename its class"
        elif (other := first.setdefault(name, kind)) is not kind and not {kind, other} <= events:
            yield sites[kind], f"two token classes have the wire name {name}; rename this, or that at {sites[other]}"


def _uses(graph: Graph) -> Iterator[tuple[str, Types]]:
    for node in graph.root.walk():
        given = () if node.kind in (*SILENT, *PASS_ON, *SCOPES) or not node.outgoing else given_by(node) or ()
        own = () if node.kind == "accept" else node.types
        yield node.site, union([own, *(each.types for each in node.signature.parameters), given, node.recovers or ()])
    for flow in graph.flows():
        yield flow.site, union([flow.takes, *(stage.gives for stage in flow.stages)])
