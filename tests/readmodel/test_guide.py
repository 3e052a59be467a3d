"""The commands, SQL and Python of docs/read-model.md do what it says."""

import asyncio
import re
import subprocess

import pytest

from tests.docs.test_examples import BIN, README, REFERENCE, assert_commands_print_what_is_shown, blocks
from tests.readmodel.support import sql
from tests.support.stage import REPOSITORY

pytestmark = pytest.mark.acceptance

PAGE = REFERENCE.with_name("read-model.md")


@pytest.fixture
def project(tmp_path):
    for name, page in ("shop.py", README), ("takings.py", PAGE):
        (tmp_path / name).write_text(blocks(page, "python")[0][1])
    return tmp_path


async def test_its_commands_and_queries_print_what_it_says(bare_stage, database, project):
    """On the tests' own servers, under the stage's prefix."""
    stage, queries = bare_stage, 0
    stage.set(app="shop.py:app")
    for language, block in blocks(PAGE, "sh", "console", "sql"):
        block = block.replace("stateflows_shop", f"stateflows_{stage.prefix}")
        if language == "sql":
            for query, rows in re.findall(r"(SELECT .*);\n((?:--  .*\n)+)", block):
                assert "".join(f"--  {' | '.join(map(str, row))}\n" for row in await sql(stage, query)) == rows
                queries += 1
        else:
            shown = [(language, re.sub(r"(?m)^.*stateflows local .*$", ":", block)), ("console", "$ echo end\nend")]
            await asyncio.to_thread(assert_commands_print_what_is_shown, shown, project)
    assert queries == PAGE.read_text().count("\nSELECT ")


def test_its_projection_passes_strict_mypy_and_gets_an_asyncpg_connection(project):
    (project / "driver.py").write_text(
        "from stateflows_es import Transaction\nfrom stateflows_es.readmodel.database import Connection\n"
        "def given(connection: Connection) -> Transaction:\n    return connection\n"
    )
    checked = subprocess.run([BIN / "mypy", *project.glob("*.py")], cwd=REPOSITORY, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
