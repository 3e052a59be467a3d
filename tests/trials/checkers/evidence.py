"""What the checkers are given, and what they give back."""

from typing import NamedTuple


class Evidence(NamedTuple):
    partitions: int
    records: dict
    """For each topic and each of its partitions, the committed records in order."""
    told: list
    setback_ms: int = 0
    """How far clocks may have differed or been set back, which makes a turn look shorter than it was."""


class Violation(NamedTuple):
    rule: str
    detail: str

    def __str__(self):
        return f"{self.rule}: {self.detail}"
