"""The programs in the guides, and one run of mypy over them and over the samples that build on the first."""

import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[2]
PAGES = {
    name: (ROOT / "docs" / page).read_text()
    for name, page in {"shop": "state-machines.md", "loans": "statecharts.md", "house": "scxml.md"}.items()
}
SAMPLES = {path.stem: path.read_text() for path in (Path(__file__).parent / "typing_samples").glob("*.txt")}


def blocks(name, language):
    return "\n\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGES[name], re.DOTALL | re.MULTILINE))


def run_program(name):
    module = ModuleType(name)
    exec(compile(blocks(name, "python"), f"{name}.py", "exec"), vars(module))
    return module


@cache
def type_errors():
    """For each page's program and each sample: the codes of the errors on each line."""
    sources = {name: blocks(name, "python") for name in PAGES} | SAMPLES
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{name}.py") for name in sources]
        for path in paths:
            path.write_text(sources[path.stem])
        options = ["--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/guide"]
        run = subprocess.run([sys.executable, "-m", "mypy", *options, *paths], cwd=ROOT, capture_output=True, text=True)
    assert re.search(rf"\b{len(paths)} source files", run.stdout), run.stdout + run.stderr
    errors = {name: {} for name in sources}
    for name, line, code in re.findall(r"(\w+)\.py:(\d+): error: .*\[([\w-]+)]$", run.stdout, re.MULTILINE):
        errors[name].setdefault(sources[name].splitlines()[int(line) - 1].strip(), set()).add(code)
    return errors
