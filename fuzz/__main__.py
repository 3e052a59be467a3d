"""Runs atheris on each target in turn."""

import argparse
import gc
import re
import shutil
import sys
from hashlib import sha1
from multiprocessing import get_context
from os import dup2
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType

import atheris

from fuzz.target import FAILURES, Target
from fuzz.targets import TARGETS

# Coverage of these guides the fuzzer. Instrumenting the whole package takes several times as long.
_PARSERS = re.compile(
    r"stateflows_es\.(wire|loading|scxml|model\.(keys|times|envelope|scheduling|cron|tokens|values)|client\.cursors"
    r"|runtime\.snapshots|kafka\.reader|http\.(casing|asgi)|readmodel\.(filters|columns))\b"
)
# An input that takes more memory or time than this is a finding too.
_BOUNDS = "-rss_limit_mb=1024", "-timeout=30", "-max_len=8192"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description="Fuzzes parsers, and exits 1 on a finding.")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=20, help="for each target (default: 20)")
    parser.add_argument("--runs", type=int, default=-1, help="end a target after this many inputs")
    parser.add_argument("--seed", type=int, default=0, help="of the mutations; by default a new one")
    parser.add_argument("--failures", type=Path, default=FAILURES, help="the directory for inputs that fail")
    given = parser.parse_args()
    if unknown := set(given.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    if given.seconds < 1:
        parser.error("--seconds must be 1 or more")
    for each in gc.get_objects():
        if type(each) is FunctionType and _PARSERS.match(each.__globals__.get("__name__", "")):
            atheris.instrument_func(each)
    options = [f"-max_total_time={given.seconds}", f"-runs={given.runs}", f"-seed={given.seed}", "-use_value_profile=1"]
    passed = [run(TARGETS[name], options, given.failures) for name in given.targets or TARGETS]
    return 0 if all(passed) else 1


def run(target: Target, options: list[str], failures: Path) -> bool:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "corpus").mkdir()
        for number, seed in enumerate([*target.seeds, *map(Path.read_bytes, target.failures)]):
            (scratch / "corpus" / str(number)).write_bytes(seed)
        # The fuzzer ends its process. A fork saves instrumenting the package again.
        child = get_context("fork").Process(target=_fuzz, args=(target, options, scratch))
        child.start()
        child.join()
        log = (scratch / "log").read_text(errors="replace")
        if child.exitcode == 0:
            inputs, edges = re.findall(r"^#(\d+)\s+DONE\s+cov: (\d+)", log, re.MULTILINE)[-1]
            print(f"{target.name}: {int(inputs):,} inputs, {int(edges):,} edges, no finding", flush=True)
            return True
        print(*(line for line in log.splitlines() if not line.startswith(("#", "INFO", "WARNING"))), sep="\n")
        print(f"{target.name}: FAILED", flush=True)
        for found in scratch.glob("found-*"):
            kept = failures / target.name / found.name[-12:]
            kept.parent.mkdir(parents=True, exist_ok=True)
            print(f"The input is in {shutil.copy(found, kept)}", flush=True)
        return False


def _fuzz(target: Target, options: list[str], scratch: Path) -> None:
    with (scratch / "log").open("w") as log:
        for stream in sys.stdout, sys.stderr:
            dup2(log.fileno(), stream.fileno())
    arguments = ["fuzz", str(scratch / "corpus"), f"-artifact_prefix={scratch}/found-", *_BOUNDS, *options]

    def check(data: bytes) -> None:
        try:
            target.check(data)
        except Exception:  # The fuzzer itself saves only an input that ends the process or passes a bound.
            (scratch / f"found-{sha1(data).hexdigest()}").write_bytes(data)
            raise

    atheris.Setup(arguments, check)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
