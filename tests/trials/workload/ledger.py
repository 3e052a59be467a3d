"""Ledgers, which send, call, schedule, wait and fail, in two versions; and the witnesses that they turn to."""

import asyncio
import random
from datetime import timedelta

from stateflows_es import Entity, OutcomeUnknown, Retry, StateMachine, Target
from tests.trials.workload import events
from tests.trials.workload.chain import Chain, extend, new_salt

ATTEMPTS = 3
# Enough that a change of one is journaled as a patch.
PAGES = 24
_MORE_THAN_A_RECORD_HOLDS = 3 << 20


class Slip(Exception):
    """The one failure that is tried again."""


class Pages(Chain):
    pages: list[str] = ["0" * 16] * PAGES
    promises: int = 0
    """Those that it has made, less those that it has seen kept."""


class Leaves(Chain):
    leaves: list[str] = ["0" * 16] * PAGES
    promises: int = 0

    @property
    def pages(self):
        return self.leaves


def link(ctx, event, salt=None):
    head = extend(ctx.data, event.tag, salt)
    ctx.publish(events.Linked(tag=event.tag, head=head))
    ctx.respond(event, head)


def slip(odds):
    if random.random() < odds:
        raise Slip("by chance")


def inscribe(ctx, event, salt=None):
    link(ctx, event, salt)
    ctx.data.pages[ctx.data.links % PAGES] = ctx.data.head


async def fetch_salt(ms):
    await asyncio.sleep(ms / 1000)
    return new_salt()


async def ponder(ctx, event):
    ctx.publish(events.Pondering(tag=event.tag))
    await asyncio.sleep(event.ms / 1000)
    inscribe(ctx, event, await ctx.run(fetch_salt, event.ms))
    ctx.publish(events.Bulletin(head=ctx.data.head))


def hand_on(ctx, event):
    inscribe(ctx, event)
    ctx.publish(events.Bulletin(head=ctx.data.head))
    to, *rest = event.route
    ctx.send(Target(to), events.Inscribe(tag=f"{event.tag}/a"))
    tag = f"{event.tag}/b"
    ctx.send(Target(to), events.HandOn(tag=tag, route=rest) if rest else events.Inscribe(tag=tag))


async def consult(ctx, event):
    async def ask(number, callee):
        try:
            return await ctx.request(Target(callee), events.Inscribe(tag=f"{event.tag}/{number}"))
        except OutcomeUnknown:
            return None

    answers = await asyncio.gather(*(ask(number, callee) for number, callee in enumerate(event.callees)))
    inscribe(ctx, event)
    ctx.publish(events.Consulted(answers=answers))
    slip(event.odds)


def promise(ctx, event):
    inscribe(ctx, event)
    ctx.data.promises += 1
    ctx.schedule(Target(event.to), events.Chime(tag=f"{event.tag}/due"), after=timedelta(milliseconds=event.ms))


def chime(ctx, event):
    inscribe(ctx, event)
    ctx.data.promises -= 1


def falter(ctx, event):
    inscribe(ctx, event)
    ctx.send(witness["0"], events.Inscribe(tag=f"{event.tag}/a"))
    slip(event.odds)


def collapse(ctx, event):
    inscribe(ctx, event)
    ctx.send(witness["0"], events.Inscribe(tag=f"{event.tag}/a"))
    raise RuntimeError("as it was told to")


def overflow(ctx, event):
    inscribe(ctx, event)
    ctx.publish(events.Flood(text="x" * _MORE_THAN_A_RECORD_HOLDS))


def define(version, data, state_name):
    retry = Retry(attempts=ATTEMPTS, delay=timedelta(milliseconds=40), on=Slip)
    machine = StateMachine("Ledger", data=data, version=version, retry=retry)
    state = machine.state(state_name, initial=True)
    for kind, handler in {
        events.Inscribe: inscribe,
        events.Beat: inscribe,
        events.Chime: chime,
        events.Ponder: ponder,
        events.HandOn: hand_on,
        events.Consult: consult,
        events.Promise: promise,
        events.Falter: falter,
        events.Collapse: collapse,
        events.Overflow: overflow,
    }.items():
        state.on(kind, do=handler)
    return machine, state


ledger, _open = define(1, Pages, "Open")
ledger2, _current = define(2, Leaves, "Current")


@ledger2.migrate(ledger, states={_open: _current})
def rename_pages(old: Pages) -> Leaves:
    return Leaves(leaves=old.pages, **old.model_dump(exclude={"pages"}))


witness = Entity("Witness", data=Chain, publish_info=False)
witness.mutation(events.Inscribe, do=lambda data, event: extend(data, event.tag))
