"""The app whose topics the fixtures hold. Add to it freely, but every fixture must go on replaying with it."""

import asyncio
from contextlib import nullcontext
from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel

from stateflows_es import Action, Activity, App, Entity, Event, Record, Retry, StateMachine, Target

DAY, PREFIX = timedelta(days=1), "formats"


class Pay(Event, name="formats.Pay"):
    euros: Decimal


class Pack(Event, name="formats.Pack"): ...


class Ship(Event, name="formats.Ship"): ...


class Note(Event, name="formats.Note"):
    text: str


class Level(Event, name="formats.Level", retain=True):
    euros: Decimal


class Flash(Event, name="formats.Flash", ttl=30 * DAY, immediate=True): ...


class Purse(BaseModel):
    euros: Decimal = Decimal(0)


class Notes(BaseModel):
    texts: list[str] = []


class Desk:
    """Is down while a fixture is made."""

    def __init__(self, is_up):
        self.is_up = is_up

    def file(self, text):
        if not self.is_up:
            raise ConnectionError("the desk is down")
        return text


def build():
    purse = Entity("Purse", data=Purse)

    @purse.mutation(Pay)
    def add(data, pay):
        data.euros += pay.euros

    purse.projection(Level, publish=True)(lambda data: Level(euros=data.euros))

    packer = StateMachine("Packer")
    packer.state("Packing", initial=True).on(Pack, to=packer.final("Packed"))

    order = StateMachine("Order", data=Notes)
    unpaid, paid, shipped = order.state("Unpaid", initial=True), order.state("Paid"), order.state("Shipped")
    unpaid.on_entry(lambda ctx: ctx.subscribe(purse["till"], Level))
    unpaid.after(3 * DAY, do=lambda ctx: ctx.data.texts.append("overdue"))
    unpaid.defer(Ship)
    paid.embed(packer)
    paid.on(Ship, to=shipped)

    @unpaid.on(Pay, to=paid)
    async def pay(ctx, event):
        await ctx.call(purse["till"], event, join=True)
        await ctx.call(purse["tips"], Pay(euros=Decimal("0.10")))
        ctx.schedule(Target(ctx.key), Note(text="thanks"), after=DAY)
        ctx.publish(Flash())

    for state in unpaid, paid, shipped:
        state.on(Note, do=lambda ctx, note: ctx.data.texts.append(note.text))
        state.on(Level, do=lambda ctx, level: ctx.data.texts.append(f"till {level.euros}"))

    async def file(ctx, event):
        ctx.data.texts.append(await ctx.run(ctx.service(Desk).file, event.text))

    policies = {"Held": {"on_failure": "hold"}, "Retried": {"retry": Retry(delay=DAY)}, "Skipped": {}}
    clerks = [Action(name, data=Notes, **policy) for name, policy in policies.items()]
    for clerk in clerks:
        clerk.run(file)

    line = Activity("Line", data=Notes)

    @line.action
    async def write(ctx, notes: list[Note]) -> None:
        await asyncio.sleep(0)
        ctx.data.texts += [note.text for note in notes]

    line.input(Note).flow(to=write)
    shipping = line.accept(Ship)
    write.then(shipping)
    shipping.then(line.action(lambda ctx: ctx.data.texts.append("shipped"), name="Tell"))

    app = App(PREFIX, [purse, order, line, *clerks], lifespan=lambda: nullcontext([Desk(is_up=False)]))

    @app.source(f"{PREFIX}.takings")
    def route(record: Record):
        yield purse["till"], Pay(euros=Decimal(record.value.decode()))

    return app


def instance(name):
    """By its class's name and its own."""
    return Target(
        next(
            f"host/{kind}/{name.partition('/')[2]}"
            for kind in app._pipelines
            if kind.endswith(f"/{name.partition('/')[0]}")
        )
    )


app = build()
