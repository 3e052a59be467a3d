"""A production line for tests on Kafka: each round restarts a station, which hosts a stamping action."""

from pydantic import BaseModel

from stateflows_es import Action, App, ChildFinalized, Context, Event, StateMachine


class Round(Event): ...


class Part(Event): ...


class Logged(Event):
    text: str


class Rounds(BaseModel):
    count: int = 0


class Begin(Event):
    round: int


stamp = Action("Stamp")
station = StateMachine("Station", data=Rounds, publish_info=False)
line = StateMachine("Line", data=Rounds, publish_info=False)


def log(ctx, what):
    ctx.publish(Logged(text=f"{what} {ctx.data.count}"))


@stamp.run
def run_stamp(ctx: Context[None], begin: Begin) -> None:
    ctx.publish(Logged(text=f"stamp {begin.round}"))


def count_round(ctx, event):
    ctx.data.count += 1


station.initializer(Begin, do=lambda begin: Rounds(count=begin.round))
working = station.state("Working", initial=True)
working.embed(stamp, start=lambda ctx: Begin(round=ctx.data.count))
working.on_entry(lambda ctx: log(ctx, "start"))
working.on_exit(lambda ctx: log(ctx, "stop"))
working.on(Part, to=station.final("Done"), do=lambda ctx, part: log(ctx, "part"))

running = line.state("Running", initial=True)
running.embed(station, start=lambda ctx: Begin(round=ctx.data.count))
running.on(Round, to=running, do=count_round)
running.on(ChildFinalized, do=lambda ctx, end: log(ctx, "ended"))

app = App("lines", [line])
