"""What strict mypy makes of users' code."""

import pytest

from tests.behaviors.guide import SAMPLES, type_errors

MISTAKES = [line.strip() for line in SAMPLES["mistakes"].splitlines() if "# error: " in line]


def test_sound_code_needs_no_casts():
    assert type_errors()["sound"] == {}


@pytest.mark.parametrize("line", MISTAKES, ids=lambda line: line.partition("  #")[0])
def test_a_typical_mistake_is_caught(line):
    assert line.rpartition("# error: ")[2] in type_errors()["mistakes"].get(line, ())


def test_the_mistakes_are_the_only_errors_in_their_sample():
    assert sorted(type_errors()["mistakes"]) == sorted(MISTAKES)
