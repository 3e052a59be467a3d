"""A till whose payments fail while a test says so."""

from pydantic import BaseModel

from stateflows_es import App, Event, StateMachine

is_down = set()


class Pay(Event):
    cents: int


class Tip(Event): ...


class Paid(Event): ...


class Takings(BaseModel):
    paid: list[int] = []


till = StateMachine("Till", data=Takings, publish_info=False)
ready = till.state("Ready", initial=True)
ready.on(Tip, do=lambda ctx, tip: ctx.data.paid.append(0))


@ready.on(Pay)
def take(ctx, pay):
    if is_down:
        raise ConnectionError("the bank is down")
    ctx.data.paid.append(pay.cents)
    ctx.publish(Paid())


app = App("tills", [till])
