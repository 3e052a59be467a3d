"""A handler that never returns does not hang a replay."""

import asyncio
import signal
import threading

import pytest

from stateflows_es import Activity, App, StateflowsError
from stateflows_es.testing import TestHost
from tests.replay import stuck
from tests.replay.stuck import Poke, Seen, define, note, poked
from tests.replay.support import SECOND, differences, rebuilt, save
from tests.support.stage import Process
from tests.support.waiting import until


def spin(ctx, event):
    while event.number == 2:
        pass
    note(ctx, event)


async def spin_later(ctx, event):
    await asyncio.sleep(0)
    spin(ctx, event)


async def never_rest(ctx, event):
    while event.number == 2:
        await asyncio.sleep(0)
    note(ctx, event)


@pytest.fixture
async def stage(bare_stage, monkeypatch):
    monkeypatch.setenv("STUCK_SIGNS", str(bare_stage.directory))
    bare_stage.use(stuck.app, "tests.replay.stuck:app")
    await bare_stage.create(partitions=6)
    async with bare_stage.client() as client:
        for name in range(30):
            await client[poked[str(name)]].post(Poke(number=1))
    await bare_stage.drain()
    return bare_stage


def replay_threads():
    return [thread for thread in threading.enumerate() if thread.name == "stateflows-replay"]


@pytest.mark.parametrize(
    ("handler", "is_rebuild"),
    [
        (spin, False),
        (spin_later, True),
        pytest.param(never_rest, False, marks=pytest.mark.acceptance),
    ],
)
async def test_it_is_named_and_its_thread_ends(handler, is_rebuild):
    async with TestHost(stuck.app) as host:
        for number in 1, 2, 3:
            await host.client[poked["a"]].send(Poke(number=number))
        app = App("stuck", [define(handler)])
        with pytest.raises(StateflowsError, match=rf"revision 2 of {poked['a']} has not ended after 0\.05 s"):
            await (
                rebuilt(host, app, patience=0.05).__aenter__() if is_rebuild else differences(host, app, patience=0.05)
            )
    assert replay_threads() == []


@pytest.mark.acceptance
async def test_so_is_one_in_a_stream():
    def build(is_stuck):
        belt = Activity("Belt", data=Seen)

        @belt.action
        def carry(ctx, item: Seen) -> None:
            while is_stuck:
                pass

        belt.input(Seen).flow(to=carry)
        return belt

    async with TestHost(App("stuck", [belt := build(False)])) as host:
        await host.client[belt["a"]].initialize()
        await host.client[belt["a"]].feed([Seen()])
        await host.advance(10 * SECOND)
        with pytest.raises(StateflowsError, match=rf"revision \d+ of {belt['a']} has not ended"):
            await differences(host, App("stuck", [build(True)]), patience=0.05)
    assert replay_threads() == []


async def assert_a_signal_ends(command, number, directory, monkeypatch, processes=1):
    signs, temporary = directory / "signs", directory / "temporary"
    for name, path in ("STUCK_SIGNS", signs), ("TMPDIR", temporary):
        path.mkdir()
        monkeypatch.setenv(name, str(path))

    async def is_stuck():
        return len(list(signs.iterdir())) == processes

    with Process([*command, "-A", "tests.replay.stuck:blocking"], directory / "log") as process:
        try:
            await until(is_stuck)
            assert list(temporary.iterdir())
            process.send_signal(number)
            assert await asyncio.to_thread(process.wait, 10) != 0
        finally:
            process.kill()
    assert "Traceback" not in process.log and not list(temporary.iterdir())


async def test_a_signal_ends_the_command_and_leaves_no_files(tmp_path, monkeypatch):
    async with TestHost(stuck.app) as host:
        await host.client[poked["differs"]].send(Poke(number=2))  # which is noted in a file
        await host.client[poked["blocks"]].send(Poke(number=1))
        file = await save(host, tmp_path / "saved.jsonl", poked["differs"], poked["blocks"])
    await assert_a_signal_ends(["replay", "--file", str(file)], signal.SIGTERM, tmp_path, monkeypatch)


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("command", "processes", "number"),
    [
        ("replay", 1, signal.SIGINT),
        ("replay --processes 2", 2, signal.SIGINT),
        ("rebuild --to {}-new", 1, signal.SIGTERM),
    ],
)
async def test_so_it_does_on_kafka(stage, monkeypatch, command, processes, number):
    await assert_a_signal_ends(command.format(stage.prefix).split(), number, stage.directory, monkeypatch, processes)


@pytest.mark.acceptance
async def test_the_commands_give_up_after_the_turn_timeout(stage):
    stage.set(app="tests.replay.stuck:blocking", turn_timeout=0.5)
    for command in ["replay", "--processes", 2], ["rebuild", "--to", f"{stage.prefix}-new"]:
        [line] = (await stage.run(*command, code=1)).err.splitlines()
        assert line.startswith("error: revision 1 of host/Action/Poked/") and "has not ended after 0.5 s" in line
