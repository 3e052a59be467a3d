"""Two versions of an order, to be changed by each test."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from stateflows_es import App, Event, StateMachine
from stateflows_es.model.events import Migrate, Repair
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import instances
from stateflows_es.testing import TestHost
from stateflows_es.wire.journal import TURN
from stateflows_es.wire.records import home_of
from stateflows_es.wire.stored import decode_instance

START = datetime.fromisoformat("2030-01-01T00:00Z")
HOUR = timedelta(hours=1)


class Proceed(Event): ...


class Retreat(Event): ...


class Remark(Event):
    text: str = ""


class Diary(BaseModel):
    notes: list[str] = []


def noting(text):
    return lambda ctx, *_: ctx.data.notes.append(text)


def note_remark(ctx, remark):
    ctx.data.notes.append(remark.text)


def order(version=1, data=Diary, **options):
    return StateMachine("Order", data=data, version=version, **options)


def simple(version=1, state="Open", **options):
    machine = order(version, **options)
    machine.only = machine.state(state, initial=True)
    machine.only.on(Remark, do=note_remark)
    return machine


def shop(*behaviors, **options):
    return App("shop", behaviors, **options)


def hosting(*behaviors, **options):
    return TestHost(shop(*behaviors, **options), now=START)


def stored(host, target):
    caches = host._worker.caches
    value = caches[home_of(target.key.encode(), len(caches))].get(instances.TABLE + target.key)
    return value and decode_instance(value)


def turns(host):
    records = (record.value for record in host._log.committed(Topic.JOURNAL))
    return [(turn["type"], turn["status"]) for turn in map(TURN.decode, filter(TURN.wrote, records))]


def reason(result):
    return f"{result.status}: {'; '.join(map(str, result.errors))}"


async def migrate(host, target, to=2):
    return reason(await host.client[target].send(Migrate(to=to)))


async def repair(host, target, data=None, states=(), **more):
    event = Repair(operator="ann", reason="a mistake", data=data, states=states, **more)
    return reason(await host.client[target].send(event))
