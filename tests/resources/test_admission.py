import asyncio
import logging

import pytest

from stateflows_es import App, Retry, Status
from stateflows_es.testing import TestHost
from tests.hosted.support import HOUR, MS, SECOND, stored, turns
from tests.resources.support import Ask, Plant, Skim, Work, eventually, pass_time, usage


async def test_b_49_past_the_most_waiters_a_sender_is_overloaded_with_nothing_run_or_recorded(caplog):
    plant = Plant(max_waiting=1)
    async with plant.host() as host:
        await plant.fill(host)
        waits = asyncio.create_task(host.client[plant.job["waits"]].send(Skim()))
        await eventually(lambda: usage(host) == (1, 1))
        late = host.client[plant.job["late"]]
        for _ in range(3):
            result = await late.send(Skim(), id="once")
            assert result.status is Status.OVERLOADED
        assert "the resource press is in full use" in result.errors[0].message
        assert (turns(host), host.dead_letters(), caplog.text.count("Overloaded")) == ([], [], 1)
        plant.gate.set()
        assert (await waits).status is (await late.send(Skim(), id="once")).status is Status.CONSUMED
        assert plant.started == ["first", "waits", "late"]


@pytest.mark.parametrize("limit", [{"max_waiting": 0}, {"max_wait": SECOND}])
async def test_an_event_that_nobody_awaits_is_never_overloaded(limit):
    plant = Plant(**limit)
    async with plant.host() as host:
        await plant.fill(host)
        await host.client[plant.job["posted"]].post(Skim(n=1))
        gone = '{"type": "Skim", "data": {"n": 2}, "replyto": "me", "replytimeout": "0"}'
        await host.post_raw(plant.job["gone"].key, gone)
        await eventually(lambda: usage(host) == (1, 2))
        pass_time(host, 5 * SECOND)
        await host.client[plant.clerk["1"]].send(Skim())
        plant.gate.set()
        await host.settle()
        assert [host.data(plant.job[name]).numbers for name in ("posted", "gone")] == [[1], [2]]


async def test_b_49_after_the_longest_wait_a_sender_is_overloaded_and_the_next_event_takes_its_place():
    plant = Plant(max_wait=SECOND)
    async with plant.host(partitions=1) as host:
        await plant.fill(host)
        job = host.client[plant.job["a"]]
        sent = asyncio.create_task(job.send(Skim(n=1)))
        await eventually(lambda: usage(host) == (1, 1))
        await job.post(Skim(n=2))
        pass_time(host, SECOND - MS)
        await host.client[plant.clerk["1"]].send(Skim())
        assert not sent.done()
        pass_time(host, MS)
        assert (await sent).status is Status.OVERLOADED
        plant.gate.set()
        await host.settle()
        assert host.data(plant.job["a"]).numbers == [2]


async def test_b_16_a_default_instance_that_is_overloaded_is_only_logged(caplog):
    caplog.set_level(logging.INFO, "stateflows")
    plant = Plant(max_waiting=0, options={"default_instance": Work()})

    async def open_the_gate_after_the_refusal():
        await eventually(lambda: "Work ended Overloaded" in caplog.text)
        plant.gate.set()

    opening = asyncio.create_task(open_the_gate_after_the_refusal())
    async with TestHost(App("plant", plant.behaviors, tenants=["a", "b"])) as host:
        await opening
        await host.settle()
        infos = [await host.client[plant.job[""].in_tenant(tenant)].status() for tenant in "ab"]
        assert (sorted(info.status for info in infos), host.dead_letters()) == (["Initialized", "NotInitialized"], [])


async def test_a_duplicate_is_told_that_it_has_run():
    plant = Plant(max_waiting=0)
    async with plant.host() as host:
        await host.client[plant.job["a"]].send(Skim(), id="1")
        await plant.fill(host)
        assert (await host.client[plant.job["a"]].send(Skim(), id="1")).status is Status.DUPLICATED
        plant.gate.set()


