"""The real log, and what screening it must give, worked out with none of the example's code."""

import csv
import gzip
from decimal import Decimal

import pytest

from tests.support.stage import REPOSITORY

LOG = REPOSITORY.parent / "shared/data/logs/sepsis.csv.gz"
NORMAL = {"CRP": (0, 100), "LacticAcid": (0, 2), "Leucocytes": (4, 12)}


def real_log(directory, count=None):
    """A file with its first `count` rows, and those rows."""
    if not LOG.exists():
        pytest.skip("the sepsis log is not in ../shared/data/logs; it may not ship with this repository")
    with gzip.open(LOG, "rt", newline="") as source:
        rows = list(csv.DictReader(source))
    if count is None:
        assert (len(rows), len({row["case_id"] for row in rows})) == (12_296, 838)
        return LOG, rows
    with (file := directory / "slice.csv").open("w", newline="") as sink:
        csv.writer(sink).writerows([rows[0].keys(), *(row.values() for row in rows[:count])])
    return file, rows[:count]


def expected_alerts(rows):
    """Each is a case, a test, a time, a value and whether that is high."""
    return sorted(
        (row["case_id"], test, row["timestamp"], float(row[test]), Decimal(row[test]) > high)
        for row in rows
        for test, (low, high) in NORMAL.items()
        if row[test] and (Decimal(row[test]) < low or Decimal(row[test]) > high)
    )


def as_expected(alerts):
    found = [(alert.reading, alert.is_high) for alert in alerts]
    return sorted((each.case, each.test, each.time.isoformat(), each.value, is_high) for each, is_high in found)


def expected_words(rows):
    """Of each line of the report."""
    alerts = expected_alerts(rows)
    lines = [
        f"{len(rows)} entries, {len(alerts)} alerts in {len({alert[0] for alert in alerts})} cases",
        "test measured missing low high cases highest alert",
    ]
    for test in NORMAL:
        filled = [bool(row[test]) for row in rows if row["activity"] == test]
        cases, _, _, values, highs = zip(*(alert for alert in alerts if alert[1] == test), strict=True)
        counts = filled.count(True), filled.count(False), highs.count(False), highs.count(True), len(set(cases))
        lines.append(f"{test} {' '.join(map(str, counts))} {max(values)} in case {cases[values.index(max(values))]}")
    return [line.split() for line in lines]
