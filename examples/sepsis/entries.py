"""The stream's input: a hospital's log, or made-up stays.

The columns are those of Felix Mannhardt (2016), Sepsis Cases - Event Log, 4TU.ResearchData,
DOI 10.4121/uuid:915d2bfb-7e84-49ad-a286-dc35f063a460.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

from pydantic import BaseModel, Field, create_model

from stateflows_es.loading.rows import read_rows

from .app import LIMITS, Entry

_ARRIVAL = ("ER Registration", "ER Triage", "ER Sepsis Triage")
_CARE = ("IV Liquid", "IV Antibiotics", "Admission NC", "Admission IC", "Return ER")
_RELEASES = tuple(f"Release {letter}" for letter in "ABCDE")
_MEDIANS = {"CRP": 90, "LacticAcid": 1.6, "Leucocytes": 11}


class Cells(BaseModel):
    timestamp: datetime


# A test's value is in the column of its name.
_ROWS: dict[str, type[Cells]] = dict.fromkeys((*_ARRIVAL, *_CARE, *_RELEASES), Cells) | {
    test: create_model(test, __base__=Cells, value=(float | None, Field(None, ge=0, alias=test))) for test in LIMITS
}


def read_log(path: Path, **options: Any) -> Iterator[Entry]:
    """With the reader and the options of `stateflows load`, so a case id such as `NA` or `007` stays text."""
    with path.open("rb") as file:
        for row in read_rows(file, types=_ROWS, **options):
            cells = _ROWS[row.type].model_validate_json(row.data)
            yield Entry(case=row.instance, activity=row.type, time=cells.timestamp, value=getattr(cells, "value", None))


def make_up(stays: int) -> Iterator[Entry]:
    """The same ones each time."""
    random = Random(1)
    for number in range(1, stays + 1):
        time = datetime(2030, 1, 1) + timedelta(hours=number)
        for activity in (*_ARRIVAL, *list(LIMITS) * random.randint(1, 5), random.choice(_RELEASES)):
            time += timedelta(minutes=random.randrange(600))
            has_value = activity in LIMITS and random.random() > 0.02
            value = round(_MEDIANS[activity] * random.lognormvariate(0, 0.5), 1) if has_value else None
            yield Entry(case=f"P{number}", activity=activity, time=time, value=value)