@pytest.mark.parametrize("is_resumed", [False, True])
async def test_an_event_that_has_had_an_attempt_is_not_told_that_nothing_has_run(is_resumed):
    plant, attempts = Plant(max_waiting=0, options={"retry": Retry(attempts=2)}), []

    def fail_once(ctx, event):
        attempts.append(ctx.now)
        assert len(attempts) > 1

    plant.open.on(Ask, do=fail_once)
    async with plant.host() as host:
        await host.post_raw(plant.job["a"].key, '{"type": "Ask", "replyto": "me"}')
        await host.settle()
        await plant.fill(host)
        if is_resumed:
            await host.client[plant.job["a"]].resume()
        else:
            pass_time(host)
        await eventually(lambda: usage(host) == (1, 1))
        plant.gate.set()
        await host.settle()
        assert (len(attempts), host.dead_letters()) == (2, [])


async def test_a_call_gets_overloaded_as_its_result():
    plant = Plant(max_waiting=0)
    async with plant.host() as host:
        await plant.fill(host)
        await host.client[plant.clerk["1"]].send(Ask())
        plant.gate.set()
        await host.settle()
        await host.client[plant.clerk["1"]].send(Ask())
        assert plant.answers == [Status.OVERLOADED, Status.CONSUMED]
        assert host.data(plant.job["asked"]).numbers == [0]


async def test_a_joined_call_that_is_overloaded_raises_and_leaves_no_lock():
    plant = Plant(max_waiting=0)
    async with plant.host() as host:
        await plant.fill(host)
        result = await host.client[plant.clerk["1"]].send(Ask(join=True))
        assert result.status is Status.FAILED and "Overloaded" in result.errors[0].message
        plant.gate.set()
        await host.settle()
        assert (await host.client[plant.clerk["1"]].send(Ask(join=True))).status is Status.CONSUMED
        await host.settle()
        assert host.data(plant.job["asked"]).numbers == [0]


@pytest.mark.parametrize("times_out", [False, True])
async def test_a_joined_call_waits_for_a_permit_as_long_as_its_transaction_lasts(times_out):
    plant = Plant()
    async with plant.host() as host:
        await plant.fill(host)
        sent = asyncio.create_task(host.client[plant.clerk["1"]].send(Ask(join=True)))
        await eventually(lambda: usage(host) == (1, 1))
        if times_out:
            pass_time(host, 31 * SECOND)
            await eventually(lambda: usage(host) == (1, 0))
        plant.gate.set()
        assert (await sent).status is (Status.ABORTED if times_out else Status.CONSUMED)
        await host.settle()
        assert (plant.started, usage(host)) == (["first"] + ["asked"] * (not times_out), (0, 0))


@pytest.mark.parametrize("is_stored", [False, True])
async def test_an_event_that_an_earlier_owner_may_have_begun_is_not_told_that_nothing_has_run(is_stored):
    plant = Plant(2, max_waiting=0)
    async with plant.host(partitions=1) as host:
        for name in "ab":
            await host.post_raw(plant.job[name].key, '{"type": "Work", "replyto": "me"}')
        await eventually(lambda: plant.running == 2)
        if is_stored:
            pass_time(host, HOUR)
            await eventually(lambda: "parked" in stored(host))
        await host._worker.stop()

        narrower = Plant(1, max_waiting=0)
        await host._worker.start(narrower.app())
        await eventually(lambda: narrower.running)
        assert (await host.client[plant.job["new"]].send(Skim())).status is Status.OVERLOADED
        narrower.gate.set()
        await host.settle()
        assert narrower.started == ["a", "b"]


async def test_a_root_that_gives_way_to_an_older_one_is_not_told_that_nothing_has_run():
    plant, may_join = Plant(max_waiting=0), asyncio.Event()

    async def join_late(ctx, event):
        await may_join.wait()
        await ctx.call(plant.clerk["shared"], Skim(), join=True)

    async def join_and_work(ctx, event):
        await ctx.call(plant.clerk["shared"], Skim(), join=True)
        await plant.work(ctx, Work())

    plant.desk.on(Work, do=join_late)
    plant.open.on(Ask, do=join_and_work)
    async with plant.host(partitions=1) as host:
        await host.client[plant.clerk["older"]].post(Work())
        pass_time(host)
        younger = asyncio.create_task(host.client[plant.job["younger"]].send(Ask()))
        await eventually(lambda: plant.running)
        await host.client[plant.job["next"]].post(Work())
        await eventually(lambda: usage(host) == (1, 1))
        may_join.set()
        await eventually(lambda: "next" in plant.started)
        plant.gate.set()
        assert (await younger).status is Status.CONSUMED
        assert plant.started == ["younger", "next", "younger"]
