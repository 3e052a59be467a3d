"""Faust apps for the tests, which run in Faust's own environment. Each agent prints a JSON line for what it gets."""

import asyncio
import json
import os
import sys
from decimal import Decimal

import faust
from faust.transport.consumer import Consumer

from stateflows_es import Event
from stateflows_es.faust import consumer, notifications
from tests.support import bank
from tests.support.waiting import until

KIND, PREFIX = os.environ["KIND"], os.environ["STATEFLOWS_PREFIX"]


class Rate(Event):
    value: Decimal


class LooseDeposited(Event, name="Deposited"):
    cents: int | str


app = faust.App(
    f"{PREFIX}-{KIND}",
    broker=f"kafka://{os.environ['STATEFLOWS_BOOTSTRAP_SERVERS']}",
    broker_commit_interval=0.2,
    broker_session_timeout=3,
    broker_heartbeat_interval=0.5,
    stream_buffer_maxsize=16,
    stream_recovery_delay=0.01,
    topic_disable_leader=True,
)


def show(agent, **fields):
    print(json.dumps({"agent": agent, **fields}), file=sys.__stdout__, flush=True)  # Faust replaces sys.stdout


if KIND == "plain":

    @app.agent(app.topic(f"{PREFIX}.notifications"))
    async def plain(values):
        async for value in values:
            show("plain", **value)

elif KIND == "with-a-table":
    seen = app.Table("seen", partitions=1)
    seek = consumer._CommittedConsumer.seek_to_committed

    async def seek_and_linger(self):
        """As on a busy machine, where the fetcher gets to run before recovery has ended."""
        offsets = await seek(self)
        await asyncio.sleep(1.5)
        return offsets

    consumer._CommittedConsumer.seek_to_committed = seek_and_linger

    @app.agent(notifications(app, bank.app, bank.Deposited))
    async def slow(stream):
        async for each in stream:
            await until(lambda: not app.rebalancing)
            seen[each.id] = each.event.cents
            show("slow", cents=each.event.cents)

else:

    @app.agent(notifications(app, bank.app, bank.Deposited))
    async def deposits(stream):
        async for each in stream:
            assert isinstance(each.event, bank.Deposited)
            facts = {name: getattr(each, name) for name in ("key", "instance", "id", "revision")}
            show("deposits", cents=each.event.cents, time=each.time.isoformat(timespec="milliseconds"), **facts)
            if str(each.event.cents) == os.environ.get("STUCK_AT"):
                await asyncio.Event().wait()

    @app.agent(notifications(app, PREFIX, Rate, LooseDeposited))
    async def others(stream):
        async for each in stream:
            show("others", event=repr(each.event))


if KIND == "with-fausts-commits":
    consumer._CommittedConsumer._add_gap = Consumer._add_gap
    consumer._CommittedConsumer._new_offset = Consumer._new_offset
