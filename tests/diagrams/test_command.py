import json
import re

import pytest
from typer.testing import CliRunner

from stateflows_es import Activity, App, StateMachine
from stateflows_es.cli.main import commands
from stateflows_es.model.errors import UsageError
from tests.diagrams.charts import Approve, every_feature
from tests.support.stage import REPOSITORY


def lamp(version, *states):
    machine = StateMachine("Hall/Lamp", version=version)
    for name in states:
        machine.state(name, initial=name == states[0])
    return machine


def review(name):
    activity = Activity(name)
    desk = activity.structured("Desk")
    activity.initial().then(desk)
    desk.accept(Approve).then(desk.final())
    return activity


first = App("lamps", [lamp(1, "Off", "On")])
both = App("lamps", [lamp(2, "Dark", "Off"), lamp(1, "Off", "On"), every_feature()])
second = App("lamps", [lamp(2, "Dark", "Off")])
reviews = App("lamps", [review("Review")])
mixed = App("lamps", [every_feature(), review("Claim"), review("Activity/Claim")])
empty = App("lamps", [])

HERE = "tests.diagrams.test_command"
KEY = "host/StateMachine/Hall%2FLamp/1"


def run(app, *arguments):
    result = CliRunner().invoke(commands, ["diagram", "-A", f"{HERE}:{app}", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def states(text):
    return re.findall(r'state "(\w+)"', text)


def test_the_only_machine_is_drawn_in_mermaid_by_default():
    text = run("first")
    assert text.startswith("stateDiagram-v2\n") and states(text) == ["Off", "On"]
    assert run("first", "--format", "plantuml").startswith("@startuml\n")


@pytest.mark.parametrize("name", ["Hall/Lamp", "StateMachine/Hall%2FLamp"])
def test_the_newest_version_is_drawn_unless_another_is_picked(name):
    assert states(run("both", name)) == ["Dark", "Off"]
    assert states(run("both", name, "--version", "1")) == ["Off", "On"]


def test_json_has_the_diagram_and_what_it_is_of():
    about = {"behavior": "StateMachine/Claim", "version": 1, "format": "mermaid"}
    assert json.loads(run("both", "Claim", "--json")) == about | {"diagram": run("both", "Claim").rstrip()}


def test_an_activity_is_drawn_like_a_machine():
    assert run("reviews").startswith("flowchart TB\n") and run("reviews") == run("reviews", "Review")
    assert run("reviews", "--format", "plantuml").startswith("@startuml\n")


@pytest.mark.parametrize("name", ["StateMachine/Claim", "Activity/Claim", "Activity/Activity%2FClaim"])
def test_the_kind_tells_namesakes_apart(name):
    assert json.loads(run("mixed", name, "--json"))["behavior"] == name


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["both"], "name the behavior to draw: one of 'Hall/Lamp', 'Claim'"),
        (["both", "Clam"], "no state machine or activity 'Clam'; it has 'Hall/Lamp', 'Claim'"),
        (["both", "host/Entity/Claim/1"], "no state machine or activity 'Entity/Claim'"),
        (["both", "StateMachine/Claim/1"], "is not a behavior key"),
        (["both", "Hall/Lamp", "--version", "0"], "has no version 0; it has 1, 2"),
        (["both", KEY, "--version", "1"], "leave out --version"),
        (["mixed", "Claim"], "name the behavior to draw: one of 'StateMachine/Claim', 'Activity/Claim'$"),
        (["reviews", "host/StateMachine/Review/1"], "no state machine or activity 'StateMachine/Review'"),
        (["empty"], "has no state machine or activity to draw"),
    ],
)
def test_a_wrong_call_names_the_choices(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        run(*arguments)


@pytest.mark.acceptance
async def test_an_instance_is_marked_on_its_own_version_without_a_worker(bare_stage):
    bare_stage.use(first, f"{HERE}:both")
    await bare_stage.create(partitions=4)
    await bare_stage.produce((KEY, {"type": "Initialize"}))
    await bare_stage.drain()

    [line] = (await bare_stage.run("diagram", KEY.replace("%2F", "%2f"), "--json")).lines
    assert (line["key"], line["version"], states(line["diagram"])) == (KEY, 1, ["Off", "On"])
    assert line["diagram"].endswith("class s1 active")
    assert "is not initialized" in (await bare_stage.run("diagram", f"{KEY}0", code=1)).err
    assert "is on version 1" in (await bare_stage.run("diagram", KEY, "-A", f"{HERE}:second", code=1)).err


async def test_an_activitys_instance_has_its_armed_node_marked(bare_stage):
    bare_stage.use(reviews, f"{HERE}:reviews")
    await bare_stage.create(partitions=1)
    await bare_stage.produce(("host/Activity/Review/1", {"type": "Initialize"}))
    await bare_stage.drain()

    text = (await bare_stage.run("diagram", "host/Activity/Review/1")).out
    assert 'subgraph n1 ["«structured» Desk"]' in text and 'n2["«accept» Approve"]' in text
    assert re.findall(r"class (.*)", text) == ["n1 enclosing", "n2 active"]


@pytest.mark.parametrize(
    ("heading", "language"), [("State machines", "mermaid"), ("State machines", "plantuml"), ("Activities", "mermaid")]
)
def test_the_manuals_examples_print_what_it_says(heading, language, tmp_path):
    section = (REPOSITORY / "docs/diagrams.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE))
    (file := tmp_path / f"{heading.split()[-1]}_example.py").write_text(blocks["python"])
    result = CliRunner().invoke(commands, ["diagram", "-A", f"{file}:app", "--format", language])
    assert result.output == blocks[language]
