"""What soak.py's clients do with each new name, and all that they must be told."""

import asyncio
from datetime import timedelta

from stateflows_soak import Amount, Break, Closed, Line, Place, Ship, courier, ledger, order, pricer, stock

from stateflows_es import Client, Status


class Wrong(Exception):
    """The run does not count."""


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise Wrong(f"{found!r}, where {wanted!r} was expected")


async def buy(client: Client, name: str, count: int) -> None:
    """A join, a call, a send, a schedule, a subscription and two timers, after which the order is deleted."""
    handle, shelf = client[order[name]], client[stock[name]]
    async with handle.watch(Closed) as watch:
        expect(await handle.request(Place(count=count), id="first"), count**2)
        expect((await handle.send(Place(count=count), id="first")).status, Status.DUPLICATED)
        expect(await anext(watch), Closed(cents=count**2))
    while (free := await shelf.get_field("free", int)) == 10 - count:  # The send may still be on its way.
        await asyncio.sleep(0.1)
    expect(free, 10 - count - 1)
    expect((await shelf.reset()).status, Status.CONSUMED)
    for action in client[pricer[name]], client[courier[name]]:
        expect((await action.finalize()).status, Status.CONSUMED)
        expect((await action.reset()).status, Status.CONSUMED)


async def add_up(client: Client, name: str, count: int) -> None:
    """An activity runs once as a turn, and after a reset as a stream."""
    handle, lines = client[ledger[name]], [Line(text=str(cents)) for cents in range(count)]
    expect(sorted(amount.cents for amount in (await handle.input(lines)).tokens(Amount)), [*range(count)])
    expect((await handle.reset()).status, Status.CONSUMED)
    expect((await handle.input(lines * 20, stream=True, id="batch")).status, Status.ACCEPTED)
    await handle.feed([*lines, Line(text="no number")])
    expect((await handle.checkpoint()).status, Status.CONSUMED)
    expect((await handle.finalize()).status, Status.CONSUMED)


async def go_wrong(client: Client, name: str, count: int) -> None:
    """A refused join, a retry that ends in a hold, a pause, and a schedule that is called off."""
    expect((await client[order[name]].send(Place(count=10 + count))).status, Status.FAILED)
    broken, parked = client[pricer[name]], client[courier[name]]
    await broken.post(Break())
    while (await broken.status()).held is None:
        await asyncio.sleep(0.1)
    expect(await broken.discard(), True)
    expect(await parked.pause(), True)
    await parked.post(Ship())
    expect(await parked.resume(), True)
    expect(await parked.unschedule(await parked.schedule(Ship(), every=timedelta(hours=1))), True)


STORIES = buy, add_up, buy, go_wrong
