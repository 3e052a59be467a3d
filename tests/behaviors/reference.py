"""A naive statechart interpreter, written from the rules. It shares nothing with the engine and caches nothing.

Handlers are not code here. Each has a label, and `decide(label, steps)` says whether it passes, refuses or raises,
where `steps` counts the actions and effects that the instance has run.
"""

from copy import copy
from dataclasses import dataclass, field

DELAYS = {"after": 700, "every": 300}


@dataclass(eq=False)
class Area:
    """A region."""

    owner: "Node | None"
    nodes: list["Node"] = field(default_factory=list)
    initial: "Node | None" = None

    def everything(self):
        return [inner for node in self.nodes for inner in (node, *node.descendants())]

    def has_history(self):
        return any(node.kind == "history" for node in self.nodes)


@dataclass(eq=False)
class Node:
    name: str
    area: Area
    kind: str = "state"
    shallow: bool = False
    areas: list[Area] = field(default_factory=list)
    arrows: list["Arrow"] = field(default_factory=list)
    defers: dict[str, bool] = field(default_factory=dict)
    """By event, whether the deferral has a guard."""

    def descendants(self):
        return [node for area in self.areas for node in area.everything()]

    def ancestors(self):
        owner = self.area.owner
        return [] if owner is None else [owner, *owner.ancestors()]

    def in_order(self, trigger):
        arrows = [arrow for arrow in self.arrows if arrow.trigger == trigger]
        return [a for a in arrows if not a.otherwise] + [a for a in arrows if a.otherwise]


@dataclass(eq=False)
class Arrow:
    source: Node
    trigger: str
    target: Node | None
    guarded: bool = False
    otherwise: bool = False
    external: bool = False

    @property
    def label(self):
        return f"{self.source.name}.{self.trigger}.{self.target and self.target.name}"

    def routes(self):
        if self.target is None or self.target.kind != "junction":
            return [[self]]
        return [[self, *rest] for onward in self.target.in_order("Completion") for rest in onward.routes()]


class Abort(Exception):
    pass


