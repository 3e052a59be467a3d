"""The real tools accept the diagrams, and show all their text."""

from functools import partial

import pytest

from examples.fines.app import fine
from examples.orders.order import order
from examples.sepsis.app import screening
from stateflows_es.diagrams.mermaid import to_mermaid
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.diagrams.plantuml import to_plantuml
from stateflows_es.scxml import load
from tests.barriers.graphs import Builder, Trace
from tests.diagrams import renderers
from tests.diagrams.charts import AWKWARD_NAMES, PLAYER, awkward, every_feature, spelt_out
from tests.diagrams.graphs import awkward_activity, every_node, loops, wired
from tests.support.stage import REPOSITORY

SCXML_CASES = REPOSITORY.parent / "shared/data/scxml"
TOOLS = {
    "plantuml": (to_plantuml, renderers.plantuml),
    "mermaid-11": (to_mermaid, partial(renderers.mermaid, 11)),
    "mermaid-13": (to_mermaid, partial(renderers.mermaid, 13)),
}

pytestmark = [pytest.mark.acceptance, pytest.mark.parametrize("tool", TOOLS)]


def shown(tool, pictures, directory):
    write, render = TOOLS[tool]
    return [renderers.text_of(svg) for svg in render([write(picture) for picture in pictures], directory)]


def squeezed(text):
    return "".join(text.split())


def assert_all_is_shown(tool, machines, directory):
    everything_active = [[vertex.name for vertex in machine._blueprint.root._walk()] for machine in machines]
    pictures = [
        picture_of(machine.name, machine._blueprint, names)
        for machine, names in zip(machines, everything_active, strict=True)
    ]
    for machine, picture, text in zip(machines, pictures, shown(tool, pictures, directory), strict=True):
        boxes = [picture.root, *picture.root.walk()]
        arrows = [*picture.arrows, *(start for box in boxes for start in box.starts)]
        states = [vertex for vertex in machine._blueprint.root._walk() if vertex._kind in ("state", "final")]
        expected = [state.name for state in states]
        expected += [region.name for state in states for region in state._regions if not region._is_wrapper]
        expected += [line for box in boxes for line in box.lines]
        expected += ["".join(arrow.label) for arrow in arrows]
        expected = [squeezed(part) for part in expected if part]
        assert [part for part in expected if text.count(part) < expected.count(part)] == [], machine.name


def test_the_examples_and_every_feature_are_rendered_with_all_their_text(tool, tmp_path):
    assert_all_is_shown(tool, [fine, order, every_feature(), load(PLAYER)], tmp_path)


def test_activities_are_rendered_with_all_their_text(tool, tmp_path):
    graphs = [wired(activity) for activity in (screening, every_node(), loops())]
    graphs += [Builder(seed, Trace()).activity._graph for seed in range(10)]
    pictures = [picture_of("Title", graph, [node.name for node in graph.root.walk()]) for graph in graphs]
    symbols = "initial", "end", "decision", "merge", "fork", "join"
    for picture, text in zip(pictures, shown(tool, pictures, tmp_path), strict=True):
        expected = [part for box in picture.root.walk() if box.kind not in symbols for part in (box.name, *box.lines)]
        expected += [part for arrow in picture.arrows for part in arrow.label] + ["Title"] * (tool == "plantuml")
        assert [part for part in expected if squeezed(part) not in text] == []
        assert sorted(text) == sorted(squeezed("".join(expected)))


@pytest.mark.parametrize(
    "define",
    [lambda name: awkward(name)._blueprint, lambda name: wired(awkward_activity(name))],
    ids=["machine", "activity"],
)
def test_a_name_is_rendered_as_text_wherever_it_is_used(tool, define, tmp_path):
    names = ["Plain", *AWKWARD_NAMES]
    plain, *others = shown(tool, [picture_of(name, define(name)) for name in names], tmp_path)
    assert plain.count("Plain") >= 13
    for name, text in zip(AWKWARD_NAMES, others, strict=True):
        # Labels may come in another order.
        assert sorted(text.replace(squeezed(spelt_out(name)), "Plain")) == sorted(plain), name


def test_scxml_documents_are_rendered_with_all_their_text(tool, tmp_path):
    if not SCXML_CASES.is_dir():
        pytest.skip("the SCXML cases are not in ../shared/data/scxml")
    machines = [load(path) for path in sorted(SCXML_CASES.rglob("*.scxml"))]
    assert machines
    assert_all_is_shown(tool, machines, tmp_path)
