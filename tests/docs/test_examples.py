"""The examples and tables of the manual say what the product does."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stateflows_es.kafka.topology import wanted
from stateflows_es.kafka_security import KafkaSecurity
from stateflows_es.model.topics import Topic
from stateflows_es.settings import Settings
from tests.support.stage import REPOSITORY

README, REFERENCE = REPOSITORY / "README.md", REPOSITORY / "docs" / "reference.md"
BIN = Path(sys.executable).parent
EXAMPLE_OF = {"shop.md": "orders", "bank.md": "bank", "sepsis.md": "sepsis"}
TIME = r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z"


def blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def project(tmp_path):
    for name, page in ("shop.py", README), ("main.py", REFERENCE):
        [(_, program)] = blocks(page, "python")
        (tmp_path / name).write_text(program)
    return tmp_path


async def test_the_readmes_app_runs_with_the_references_client(bare_stage, project):
    bare_stage.set(app=f"{project / 'shop.py'}:app")
    await bare_stage.run("topics", "create", "--partitions", 1)
    output = await asyncio.to_thread(subprocess.check_output, [sys.executable, "main.py"], cwd=project, text=True)
    assert output == "['Paid']\n"


def test_those_programs_pass_mypy_strict(project):
    command = [BIN / "mypy", project / "shop.py", project / "main.py"]
    checked = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def assert_commands_print_what_is_shown(shown, directory):
    """Runs the blocks in one shell. In the output that a `console` block shows, `...` stands for any lines."""
    script, expected = ["set -e", "trap 'kill $(jobs -p) || true' EXIT"], []
    for language, block in shown:
        if language == "sh":
            script.append(f"{{ {block}\n}} >&2")
        else:
            script += [line.removeprefix("$ ") for line in block.splitlines() if line.startswith("$ ")]
            expected += [line for line in block.splitlines() if not line.startswith("$ ")]
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    command = ["bash", "-c", "\n".join(script)]
    shell = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert shell.returncode == 0, shell.stdout + shell.stderr
    printed, wanted = (re.sub(TIME, "TIME", text) for text in (shell.stdout, "\n".join(expected) + "\n"))
    assert re.fullmatch(r"(?:.*\n)*".join(map(re.escape, wanted.split("...\n"))), printed), printed


@pytest.mark.acceptance
@pytest.mark.usefixtures("private_cache")
def test_the_readmes_commands_print_what_it_says(project):
    # A reader takes longer to type the next command than kcat's event takes to run.
    wait = "until stateflows history host/StateMachine/Order/42 | grep '\"cents\": *500'; do :; done"
    shown = [(language, block + wait * ("kcat" in block)) for language, block in blocks(README, "sh", "console")[1:]]
    assert_commands_print_what_is_shown(shown, project)


@pytest.mark.acceptance
@pytest.mark.usefixtures("private_cache")
@pytest.mark.parametrize("guide", EXAMPLE_OF)
def test_a_guides_commands_print_what_it_says(guide):
    assert_commands_print_what_is_shown(blocks(REFERENCE.with_name(guide), "sh", "console"), REPOSITORY)


@pytest.mark.parametrize("guide", EXAMPLE_OF)
def test_a_guides_code_is_its_examples(guide):
    files = [path.read_text() for path in (REPOSITORY / "examples" / EXAMPLE_OF[guide]).glob("*.py")]
    excerpts = [block for _, block in blocks(REFERENCE.with_name(guide), "python")]
    assert excerpts
    assert [excerpt for excerpt in excerpts if not any(excerpt in text for text in files)] == []


def test_the_reference_lists_every_setting_with_its_default():
    documented = dict(re.findall(r"^\| `STATEFLOWS_(\w+)` \|(.*?)\|", REFERENCE.read_text(), re.MULTILINE))
    assert {name.lower() for name in documented} == {"app", *Settings.model_fields} - KafkaSecurity.model_fields.keys()
    for name, default in Settings.read():
        if isinstance(default, int | float):
            assert json.loads(documented[name.upper()]) == default


@pytest.mark.acceptance
@pytest.mark.usefixtures("private_cache")
def test_the_replay_guides_commands_print_what_it_says_and_its_test_passes(project):
    page = REFERENCE.with_name("replay.md")
    assert_commands_print_what_is_shown(blocks(page, "sh", "console"), project)
    [(_, program)] = blocks(page, "python")
    (test := project / "test_saved.py").write_text(program)
    assert "1 passed" in subprocess.check_output([BIN / "pytest", "-q", "-p", "no:asyncio"], cwd=project, text=True)
    subprocess.run([BIN / "mypy", test, project / "shop.py"], cwd=REPOSITORY, check=True)


def test_the_retentions_that_are_stated_are_the_topologys():
    stated = re.findall(
        r"^\| (`APP.*?) \|.*\| (\d+) (day|hour)s? \|$", REFERENCE.with_name("retention.md").read_text(), re.M
    )
    hours = {
        name: int(n) * (24 if unit == "day" else 1)
        for row, n, unit in stated
        for name in re.findall(r"APP.([\w-]+)", row)
    }
    kept = {topic: wanted(topic)["config"].get("retention.ms", -1) for topic in Topic}
    assert hours == {topic: ms // 3_600_000 for topic, ms in kept.items() if ms > 0}
