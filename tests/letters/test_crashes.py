"""Worker processes that end by an event's doing, and by an operator's."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.letters import minefield
from tests.letters.minefield import counter, errand, mill, walker
from tests.support.cluster import headers_of, values_of
from tests.support.waiting import until

MOST_STARTS = 30


@pytest.fixture
async def field(bare_stage, monkeypatch):
    bare_stage.use(minefield.app, "tests.letters.minefield:app")
    bare_stage.set(session_timeout=1, transaction_timeout=2)
    monkeypatch.setenv("TMPDIR", str(bare_stage.directory))
    await bare_stage.create(partitions=2)
    return bare_stage


def event(target, type_name="Step", **data):
    return target.key, {"type": type_name, "data": data}


def innocents(numbers):
    return [event(walker[str(n % 7)], "AsyncStep" if n % 5 == 0 else "Step", n=n) for n in numbers]


def is_hog(worker):
    pages = int(Path("/proc", str(worker.pid), "statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") > minefield.HOG_BYTES * 0.8


async def restart_until_idle(stage, *, wipe=False):
    """As a supervisor would. Gives the workers, of which the last has run all that is left."""
    workers = []
    while not workers or workers[-1].returncode:
        assert len(workers) < MOST_STARTS
        if wipe:
            shutil.rmtree(stage.state_dir, ignore_errors=True)
        workers.append(worker := stage.spawn("worker", "--until-idle"))
        await until(lambda: worker.poll() is not None or is_hog(worker))
        worker.kill()
        worker.wait()
    return workers


async def done(stage):
    records = [record for record in await stage.read("notifications") if headers_of(record)["ce_type"] == "Done"]
    return sorted(value["n"] for value in values_of(records))


async def causes(stage):
    letters = await stage.read("dead-letters")
    return sorted(((letter.key or b"").decode(), headers_of(letter)["dl_error"]) for letter in letters)


async def test_the_event_that_ends_the_process_is_dead_lettered_and_all_else_runs_once(field):
    await field.produce(*innocents(range(20)), event(walker["3"], way="segfault"), *innocents(range(20, 40)))
    *crashed, last = await restart_until_idle(field, wipe=True)
    assert {worker.returncode for worker in crashed} == {-signal.SIGSEGV}
    [(key, cause)] = await causes(field)
    assert key == walker["3"].key and "it ended the worker's process" in cause and "Segmentation fault" in cause
    assert await done(field) == list(range(40))
    await field.run("replay")  # which would end too, if it ran that turn
    assert "attempt 1 of 3" not in last.log and list(field.directory.glob("**/stateflows-witness-*")) == []


@pytest.mark.acceptance
async def test_each_way_to_end_the_process_is_found_in_each_kind_of_work(field):
    field.set(app="tests.letters.minefield:with_source")
    await field.create_topic("steps")
    await field.produce((None, ":100"), (None, "exit:0"), (None, ":101"), topic="steps")
    killers = {
        walker["thread"]: (event(walker["thread"], "AsyncStep", way="segfault"), "Segmentation fault"),
        walker["hog"]: (event(walker["hog"], way="memory"), "and was taking more"),
        walker["timer"]: (event(walker["timer"], "Arm"), "_exit() was called"),
        errand["1"]: (event(errand["1"], way="native exit"), "native code called exit()"),
        errand["root"]: (event(errand["root"], way="join"), "the joined call to"),
        counter["1"]: (event(counter["1"], way="kill"), "kill() was called"),
    }
    steps = innocents(range(100))
    for place, (killer, _) in enumerate(killers.values()):
        steps.insert(10 + 15 * place, killer)
    await field.produce(event(counter["1"], "Initialize"), *steps)
    await restart_until_idle(field)

    expected = {"": "the source function route failed"} | {target.key: words for target, (_, words) in killers.items()}
    found = await causes(field)
    assert [key for key, _ in found] == sorted(expected)
    assert all(expected[key] in cause and "it ended the worker's process" in cause for key, cause in found)
    assert await done(field) == list(range(102))


@pytest.mark.acceptance
async def test_streamed_work_that_ends_the_process_loses_only_its_own_tokens(field):
    def batch(n, way=""):
        data = {"tokens": [{"type": "Step", "data": {"n": n, "way": way}}]}
        return mill["1"].key, {"type": "TokensInput", "flags": "Stream", "data": data}

    await field.produce(batch(0), batch(1, "exit"), batch(2))
    await restart_until_idle(field)
    [letter] = values_of(await field.read("dead-letters"))
    assert ([token["data"]["n"] for token in letter["tokens"]], await done(field)) == ([1], [0, 2])


@pytest.mark.acceptance
async def test_no_event_is_blamed_for_kills_from_outside_and_the_watch_ends(field):
    ways, marks = ("awaits", "runs", "blocks"), field.directory / "marks"
    marks.mkdir()
    await field.produce(*(event(walker[how], "Stall", how=how, directory=str(marks)) for how in ways), partition=0)
    for _ in range(4):
        worker = field.spawn("worker")
        await until(lambda: (marks / f"blocks-{worker.pid}").exists(), pause=0.001)  # noqa: B023
        worker.kill()
        worker.wait()
    assert "has not moved since its last takeover" in worker.log

    (marks / "go").touch()
    worker = field.spawn("worker")
    await until(lambda: 0 < worker.log.count("has not moved") == worker.log.count("is no longer watched"))
    await field.expect("notifications", 3)
    assert (await causes(field), list(field.directory.glob("**/stateflows-witness-*"))) == ([], [])