class Interpreter:
    KEPT = ("stage", "active", "steps", "values", "records", "queue", "timers")

    def __init__(self, root, decide, max_rounds):
        self.root, self.decide, self.max_rounds = root, decide, max_rounds
        self.nodes = root.everything()
        self.now = 0
        self.used = []
        """The features that have come into play."""
        self.clear()

    def clear(self):
        self.stage, self.active, self.steps, self.values = "NotInitialized", set(), 0, {}
        self.records, self.queue, self.timers = {}, [], {}

    def states(self):
        return tuple(node.name for node in self.nodes if node in self.active)

    def send(self, event, only=None):
        self.trace, self.moved, self.event, self.entered = [], False, event, set()
        before = {name: copy(getattr(self, name)) for name in self.KEPT}
        try:
            status = self.take(event, only)
        except Abort:
            vars(self).update(before)
            self.moved, self.entered = False, set()
            return "Failed"
        for node in self.entered & self.active:
            for arrow in node.arrows:
                if arrow.trigger in DELAYS:
                    self.timers[node, arrow.trigger] = self.now + DELAYS[arrow.trigger]
        if self.stage == "Finalized":
            self.queue = []
        return status

    def fire_earliest(self):
        node, kind = timer = min(self.timers, key=lambda timer: (self.timers[timer], f"{timer[0].name}.{timer[1]}"))
        self.now = self.timers.pop(timer)
        if kind == "every":
            self.timers[timer] = self.now + DELAYS[kind]
        self.used.append(kind)
        return self.send(kind, only=node)

    def take(self, event, only):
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
            self.forget(self.exit(self.root), [])
            self.finalize()
            return "Consumed"
        if self.is_deferred(event):
            self.queue.append(event)
            return "Deferred"
        status = "Consumed" if self.process(event, only) else "NotConsumed"
        while self.stage == "Initialized":
            index = next((index for index, queued in enumerate(self.queue) if not self.is_deferred(queued)), None)
            if index is None:
                break
            self.used.append("release")
            self.process(self.queue.pop(index))
        return status

    def deepest_first(self):
        return sorted(self.active, key=lambda node: (-len(node.ancestors()), self.nodes.index(node)))

    def is_deferred(self, event):
        """A deferral's guard leaves no trace, because the engine may skip those whose answer cannot matter."""
        deferring = (node for node in self.active if event in node.defers)
        return any(not node.defers[event] or self.decide(f"defer {node.name}", self.steps) for node in deferring)

    def process(self, event, only=None):
        fired = self.dispatch(event, only)
        if fired:
            self.complete()
        return fired

    def complete(self):
        for _ in range(self.max_rounds + 1):
            if not self.dispatch("Completion"):
                if any(node.kind not in ("state", "final") for node in self.active):
                    raise Abort
                return
        raise Abort

    def inputs_of(self, join):
        return [arrow for node in self.nodes for arrow in node.arrows if arrow.target is join]

    def is_enabled(self, route):
        target = route[-1].target
        if target and target.kind == "join" and any(a.source not in self.active for a in self.inputs_of(target)):
            return False
        return all(self.call(f"{arrow.label}?") for arrow in route if arrow.guarded)

    def dispatch(self, event, only=None):
        self.event = "TimeEvent" if only else event
        selected = []
        for node in [only] if only else self.deepest_first():
            if not any(route[0].source in node.descendants() for route in selected):
                routes = (route for arrow in node.in_order(event) for route in arrow.routes())
                selected += [route] if (route := next(filter(self.is_enabled, routes), None)) else []
        gone, fired = [], False
        for route in selected:
            source, target = route[0].source, route[-1].target
            if target and target.kind == "join":
                inputs = [other[0] for other in selected if other[-1].target is target]
                if len(inputs) == len(self.inputs_of(target)) and route[0] is inputs[-1]:
                    fired = True
                    gone += [] if any(arrow.source in gone for arrow in inputs) else self.join(inputs)
            else:
                fired = True
                if source not in gone:
                    gone += self.fork(source) if source.kind == "fork" else self.fire(route)
        return fired

    def fire(self, route):
        source, target = route[0].source, route[-1].target
        if target is None:
            self.act(route[0].label, source)
            return []
        self.used += [arrow.source.kind for arrow in route]
        scope = self.scope(source, target, route[0].external)
        exited = self.exit(scope)
        for arrow in route:
            self.act(arrow.label, arrow.source, arrow.target)
        self.forget(exited, [target])
        self.enter(scope, target, self.resumed_by([target]))
        return exited

    def fork(self, fork):
        self.used.append("fork")
        targets = [arrow.target for arrow in fork.arrows]
        scope = self.scope(fork, targets[0], False)
        exited = self.exit(scope)
        self.forget(exited, targets)
        for index, arrow in enumerate(fork.arrows):
            self.act(arrow.label, arrow.target)
            self.enter(scope, arrow.target, self.resumed_by(targets), targets[index + 1 :])
        return exited

    def join(self, inputs):
        before, join, exited = set(self.active), inputs[0].target, []
        scope = self.scope(inputs[0].source, join, False)
        for arrow in inputs:
            exited += self.exit(arrow.source.area, before)
            for ancestor in arrow.source.ancestors():
                if ancestor in scope.everything() and not self.active & set(ancestor.descendants()):
                    exited += self.exit(ancestor.area, before)
            if arrow is inputs[-1]:
                exited += self.exit(scope, before)
            self.act(arrow.label, arrow.source)
        self.forget(exited, [])
        self.enter(scope, join)
        return exited

    def scope(self, source, target, external):
        if not external:
            for outer, inner in ((source, target), (target, source)):
                for area in outer.areas:
                    if inner in area.everything():
                        return area
        area = source.area
        while target not in area.everything():
            area = area.owner.area
        return area

    def exit(self, area, before=None):
        before, exited = before or set(self.active), []
        for node in area.nodes:
            if node in self.active:
                if node.kind in ("state", "final") and area.has_history():
                    self.records[area] = [n for n in area.everything() if n in before and n.kind in ("state", "final")]
                for inner in reversed(node.areas):
                    exited += self.exit(inner, before)
                if node.kind == "state":
                    self.act(f"-{node.name}", node)
                self.active.remove(node)
                self.timers = {timer: due for timer, due in self.timers.items() if timer[0] is not node}
                self.moved = True
                exited.append(node)
        return exited

    def forget(self, exited, targets):
        for node in exited:
            if node not in targets and not any(around.area.has_history() for around in (node, *node.ancestors())):
                self.values.pop(node.name, None)

    def resumed_by(self, targets):
        return [ancestor for target in targets if target.kind == "history" for ancestor in target.ancestors()]

    def enter(self, area, target, resumed=(), later=(), record=()):
        if target in area.nodes and target.kind == "history":
            target, record = self.consult(target)
        on_the_way = [node for node in area.nodes if node in record or target in (node, *node.descendants())]
        if not on_the_way and any(other in area.everything() for other in later):
            return
        node = on_the_way[0] if on_the_way else area.initial
        if node is None:
            return
        if node in self.active:
            (inner,) = (inner for inner in node.areas if target in inner.everything())
            self.enter(inner, target, resumed, later)
            return
        self.active.add(node)
        self.entered.add(node)
        self.moved = True
        if node.kind == "state":
            self.act(f"+{node.name}", node)
            if node.areas and node not in resumed and node not in record:
                self.act(f"init:{node.name}", node)
            for inner in node.areas:
                self.enter(inner, target, resumed, later, record)
        elif node.kind == "final" and area.owner is None:
            self.finalize()
        elif node.kind == "final" and all(
            any(other.kind == "final" and other in self.active for other in a.nodes) for a in area.owner.areas
        ):
            self.act(f"done:{area.owner.name}", area.owner)

    def consult(self, history):
        if record := self.records.get(history.area):
            self.used.append("shallow" if history.shallow else "deep")
            return None, record[:1] if history.shallow else record
        for arrow in history.in_order("Completion"):
            if self.is_enabled([arrow]):
                self.used.append("history's way out")
                self.act(arrow.label, arrow.target)
                return arrow.target, ()
        return None, ()

    def finalize(self):
        self.act("finalizer")
        self.stage = "Finalized"

    def act(self, label, *nodes):
        self.call(label)
        self.steps += 1
        for node in nodes:
            if node.kind == "state":
                self.values[node.name] = self.values.get(node.name, 0) + 1

    def call(self, label):
        self.trace.append((label, self.event, self.states()))
        return self.decide(label, self.steps)
