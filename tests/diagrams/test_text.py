import re

import pytest

from stateflows_es import App, StateMachine
from stateflows_es.diagrams.mermaid import to_mermaid
from stateflows_es.diagrams.names import name_of
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.diagrams.plantuml import to_plantuml
from stateflows_es.scxml import load
from tests.diagrams.charts import AWKWARD_NAMES, PLAYER, Approve, Pause, awkward, every_feature, spelt_out

ESCAPES = {to_mermaid: (r"#(\d+);", 10, "<br>"), to_plantuml: (r"<U\+(\w+)>", 16, r"\n")}

both_formats = pytest.mark.parametrize("write", ESCAPES)


def draw(write, machine, active=()):
    App("test", [machine])
    return write(picture_of(machine.name, machine._blueprint, active))


def read(write, machine):
    """The diagram's statements, with names for ids, and labels unescaped and on one line."""
    escape, base, line_break = ESCAPES[write]
    names = {f"s{number}": vertex.name for number, vertex in enumerate(machine._blueprint.root._walk(), 1)}
    text = re.sub(r"\bs\d+\b", lambda found: names[found[0]], draw(write, machine)).replace(line_break, " ")
    return [line.strip() for line in re.sub(escape, lambda found: chr(int(found[1], base)), text).splitlines()]


@both_formats
def test_every_kind_of_transition_is_an_arrow_with_its_label(write):
    assert {line for line in read(write, every_feature()) if "-->" in line} == {
        "[*] --> Draft : Submit",
        "Draft --> Size : Submit [is_signed and ctx.instance != '0'] / stamp «choice» Size",
        "Draft --> Expired : after 3d",
        "Size --> Split : [is_large] «fork» Split",
        "Size --> Payout : [else]",
        "Split --> Reading",
        "Split --> Auditing",
        "Review --> Draft : «exception» TimeoutError",
        "[*] --> Reading",
        "Reading --> Cleared : Approve",
        "Reading --> Reading : every 1h",
        "[*] --> Counting",
        "Counting --> Counted : at 2030-01-01 00:00:00+00:00",
        "Auditing --> Counted : after audit_time",
        "Cleared --> Both : «join» Both",
        "Counted --> Both",
        "Both --> Payout",
        "Payout --> Done : [Payout.completed]",
        "Payout --> Paused : Pause",
        "[*] --> Queued",
        "Queued --> Transfer : EveryMonday",
        "[*] --> Signing",
        "Signing --> Wiring : Approve",
        "Wiring --> Sent : Approve",
        "Paused --> Route : Resume «junction» Route",
        "Route --> Where : [is_recent] «history» Where",
        "Route --> Stage : [else] «history» Stage",
        "Sent --> [*]",
        "Done --> [*]",
        "Expired --> [*]",
    }


@both_formats
def test_actions_deferrals_and_transitions_that_stay_inside_are_lines_of_text(write):
    text = "\n".join(read(write, every_feature()))
    for line in (
        "entry / greet",
        "exit / save",
        "Add note / keep_note, tell",
        "Approve [is_early] / defer",
        "cron 0 9 * * MON in Europe/Rome / remind",
        "finalize / archive",
        "Restart → Review",
        "Restart → Queued",
        "Restart → Transfer «external»",
    ):
        assert text.count(line) == 1, line


@pytest.mark.parametrize(
    ("write", "symbols"),
    [
        (to_mermaid, ["Route <<choice>>", '"H*" as Where', '"H" as Stage']),
        (to_plantuml, ["Route <<start>>", "Where <<history*>>", "Stage <<history>>"]),
    ],
)
def test_pseudostates_have_their_symbols(write, symbols):
    expected = ["Size <<choice>>", "Split <<fork>>", "Both <<join>>", *symbols]
    assert {f"state {symbol}" for symbol in expected} <= set(read(write, every_feature()))


@both_formats
def test_states_are_nested_in_their_regions_and_composites(write):
    path, places = [], {}
    for line in read(write, every_feature()):
        if name := re.match(r'state "(\w+)"', line):
            places[name[1]] = "/".join(path)
            path += [name[1]] * line.endswith("{")
        elif line == "}":
            path.pop()
    assert [places[name] for name in ("Reading", "Counted", "Wiring", "Sent", "Paused")] == [
        "Review/Legal",
        "Review/Money",
        "Payout/Transfer",
        "Payout",
        "",
    ]


