import asyncio
import os
from datetime import timedelta

import pytest

from stateflows_es import Activity, App, DefinitionError, Entity, Request, Resource, Retry, StateMachine, Status
from stateflows_es.runtime.resources import admission, permits
from stateflows_es.testing import TestHost
from tests.hosted.support import SECOND, START, stored
from tests.resources.support import Ask, Done, Plant, Skim, Work, eventually, pass_time, usage


async def test_b_47_the_limit_holds_across_partitions_classes_and_tenants():
    plant = Plant(3)
    targets = [each[str(n)].in_tenant(t) for n in range(5) for each in (plant.job, plant.errand) for t in "ab"]
    async with plant.host() as host:
        for n in range(2):
            for target in targets:
                await host.client[target].post(Work(n=n))
        await eventually(lambda: usage(host) == (3, 17))  # B-48: one for each mailbox
        plant.gate.set()
        await host.settle()
        assert (plant.peak, usage(host)) == (3, (0, 0))
        assert [host.data(target).numbers for target in targets] == [[0, 1]] * 20


async def test_a_full_resource_delays_no_other_and_no_operator():
    plant = Plant()
    async with plant.host(partitions=1) as host:
        await plant.fill(host)
        await host.client[plant.job["second"]].post(Skim())
        assert (await host.client[plant.clerk["1"]].send(Skim())).status is Status.CONSUMED
        assert (await host.client[plant.job["third"]].status()).status == "NotInitialized"
        assert plant.started == ["first"]
        plant.gate.set()


async def test_permits_go_to_the_longest_waiter_whatever_its_partition():
    plant = Plant()
    async with plant.host(partitions=8) as host:
        await plant.fill(host)
        for n in range(20):
            await host.client[plant.job[str(n)]].post((Work, Skim)[n % 2]())
            await eventually(lambda n=n: usage(host) == (1, n + 1))
        plant.gate.set()
        await host.settle()
        assert plant.started == ["first", *map(str, range(20))]


async def test_b_47_timers_and_initialization_wait_too():
    plant, ticks = Plant(), []
    plant.open.after(SECOND, do=lambda ctx: ticks.append(ctx.instance))
    async with plant.host() as host:
        await host.client[plant.job["timed"]].initialize()
        await plant.fill(host)
        pass_time(host)
        started = asyncio.create_task(host.client[plant.job["new"]].initialize())
        await eventually(lambda: usage(host) == (1, 2))
        assert not ticks
        plant.gate.set()
        assert (await started).status is Status.INITIALIZED
        await host.settle()
        assert ticks.count("timed") == 1


async def test_b_47_a_request_waits_too_although_it_changes_nothing():
    class Peek(Request[int]): ...

    plant = Plant()
    plant.open.on(Peek, do=lambda ctx, peek: ctx.respond(peek, plant.running))
    async with plant.host() as host:
        await host.client[plant.job["asked"]].initialize()
        await plant.fill(host)
        asking = asyncio.create_task(host.client[plant.job["asked"]].request(Peek()))
        await eventually(lambda: usage(host) == (1, 1))
        plant.gate.set()
        assert await asking == 0


