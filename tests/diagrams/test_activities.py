import re
from typing import get_args

import pytest

from stateflows_es import Activity
from stateflows_es.behaviors.activities.graph import Kind
from stateflows_es.diagrams.mermaid import to_mermaid
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.diagrams.plantuml import to_plantuml
from tests.diagrams.charts import AWKWARD_NAMES, spelt_out
from tests.diagrams.graphs import awkward_activity, every_node, loops, wired

ESCAPES = {to_mermaid: (r"#(\d+);", 10), to_plantuml: (r"<U\+(\w+)>", 16)}

both_formats = pytest.mark.parametrize("write", ESCAPES)


def draw(write, activity, active=()):
    return write(picture_of(activity.name, wired(activity), active))


def unescaped(write, text):
    escape, base = ESCAPES[write]
    return re.sub(escape, lambda found: chr(int(found[1], base)), text.replace(r"\n", "; "))


def names_in(activity):
    return {f"n{number}": node.name for number, node in enumerate(activity._node.walk(), 1)}


def arrows(write, activity):
    """Alike for both formats, with names for ids."""
    text = draw(write, activity).replace("-[dashed]->", "-.->")
    text = re.sub(r'->\|"(.*)"\| (\w+)', r"-> \2 : \1", text)
    names = names_in(activity)
    lines = [unescaped(write, line.strip()) for line in text.splitlines() if "->" in line]
    return sorted(re.sub(r"\bn\d+(f\d)?\b", lambda found: names.get(found[0], "*"), line) for line in lines)


def boxes(write, activity):
    """Each box's text, after the titles of the scopes around it."""
    texts, places, path = {}, {}, []
    for line in map(str.strip, draw(write, activity).splitlines()):
        found = re.match(r'(?:subgraph )?(?P<id>\w+?)a? ?\["(?P<text>.*)"\]', line)
        found = found or re.match(r'state "(?P<text>.*)" as (?P<id>\w+)', line)
        if found := found or re.match(r"(?P<id>\w+) : (?P<text>.*)", line):
            places.setdefault(found["id"], [texts[scope][0] for scope in path])
            texts.setdefault(found["id"], []).append(unescaped(write, found["text"]))
            path += [found["id"]] * (line.startswith("subgraph") or line.endswith(" {"))
        elif line in ("end", "}"):
            path.pop()
    return sorted(" > ".join([*places[id], "; ".join(lines)]) for id, lines in texts.items())


def test_the_sample_has_every_kind_of_node():
    kinds = {kind for group in get_args(Kind) for kind in get_args(group) or [group]}
    assert {node.kind for node in every_node()._node.walk()} == kinds - {"root"}


@both_formats
def test_nodes_are_in_their_scopes_with_their_kinds_options_hooks_and_handlers(write):
    assert boxes(write, every_node()) == [
        "split; {reentrant, fires=any, exclusive}; catch KeyError / skip",
        "«activity»; init Submit / open_order; init / open_empty; finalize / archive",
        "«input» Line",
        "«output» Label; {retain, expires after 7d}",
        "«parallel» Pack > wrap",
        "«parallel» Pack > «input» Line",
        "«parallel» Pack > «iterative» Check > Weigh; do / put_on_scales",
        "«parallel» Pack > «iterative» Check > «input» Parcel",
        "«parallel» Pack > «iterative» Check > «output» Weighed; Parcel",
        "«parallel» Pack > «iterative» Check; for each Parcel",
        "«parallel» Pack > «output» Parcel",
        "«parallel» Pack; for each Line; {chunk_size=10, max_concurrency=4, interleave}; init / heat_glue; "
        "finalize / sweep; catch TimeoutError / give_up",
        "«publish» tell; {immediate, audience=parent}",
        "«send» call_van; to host/Action/Van/1 in fleet",
        "«store» Shelf",
        "«structured» Review",
        "«structured» Review > «accept» Approve | Pause",
        "«structured» Review > «time» after 3d; do / give_notice",
        "«time» Noon; cron 0 12 * * *",
    ]


