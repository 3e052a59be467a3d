"""A naive statechart interpreter, written from the rules. It shares nothing with the engine and caches nothing.

Handlers are not code here. Each has a label, and `decide(label, steps)` says whether it passes, refuses or raises,
where `steps` counts the actions and effects that the instance has run.
"""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Area:
    """A region."""

    owner: "Node | None"
    nodes: list["Node"] = field(default_factory=list)
    initial: "Node | None" = None

    def everything(self):
        return [inner for node in self.nodes for inner in (node, *node.descendants())]


@dataclass(eq=False)
class Node:
    name: str
    area: Area
    final: bool = False
    areas: list[Area] = field(default_factory=list)
    arrows: list["Arrow"] = field(default_factory=list)

    def descendants(self):
        return [node for area in self.areas for node in area.everything()]

    def depth(self):
        return 0 if self.area.owner is None else self.area.owner.depth() + 1


@dataclass(eq=False)
class Arrow:
    label: str
    source: Node
    trigger: str
    target: Node | None
    guarded: bool
    otherwise: bool
    external: bool


class Abort(Exception):
    pass


class Interpreter:
    def __init__(self, root, decide, max_rounds):
        self.root, self.decide, self.max_rounds = root, decide, max_rounds
        self.nodes = root.everything()
        self.clear()

    def clear(self):
        self.stage, self.active, self.steps, self.values = "NotInitialized", set(), 0, {}

    def states(self):
        return tuple(node.name for node in self.nodes if node in self.active)

    def send(self, event):
        self.trace, self.moved, self.event = [], False, event
        before = self.stage, set(self.active), self.steps, dict(self.values)
        try:
            return self.take(event)
        except Abort:
            self.stage, self.active, self.steps, self.values = before
            self.moved = False
            return "Failed"

    def take(self, event):
        if self.stage == "NotInitialized":
            if event in ("Reset", "Finalize"):
                return "Rejected"
            self.stage = "Initialized"
            self.enter(self.root, None)
            self.complete()
            if event == "Initialize":
                return "Initialized"
        if event == "Initialize":
            return "NotInitialized"
        if event == "Reset":
            self.clear()
            self.moved = True
            return "Consumed"
        if self.stage == "Finalized":
            return "NotConsumed"
        if event == "Finalize":
            self.exit(self.root)
            self.values = {}
            self.finalize()
            return "Consumed"
        if not self.dispatch(event):
            return "NotConsumed"
        self.complete()
        return "Consumed"

    def complete(self):
        for _ in range(self.max_rounds + 1):
            if not self.dispatch("Completion"):
                return
        raise Abort

    def dispatch(self, event):
        self.event = event
        selected = []
        for node in sorted(self.active, key=lambda node: (-node.depth(), self.nodes.index(node))):
            if any(arrow.source in node.descendants() for arrow in selected):
                continue
            arrows = [arrow for arrow in node.arrows if arrow.trigger == event]
            for arrow in [a for a in arrows if not a.otherwise] + [a for a in arrows if a.otherwise]:
                if not arrow.guarded or self.call(f"{arrow.label}?"):
                    selected.append(arrow)
                    break
        gone = []
        for arrow in selected:
            if arrow.source not in gone:
                gone += self.fire(arrow)
        return bool(selected)

    def fire(self, arrow):
        if arrow.target is None:
            self.act(arrow.label, arrow.source)
            return []
        scope = self.scope(arrow)
        exited = self.exit(scope)
        self.act(arrow.label, arrow.source, arrow.target)
        for node in exited:
            if node is not arrow.target:
                self.values.pop(node.name, None)
        self.enter(scope, arrow.target)
        return exited

    def scope(self, arrow):
        if not arrow.external:
            for outer, inner in ((arrow.source, arrow.target), (arrow.target, arrow.source)):
                for area in outer.areas:
                    if inner in area.everything():
                        return area
        area = arrow.source.area
        while arrow.target not in area.everything():
            area = area.owner.area
        return area

    def exit(self, area):
        exited = []
        for node in area.nodes:
            if node in self.active:
                for inner in reversed(node.areas):
                    exited += self.exit(inner)
                if not node.final:
                    self.act(f"-{node.name}", node)
                self.active.remove(node)
                self.moved = True
                exited.append(node)
        return exited

    def enter(self, area, target):
        on_the_way = [node for node in area.nodes if target is node or target in node.descendants()]
        node = on_the_way[0] if on_the_way else area.initial
        if node is None:
            return
        self.active.add(node)
        self.moved = True
        if not node.final:
            self.act(f"+{node.name}", node)
            if node.areas:
                self.act(f"init:{node.name}", node)
            for inner in node.areas:
                self.enter(inner, target)
        elif area.owner is None:
            self.finalize()
        elif all(any(other.final and other in self.active for other in a.nodes) for a in area.owner.areas):
            self.act(f"done:{area.owner.name}", area.owner)

    def finalize(self):
        self.act("finalizer")
        self.stage = "Finalized"

    def act(self, label, *nodes):
        self.call(label)
        self.steps += 1
        for node in nodes:
            if not node.final:
                self.values[node.name] = self.values.get(node.name, 0) + 1

    def call(self, label):
        self.trace.append((label, self.event, self.states()))
        return self.decide(label, self.steps)
