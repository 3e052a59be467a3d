"""Purses, and the tellers that move money between them and count it, in joined transactions."""

import asyncio
from datetime import timedelta

from stateflows_es import Aborted, Action, Entity, Refused, Retry, Status, Target
from tests.trials.workload import events
from tests.trials.workload.chain import Chain, extend
from tests.trials.workload.ledger import ATTEMPTS, link

OPENING_CENTS = 100


class Funds(Chain):
    cents: int = OPENING_CENTS


purse = Entity("Purse", data=Funds, readable=["cents"], publish_info=False)


@purse.mutation(events.Levy, when=lambda data, event: data.cents >= event.cents)
def levy(data, event):
    data.cents -= event.cents
    return extend(data, event.tag)


@purse.mutation(events.Endow)
def endow(data, event):
    data.cents += event.cents
    return extend(data, event.tag)


_retry = Retry(attempts=ATTEMPTS, delay=timedelta(milliseconds=40), on=Aborted)
teller = Action("Teller", data=Chain, retry=_retry, consumes=[events.Remittance, events.Reckon], publish_info=False)


@teller.run
async def serve(ctx, event):
    await (remit if isinstance(event, events.Remittance) else reckon)(ctx, event)
    link(ctx, event)


async def remit(ctx, event):
    try:
        await ctx.call(Target(event.source), events.Levy(tag=event.tag, cents=event.cents), join=True)
    except Refused as refused:
        if refused.result.status is not Status.NOT_CONSUMED:
            raise
        ctx.publish(events.Remitted(tag=event.tag, is_paid=False))
        return
    await ctx.call(Target(event.to), events.Endow(tag=event.tag, cents=event.cents), join=True)
    ctx.publish(events.Remitted(tag=event.tag, is_paid=True))
    if event.is_regretted:
        raise RuntimeError("as it was told to")


async def reckon(ctx, event):
    reads = (ctx.get_field(Target(key), "cents", int, join=True) for key in event.purses)
    ctx.publish(events.Reckoned(cents=sum(await asyncio.gather(*reads))))
