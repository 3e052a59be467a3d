"""An app with sets in its data, its notifications and its outside work, and a timer for events to race."""

from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel

from stateflows_es import App, Event, StateMachine

FUSE = timedelta(milliseconds=300)


class Tag(Event, name="tags.Tag"):
    name: str
    price: Decimal


class Tagged(Event, name="tags.Tagged"):
    tags: frozenset[str]


class Arm(Event, name="tags.Arm"): ...


class Defuse(Event, name="tags.Defuse"): ...


class Shelf(BaseModel):
    tags: set[str] = set()
    total: Decimal = Decimal(0)


def define(factor):
    shelf = StateMachine("Shelf", data=Shelf)
    idle, armed = shelf.state("Idle", initial=True), shelf.state("Armed")

    @idle.on(Tag)
    async def add(ctx, event):
        ctx.data.tags = await ctx.run(set.union, ctx.data.tags, {event.name})
        ctx.data.total += factor * event.price
        ctx.publish(Tagged(tags=frozenset(ctx.data.tags)))

    idle.on(Arm, to=armed)
    armed.on(Defuse, to=idle)
    armed.after(FUSE, to=shelf.state("Blown"))
    return shelf


def build(factor):
    return App("tags", [define(factor)])


shelf = define(1)
app, changed = App("tags", [shelf]), build(2)
