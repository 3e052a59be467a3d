"""Screens a stream of hospital events for lab values that are out of range."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from stateflows_es import Activity, App, Context, Event


class Limits(NamedTuple):
    low: float
    high: float


# For illustration, not for the care of patients.
LIMITS = {"CRP": Limits(0, 100), "LacticAcid": Limits(0, 2), "Leucocytes": Limits(4, 12)}


class Entry(BaseModel):
    """One event of a hospital stay. Only a lab test has a value, and some lack theirs."""

    case: str
    activity: str
    time: datetime
    value: float | None = None


class Reading(BaseModel):
    case: str
    test: str
    time: datetime
    value: float
    limits: Limits


class Alert(Event):
    reading: Reading
    is_high: bool


class Tally(BaseModel):
    entries: int = 0
    measured: dict[str, int] = dict.fromkeys(LIMITS, 0)
    missing: dict[str, int] = dict.fromkeys(LIMITS, 0)


class Finished(Event):
    tally: Tally


screening = Activity("Screening", data=Tally)


@screening.action
def enrich(ctx: Context[Tally], entries: list[Entry]) -> list[Reading]:
    """Keeps the lab values, and adds each one's limits."""
    ctx.data.entries += len(entries)
    readings = []
    for entry in entries:
        if (limits := LIMITS.get(test := entry.activity)) is None:
            continue
        if entry.value is None:
            ctx.data.missing[test] += 1
        else:
            ctx.data.measured[test] += 1
            readings.append(Reading(case=entry.case, test=test, time=entry.time, value=entry.value, limits=limits))
    return readings


assess = screening.parallel("Assess", Reading, chunk_size=25, max_concurrency=4)


@assess.action
async def compare(ctx: Context[Tally], readings: list[Reading]) -> list[Alert]:
    """A call to a scoring service would go here: four chunks can wait for it at once."""
    return [
        Alert(reading=reading, is_high=reading.value > reading.limits.high)
        for reading in readings
        if not reading.limits.low <= reading.value <= reading.limits.high
    ]


screening.input(Entry).flow(to=enrich)
enrich.flow(to=assess)
assess.input(Reading).flow(to=compare)
compare.flow(to=assess.output(Alert))
assess.flow(to=screening.output(Alert))


@screening.on_finalize
def finish(ctx: Context[Tally]) -> None:
    ctx.publish(Finished(tally=ctx.data))


app = App("sepsis", [screening])
