"""Watching on a real broker, from Python and from the command line."""

import asyncio
import json
import os
import signal

import pytest

from stateflows_es import StateflowsError
from stateflows_es.cli.watching import watch
from stateflows_es.model.errors import UsageError
from tests.notifications.broadcast import Announce, Announced, OnAir, Tune, app, listener, station
from tests.support.stage import Stage
from tests.support.waiting import until


async def prepare(stage, partitions):
    stage.use(app, "tests.notifications.broadcast:app")
    await stage.create(partitions)


@pytest.mark.acceptance
async def test_b_36_the_command_prints_the_query_and_then_live_ones_and_resumes_from_a_cursor(bare_stage):
    stage, key = bare_stage, station["a"].key
    await prepare(stage, 2)
    async with stage.worker(), stage.client() as client:
        await client[station["a"]].send(Announce(number=0))
        one = stage.spawn("watch", key, "--type", "OnAir", "--type", "Announced", "--json", "--count", 3)
        every = stage.spawn("watch", "--behavior", "StateMachine/Station", "--type", "StateMachineInfo")
        await until(lambda: "watching from" in one.log and "watching from" in every.log)
        await client[listener["unwanted"]].send(Tune())
        for instance, number in ("b", 9), ("a", 1), ("a", 2):
            await client[station[instance]].send(Announce(number=number))
        await until(lambda: one.poll() == 0 and "Station/b" in every.log)
        every.send_signal(signal.SIGINT)
        assert await asyncio.to_thread(every.wait) == 0

    lines = [json.loads(line) for line in one.log.splitlines()[1:]]
    assert [(line["type"], line["data"]["number"]) for line in lines] == [("OnAir", 0), ("Announced", 1), ("OnAir", 1)]
    assert list(lines[0]) == ["key", "type", "id", "time", "data", "cursor"] and lines[0]["key"] == key
    [shown] = every.log.splitlines()[1:]
    assert shown.split()[1:3] == [station["b"].key, "StateMachineInfo"]

    resumed = await stage.run("watch", key, "--json", "--count", 2, "--cursor", lines[-1]["cursor"])
    assert [(line["type"], line["data"]["number"]) for line in resumed.lines] == [("Announced", 2), ("OnAir", 2)]
    assert "only retained values: --from-start shows all" in one.log and "of the past, nothing" in every.log
    past = await stage.run("watch", "--from-start", "--type", "Announced", "--json", "--count", 4)
    assert sorted(line["data"]["number"] for line in past.lines) == [0, 1, 2, 9]
    for partition in range(2):
        await stage.delete_records("notifications", -1, partition)
    async with stage.client() as client:
        with pytest.raises(StateflowsError, match=f"retention has removed offsets .* of {stage.name('notifications')}"):
            await anext(client[station["a"]].watch(OnAir, cursor=lines[-1]["cursor"]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"since": "2030-01-01T00:00:00Z"}, "--since needs a KEY"),
        ({"key": "host/StateMachine/Station/a", "since": "noon"}, "--since must be in RFC 3339 form"),
        ({"key": "host/StateMachine/Station/a", "since": "2030-01-01T00:00:00Z", "from_start": True}, "either"),
        ({"behavior": "Station"}, "--behavior takes Kind/Name"),
        ({"cursor": "17"}, "not the cursor of a watch"),
    ],
)
def test_the_command_names_a_wrong_argument(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        watch(**arguments)


@pytest.mark.acceptance
async def test_b_36_a_watch_outlives_a_killed_broker(own_broker, tmp_path, monkeypatch):
    async with Stage(own_broker.start(), tmp_path, monkeypatch) as stage:
        await prepare(stage, 1)
        stage.spawn("worker")
        async with stage.client() as client, client[station["a"]].watch(Announced) as watching:
            await asyncio.gather(*(client[station["a"]].post(Announce(number=number)) for number in range(500)))
            seen = [(await anext(watching)).number]
            os.kill(own_broker.pid(), signal.SIGKILL)
            await asyncio.to_thread(own_broker.start)
            for number in range(500, 510):
                await client[station["a"]].post(Announce(number=number))
            seen += [(await anext(watching)).number for _ in range(509)]
        assert seen == list(range(510))
