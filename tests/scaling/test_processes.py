"""`worker --processes`, and a worker's start."""

import logging
import os
import re
import signal
import subprocess
from functools import partial, partialmethod
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stateflows_es.cli.supervised import _label_logs
from stateflows_es.kafka.member import count_workers
from tests.support.faults import freeze
from tests.support.stage import deposit, event
from tests.support.waiting import until

NAMES = [str(number) for number in range(20)]
SLOW = "tests.scaling.slow:app"


def pids(worker):
    return {int(number): int(pid) for number, pid in re.findall(r"process (\d) has the pid (\d+)\n", worker.log)}


def shares(worker):
    return dict(re.findall(r"process (\d): assigned partitions: (.*)\n", worker.log))


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def get(worker, path):
    [address] = re.findall(r"probes and metrics at (\S+)\n", worker.log)
    return httpx.get(address + path, trust_env=False, verify=False, timeout=30)


def samples(worker, name):
    families = list(text_string_to_metric_families(get(worker, "/metrics").text))
    assert len({family.name for family in families}) == len(families)
    assert all({"app", "process"} <= each.labels.keys() for family in families for each in family.samples)
    return [each for family in families for each in family.samples if each.name == name]


def by_process(worker, name):
    found = samples(worker, name)
    return [sum(each.value for each in found if each.labels["process"] == number) for number in "01"]


async def two_processes(stage, *options):
    stage.set(session_timeout=600, shutdown_timeout=60)
    worker = stage.spawn("worker", "--processes", 2, "--metrics-port", 0, *options)
    await until(lambda: [share.count(",") for share in shares(worker).values()] == [1, 1])
    await until(lambda: get(worker, "/readyz").status_code == 200)
    return worker


async def hold_turns(stage, worker):
    gate = stage.directory / "gate"
    await stage.produce(*(event(name, "Wait", {"file": str(gate)}) for name in NAMES))
    await until(lambda: sum(by_process(worker, "stateflows_executions_running")) == len(NAMES))
    return gate


def all_are_stopping(worker):
    return {each["status"] for each in get(worker, "/readyz").json()["processes"]} == {"stopping"}


async def exit_code(worker):
    await until(lambda: worker.poll() is not None)
    assert "Traceback" not in worker.log
    return worker.returncode


async def workers_in_group(stage):
    async with stage.log() as log:
        return await count_workers(log.connection, log.prefix)


