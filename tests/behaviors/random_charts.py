"""Seeded random charts, as the reference interpreter reads them and as state machines."""

import zlib
from datetime import timedelta
from itertools import count

from stateflows_es import StateMachine
from tests.behaviors.reference import DELAYS, Abort, Area, Arrow, Node
from tests.behaviors.support import Back, Count, Go

TRIGGERS = {"Go": Go, "Back": Back}
MAX_ROUNDS = 6
# How many transitions a state may have for each trigger.
COUNTS = {
    "Go": [0, 1, 1, 3],
    "Back": [0, 0, 1, 2],
    "Completion": [0] * 12 + [1, 2],
    "after": [0] * 6 + [1, 2],
    "every": [0] * 8 + [1],
}


def decide(label, steps):
    number = zlib.crc32(f"{label} {steps}".encode())
    if number % 199 == 0 and not label.startswith("defer"):
        raise Abort
    return number % 7 < 3


def random_chart(rng):
    names = count()
    root = _random_area(rng, names)
    for node in root.everything():
        if node.kind == "state":
            for trigger, counts in COUNTS.items():
                _add_arrows(rng, node, root, trigger, rng.choice(counts))
            if rng.random() < 0.1:
                event = rng.choice(list(TRIGGERS))
                node.defers[event] = bool(node.in_order(event)) or rng.random() < 0.3
        elif node.kind == "history":
            inside = [other for other in node.area.everything() if other.kind in ("state", "final")]
            for index, target in enumerate(rng.sample(inside, min(len(inside), rng.randint(0, 2)))):
                node.arrows.append(
                    Arrow(node, "Completion", target, guarded=(index == 0 and rng.random() < 0.7) or index > 0)
                )
        elif node.kind != "final":
            _add_branches(rng, node, root)
    for node in root.everything():
        if len(node.areas) > 1:
            _add_fork_and_join(rng, names, node, root)
    return root


def _random_area(rng, names, owner=None, depth=0):
    area = Area(owner)
    area.nodes = [Node(f"S{next(names)}", area) for _ in range(rng.randint(1 + (owner is None), 3))]
    if owner is None or rng.random() < 0.9:
        area.initial = rng.choice(area.nodes)
    for node in area.nodes:
        regions = rng.choice([[0, 1, 2, 3], [0, 0, 1, 2], [0, 0, 0, 1], [0]][depth])
        node.areas = [_random_area(rng, names, node, depth + 1) for _ in range(regions)]
    for kind, chance in {"final": 0.3, "choice": 0.15, "junction": 0.15, "history": 0.35 if owner else 0}.items():
        if rng.random() < chance:
            node = Node(f"{kind}{next(names)}", area, kind, shallow=rng.random() < 0.4)
            area.nodes.insert(rng.randint(0, len(area.nodes)), node)
    return area


def _reachable_from(source, root):
    """Everything but forks, joins and what is in a sibling of a region around the source."""
    barred = []
    for inner in (source, *source.ancestors())[:-1]:
        barred += [node for area in inner.area.owner.areas if area is not inner.area for node in area.everything()]
    return [node for node in root.everything() if node not in barred and node.kind not in ("fork", "join")]


def _may_lead_to(source, target):
    """Junctions lead only outwards, and only to where their own region can, so routes neither loop nor cross."""
    if target.kind != "junction":
        return True
    return source in target.area.everything() and (source.kind != "junction" or source.area is not target.area)


def _add_arrows(rng, source, root, trigger, number):
    choices = [None, *(node for node in _reachable_from(source, root) if _may_lead_to(source, node))]
    weights = [
        3 if node is None else 6 if node.area is source.area or node.kind == "history" else 1 for node in choices
    ]
    targets = list(dict.fromkeys(rng.choices(choices, weights, k=number)))
    has_else = len(targets) > 1 and rng.random() < 0.5
    for index, target in enumerate(targets):
        needs_guard = (has_else and index == 1) or (trigger == "Completion" and target is None)
        otherwise = has_else and index == 0 and not needs_guard
        guarded = not otherwise and (needs_guard or rng.random() < 0.6)
        external = target is not None and rng.random() < 0.3
        source.arrows.append(Arrow(source, trigger, target, guarded, otherwise, external))


