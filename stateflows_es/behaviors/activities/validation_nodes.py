"""The rules for an activity's nodes (AC-40), with their options and their functions."""

from collections.abc import Iterator

from stateflows_es.behaviors.activities.graph import CHUNKED, EVENT_NODES, SCOPES, Graph, Node
from stateflows_es.behaviors.activities.kinds import names_in
from stateflows_es.behaviors.activities.wiring import Mistakes
from stateflows_es.behaviors.chartless import Function
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import MAX_NAME_LENGTH
from stateflows_es.model.keys import Target
from stateflows_es.model.times import ttl_in_ms

_SINGLE = frozenset({"initial", "final", "input", "output"})
_NEED_NO_FLOW = frozenset({"initial", "input", "output", *EVENT_NODES})
_CATCHING = frozenset({"action", *EVENT_NODES, *SCOPES})


def in_nodes(graph: Graph) -> Mistakes:
    yield from _in_names(graph.root)
    for hook in graph.root.on_finalize:
        yield from in_function(hook, f"a finalizer of {graph.root.name}", "ctx")
    missed = missed_targets(graph)
    for node in graph.root.walk():
        if is_cut_off(node) and node not in missed:
            yield node.site, f"no flow leads to {node.title}, so it would never run; lead one by then() or flow()"
        yield from ((node.site, f"{node.title}: {cause}") for cause in _in_options(node))
        yield from ((node.site, f"{node.title} {cause}") for cause in _in_place(node, graph))
        yield from _in_functions(node)


def in_function(function: Function, role: str, *parameters: str) -> Mistakes:
    if not callable(function.call):
        yield function.site, f"{role} must be a function of ({', '.join(parameters)}), not {function.call!r}"
        return
    for mistake in function.mistakes(role, *parameters):
        yield function.site, mistake.removeprefix(f"{function.site}: ")


def is_cut_off(node: Node) -> bool:
    return not node.incoming and node.kind not in _NEED_NO_FLOW


def missed_targets(graph: Graph) -> set[Node]:
    """The nodes that a mistaken flow was meant for: it leads to their name, their body or their inside."""
    names, bodies = {to for _, to in graph.strays if isinstance(to, str)}, {id(to) for _, to in graph.strays}
    missed = {
        node for node in graph.root.walk() if str(node.name) in names or (node.body and id(node.body.call) in bodies)
    }
    for flow in graph.flows():
        inside = {*flow.source.scopes()}
        entered = [scope for scope in flow.target.scopes() if scope not in inside]
        missed.update(scope for scope in entered if scope.kind in CHUNKED or flow.target.kind in ("initial", "input"))
    return missed


def _in_names(root: Node) -> Mistakes:
    first: dict[str, Node] = {}
    singles: dict[object, Node] = {}
    misnamed: set[Node] = set()
    for node in root.walk():
        name, scope = node.name, node.scope
        assert scope is not None
        if node.is_flawed and node.kind in ("accept", *_SINGLE):
            continue  # It may be named after a type that it lacks.
        if (
            node.kind in _SINGLE
            and (twin := singles.setdefault((scope, node.kind, frozenset(node.types)), node)) is not node
        ):
            what = f"{node.kind} pin for {names_in(node.types)}" if node.types else f"{node.kind} node"
            advice = "give its name and options where it is first asked for"
            yield node.site, f"{scope.title} already has its {what}, at {twin.site}; {advice}"
        elif scope in misnamed and str(name).startswith(f"{scope.name}."):
            continue  # This default name is put right with the scope's.
        elif not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH:
            misnamed.add(node)
            rule = f"needs a name of 1 to {MAX_NAME_LENGTH} characters, not {name!r:.60}"
            yield node.site, f"this {node.kind} node in {scope.name} {rule}"
        elif (twin := first.setdefault(name, node)) is not node and not _has_namesake_types(node, twin):
            misnamed.add(node)
            yield node.site, f"the node name {name} is already used at {twin.site}; give this one another name="


def _has_namesake_types(node: Node, other: Node) -> bool:
    """Two classes with one name are reported as that, and so are the nodes that are named after them."""
    return node.types != other.types and names_in(node.types) == names_in(other.types)


def _in_place(node: Node, graph: Graph) -> Iterator[str]:
    if node.kind in ("merge", "join"):
        count = len(node.outgoing) + sum(stray.flow.source is node for stray in graph.strays)
        if count != 1:
            advice = "; to go several ways, lead it to a fork" if count else ""
            yield f"needs exactly one outgoing flow, and has {count}{advice}"
    if node.kind in ("publish", *EVENT_NODES) and (scope := node.scope) is not None and scope.kind in CHUNKED:
        yield f"cannot be directly inside {scope.title}; move it out"


def _in_options(node: Node) -> Iterator[str]:
    size, limit, trigger = node.chunk_size, node.max_concurrency, node.trigger
    if type(size) is not int or size < 1:
        yield f"chunk_size= takes a whole number from 1 up, not {size!r}"
    if type(limit) is not int or not (limit >= 1 or limit == -1):
        yield f"max_concurrency= takes a whole number from 1 up, or -1 for no limit; not {limit!r}"
    if not (callable(node.recipient) or isinstance(node.recipient, Target | None)):
        yield f'to= takes an instance, such as behavior["42"], or a function of (ctx); not {node.recipient!r}'
    try:
        if node.notice.ttl is not None:
            ttl_in_ms(node.notice.ttl)
        if trigger is not None and not isinstance(trigger.zone, str):
            yield f'zone= takes a name such as "Europe/Warsaw", not {trigger.zone!r}'
        elif trigger is not None:
            trigger.check()
    except UsageError as error:
        yield str(error)


def _in_functions(node: Node) -> Mistakes:
    if callable(node.recipient):
        yield from in_function(Function(node.recipient, node.site), f"the to= of {node.title}", "ctx")
    if node.trigger is not None and node.trigger.is_computed:
        yield from in_function(Function(node.trigger.value, node.site), f"the time of {node.title}", "ctx")
    for hook in (*node.on_init, *node.on_finalize):
        yield from in_function(hook, f"a hook of {node.title}", "ctx")
    for _, handler in node.catches:
        if node.kind not in _CATCHING:
            advice = "put it on an action, an accept or time node, or a scope"
            yield handler.site, f"{node.title} takes no handler; {advice}"
        yield from in_function(handler, f"a handler of {node.title}", "ctx", "error")
