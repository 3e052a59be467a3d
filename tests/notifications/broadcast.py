"""A station and its listeners, for worker processes to run."""

from pydantic import BaseModel

from stateflows_es import App, Event, Retry, StateMachine


class Tune(Event):
    is_deaf: bool = False


class Announce(Event):
    number: int


class Announced(Event):
    number: int


class OnAir(Event, retain=True):
    number: int


class Log(BaseModel):
    is_deaf: bool = False
    numbers: list[int] = []


station = StateMachine("Station")
listener = StateMachine("Listener", data=Log, retry=Retry(attempts=1000))
sending, listening = station.state("On", initial=True), listener.state("On", initial=True)


@sending.on(Announce)
def announce(ctx, event):
    ctx.publish(Announced(number=event.number))
    ctx.publish(OnAir(number=event.number))


@listening.on(Tune)
def tune(ctx, event):
    ctx.data.is_deaf = event.is_deaf
    ctx.subscribe(station[""], Announced)


@listening.on(Announced)
def hear(ctx, event):
    if ctx.data.is_deaf:
        raise ConnectionError("the listener is deaf")
    ctx.data.numbers.append(event.number)


app = App("broadcast", [station, listener])
