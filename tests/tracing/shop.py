"""An order that calls its stock, sends a mail and publishes to a subscriber."""

from pydantic import BaseModel

from stateflows_es import Action, Activity, App, Entity, Event, StateMachine


class Pay(Event, name="traced.Pay"):
    cents: int = 1


class Reserve(Event, name="traced.Reserve"):
    count: int = 1


class Mail(Event, name="traced.Mail"):
    pass


class Paid(Event, name="traced.Paid"):
    pass


class Follow(Event, name="traced.Follow"):
    pass


class Greet(Event, name="traced.Greet"):
    pass


class Stock(BaseModel):
    reserved: int = 0
    free: int = 0


class Level(BaseModel):
    free: int


stock = Entity("Stock", data=Stock)


@stock.mutation(Reserve)
def take(data, event):
    if event.count < 0:
        raise ValueError(f"cannot take {event.count}")
    data.reserved += event.count


@stock.computed("free")
def free(data):
    return 10 - data.reserved


@stock.projection(Level, publish=True)
def level(data):
    return Level(free=100 // data.free)


order = StateMachine("Order")
unpaid, paid = order.state("Unpaid", initial=True), order.state("Paid")
mail = Action("Mail", stateless=True)
mail.run(lambda ctx, event: None)


@unpaid.on(Pay, to=paid, when=lambda ctx, pay: pay.cents > 0)
async def pay(ctx, event):
    await ctx.call(stock["1"], Reserve(), join=event.cents > 1)
    ctx.send(mail["1"], Mail())
    ctx.publish(Paid())


books = StateMachine("Books")
waiting = books.state("Waiting", initial=True)
waiting.on(Follow, do=lambda ctx, event: ctx.subscribe(order["1"], Paid))
waiting.on(Paid, do=lambda ctx, event: ctx.publish(Mail(), retain=True))
waiting.on(Greet, do=lambda ctx, event: ctx.send(order["1"], event))
unpaid.on(Greet, do=lambda ctx, event: ctx.publish(event, retain=True))

ingest = Activity("Ingest")


@ingest.action
def double(ctx, numbers: list[int]) -> list[int]:
    return [200 // number for number in numbers]


ingest.input(int).flow(to=double)
double.flow(to=ingest.output(int), when=lambda ctx, number: number > 0)

app = App("traced", [order, stock, mail, books, ingest])
