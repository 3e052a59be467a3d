"""On random documents, the engine exits, fires and enters exactly as the W3C's algorithm does."""

import random
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from stateflows_es import StateMachine, Status
from stateflows_es.scxml import Signal, load
from tests.behaviors.support import Subject
from tests.scxml.w3c import Endless, Interpreter, Node, Transition

LIMIT = 30
NAMES = ["a", "a.x", "b", "c"]


def grow(rng, ids, parent, depth):
    for _ in range(rng.randint(2, 3)):
        tag = rng.choice(["state", "state", "parallel"]) if depth < 2 and rng.random() < 0.7 else "leaf"
        if tag == "leaf" and parent.tag == "state" and rng.random() < 0.25:
            tag = "final"
        node = Node(f"s{next(ids)}", tag.replace("leaf", "state"), parent, raises=rng.choice([""] * 15 + NAMES[2:]))
        parent.children.append(node)
        if tag in ("state", "parallel"):
            grow(rng, ids, node, depth + 1)
            if rng.random() < 0.4:
                node.histories.append(Node(f"h{next(ids)}", "history", node, deep=rng.random() < 0.5))


def targets_in(rng, top):
    """One state or history, or states in different children of a parallel."""
    target = rng.choice(top.descendants())
    if target.tag == "parallel" and rng.random() < 0.6:
        return [rng.choice([child, *child.descendants()]) for child in rng.sample(target.children, 2)]
    return [rng.choice([target, *target.histories * 2])]


def random_document(rng):
    root = Node("", "scxml", None)
    grow(rng, count(), root, 0)
    for node in root.descendants():
        if node.is_compound and rng.random() < 0.4:
            node.initial = node.histories or targets_in(rng, node)
        for history in node.histories:
            history.transitions.append(Transition(history, "", targets_in(rng, node)))
        for _ in range(rng.randint(0, 2) if node.tag != "final" else 0):
            top = rng.choice([node, *node.ancestors()] if node.children else node.ancestors())
            event = rng.choice([*NAMES * 12, "done.state", f"done.state.{node.id}", ""])
            targets = targets_in(rng, top) if rng.random() < 0.9 or not event else []
            node.transitions.append(Transition(node, event, targets, rng.random() < 0.3, rng.choice([""] * 12 + NAMES)))
    return root


def to_xml(node):
    def element(tag, content="", **attributes):
        return f"<{tag}{''.join(f' {name}={text!r}' for name, text in attributes.items() if text)}>{content}</{tag}>\n"

    def ids(nodes):
        return " ".join(target.id for target in nodes)

    def raising(part):
        return part.raises and element("raise", event=part.raises)

    content = [node.raises and element("onentry", raising(node)), *map(to_xml, node.histories + node.children)]
    for t in node.transitions:
        kind = "internal" if t.internal else ""
        content.append(element("transition", raising(t), event=t.event, target=ids(t.targets), type=kind))
    return element(node.tag, "".join(content), id=node.id, initial=ids(node.initial), type="deep" if node.deep else "")


async def compare(seed, path):
    rng, trace, seen = random.Random(seed), [], Counter()
    root = random_document(rng)
    path.write_text(to_xml(root))
    machine = StateMachine("Random", extends=load(path), max_default_rounds=LIMIT)

    @machine.observer
    async def note(ctx, step, proceed):
        if step.kind in ("entry", "exit", "effect"):
            trace.append(f"{step.kind} {step.name}")
        await proceed()

    subject, expected = Subject(machine), Interpreter(root, LIMIT)
    for step, name in enumerate([None, *rng.choices(NAMES, k=20)]):
        outcome, status = await subject.run(Signal(name) if name else "Initialize"), Status.FAILED
        with suppress(Endless):
            if name:
                status = Status.CONSUMED if expected.send(name) else Status.NOT_CONSUMED
            else:
                expected.start()
                status = Status.INITIALIZED
        where = f"seed {seed}, step {step}: {name}"
        assert (outcome.status, trace) == (status, expected.trace), where
        seen[status] += 1
        if status is Status.FAILED:
            break
        assert subject.stored.states == expected.states(), where
        seen["history"] += bool(subject.stored.history)
    return seen


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 1000), marks=pytest.mark.acceptance)], ids=len)
async def test_the_engine_agrees_with_the_w3c_algorithm(seeds, tmp_path):
    seen = Counter()
    for seed in seeds:
        seen += await compare(seed, tmp_path / "random.scxml")
    assert min(seen[kind] for kind in (Status.CONSUMED, Status.NOT_CONSUMED, "history")) >= 50
    assert seen[Status.FAILED] > 0
