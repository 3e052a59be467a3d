import py_compile
from contextlib import closing
from pathlib import Path

from examples import bank
from examples.bank import app
from stateflows_es.cli.dev_watching import import_root, saves_under
from tests.support.stage import REPOSITORY


def test_the_root_of_a_module_is_above_its_outermost_package():
    assert import_root(app) == import_root(bank) == REPOSITORY


def test_only_the_projects_python_files_count_and_lose_their_bytecode(tmp_path):
    root = tmp_path.resolve() / ".hidden" / "project"
    others = [root / name for name in ("notes.txt", ".#shop.py", ".venv/a.py", "env/site-packages/b.py")]
    for path in [*others, source := root / "package" / "shop.py"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    bytecode = Path(py_compile.compile(source))

    with closing(saves_under([root])) as saves:
        next(saves)
        for path in [*others, source]:
            path.write_text("saved = True")
        assert next(filter(None, saves)) == {source}
    assert not bytecode.exists()
