"""The program in the guide, and one run of mypy over it and over the samples that build on it."""

import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "state-machines.md").read_text()
PROGRAM = "\n\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
SAMPLES = {path.stem: path.read_text() for path in (Path(__file__).parent / "typing_samples").glob("*.txt")}


@cache
def type_errors():
    """For `shop`, which is the guide's program, and for each sample: the codes of the errors on each line."""
    sources = {"shop": PROGRAM, **SAMPLES}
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
