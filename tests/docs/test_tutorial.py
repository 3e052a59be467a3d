"""A reader who follows the tutorial from an empty directory sees what it shows."""

import re
import shlex
import subprocess

import pytest

from tests.docs.test_examples import BIN, REFERENCE, assert_commands_print_what_is_shown
from tests.support.stage import REPOSITORY

pytestmark = pytest.mark.acceptance

# A block of code or a diff follows a line that ends in the name of its file.
BLOCK = re.compile(r"(?:`(\w+\.py)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def steps():
    """The page's commands, and between them one that saves each new or changed file."""
    files = {}
    for name, language, block in BLOCK.findall(REFERENCE.with_name("tutorial.md").read_text()):
        if language in ("sh", "console"):
            yield language, block
            continue
        assert name, block
        if language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            assert files[name].count(old) == 1
            files[name] = files[name].replace(old, new)
        else:
            files[name] = files.get(name, "") + block
        yield "sh", f"printf %s {shlex.quote(files[name])} >{name}"


@pytest.mark.usefixtures("private_cache")
def test_its_commands_print_what_it_says_and_its_code_passes_strict_mypy(tmp_path):
    (project := tmp_path / "cafe").mkdir()
    assert_commands_print_what_is_shown(steps(), project)
    command = [BIN / "mypy", "--follow-imports=silent", "--cache-dir=.mypy_cache/guide", *project.glob("*.py")]
    checked = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
