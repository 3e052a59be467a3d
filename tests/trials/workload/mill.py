"""Mills: streams that grind each grain to flour, with checkpoints in the middle of a batch."""

import asyncio
from datetime import timedelta

from stateflows_es import Activity, Context, Target
from tests.trials.workload import events
from tests.trials.workload.chain import Chain, extend
from tests.trials.workload.events import Flour, Grain

mill = Activity(
    "Mill", data=Chain, max_queued_stream_events=3, checkpoint_every=timedelta(milliseconds=50), publish_info=False
)
each = mill.iterative("Each", Grain)


@each.action
async def grind(ctx: Context[Chain], grain: Grain) -> Flour:
    await asyncio.sleep(grain.ms / 1000)
    if grain.is_bad:
        raise RuntimeError("as it was told to")
    if grain.witness:
        ctx.send(Target(grain.witness), events.Inscribe(tag=f"{grain.tag}/a"))
    return Flour(tag=grain.tag, head=extend(ctx.data, grain.tag), salt=ctx.data.salt, number=ctx.data.links)


mill.input(Grain).flow(to=each)
each.input(Grain).flow(to=grind)
grind.flow(to=each.output(Flour))
each.flow(to=mill.output(Flour))
