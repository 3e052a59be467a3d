"""`python -m tests.surface.listing` prints the public surface, and with `--write` records it in `surface.txt`."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import typer

from stateflows_es.cli import main
from tests.surface import services
from tests.surface.python import Names
from tests.surface.source import Source

RECORDED = Path(__file__).with_name("surface.txt")
REGENERATE = "python -m tests.surface.listing --write"

_HEAD = f"""\
# All that is public. Whatever has been released stays, so a change may only add to it.
# `f(**x)` is one of the keywords that `f` takes as `**`. A flag or setting that shows no default has None or False.
# To regenerate: {REGENERATE}
"""


def listing() -> str:
    sections = [
        ("Commands", services.commands(typer.main.get_command(main.commands))),
        ("Settings", services.settings()),
        ("HTTP routes", services.routes()),
        ("Metrics", services.metrics()),
    ]
    return _HEAD + names_in(Source()) + _joined(sections)


def names_in(source: Source) -> str:
    return _joined(Names(source).sections())


def _joined(sections: Iterable[tuple[str, Iterable[str]]]) -> str:
    return "".join(f"\n## {title}\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    if parser.parse_args().write:
        RECORDED.write_text(listing())
    else:
        print(listing(), end="")
