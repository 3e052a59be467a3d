"""What senders do. Each operation takes a sender and the instances that there are."""

import asyncio
from datetime import timedelta

from stateflows_es import TokensInput
from stateflows_es.model.events import ActivityCheckpoint, ContextValuesRequest, Finalize, Migrate, Reset, Unschedule
from tests.trials.workload import events
from tests.trials.workload.alarm import alarm
from tests.trials.workload.bank import OPENING_CENTS, purse, teller
from tests.trials.workload.follower import follower
from tests.trials.workload.ledger import ledger, witness
from tests.trials.workload.mill import mill

_LONGEST_WAIT_MS = 300


class Cast:
    """The keys of the instances, and what the senders know of them."""

    def __init__(self, count):
        self.ledgers, self.witnesses, self.followers, self.alarms, self.purses, self.tellers, self.mills = (
            [behavior[str(number)].key for number in range(count)]
            for behavior in (ledger, witness, follower, alarm, purse, teller, mill)
        )
        self.promises = 0
        """The events that senders have scheduled to run once."""


async def deliver(sender, keys, kind, **fields):
    tag = sender.new_tag()
    await sender.deliver(sender.random.choice(keys), kind(tag=tag, **fields), tag)


async def inscribe(sender, cast):
    await deliver(sender, cast.ledgers + cast.witnesses[:1], events.Inscribe)


async def pipeline(sender, cast):
    key, post = sender.random.choice(cast.ledgers), sender.random.choice([sender.post, sender.post_foreign])
    await asyncio.gather(
        *[post(key, events.Inscribe(tag=sender.new_tag())) for _ in range(sender.random.randint(2, 4))]
    )


async def ponder(sender, cast):
    await deliver(sender, cast.ledgers, events.Ponder, ms=sender.random.choice([0, 5, 30, 100]))


async def hand_on(sender, cast):
    route = sender.random.choices(cast.ledgers, k=sender.random.randint(0, 2))
    await deliver(sender, cast.ledgers, events.HandOn, route=[*route, sender.random.choice(cast.witnesses)])


async def consult(sender, cast):
    """A ledger calls only later ones, so there is no cycle."""
    caller = sender.random.randrange(len(cast.ledgers))
    callees = sender.random.choices(cast.witnesses + cast.ledgers[caller + 1 :], k=sender.random.randint(1, 2))
    odds = sender.random.choice([0, 0, 0.5])
    await deliver(sender, [cast.ledgers[caller]], events.Consult, callees=callees, odds=odds)


async def promise(sender, cast):
    to, ms = sender.random.choice(cast.ledgers), sender.random.randint(1, _LONGEST_WAIT_MS)
    await deliver(sender, cast.ledgers, events.Promise, to=to, ms=ms)


async def schedule(sender, cast):
    key, tag, ms = sender.random.choice(cast.ledgers), sender.new_tag(), sender.random.randint(50, _LONGEST_WAIT_MS)
    if sender.random.random() < 0.5:
        await sender.schedule(key, events.Chime(tag=tag), tag, after=timedelta(milliseconds=ms))
        cast.promises += 1
    else:
        await sender.schedule(key, events.Beat(tag=tag), tag, every=timedelta(milliseconds=ms))
        await asyncio.sleep(sender.random.uniform(0, 3 * ms / 1000))
        await sender.insist(key, Unschedule(id=tag), f"{tag}/end")


async def fail(sender, cast):
    match sender.random.randrange(10):
        case 0:
            await deliver(sender, cast.ledgers, events.Overflow)
        case 1 | 2 | 3:
            await deliver(sender, cast.ledgers, events.Collapse)
        case _:
            await deliver(sender, cast.ledgers, events.Falter, odds=sender.random.choice([0.5, 0.5, 1]))


async def follow(sender, cast):
    kind = sender.random.choice([events.Heed, events.Unheed])
    await deliver(sender, cast.followers[:3], kind, publisher=sender.random.choice(cast.ledgers))


async def wind(sender, cast):
    ms, ticks = sender.random.randint(1, _LONGEST_WAIT_MS), sender.random.randint(1, 3)
    key = sender.random.choice(cast.alarms)
    await deliver(sender, [key], events.WindUp, ms=ms, ticks=ticks)
    for _ in range(sender.random.randrange(3)):
        await deliver(sender, [key], events.Inscribe)


async def end_alarm(sender, cast):
    key = sender.random.choice(cast.alarms)
    if sender.random.random() < 0.5:
        await sender.deliver(key, Finalize(), sender.new_tag())
    await sender.deliver(key, Reset(), sender.new_tag())


async def remit(sender, cast):
    source, to = sender.random.sample(cast.purses, 2)
    cents, is_regretted = sender.random.randint(1, OPENING_CENTS), sender.random.random() < 0.1
    await deliver(sender, cast.tellers, events.Remittance, source=source, to=to, cents=cents, is_regretted=is_regretted)


async def reckon(sender, cast):
    await deliver(sender, cast.tellers, events.Reckon, purses=sender.random.sample(cast.purses, len(cast.purses)))


async def stream(sender, cast):
    random, tag = sender.random, sender.new_tag()
    grains = [
        events.Grain(
            tag=f"{tag}/{number}",
            ms=random.choice([0, 0, 10, 60]),
            is_bad=random.random() < 0.05,
            witness=random.choice(cast.witnesses) if random.random() < 0.2 else None,
        )
        for number in range(random.randint(1, 5))
    ]
    key = random.choice(cast.mills[: 1 + len(cast.mills) // 2])
    await sender.deliver(key, TokensInput.of(grains), tag, flags="Stream")
    if random.random() < 0.3:
        await sender.send(key, ActivityCheckpoint())


_SPOILERS = [
    ("Invalid", lambda key, value: (key, value[:-1])),
    ("Invalid", lambda key, value: (b"no key", value)),
    ("Invalid", lambda key, value: (key, value.replace(b'"tag"', b'"gat"'))),
    ("Undelivered", lambda key, value: (key, value.replace(b'"Inscribe"', b'"NeverDeployed"'))),
]


async def spoil(sender, cast):
    fault, spoiler = sender.random.choice(_SPOILERS)
    key = sender.random.choice(cast.ledgers)
    await sender.post_foreign(key, events.Inscribe(tag=sender.new_tag()), spoil=spoiler, fault=fault)


async def abort(sender, cast):
    await sender.abort(sender.random.choice(cast.ledgers), events.Inscribe(tag=sender.new_tag()))


async def peek(sender, cast):
    await sender.send(sender.random.choice(cast.ledgers + cast.purses + cast.mills), ContextValuesRequest())


async def migrate(sender, cast):
    await sender.send(sender.random.choice(cast.ledgers), Migrate(to=2))


WEIGHTS = {
    inscribe: 6,
    pipeline: 2,
    ponder: 3,
    hand_on: 3,
    consult: 4,
    promise: 2,
    schedule: 1,
    fail: 3,
    follow: 1,
    wind: 2,
    end_alarm: 1,
    remit: 8,
    reckon: 2,
    stream: 4,
    spoil: 1,
    abort: 1,
    peek: 2,
    migrate: 2,
}
