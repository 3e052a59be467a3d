"""The app of streams.py: a pin, an action and a pin."""

from pydantic import BaseModel

from stateflows_es import Activity, App, Context


class Reading(BaseModel):
    number: int
    celsius: int


class Converted(BaseModel):
    number: int
    kelvin: int


ingest = Activity("Ingest")


@ingest.action
def convert(ctx: Context[None], readings: list[Reading]) -> list[Converted]:
    return [Converted(number=reading.number, kelvin=reading.celsius + 273) for reading in readings]


ingest.input(Reading).flow(to=convert)
convert.flow(to=ingest.output(Converted))

app = App("readings", [ingest])