@pytest.mark.parametrize(("concurrency", "most"), [(None, 20), (0, 3), (-1, 3)])
async def test_b_47_no_limit_lets_all_run_and_zero_or_less_as_many_as_there_are_cpus(concurrency, most, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    plant = Plant(concurrency)
    async with plant.host() as host:
        for n in range(20):
            await host.client[plant.job[str(n)]].post(Work())
        await eventually(lambda: plant.running >= most and usage(host)[1] == 20 - most)
        plant.gate.set()
        await host.settle()
        assert (plant.peak, len(plant.started)) == (most, 20)


async def test_a_retry_gives_its_permit_back_while_it_rests_and_a_failure_handler_has_one():
    plant = Plant(options={"retry": Retry(attempts=2)})

    def fail(ctx, event):
        raise ValueError

    async def tell(ctx, error):
        await plant.work(ctx, Work())

    plant.open.on(Ask, do=fail)
    plant.job.on_exception(tell)
    async with plant.host() as host:
        for name in "abcd":
            await host.client[plant.job[name]].post(Ask())
        await host.settle()
        assert usage(host) == (0, 0)
        plant.gate.set()
        await host.advance(SECOND)
        assert (sorted(plant.started), plant.peak, len(host.dead_letters())) == (list("abcd"), 1, 4)


async def test_a_turn_past_its_deadline_gives_its_permit_back():
    plant = Plant()
    async with TestHost(plant.app(), turn_timeout=0.05) as host:
        await plant.fill(host)
        assert (await host.client[plant.job["next"]].send(Skim())).status is Status.CONSUMED
        await host.settle()
        assert [letter.key for letter in host.dead_letters()] == [plant.job["first"].key]


async def test_b_48_a_chain_on_one_full_resource_ends_by_the_timeout_of_its_call():
    plant = Plant()
    plant.open.on(Ask, do=plant._ask)
    async with plant.host() as host:
        result = await host.client[plant.job["caller"]].send(Ask())
        assert (result.status, host.now - START) == (Status.FAILED, 30 * SECOND)
        assert "no answer from" in result.errors[0].message


async def test_many_waiters_are_stored_and_still_more_stay_in_the_log(monkeypatch):
    monkeypatch.setattr(admission, "_WAITING_IN_MEMORY", 5)
    monkeypatch.setattr(permits, "MAX_WAITING", 20)
    plant = Plant()
    async with plant.host(partitions=1) as host:
        await plant.fill(host)
        for n in range(2000):
            await host.client[plant.job[str(n)]].post(Skim(n=n))
        await eventually(lambda: usage(host)[1] >= 20 and "parked" in stored(host))
        assert (await eventually_rests(host))[1] < 600
        assert len(host._worker._partitions[0].inputs[0].unfinished) == 6
        await host._worker.stop()
        plant.gate.set()
        await host._worker.start(plant.app())
        await host.settle()
        assert [host.data(plant.job[str(n)]).numbers for n in range(2000)] == [[n] for n in range(2000)]
        assert "parked" not in stored(host)


async def test_what_a_source_has_beyond_twice_the_most_waiters_stays_in_the_log(monkeypatch):
    monkeypatch.setattr(permits, "MAX_WAITING", 20)
    plant = Plant()
    app = plant.app()
    app.source("orders")(lambda record: [(plant.job[str(record.offset)], Skim())])
    async with TestHost(app, partitions=1) as host:
        await plant.fill(host)
        for _ in range(1000):
            await host.feed("orders", "{}")
        await eventually(lambda: usage(host)[1] >= 40)
        assert (await eventually_rests(host))[1] < 400
        plant.gate.set()
        await host.settle()
        assert plant.started == ["first", *map(str, range(1000))]


async def eventually_rests(host):
    sequencer = host._worker._partitions[0]._sequencer
    await eventually(lambda: sequencer.fetches and not sequencer.has_work)
    return usage(host)


async def test_ac_45_a_stream_has_a_permit_while_it_runs():
    plant = Plant()
    belt = Activity("Belt", data=Done, resource=plant.resource)

    @belt.action
    async def carry(ctx, items: list[Work]) -> None:
        await plant.work(ctx, items[0])

    belt.input(Work).flow(to=carry)
    plant.behaviors.append(belt)
    async with plant.host() as host:
        assert (await host.client[belt["a"]].input([Work(n=1)], stream=True)).status is Status.ACCEPTED
        await eventually(lambda: plant.running == 1)
        assert (await host.client[belt["a"]].input([Work(n=2)], stream=True)).status is Status.ACCEPTED
        await host.client[belt["b"]].feed([Work(n=3)])
        await host.client[plant.job["c"]].post(Work())
        await eventually(lambda: usage(host) == (1, 2))
        plant.gate.set()
        await host.settle()
        assert (plant.peak, usage(host)) == (1, (0, 0))
        assert [host.data(belt[name]).numbers for name in "ab"] == [[1, 2], [3]]


async def test_an_app_has_a_resource_for_the_behaviors_with_none_and_zero_is_the_cpu_count():
    own, shared = Resource("own", concurrency=7), Resource("default", concurrency=0)
    app = App("a", [Entity("Own", data=Done, resource=own), Entity("Other", data=Done)], resource=shared)
    async with TestHost(app) as host:
        report = host._worker._owner.report()
    assert report.resource_of == {"Entity/Own": "own", "Entity/Other": "default"}
    assert {name: each.limit for name, each in report.resources.items()} == {"own": 7, "default": os.cpu_count()}


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        ("database", "resource= takes a Resource"),
        (Resource("a b"), "a resource's name must be"),
        (Resource("a", concurrency=1.5), "takes a whole number"),
        (Resource("a", concurrency=1, max_waiting=-1), "from 0 up"),
        (Resource("a", concurrency=1, max_wait=5), "takes a timedelta"),
        (Resource("a", max_wait=timedelta(1)), "unless it has concurrency="),
    ],
)
def test_a_wrong_resource_is_a_definition_error(resource, message):
    machine = StateMachine("M", resource=resource)
    machine.state("S", initial=True)
    with pytest.raises(DefinitionError, match=message):
        App("a", [machine])
    with pytest.raises(DefinitionError, match=message):
        App("a", [], resource=resource)


def test_two_resources_cannot_have_one_name():
    entities = [Entity(f"E{n}", data=Done, resource=Resource("db", concurrency=n)) for n in (1, 2)]
    with pytest.raises(DefinitionError, match="2 different resources are named db"):
        App("a", entities)
