"""Alarms, which have timers, host a clerk while they are wound, and are finalized and reset."""

from datetime import timedelta

from stateflows_es import StateMachine
from tests.trials.workload import events
from tests.trials.workload.chain import Chain, extend
from tests.trials.workload.ledger import link

TICK_MS = 60


class Spring(Chain):
    ms: int = 0
    ticks: int = 0
    """How many are still to come. It is 0 only while the alarm is idle or finalized."""


clerk = StateMachine("Clerk", data=Chain, publish_info=False)
clerk.state("Writing", initial=True).on(events.Inscribe, do=link)

alarm = StateMachine("Alarm", data=Spring)
idle, wound, ringing = alarm.state("Idle", initial=True), alarm.state("Wound"), alarm.state("Ringing")
wound.embed(clerk)


def wind(ctx, event):
    link(ctx, event)
    ctx.data.ms, ctx.data.ticks = event.ms, event.ticks


def ring(ctx):
    ctx.publish(events.Linked(tag="", head=extend(ctx.data, "")))


def tick(ctx):
    ring(ctx)
    ctx.data.ticks -= 1


@alarm.on_finalize
def run_down(ctx):
    ctx.data.ticks = 0


for state in idle, wound, ringing:
    state.on(events.WindUp, to=wound, do=wind)
for state in idle, ringing:
    state.on(events.Inscribe, do=link)
wound.after(lambda ctx: timedelta(milliseconds=ctx.data.ms), to=ringing, do=ring)
ringing.every(timedelta(milliseconds=TICK_MS), do=tick)
ringing.default(to=idle, when=lambda ctx: not ctx.data.ticks)
