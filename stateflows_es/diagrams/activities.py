"""What a diagram of an activity shows."""

from collections.abc import Collection, Iterable, Iterator

from stateflows_es.behaviors.activities.graph import CHUNKED, SCOPES, Flow, Graph, Node, Notice
from stateflows_es.behaviors.activities.kinds import names_in
from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.diagrams.names import name_of, timer_name
from stateflows_es.diagrams.parts import Arrow, Box, Picture
from stateflows_es.model.keys import Target
from stateflows_es.model.values import type_name

_SYMBOLS = frozenset({"initial", "final", "decision", "merge", "fork", "join"})
_HAS_MODES = frozenset({"action", *SCOPES})


def paint_activity(title: str, graph: Graph, active: Collection[str]) -> Picture:
    painter = _Painter(graph.root, active)
    arrows = [arrow for flow in graph.flows() for arrow in painter.arrows(flow)]
    root = painter.boxes[graph.root]
    if lines := [*_initializers(graph), *_hooks(graph.root)]:
        root.boxes.insert(0, Box("hooks", "label", "«activity»", lines))
    return Picture(title, root, arrows, is_activity=True)


class _Painter:
    def __init__(self, root: Node, active: Collection[str]) -> None:
        self.boxes = {root: Box("activity", "root", "")}
        for number, node in enumerate(root.walk(), 1):
            kind = node.kind
            box = Box(f"n{number}", "end" if kind == "final" else kind, _title(node), list(_lines(node)))
            box.is_active, box.subject = node.name in active, node.name
            self.boxes[node] = box
            self.boxes[node.scope or root].boxes.append(box)
        self._named: set[Node] = set()

    def arrows(self, flow: Flow) -> list[Arrow]:
        source, target = self.boxes[flow.source].id, self.boxes[flow.target].id
        before = [] if flow.source.incoming else self._caption(flow.source)
        label, after = list(_label(flow)), self._caption(flow.target)
        if (outer := _turning_point(flow)) is None or outer.scope is None:
            return [Arrow(source, target, [*before, *label, *after], flow.is_control)]
        beside = self.boxes[outer.scope].boxes
        beside.append(stop := Box(f"{source}f{flow.source.outgoing.index(flow)}", "label", "«flow»"))
        return [
            Arrow(source, stop.id, [*before, *label], flow.is_control),
            Arrow(stop.id, target, after, flow.is_control),
        ]

    def _caption(self, node: Node) -> list[str]:
        """A symbol has no room for its name, so one of its arrows carries that."""
        if node.kind not in _SYMBOLS or node in self._named or _has_default_name(node):
            return []
        self._named.add(node)
        return [_title(node)]


def _turning_point(flow: Flow) -> Node | None:
    """The node beside which a flow is led through a small box, if it needs that.

    Both tools lose or misplace an arrow between a scope and what it holds, and all but one of a node's loops.
    """
    source, target = flow.source, flow.target
    if source is target:
        is_lost = bool(source.nodes) or sum(other.target is source for other in source.outgoing) > 1
        return source if is_lost else None
    return source if source in target.scopes() else target if target in source.scopes() else None


def _title(node: Node) -> str:
    if node.kind == "action":
        return node.name
    return f"«{node.kind}» {_subject(node) if _has_default_name(node) else node.name}"


def _subject(node: Node) -> str:
    """What a pin carries, or an event node waits for."""
    return names_in(node.types) if node.trigger is None else timer_name(node.trigger)


def _has_default_name(node: Node) -> bool:
    """Such a name says nothing that the diagram does not."""
    types = names_in(node.types)
    defaults = {
        "initial": "Initial",
        "final": "Final",
        "input": f"{types} in",
        "output": f"{types} out",
        "accept": f"accept {types}",
        "time": node.trigger and node.trigger.label,
    }
    prefix = f"{node.scope.name}." if node.scope else ""
    return node.name.removeprefix(prefix) == defaults.get(node.kind)


def _lines(node: Node) -> Iterator[str]:
    if node.kind in CHUNKED:
        yield f"for each {names_in(node.types)}"
    elif node.kind in ("input", "output", "accept", "time") and not _has_default_name(node):
        yield _subject(node)
    if node.body is not None and (body := name_of(node.body.call)) != node.name:
        yield f"do / {body}"
    if node.kind == "send":
        yield f"to {_recipient(node.recipient)}"
    if options := ", ".join([*_options(node), *_notice(node.notice)]):
        yield f"{{{options}}}"
    yield from _hooks(node)


def _recipient(recipient: object) -> str:
    if isinstance(recipient, Target):
        return f"{recipient.key} in {recipient.app}" if recipient.app else recipient.key
    return name_of(recipient)


def _options(node: Node) -> list[str]:
    """Those that differ from the default, as they are written in the definition."""
    options = {
        f"chunk_size={node.chunk_size}": node.chunk_size != 1,
        f"max_concurrency={node.max_concurrency}": node.kind == "parallel" and node.max_concurrency != -1,
        "interleave": node.interleaves,
        "reentrant": node.is_reentrant,
        "fires=any": node.fires_on_any and node.kind in _HAS_MODES,
        "exclusive": node.is_exclusive and node.kind in _HAS_MODES,
    }
    return [option for option, is_set in options.items() if is_set]


def _notice(notice: Notice) -> Iterator[str]:
    if notice.retain:
        yield "retain"
    if notice.ttl is not None:
        yield f"expires {TimeTrigger('after', notice.ttl).label}"
    if notice.immediate:
        yield "immediate"
    if notice.audience != "self":
        yield f"audience={notice.audience}"


def _initializers(graph: Graph) -> Iterator[str]:
    for event, function in graph.initializers:
        yield _handling(f"init {type_name(event)}" if event else "init", [function])


def _hooks(node: Node) -> Iterator[str]:
    for word, hooks in ("init", node.on_init), ("finalize", node.on_finalize):
        if hooks:
            yield _handling(word, hooks)
    for error, handler in node.catches:
        yield _handling(f"catch {error.__name__}", [handler])


def _handling(trigger: str, functions: Iterable[Function]) -> str:
    return f"{trigger} / {', '.join(name_of(function.call) for function in functions)}"


def _label(flow: Flow) -> Iterator[str]:
    if flow.takes:
        yield names_in(flow.takes)
    if flow.is_else:
        yield "[else]"
    for stage in flow.stages:
        name = name_of(stage.function.call)
        yield f"[{name}]" if stage.kind == "guard" else f"/ {name} → {names_in(stage.gives)}"
    if flow.weight != 1:
        yield f"{{weight={flow.weight}}}"
