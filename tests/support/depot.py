"""An app for the tests of timers, retries and held instances in real workers."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import BaseModel

from stateflows_es import App, Event, Retry, StateMachine


class Wind(Event):
    seconds: float


class Ring(Event):
    due: datetime


class Rang(Event):
    due: datetime
    at: datetime


class Spring(BaseModel):
    due: datetime | None = None


def ring(ctx, due):
    ctx.publish(Rang(due=due, at=datetime.now(UTC)))


alarm = StateMachine("Alarm", data=Spring, publish_info=False)
idle, wound = alarm.state("Idle", initial=True), alarm.state("Wound")
idle.on(Ring, do=lambda ctx, event: ring(ctx, event.due))
wound.at(lambda ctx: ctx.data.due, to=idle, do=lambda ctx: ring(ctx, ctx.data.due))


@idle.on(Wind, to=wound)
def wind(ctx, event):
    ctx.data.due = ctx.now + timedelta(seconds=event.seconds)


class Load(Event):
    """Fails unless the file exists."""

    file: str


class Loaded(Event):
    text: str


truck = StateMachine(
    "Truck",
    publish_info=False,
    retry=Retry(attempts=2, delay=timedelta(milliseconds=300)),
    on_failure="hold",
    default_instance=True,
)


@truck.state("Docked", initial=True).on(Load)
async def load(ctx, event):
    ctx.publish(Loaded(text=await ctx.run(Path(event.file).read_text)))


app = App("bank", [alarm, truck])
