"""Tells what is missing, surplus or out of place."""

from collections import Counter

from tests.trials.checkers.evidence import Violation


def differences(what, expected, found):
    expected, found = Counter(expected), Counter(found)
    for item in expected - found:
        yield Violation("lost", f"{what} {item} is missing")
    for item in found - expected:
        if item in expected:
            yield Violation("repeated", f"{what} {item} is there {found[item]} times")
        else:
            yield Violation("surplus", f"{what} {item} has no committed cause")


def differences_in_order(what, expected, found):
    if expected == found:
        return []
    if violations := list(differences(what, expected, found)):
        return violations
    due, come = next(pair for pair in zip(expected, found, strict=True) if pair[0] != pair[1])
    return [Violation("reordered", f"{what} {come} is ahead of {due}")]
