"""The algorithm of SCXML 1.0's appendix D, on a tree of plain nodes, for documents without data."""

from collections import deque
from dataclasses import dataclass, field


@dataclass(eq=False)
class Node:
    id: str
    tag: str
    parent: "Node | None"
    children: list["Node"] = field(default_factory=list)
    histories: list["Node"] = field(default_factory=list)
    transitions: list["Transition"] = field(default_factory=list)
    initial: list["Node"] = field(default_factory=list)
    deep: bool = False
    raises: str = ""
    """On entry."""

    def ancestors(self):
        return [] if self.parent is None else [self.parent, *self.parent.ancestors()]

    def descendants(self):
        return [node for child in self.children for node in (child, *child.descendants())]

    @property
    def is_compound(self):
        return self.tag != "parallel" and bool(self.children)


@dataclass(eq=False)
class Transition:
    source: Node
    event: str
    targets: list[Node]
    internal: bool = False
    raises: str = ""

    @property
    def label(self):
        return " -> ".join(filter(None, [self.source.id, " ".join(target.id for target in self.targets)]))


class Endless(Exception):
    pass


class Interpreter:
    def __init__(self, root, limit):
        self.root, self.limit, self.order = root, limit, root.descendants()
        self.active, self.history, self.queue, self.trace, self.running = set(), {}, deque(), [], True

    def states(self):
        return tuple(node.id for node in self.order if node in self.active)

    def start(self):
        self.enter([Transition(self.root, "", self.root.initial or self.root.children[:1], internal=True)])
        self.settle()

    def send(self, name):
        fired = self.running and self.microstep(self.select(name))
        self.settle()
        return fired

    def settle(self):
        for _ in range(self.limit + 1):
            if not self.running:
                return
            if not self.microstep(self.select("")):
                if not self.queue:
                    return
                self.microstep(self.select(self.queue.popleft()))
        raise Endless

    def select(self, name):
        def matches(transition):
            if not name or not transition.event:
                return name == transition.event
            return name.split(".")[: transition.event.count(".") + 1] == transition.event.split(".")

        enabled = []
        for leaf in (node for node in self.order if node in self.active and not node.children):
            found = next((t for node in (leaf, *leaf.ancestors()) for t in node.transitions if matches(t)), None)
            if found and found not in enabled:
                enabled.append(found)
        kept = []
        for one in enabled:
            rivals = [other for other in kept if self.exit_set([one]) & self.exit_set([other])]
            if all(rival.source in one.source.ancestors() for rival in rivals):
                kept = [other for other in kept if other not in rivals] + [one]
        return kept

    def domain(self, transition):
        """A history counts as itself here, as the manual says, and not as the states that it leads to."""
        source, targets = transition.source, transition.targets
        around = [source] if transition.internal else []
        candidates = (node for node in around + source.ancestors() if node.is_compound)
        return next(node for node in candidates if all(node in target.ancestors() for target in targets))

    def exit_set(self, transitions):
        return {node for t in transitions if t.targets for node in self.domain(t).descendants() if node in self.active}

    def microstep(self, transitions):
        exits = sorted(self.exit_set(transitions), key=self.order.index, reverse=True)
        for history in (history for node in exits for history in node.histories):
            inside = history.parent.descendants() if history.deep else history.parent.children
            self.history[history] = [n for n in inside if n in self.active and not (history.deep and n.children)]
        for node in exits:
            self.trace.append(f"exit {node.id}")
            self.active.remove(node)
        for transition in transitions:
            self.execute(transition)
        self.enter(transitions)
        return bool(transitions)

    def execute(self, transition):
        self.trace.append(f"effect {transition.label}")
        self.queue.extend(transition.raises.split())

    def enter(self, transitions):
        entering, defaults = set(), {}

        def add_all(targets, upto):
            for target in targets:
                add_descendants(target)
            for target in targets:
                add_ancestors(target, upto)

        def add_missing_children(parallel):
            for child in parallel.children:
                if entering.isdisjoint([child, *child.descendants()]):
                    add_descendants(child)

        def add_descendants(node):
            if node.tag == "history":
                if node not in self.history:
                    defaults[node.parent] = node.transitions[0]
                add_all(self.history.get(node) or node.transitions[0].targets, node.parent)
                return
            entering.add(node)
            if node.is_compound:
                add_all(node.initial or node.children[:1], node)
            else:
                add_missing_children(node)

        def add_ancestors(node, upto):
            for ancestor in node.ancestors()[: node.ancestors().index(upto)]:
                entering.add(ancestor)
                if ancestor.tag == "parallel":
                    add_missing_children(ancestor)

        for transition in transitions:
            if transition.targets:
                add_all(transition.targets, self.domain(transition))
        # The appendix forgets a history's default transition when its parent is already active.
        for node in (self.root, *self.order):
            if node in entering:
                self.enter_one(node)
            if node in defaults:
                self.execute(defaults[node])

    def enter_one(self, node):
        self.active.add(node)
        self.trace.append(f"entry {node.id}")
        self.queue.extend(node.raises.split())
        if node.tag == "final" and node.parent is self.root:
            self.running = False
        elif node.tag == "final":
            self.queue.append(f"done.state.{node.parent.id}")
            if (grandparent := node.parent.parent).tag == "parallel" and self.is_done(grandparent):
                self.queue.append(f"done.state.{grandparent.id}")

    def is_done(self, node):
        if node.tag == "parallel":
            return all(map(self.is_done, node.children))
        return any(child.tag == "final" and child in self.active for child in node.children)