@both_formats
def test_several_loops_of_one_state_are_all_shown(write):
    machine = StateMachine("Loops")
    state = machine.state("Only", initial=True)
    state.on(Approve, to=state)
    state.on(Pause, to=state)
    text = "\n".join(read(write, machine))
    assert "Approve → Only" in text and "Pause → Only" in text


@both_formats
def test_a_pseudostate_that_no_arrow_leads_to_is_named_on_its_way_out(write):
    machine = StateMachine("Inward")
    outer = machine.state("Outer", initial=True)
    inner, junction = outer.state("Inner", initial=True), outer.junction("Which")
    outer.on(Approve, to=junction)
    junction.then(to=inner)
    lines = read(write, machine)
    assert "Which --> Inner : «junction» Which" in lines and "Approve → «junction» Which" in "\n".join(lines)


def test_only_active_states_are_marked():
    active = "Review", "Reading", "Auditing"
    assert re.findall(r"class (\S+) (?:enclosing|active)", draw(to_mermaid, every_feature(), active)) == ["s4", "s5,s8"]
    assert tuple(re.findall(r'state "(\w+)".*b45309', draw(to_plantuml, every_feature(), active))) == active
    assert "b45309" not in draw(to_mermaid, every_feature()) + draw(to_plantuml, every_feature())


@both_formats
@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_a_name_stays_text(write, name):
    escape, base, _ = ESCAPES[write]
    lines = draw(write, awkward(name)).splitlines()
    assert len(lines) == len(draw(write, awkward("Plain")).splitlines())
    [label] = re.findall(r'state "(.*)" as s1$', "\n".join(lines), re.MULTILINE)
    assert re.sub(escape, lambda found: chr(int(found[1], base)), label) == spelt_out(name)
    assert not re.search(r"""["':;<>{}%!$&#*~`|=@\\]|\[\[|--|__|//|direction\s""", re.sub(escape, "", label))


def test_a_lambda_is_shown_as_its_expression():
    handlers = lambda ctx: ctx.a > 1, lambda ctx: ctx.b, lambda ctx: lambda: ctx.c, lambda *_: True
    assert [*map(name_of, handlers), name_of(handlers[2](None))] == [
        "ctx.a > 1",
        "ctx.b",
        "lambda: ctx.c",
        "True",
        "ctx.c",
    ]
    assert name_of(lambda ctx: ctx.abcdefghijklmnopqrstuvwxyz.abcdefghijklmnopqrstuvwxyz.abcdefgh).endswith("z.ab…")
    assert name_of(eval("lambda ctx: ctx.unseen")) == "lambda"


@both_formats
def test_an_scxml_document_is_drawn_as_it_is_written(write):
    lines = read(write, load(PLAYER))
    assert {"[*] --> Paused", "[*] --> Loud", "Resume --> Stopped", "Off --> Muted : demo.*"} <= set(lines)
    assert {"Off --> Playing : demo.*", "Stopped --> Playing : play / raise started"} <= set(lines)
    # A child of a <parallel> is its own region, with no box around it and no initial arrow.
    assert sum(line.startswith('state "Motion"') for line in lines) == 1 and "[*] --> Motion" not in lines


@both_formats
def test_a_composite_that_an_extension_makes_orthogonal_shows_both_regions(write):
    base = StateMachine("Base")
    base.state("P", initial=True).state("A", initial=True)
    machine = StateMachine("Derived", extends=base)
    machine.inherited("P").region("Side").state("B", initial=True)
    assert re.findall(r'state "(.+?)"', "\n".join(read(write, machine))) == ["P", "region 0", "A", "Side", "B"]


@both_formats
def test_an_scxml_final_shows_no_action_that_the_document_lacks(write, tmp_path):
    path = tmp_path / "done.scxml"
    path.write_text('<scxml><state id="p"><final id="f"/></state></scxml>')
    assert "entry" not in draw(write, load(path))
