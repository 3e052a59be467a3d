"""An activity for commands, clients and foreign producers: readings in, alarms out, and a shift that can be ended."""

from decimal import Decimal

from pydantic import BaseModel

from stateflows_es import Activity, App, Event


class Reading(BaseModel):
    celsius: Decimal


class Alarm(BaseModel):
    fahrenheit: Decimal


class Discharge(Event): ...


class Totals(BaseModel):
    seen: int = 0


ingest = Activity("Ingest", data=Totals)


@ingest.action
def convert(ctx, readings: list[Reading]) -> list[Alarm]:
    if any(reading.celsius > 100 for reading in readings):
        raise ValueError("the sensor is broken")
    ctx.data.seen += len(readings)
    return [Alarm(fahrenheit=reading.celsius * 9 / 5 + 32) for reading in readings]


ingest.input(Reading).flow(to=convert)
convert.flow(to=ingest.output(Alarm))
ingest.accept(Discharge, name="discharged").then(ingest.final())

app = App("ward", [ingest])
