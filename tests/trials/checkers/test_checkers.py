"""The checkers notice one record that is missing, surplus, out of place or changed in the topics of a sound run."""

import copy
from unittest.mock import patch

import pytest

from stateflows_es.model.topics import Topic
from stateflows_es.wire.journal import TURN
from tests.trials.checkers import check
from tests.trials.simulation import run


@pytest.fixture(scope="module")
def sound():
    with patch.object(run, "check", wraps=check) as checked:
        report = run.simulate(1, kinds_of_fault=["crash"], operations=150, partitions=2)
    assert not report.violations, report.describe()
    [evidence] = checked.call_args.args
    return evidence


def drop(records, at):
    del records[at]


def repeat(records, at):
    records.insert(at, records[at])


def swap_with_the_next_of_its_key(records, at):
    other = next(n for n in range(at + 1, len(records)) if _is_link(records[n]) and records[n].key == records[at].key)
    records[at], records[other] = records[other], records[at]


def replacing(old, new):
    def replace(records, at):
        records[at] = copy.copy(records[at])
        records[at].value = records[at].value.replace(old, new)

    return replace


def _is_link(record):
    return ("ce_type", b"Linked") in record.headers and b"/Ledger/" in record.key


def _has(text):
    return lambda record: text in (record.value or b"")


def _is_turn(type):
    return lambda record: TURN.wrote(record.value) and TURN.decode(record.value)["type"] == type


CASES = [
    (Topic.EVENTS, _has(b'"Remittance"'), drop, "aborted read"),
    (Topic.EVENTS, _has(b'"Remittance"'), replacing(b'"cents":', b'"cents":1'), "altered"),
    (Topic.EVENTS, _has(b'"Remittance"'), replacing(b'"attempt"', b'"stranger"'), "surplus"),
    (Topic.JOURNAL, _is_turn("Inscribe"), drop, "revision"),
    (Topic.JOURNAL, _is_turn("Inscribe"), repeat, "forked"),
    (Topic.JOURNAL, _is_turn("Endow"), drop, "money"),
    (Topic.JOURNAL, _is_turn("Collapse"), replacing(b"told to", b"not to!"), "wrong verdict"),
    (Topic.REPLIES, _has(b'"Consumed"'), drop, "lost"),
    (Topic.REPLIES, _has(b'"Consumed"'), repeat, "repeated"),
    (Topic.REPLIES, _has(b'"Failed"'), replacing(b'"Failed"', b'"Consumed"'), "false reply"),
    (Topic.NOTIFICATIONS, _is_link, drop, "lost"),
    (Topic.NOTIFICATIONS, _is_link, repeat, "repeated"),
    (Topic.NOTIFICATIONS, _is_link, swap_with_the_next_of_its_key, "reordered"),
    (Topic.NOTIFICATIONS, _is_link, replacing(b'"head":"', b'"head":"0'), "surplus"),
    (Topic.DEAD_LETTERS, _has(b'"Collapse"'), drop, "lost"),
    (Topic.DEAD_LETTERS, _has(b'"Collapse"'), repeat, "repeated"),
]


@pytest.mark.parametrize(("topic", "is_wanted", "doctor", "rule"), CASES)
def test_one_doctored_record_breaks_a_rule(sound, topic, is_wanted, doctor, rule):
    partitions = [list(records) for records in sound.records[topic]]
    doctor(*next((records, at) for records in partitions for at, each in enumerate(records) if is_wanted(each)))
    assert rule in {each.rule for each in check(sound._replace(records=sound.records | {topic: partitions}))}


def test_a_missing_retained_value_and_a_misplaced_journal_break_theirs(sound):
    doctored = {Topic.RETAINED: [[], []], Topic.JOURNAL: sound.records[Topic.JOURNAL][::-1]}
    assert {"retained", "misplaced"} <= {each.rule for each in check(sound._replace(records=sound.records | doctored))}