def _add_branches(rng, source, root):
    choices = [node for node in _reachable_from(source, root) if _may_lead_to(source, node) and node is not source]
    if source.kind == "junction":
        choices = [node for node in choices if not any(len(around.areas) > 1 for around in _between(source, node))]
    first, *others = rng.sample(choices, min(len(choices), rng.randint(2, 3)))
    if source.kind == "join" and len(others) < 2:
        source.arrows.append(Arrow(source, "Completion", first))
        return
    otherwise = source.kind != "junction" or rng.random() < 0.5
    source.arrows.append(Arrow(source, "Completion", first, guarded=not otherwise, otherwise=otherwise))
    source.arrows += [Arrow(source, "Completion", target, guarded=True) for target in others]


def _between(junction, node):
    """The states that hold `node` within the junction's own region."""
    return [around for around in node.ancestors() if around in junction.area.everything()]


def _add_fork_and_join(rng, names, orthogonal, root):
    def one_in_each_of_some_regions(*kinds):
        areas = rng.sample(orthogonal.areas, rng.randint(2, len(orthogonal.areas)))
        return [rng.choice([node for node in area.everything() if node.kind in kinds]) for area in areas]

    area = orthogonal.area
    fork, join = (Node(f"{kind}{next(names)}", area, kind) for kind in ("fork", "join"))
    area.nodes += [fork, join]
    source = rng.choice([node for node in area.everything() if node.kind == "state"])
    source.arrows.insert(0, Arrow(source, "Go", fork, guarded=True))
    if "Go" in source.defers:
        source.defers["Go"] = True
    fork.arrows = [Arrow(fork, "Completion", node) for node in one_in_each_of_some_regions("state", "final", "history")]
    for source in one_in_each_of_some_regions("state"):
        source.arrows.append(Arrow(source, "Completion", join))
    _add_branches(rng, join, root)


def build(root, trace):
    machine = StateMachine("Random", data=Count, max_default_rounds=MAX_ROUNDS)
    vertices = {}

    def guard(label):
        def run(ctx, *_):
            trace.append((label, type(ctx.event).__name__, ctx.states))
            return decide(label, ctx.data.n)

        return run

    def action(label, *nodes):
        def run(ctx, *_):
            guard(label)(ctx)
            ctx.data.n += 1
            for node in nodes:
                if node is not None and node.kind == "state":
                    ctx.data_of(vertices[node]).n += 1

        return run

    def fill(holder, area):
        for node in area.nodes:
            if node.kind != "state":
                options = {"shallow": node.shallow} if node.kind == "history" else {}
                vertices[node] = getattr(holder, node.kind)(node.name, **options)
                continue
            vertices[node] = state = holder.state(node.name, initial=node is area.initial, data=Count)
            state.on_entry(action(f"+{node.name}", node))
            state.on_exit(action(f"-{node.name}", node))
            for event, guarded in node.defers.items():
                when = [lambda ctx, _, name=node.name: decide(f"defer {name}", ctx.data.n)] if guarded else []
                state.defer(TRIGGERS[event], when=when)
            if node.areas:
                state.on_init(action(f"init:{node.name}", node))
                state.on_finalize(action(f"done:{node.name}", node))
            for number, inner in enumerate(node.areas):
                fill(state.region(str(number)), inner)

    fill(machine, root)
    machine.on_finalize(action("finalizer"))
    for node, vertex in vertices.items():
        for arrow in node.arrows:
            options = {
                "to": vertices.get(arrow.target),
                "when": [guard(f"{arrow.label}?")] if arrow.guarded else [],
                "do": action(arrow.label, node, arrow.target),
                "otherwise": arrow.otherwise,
                "external": arrow.external,
            }
            if arrow.trigger == "Completion":
                (vertex.default if node.kind == "state" else vertex.then)(**options)
            elif arrow.trigger in DELAYS:
                getattr(vertex, arrow.trigger)(timedelta(milliseconds=DELAYS[arrow.trigger]), **options)
            else:
                vertex.on(TRIGGERS[arrow.trigger], **options)
    # Gives every chart both event types, so that `ctx.event` is always of the class that was sent.
    unreachable = machine.state("Unreachable")
    for event in TRIGGERS.values():
        unreachable.on(event)
    return machine


def check_legal(root, names):
    """Only states are active, each inside an active one, and one in each region unless it has no initial state."""
    active = [node for node in root.everything() if node.name in names]
    assert tuple(node.name for node in active) == tuple(names)
    for node in active:
        assert node.kind in ("state", "final")
        assert all(ancestor in active for ancestor in node.ancestors())
    for area in (root, *(area for node in active for area in node.areas)) if active else ():
        assert sum(node in active for node in area.nodes) in ((1,) if area.initial else (0, 1))
