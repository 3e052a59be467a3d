"""Followers, which subscribe to ledgers, and now and then fail on what they get."""

from datetime import timedelta

from pydantic import Field

from stateflows_es import Retry, StateMachine, Target
from tests.trials.workload import events
from tests.trials.workload.chain import Chain, extend
from tests.trials.workload.ledger import link, slip


class Heard(Chain):
    heads: dict[str, str] = Field(default_factory=dict)
    """The latest from each ledger that it follows."""


# So many attempts that no delivery is ever given up.
_retry = Retry(attempts=50, delay=timedelta(milliseconds=20), factor=1)
follower = StateMachine("Follower", data=Heard, retry=_retry, publish_info=False)
listening = follower.state("Listening", initial=True)


@listening.on(events.Heed)
def heed(ctx, event):
    """The subscription begins before the Inscribe arrives, which marks where deliveries must have begun."""
    link(ctx, event)
    ctx.data.heads.setdefault(event.publisher, "")
    ctx.subscribe(Target(event.publisher), events.Linked)
    ctx.send(Target(event.publisher), events.Inscribe(tag=f"{event.tag}/a"))


@listening.on(events.Unheed)
def unheed(ctx, event):
    link(ctx, event)
    ctx.data.heads.pop(event.publisher, None)
    ctx.unsubscribe(Target(event.publisher), events.Linked)


@listening.on(events.Linked)
def hear(ctx, event):
    extend(ctx.data, event.tag)
    ctx.data.heads[ctx.sender] = event.head
    slip(0.1)
