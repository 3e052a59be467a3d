"""The app of restart.py. A till takes a sale, and may pass it to a vault in one of three ways."""

from typing import Literal

from pydantic import BaseModel

from stateflows_es import Action, App, Context, Event, Request

Way = Literal["alone", "send", "call", "join"]


class Sell(Request[int]):
    serial: int
    way: Way
    vault: str


class Store(Event):
    serial: int


class Booked(Event):
    serial: int
    count: int


class Book(BaseModel):
    count: int = 0
    total: int = 0


till, vault = (Action(name, data=Book, publish_info=False) for name in ("Till", "Vault"))


def book(ctx: Context[Book], serial: int) -> None:
    ctx.data.count += 1
    ctx.data.total += serial
    ctx.publish(Booked(serial=serial, count=ctx.data.count))


@till.run
async def sell(ctx: Context[Book], sale: Sell) -> None:
    book(ctx, sale.serial)
    if sale.way == "send":
        ctx.send(vault[sale.vault], Store(serial=sale.serial))
    elif sale.way != "alone":
        await ctx.call(vault[sale.vault], Store(serial=sale.serial), join=sale.way == "join")
    ctx.respond(sale, ctx.data.count)


@vault.run
def store(ctx: Context[Book], event: Store) -> None:
    book(ctx, event.serial)


app = App("tills", [till, vault])