@both_formats
def test_object_flows_are_solid_and_control_flows_dashed_each_with_its_label(write):
    assert arrows(write, every_node()) == [
        "Begin -.-> Review.accept Approve | Pause : «initial» Begin",
        "Both -.-> Noon",
        "Both -.-> Review",
        "Check --> Pack.Parcel out : Parcel",
        "Check.Parcel in --> Weigh : Parcel",
        "Gather --> Pack : Line; {weight=10}",
        "Initial -.-> Both : «fork» Both",
        "Line in --> Size : Line; «decision» Size",
        "Noon -.-> Ready",
        "Pack --> Label out : Parcel; [parcel.grams > 0]; / print_label → Label; [is_legible]",
        "Pack --> Shelf : Parcel",
        "Pack.Line in --> wrap : Line",
        "Ready -.-> Rush : «decision» Rush",
        "Review -.-> Ready : «join» Ready",
        "Review.accept Approve | Pause -.-> Review.Final",
        "Review.after 3d -.-> tell",
        "Rush -.-> Done : [else]; «final» Done",
        "Rush -.-> call_van : [is_urgent]",
        "Shelf --> call_van : Parcel; {weight=0}",
        "Size --> Gather : Line; [else]; «merge» Gather",
        "Size --> split : Line; [is_large]",
        "Weigh --> Weighed : Parcel",
        "split --> Gather : Line",
        "wrap --> Check : Parcel",
    ]


@pytest.mark.parametrize(
    ("write", "pattern", "symbols"),
    [
        (to_mermaid, r'(\w+)@{ shape: (\S+), label: " " }', ["f-circ", "fr-circ", "diam", "diam", "fork", "fork"]),
        (to_plantuml, r"state (\w+) <<(\w+)>>", ["start", "end", "choice", "choice", "fork", "join"]),
    ],
)
def test_control_nodes_have_their_symbols(write, pattern, symbols):
    activity = every_node()
    drawn = {names_in(activity)[id]: symbol for id, symbol in re.findall(pattern, draw(write, activity))}
    assert [drawn[name] for name in ("Initial", "Done", "Size", "Gather", "Both", "Ready")] == symbols


def test_in_mermaid_each_other_kind_has_a_shape_of_its_own():
    shapes = set(re.findall(r'n\d+\["(«\w+»)?.*"\]@{ shape: (\S+) }', draw(to_mermaid, every_node())))
    assert len(shapes) == len(dict(shapes)) == len({shape for _, shape in shapes}) == 8


@both_formats
def test_a_flow_that_the_tools_would_lose_is_led_through_a_box_outside_its_scope(write):
    assert arrows(write, loops()) == [
        "* --> again",
        "* -.-> Outer",
        "* -.-> Outer",
        "* -.-> again",
        "* -.-> inner",
        "Initial -.-> again",
        "Outer -.-> * : [is_inward]",
        "Outer -.-> * : [is_repeated]",
        "Outer -.-> last",
        "again --> * : int; [is_second]",
        "again -.-> * : [is_first]",
        "again -.-> Outer",
        "inner -.-> * : [is_outward]",
        "last -.-> last : [is_only]",
    ]
    assert boxes(write, loops()).count("«flow»") == 5


@both_formats
def test_a_computed_time_and_recipient_are_their_expressions(write):
    activity = Activity("Remind")
    reminder = activity.send(to=lambda ctx: ctx.data.owner, name="Remind")(lambda ctx: ctx.data.note)
    activity.at(lambda ctx: ctx.data.due).then(reminder)
    assert boxes(write, activity) == ["«send» Remind; do / ctx.data.note; to ctx.data.owner", "«time» at ctx.data.due"]


def test_only_armed_nodes_and_the_scopes_around_them_are_marked():
    active = ["Review", "Review.after 3d", "Noon"]
    names = names_in(every_node())
    marks = re.findall(r"class (\S+) (?:enclosing|active)", draw(to_mermaid, every_node(), active))
    assert [[names[id] for id in ids.split(",")] for ids in marks] == [active[:1], active[1:]]
    assert [names[id] for id in re.findall(r" as (\w+).*b45309", draw(to_plantuml, every_node(), active))] == active
    assert "b45309" not in draw(to_mermaid, every_node()) + draw(to_plantuml, every_node())


@both_formats
@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_a_name_stays_text(write, name):
    text, plain = draw(write, awkward_activity(name)), draw(write, awkward_activity("Plain"))
    assert unescaped(write, text) == unescaped(write, plain).replace("Plain", spelt_out(name))
    syntax, escape = r"""["':;<>{}%!$&#*~`|=@\\\n]|\[\[|--|__|//|direction\s""", ESCAPES[write][0]
    assert re.findall(syntax, re.sub(escape, "x", text)) == re.findall(syntax, re.sub(escape, "x", plain))
