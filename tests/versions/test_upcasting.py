"""Events that were written for an earlier model."""

import asyncio
import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from stateflows_es import Action, Activity, Context, DefinitionError, Entity, Event, StateMachine
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from tests.support.waiting import until
from tests.versions.support import HOUR, Diary, Proceed, order, shop

ONE = order()["1"]


class Remit(Event):
    cents: int = 0
    currency: str = "EUR"


class InEuros(BaseModel):
    euros: Decimal


class Wired(Event):
    sum: Decimal


class RemitV1(Event, name="Remit"):
    euros: Decimal


def book(ctx: Context[Diary], event: Remit):
    ctx.data.notes.append(f"{event.cents} {event.currency}")


def upcasting(*behaviors, **options):
    app = shop(*behaviors, **options)
    app.upcaster(InEuros, to=Remit)(lambda old: Remit(cents=100 * old.euros))
    app.upcaster(Wired, to=RemitV1)(lambda old: RemitV1(euros=old.sum))
    app.upcaster(RemitV1, to=Remit)(lambda old: Remit(cents=100 * old.euros))
    return app


def till(version=1, event=Remit, do=book, deferring=False):
    machine = order(version)
    closed, opened = machine.state("Closed", initial=deferring), machine.state("Open", initial=not deferring)
    closed.defer(event)
    closed.on(Proceed, to=opened)
    opened.on(event, do=do)
    return machine


async def post(host, target, name, data):
    await host.post_raw(target.key, f'{{"type": "{name}", "data": {data}}}')
    await host.settle()


@pytest.mark.parametrize(
    ("name", "data", "booked"),
    [
        ("Remit", '{"cents": 5, "currency": "CHF"}', "5 CHF"),
        ("Remit", "{}", "0 EUR"),
        ("Remit", '{"euros": 90071992547409.93}', "9007199254740993 EUR"),
        ("Remit", '{"euros": 2, "unknown": 1}', "200 EUR"),
        ("Remit", '{"euros": 2, "cents": 200}', "200 EUR"),
        ("Wired", '{"sum": 3}', "300 EUR"),
    ],
)
async def test_data_is_read_by_the_model_that_it_fits_best_and_journaled_as_it_came(name, data, booked):
    async with TestHost(upcasting(till())) as host:
        await post(host, ONE, name, data)
        assert host.data(ONE).notes == [booked]
        assert sum(data.encode() in record.value for record in host._log.committed(Topic.JOURNAL)) >= 1


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        ('{"euros": "many"}', "Invalid", "euros: "),
        ('{"cents": 1, "currency": 5}', "Invalid", "currency: "),
        ('{"euros": 0.001}', "Failed", "the upcaster <lambda> failed"),
    ],
)
async def test_what_fits_no_model_is_a_dead_letter_as_it_came(data, status, cause):
    async with TestHost(upcasting(till())) as host:
        await post(host, ONE, "Remit", data)
        [letter] = host.dead_letters()
        assert (letter.status, letter.data) == (status, json.loads(data)) and letter.error.startswith(cause)


@pytest.mark.parametrize("old", [RemitV1(euros=1), Wired(sum=1)], ids=["changed", "renamed"])
async def test_deferred_scheduled_and_waiting_events_are_upcast_when_they_run(old):
    async with TestHost(shop(till(event=type(old), deferring=True))) as host:
        handle = host.client[ONE]
        await handle.send(old)
        await handle.schedule(old, after=HOUR)
        await handle.pause()
        await handle.post(old)
        with pytest.raises(DefinitionError, match=f"the event {type(old).__markers__.name}"):
            await host.restart(shop(till(deferring=True)))
        await host.restart(upcasting(till(deferring=True)))
        await handle.resume()
        await handle.send(Proceed())
        await host.advance(HOUR)
        assert (host.data(ONE).notes, host.dead_letters()) == (["100 EUR"] * 3, [])


async def test_a_version_that_takes_the_old_model_gets_it_unchanged():
    v1 = till(event=RemitV1, do=lambda ctx, event: ctx.data.notes.append(repr(event)))
    async with TestHost(upcasting(v1, till(2), start_on={"Order": 1})) as host:
        await host.client[ONE].send(RemitV1(euros=1))
        await host.client[ONE].send(Wired(sum=2))
        assert host.data(ONE).notes == ["RemitV1(euros=Decimal('1'))", "RemitV1(euros=Decimal('2'))"]


async def test_every_kind_and_an_embedded_behavior_upcast():
    action, activity = Action("Act", data=Diary), Activity("Flow", data=Diary)
    entity, parent = Entity("Thing", data=Diary), StateMachine("Parent")
    action.run(book)
    activity.accept(Remit, do=book)
    entity.mutation(Remit, do=lambda data, event: data.notes.append(f"{event.cents} {event.currency}"))
    state = parent.state("Hosting", initial=True)
    state.embed(till())
    async with TestHost(upcasting(action, activity, entity, parent)) as host:
        for behavior in action, activity, entity, parent:
            await post(host, behavior["1"], "Wired", '{"sum": 1}')
        booked = [host.data(each["1"]).notes for each in (action, activity, entity, parent.child(state))]
        assert booked == [["100 EUR"]] * 4


async def test_an_event_in_a_streams_backlog_is_upcast():
    activity, began, gate = Activity("Flow", data=Diary), asyncio.Event(), asyncio.Event()

    @activity.action
    async def wait(ctx, numbers: list[int]) -> None:
        began.set()
        await gate.wait()

    activity.input(int).flow(to=wait)
    activity.accept(Remit, do=book)
    async with TestHost(upcasting(activity)) as host:
        await host.client[activity["1"]].feed([1])
        await began.wait()
        await host.client[activity["1"]].post(Wired(sum=1))
        await until(
            lambda: any(name.endswith("/event") for c in host._worker.caches for name, _ in c.scan("admitted/"))
        )
        gate.set()
        await host.settle()
        assert host.data(activity["1"]).notes == ["100 EUR"]


async def test_a_failure_handler_gets_the_upcast_event():
    action, seen = Action("Act", consumes=[Remit]), []
    action.run(lambda ctx, event: 1 / 0)
    action.on_failure(lambda ctx, event, error: seen.append(event))
    async with TestHost(upcasting(action)) as host:
        await post(host, action["1"], "Remit", '{"euros": 1}')
        assert seen == [Remit(cents=100)]
