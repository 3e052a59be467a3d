"""The engine plans each move once and keeps it. On random charts it must agree with an interpreter that does not."""

import json
import random
import zlib
from collections import Counter
from itertools import count

import pytest

from stateflows_es import StateMachine
from stateflows_es.behaviors.machines import chart as planning
from tests.behaviors.reference import Abort, Area, Arrow, Interpreter, Node
from tests.behaviors.support import Back, Count, Go, Subject

pytestmark = pytest.mark.filterwarnings("ignore:a region of")

TRIGGERS = {"Go": Go, "Back": Back}
EVENTS = ["Go"] * 12 + ["Back"] * 12 + ["Initialize", "Finalize", "Reset"]
MAX_ROUNDS = 4


def decide(label, steps):
    number = zlib.crc32(f"{label} {steps}".encode())
    if number % 199 == 0:
        raise Abort
    return number % 7 < 3


def random_area(rng, names, owner=None, depth=0):
    area = Area(owner)
    area.nodes = [Node(f"S{next(names)}", area) for _ in range(rng.randint(1, 3))]
    if owner is None or rng.random() < 0.9:
        area.initial = rng.choice(area.nodes)
    for node in area.nodes:
        regions = rng.choice([[0, 1, 2, 3], [0, 0, 1, 2], [0, 0, 0, 1], [0]][depth])
        node.areas = [random_area(rng, names, node, depth + 1) for _ in range(regions)]
    if rng.random() < 0.4:
        area.nodes.insert(rng.randint(0, len(area.nodes)), Node(f"F{next(names)}", area, final=True))
    return area


def reachable_from(source, root):
    """Every state but those in a sibling of a region around the source."""
    barred, area = [], source.area
    while area.owner is not None:
        barred += [node for other in area.owner.areas if other is not area for node in other.everything()]
        area = area.owner.area
    return [node for node in root.everything() if node not in barred]


def add_random_arrows(rng, source, root):
    choices = [None, *reachable_from(source, root)]
    weights = [3 if node is None else 6 if node.area is source.area else 1 for node in choices]
    for trigger, counts in (("Go", [0, 1, 1, 3]), ("Back", [0, 0, 1, 2]), ("Completion", [0] * 8 + [1, 2])):
        targets = list(dict.fromkeys(rng.choices(choices, weights, k=rng.choice(counts))))
        has_else = len(targets) > 1 and rng.random() < 0.5
        for index, target in enumerate(targets):
            needs_guard = (has_else and index == 1) or (trigger == "Completion" and target is None)
            otherwise = has_else and index == 0 and not needs_guard
            guarded = not otherwise and (needs_guard or rng.random() < 0.6)
            external = target is not None and rng.random() < 0.3
            label = f"{source.name}.{trigger}.{target and target.name}"
            source.arrows.append(Arrow(label, source, trigger, target, guarded, otherwise, external))


def build(root, trace):
    machine = StateMachine("Random", data=Count, max_default_rounds=MAX_ROUNDS)
    states = {}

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
                if node is not None and not node.final:
                    ctx.data_of(states[node]).n += 1

        return run

    def fill(holder, area):
        for node in area.nodes:
            if node.final:
                states[node] = holder.final(node.name)
                continue
            states[node] = state = holder.state(node.name, initial=node is area.initial, data=Count)
            state.on_entry(action(f"+{node.name}", node))
            state.on_exit(action(f"-{node.name}", node))
            if node.areas:
                state.on_init(action(f"init:{node.name}", node))
                state.on_finalize(action(f"done:{node.name}", node))
            for number, inner in enumerate(node.areas):
                fill(state.region(str(number)), inner)

    fill(machine, root)
    machine.on_finalize(action("finalizer"))
    for node, state in states.items():
        for arrow in node.arrows:
            options = {
                "to": states.get(arrow.target),
                "when": [guard(f"{arrow.label}?")] if arrow.guarded else [],
                "do": action(arrow.label, node, arrow.target),
                "otherwise": arrow.otherwise,
                "external": arrow.external,
            }
            if arrow.trigger == "Completion":
                state.default(**options)
            else:
                state.on(TRIGGERS[arrow.trigger], **options)
    # Gives every chart both event types, so that `ctx.event` is always of the class that was sent.
    unreachable = machine.state("Unreachable")
    for event in TRIGGERS.values():
        unreachable.on(event)
    return machine


def compare(seed):
    """Runs one chart on both, and counts what happened."""
    rng = random.Random(seed)
    root = random_area(rng, count())
    for node in root.everything():
        if not node.final:
            add_random_arrows(rng, node, root)
    trace, seen = [], Counter()
    subject, expected = Subject(build(root, trace)), Interpreter(root, decide, MAX_ROUNDS)
    for step in range(40):
        event = "Reset" if expected.stage == "Finalized" and rng.random() < 0.5 else rng.choice(EVENTS)
        trace.clear()
        outcome, status = subject.send(event), expected.send(event)
        where = f"seed {seed}, step {step}: {event}"
        assert trace == expected.trace, where
        assert (outcome.status, outcome.info is not None) == (status, expected.moved), where
        assert (subject.stored.lifecycle, subject.stored.states) == (expected.stage, expected.states()), where
        assert (subject.data or {"n": 0}) == {"n": expected.steps}, where
        assert {name: json.loads(data)["n"] for name, data in subject.stored.state_data.items()} == expected.values, (
            where
        )
        seen.update([status, expected.stage, *(label[:5] for label, _, _ in trace if ":" in label)])
        seen["several fired"] += len(outcome.transitions) > 2
    return seen


def test_sm_10_to_sm_18_sm_27_sm_28_the_engine_agrees_with_a_naive_interpreter():
    seen = sum(map(compare, range(60)), Counter())
    for kind in ("Consumed", "NotConsumed", "Failed", "Rejected", "Finalized", "init:", "done:", "several fired"):
        assert seen[kind] >= 10, f"the charts hardly exercise {kind}"


def test_emptying_the_table_of_configurations_changes_nothing(monkeypatch):
    monkeypatch.setattr(planning, "MAX_PLANS", 2)
    assert sum(map(compare, range(1000, 1015)), Counter())["Consumed"] > 100
