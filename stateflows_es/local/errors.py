"""Failures of the local services, worded for the user."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stateflows_es.model.errors import StateflowsError

# From the most telling to the least: Maven's or pip's verdict, PostgreSQL's, then a Java or Python exception.
_CAUSES = (
    re.compile(r"^\[ERROR\] (.*(?:[Ff]ailed to|could not be|Non-\w+able).*)", re.MULTILINE),
    re.compile(r"^ERROR: (.+)", re.MULTILINE),
    re.compile(r"(?:\] FATAL: |\] PANIC: |^initdb: error:|^postgres:) (.+)", re.MULTILINE),
    re.compile(r'^(?:Caused by: |Exception in thread "\w+" )?[\w.$]*?(\w*(?:Exception|Error): .+)', re.MULTILINE),
    re.compile(r"^(Error\b.+(?:\n.+)?)", re.MULTILINE),
)


class LocalServiceError(StateflowsError):
    """Kafka, PostgreSQL or something they need could not be fetched, started or stopped."""


def failure(summary: str, log: Path) -> LocalServiceError:
    """An error of one line that gives the cause found in a program's output."""
    return LocalServiceError(f"{summary}: {_cause(log.read_text(errors='replace'))} (see {log})")


def _cause(output: str) -> str:
    for pattern in _CAUSES:
        if matches := pattern.findall(output):
            # Java prints the root of a chain of exceptions last.
            return " ".join(matches[-1].split())
    return output.strip().rpartition("\n")[2] or "it printed nothing"


@contextmanager
def explaining_os_errors(summary: str) -> Iterator[None]:
    """A full disk or a read-only home is the user's to fix, and needs no traceback."""
    try:
        yield
    except OSError as error:
        raise LocalServiceError(f"{summary}: {error}") from error