async def test_processes_share_the_work_and_one_port_and_a_killed_one_comes_back_to_its_partitions(wide_stage):
    worker = await two_processes(wide_stage)
    await wide_stage.produce(*(deposit(name, 1) for name in NAMES))
    await until(lambda: sum(by_process(worker, "stateflows_executions_total")) == len(NAMES))
    assert all(by_process(worker, "stateflows_executions_total"))
    await wide_stage.expect("notifications", len(NAMES))

    before, seen = shares(worker), len(worker.log)
    os.kill(pids(worker)[1], signal.SIGKILL)
    await until(lambda: "process 1 was ended by a signal" in worker.log)
    assert [get(worker, path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
    await wide_stage.produce(*(deposit(name, 2) for name in NAMES))
    await wide_stage.expect("notifications", 2 * len(NAMES))
    await until(lambda: get(worker, "/readyz").status_code == 200)
    assert shares(worker) == before and "process 0:" not in worker.log[seen:]
    assert worker.log[seen:].count("restored from its cache") == 2
    assert by_process(worker, "stateflows_process_restarts_total") == [0, 1]

    # A service manager signals every process, and the supervisor passes its own signal on.
    gate = await hold_turns(wide_stage, worker)
    for pid in pids(worker).values():
        os.kill(pid, signal.SIGTERM)
    await until(lambda: all_are_stopping(worker))
    worker.terminate()
    gate.touch()
    assert await exit_code(worker) == 0
    assert await wide_stage.entries() == {name: [1, 2, 1] for name in NAMES}
    assert await workers_in_group(wide_stage) == 0 and all(map(is_gone, pids(worker).values()))


@pytest.mark.acceptance
async def test_ctrl_c_at_a_terminal_counts_once(wide_stage, monkeypatch):
    # A terminal signals its foreground job's whole process group.
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", partialmethod(subprocess.Popen.__init__, process_group=0))
        worker = await two_processes(wide_stage)
    gate = await hold_turns(wide_stage, worker)
    os.killpg(worker.pid, signal.SIGINT)
    await until(lambda: all_are_stopping(worker))
    gate.touch()
    assert await exit_code(worker) == 0
    assert await wide_stage.entries() == {name: [1] for name in NAMES}


@pytest.mark.acceptance
async def test_a_second_signal_of_the_other_kind_ends_them_all_at_once(wide_stage):
    worker = await two_processes(wide_stage)
    await hold_turns(wide_stage, worker)
    worker.send_signal(signal.SIGINT)
    await until(lambda: all_are_stopping(worker))
    worker.terminate()
    assert await exit_code(worker) == -signal.SIGTERM
    await until(lambda: all(map(is_gone, pids(worker).values())))


def test_a_log_message_that_is_no_text_reaches_the_apps_formatter_as_it_is(monkeypatch):
    monkeypatch.setattr(logging, "_logRecordFactory", logging.getLogRecordFactory())
    _label_logs(1)
    make = partial(logging.getLogger("app").makeRecord, "app", logging.INFO, "", 0, args=(), exc_info=None)
    assert [make(msg=each).msg for each in ("paid", {"event": "paid"})] == ["process 1: paid", {"event": "paid"}]


@pytest.mark.acceptance
async def test_a_frozen_process_fails_the_probes_and_does_not_outlive_a_killed_supervisor(wide_stage):
    worker = await two_processes(wide_stage)
    freeze(frozen := pids(worker)[1])
    health = get(worker, "/healthz")
    assert (health.status_code, [each["status"] for each in health.json()["processes"]]) == (503, ["alive", "stuck"])
    os.kill(frozen, signal.SIGCONT)
    assert by_process(worker, "stateflows_ready") == [1, 1]

    freeze(frozen)
    worker.kill()
    await until(lambda: all(map(is_gone, pids(worker).values())))


@pytest.mark.acceptance
async def test_a_rival_with_the_same_instance_id_ends_the_supervisor_rather_than_take_turns(wide_stage):
    worker = await two_processes(wide_stage, "--instance-id", "w")
    rival = wide_stage.spawn("worker", "--instance-id", "w.1")
    assert await exit_code(worker) == 1
    assert "error: another worker has joined the group" in worker.log and "instance id, w.1." in worker.log
    await until(lambda: "assigned partitions: [0, 1, 2, 3]" in rival.log)


@pytest.mark.acceptance
async def test_until_idle_also_runs_what_came_after_its_process_had_ended(wide_stage):
    gate, hold = wide_stage.directory / "gate", wide_stage.directory / "hold-lifespan"
    await wide_stage.produce(*(event(name, "Wait", {"file": str(gate)}) for name in NAMES))
    worker = wide_stage.spawn("worker", "-A", SLOW, "--processes", 2, "--until-idle")
    await until(lambda: len(shares(worker)) == 2)
    first = pids(worker).values()
    hold.touch()
    gate.touch()
    await until(lambda: all(map(is_gone, first)))

    await wide_stage.produce(*(deposit(name, 2) for name in NAMES))
    hold.unlink()
    assert await exit_code(worker) == 0
    assert await wide_stage.entries() == {name: [1, 2] for name in NAMES}


async def test_a_process_that_cannot_start_ends_the_supervisor_with_its_message_and_code(bare_stage):
    finished = await bare_stage.run("worker", "--processes", 2, "-A", "no_such_module:app", code=2)
    assert finished.err.count("error: cannot import no_such_module") == 1


@pytest.mark.acceptance
async def test_so_does_one_that_finds_no_topics_or_dies_before_it_has_ever_started(bare_stage):
    finished = await bare_stage.run("worker", "--processes", 2, code=1)
    assert f"error: there are no {bare_stage.prefix}.* topics" in finished.err
    (bare_stage.directory / "crash").touch()
    finished = await bare_stage.run("worker", "--processes", 2, "-A", SLOW, code=1)
    assert re.search(r"error: process \d has exited with the code 7", finished.err)


@pytest.mark.parametrize(
    ("step", "processes"),
    [
        ("lifespan", 1),
        *(pytest.param(*each, marks=pytest.mark.acceptance) for each in (("import", 1), ("lifespan", 2))),
    ],
)
async def test_sigterm_during_the_start_ends_the_worker_cleanly(stage, step, processes):
    (stage.directory / f"hold-{step}").touch()
    worker = stage.spawn("worker", "-A", SLOW, "--processes", processes)
    await until((stage.directory / f"held-{step}").exists)
    worker.terminate()
    assert await exit_code(worker) == 0
    assert (stage.directory / "closed").exists() == (step == "lifespan")
