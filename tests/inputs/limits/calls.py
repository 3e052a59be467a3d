"""Calls and joined transactions."""

import asyncio
from functools import partial

from stateflows_es import Refused
from tests.inputs.limits.bench import Bench, Do, Note, note
from tests.inputs.limits.trial import TAKEN, TOO_LARGE, limit, padded


@limit("Calls within calls", "nested {n} deep already")
async def depth(levels):
    refusals = []

    async def descend(ctx, event):
        try:
            if int(ctx.instance) <= levels:
                await ctx.call(bench.machine[str(int(ctx.instance) + 1)], event)
        except Refused as error:
            refusals.append(f"Refused: {error}")

    bench = Bench(descend)
    return await bench.send() + "".join(refusals)


@limit("Participants of a transaction", "already has {n:,} participants", slow=True)
async def participants(count):
    async def join(ctx, event):
        await asyncio.gather(*(ctx.call(bench.machine[f"p{n}"], Note(), join=True) for n in range(count)))
        joined.append(count)
        await ctx.call(bench.machine["one more"], Note(), join=True)

    bench, joined = Bench(join), []
    said = await bench.send()
    yield TAKEN if joined else said
    yield said


def joining(act):
    """`act` is the joined turn. It gets the context, the request and the machine."""

    async def handle(ctx, event):
        if ctx.instance == "1":
            await ctx.call(bench.machine["2"], Do(), join=True)
        else:
            await act(ctx, event, bench.machine)

    bench = Bench(handle)
    return bench.send()


@limit("A joined turn as it is stored, in which data takes a third more room", "joined turn is too large")
@partial(padded, most_added=3000)
def joined_turn(length):
    async def act(ctx, event, machine):
        for _ in range(3):
            ctx.publish(note(900_000))
        ctx.data.texts.append("x" * (length - 3 * 1_200_000))

    return joining(act)


@limit("A joined turn's answer, with the keys of all that it has joined at any depth", TOO_LARGE, slow=True)
@partial(padded, most_added=8000)
def joined_answer(length):
    async def act(ctx, event, machine):
        if ctx.instance == "2":
            await ctx.call(machine["3"], Do(), join=True)
            ctx.respond(event, "x" * (length - 790 * len(machine["x" * 4000].key)))
        else:
            await asyncio.gather(*(ctx.call(machine[f"{n:04000}"], Note(), join=True) for n in range(790)))

    return joining(act)
