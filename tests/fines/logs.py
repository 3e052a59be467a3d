"""Logs of fines, and the check that a deployment holds exactly what one of them leads to."""

import csv
import gzip
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from stateflows_es._fines import oracle, traffic

from stateflows_es.wire.journal import TURN
from tests.support.stage import REPOSITORY

DATA = REPOSITORY.parent / "shared" / "data" / "logs"
COLUMNS = "--behavior", "StateMachine/Fine", "--instance-column", "case_id", "--type-column", "activity"
COMPOSITE_STATES = {"Open", "AtPrefecture", "Closed"}


@dataclass
class Log:
    file: Path
    events: int
    cases: dict
    """In the form of the published expected result."""
    receipts: dict


def real_log(directory, cases=None):
    """The road traffic fines, or their first `cases`. The expected result was computed with sismic."""
    file, result = DATA / "road_fines.csv.gz", DATA / "road_fines.expected.json.gz"
    if not (file.exists() and result.exists()):
        pytest.skip("the road fines log is not in ../shared/data/logs; it may not ship with this repository")
    with gzip.open(file, "rt", newline="") as source:
        rows = list(csv.DictReader(source))
    expected = json.loads(gzip.decompress(result.read_bytes()))["cases"]
    if cases is not None:
        expected = dict(list(expected.items())[:cases])
        # In the order of their dates, so that the cases interleave.
        rows = sorted((row for row in rows if row["case_id"] in expected), key=lambda row: row["date"])
        file = directory / "slice.csv"
        with file.open("w", newline="") as sink:
            csv.writer(sink).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return Log(file, len(rows), expected, _receipts(rows))


def made_up_log(directory, fines):
    file = directory / "made-up.csv"
    traffic.write_log(file, fines, seed=3)
    with file.open(newline="") as source:
        rows = list(csv.DictReader(source))
    cases, outcomes = {}, Counter()
    for row in rows:
        case = cases.setdefault(row["case_id"], oracle.new_case())
        outcomes[row["case_id"], oracle.apply(case, row["activity"], int(row["cents"] or 0), row["dismissal"])] += 1
    expected = {
        name: _case(oracle.active_states(case), case, outcomes[name, True], outcomes[name, False])
        for name, case in cases.items()
    }
    return Log(file, len(rows), expected, _receipts(rows))


def _receipts(rows):
    """Every case begins with its creation, and from then on the chart takes every payment."""
    receipts = {}
    for row in rows:
        if row["activity"] == "Payment":
            own, cents = receipts.setdefault(row["case_id"], []), int(row["cents"])
            own.append({"cents": cents, "paid": cents + (own[-1]["paid"] if own else 0)})
    return receipts


def _case(states, data, consumed, not_consumed):
    values = {field: data[field] for field in ("amount", "expenses", "paid")}
    configuration = sorted(set(states) - COMPOSITE_STATES)
    return {"configuration": configuration, **values, "consumed": consumed, "not_consumed": not_consumed}


def _name(key):
    return key.rpartition("/")[2]


async def assert_exact(stage, log):
    statuses = Counter(
        (_name(record.key.decode()), TURN.decode(record.value)["status"])
        for record in await stage.read("journal")
        if record.key
    )
    assert statuses.total() == log.events

    lines = (await stage.run("export")).lines
    assert len(lines) == len(log.cases)
    assert sum(line["revision"] for line in lines) == log.events
    for line in lines:
        name = _name(line["key"])
        found = _case(line["states"], line["data"], statuses[name, "Consumed"], statuses[name, "NotConsumed"])
        assert found == log.cases[name], name

    receipts = {}
    for record in await stage.read("notifications"):
        receipts.setdefault(_name(record.key.decode()), []).append(json.loads(record.value))
    wrong = [name for name in receipts.keys() | log.receipts.keys() if receipts.get(name) != log.receipts.get(name)]
    assert receipts and not wrong
    assert await stage.read("dead-letters") == []
