"""A worker's probes and metrics, on Kafka."""

import asyncio
import logging
import time
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from stateflows_es import Activity, App, Status, Worker
from stateflows_es.cache import RocksCache
from stateflows_es.kafka.producers import KafkaWriter
from stateflows_es.model.topics import Topic
from stateflows_es.monitoring import service
from stateflows_es.monitoring.worker import monitor_worker
from stateflows_es.runtime import ownership
from stateflows_es.runtime.ports import CacheError, LogError
from stateflows_es.settings import Settings
from stateflows_es.worker import open_owner
from tests.monitoring import kiosk
from tests.monitoring.kiosk import Jam, Linger, Sell, record, safe, till
from tests.monitoring.support import MARKER, last_port_in
from tests.resources.support import Done, Plant, Work
from tests.support.waiting import until, wait_until

TILL = {"resource": "counter", "behavior": "StateMachine/Till"}


@pytest.fixture
def monitored(kiosk_stage, caplog):
    """Gives the port of a running worker, with `stop`."""
    caplog.set_level(logging.INFO, "stateflows")

    @asynccontextmanager
    async def run(**given):
        settings = Settings.read(**given)
        async with monitor_worker(settings, kiosk.app.name) as monitor:
            port = last_port_in(caplog.text)
            assert port.probe() == (503, {"status": "starting", "partitions": []})
            assert port.metrics()("build_info", app=kiosk_stage.prefix, role="worker") == 1
            async with open_owner(kiosk.app, settings) as owner:
                monitor.watch(owner)
                assert port.probe() == (503, {"status": "joining", "partitions": []})
                port.stop = asyncio.Event()
                running = asyncio.create_task(owner.run(port.stop, until_idle=False))
                try:
                    yield port
                finally:
                    port.stop.set()
                    await running

    return run


async def test_b_55_turns_permits_and_faults_are_counted_from_zero(kiosk_stage, monitored, tmp_path):
    async with monitored() as port, kiosk_stage.client() as client:
        assert await port.says("ready") == (
            200,
            {"status": "ready", "partitions": [{"partition": 0, "state": "running"}]},
        )
        before = port.metrics()
        await kiosk_stage.produce(
            *(record(it, Linger(file=str(tmp_path / "go"))) for it in (till["a"], till["b"], safe["b"]))
        )
        await port.shows(1, "executions_running", resource="default")
        busy = await port.shows(1, "executions_waiting", resource="counter")
        assert [busy(f"executions_{name}", resource="counter") for name in ("running", "limit")] == [1, 1]
        assert (await client[till["c"]].send(Sell())).status is Status.OVERLOADED
        (tmp_path / "go").touch()
        await kiosk_stage.produce(*[record(till["a"], Sell())] * 3, record(safe["a"], Jam()))
        await port.shows(3, "executions_total", **TILL, event="Sell", status="Consumed")
        await kiosk_stage.expect("dead-letters", 1)
        after = await port.shows(1, "instances_held", partition="0")

    assert after("executions_total", resource="default", event="Jam", status="Failed") == 1
    assert after("executions_duration_seconds_count", **TILL) == after("executions_total", **TILL)
    lingered = after("executions_seconds_total", **TILL, event="Linger")
    assert after("executions_duration_seconds_sum", **TILL) >= lingered > 0
    assert after("commit_duration_seconds_count") > before("commit_duration_seconds_count")
    for name, labels in (
        ("dead_letters_total", {"behavior": "StateMachine/Safe", "status": "Failed"}),
        ("executions_rejected_total", {"resource": "counter", "reason": "queue_full"}),
    ):
        assert (before(name, **labels), after(name, **labels), after(name)) == (0, 1, 1)
    assert {sample.labels["app"] for sample in after.samples} == {kiosk_stage.prefix}


async def test_b_21_b_55_a_commit_that_happened_and_yet_raised_is_counted_and_logged_and_not_repeated(
    kiosk_stage, monitored, monkeypatch, caplog
):
    commit, replied = KafkaWriter.commit, []

    async def lose_the_first_answer(writer, records, now):
        ends = await commit(writer, records, now)
        if (Topic.REPLIES, 0) in records:
            replied.append(now)
            if len(replied) == 1:
                raise LogError("the confirmation was lost")
        return ends

    monkeypatch.setattr(KafkaWriter, "commit", lose_the_first_answer)
    async with monitored() as port, kiosk_stage.client() as client:
        assert [(await client[till["a"]].send(Sell())).revision for _ in range(2)] == [1, 2]
        assert port.metrics()("partition_failures_total", cause="log") >= 1
    assert "the confirmation was lost" in caplog.text


async def test_b_55_a_failure_of_the_cache_is_counted_and_logged(kiosk_stage, monitored, monkeypatch, caplog):
    def fail(*arguments):
        raise CacheError("the disk is full")

    async with monitored() as port:
        await port.says("ready")
        assert port.metrics()("partition_failures_total", cause="cache") == 0
        monkeypatch.setattr(RocksCache, "write", fail)
        await kiosk_stage.produce(record(till["a"], Sell()))
        await until(lambda: port.metrics()("partition_failures_total", cause="cache"))
    assert "the disk is full" in caplog.text


@pytest.mark.parametrize("reason", ["wait_timeout", "stream_full", "shutdown"])
async def test_b_55_a_rejection_is_counted_by_its_resource_and_reason(kiosk_stage, caplog, reason):
    caplog.set_level(logging.INFO, "stateflows")
    plant = Plant(max_wait=timedelta(milliseconds=1) if reason == "wait_timeout" else None)
    belt = Activity("Belt", data=Done, resource=plant.resource, max_queued_stream_events=1)
    belt.input(Work).flow(to=belt.action(lambda ctx: plant.work(ctx, Work()), name="Carry"))
    app = App(kiosk.app.name, [plant.job, belt])
    async with Worker(app) as worker, kiosk_stage.client() as client:
        port = last_port_in(caplog.text)
        await port.says("ready")
        await client[belt["a"]].feed([Work()])
        await until(lambda: plant.running)
        refused = asyncio.create_task(
            client[belt["a"]].input([Work()], stream=True)
            if reason == "stream_full"
            else client[plant.job["a"]].send(Work())
        )
        if reason == "shutdown":
            await port.shows(1, "executions_waiting", resource="press")
            worker._stop.set()
        assert (await refused).status is Status.OVERLOADED
        metrics = await port.shows(1, "executions_rejected_total", resource="press", reason=reason)
        plant.gate.set()
    assert metrics("executions_rejected_total") == 1 and "told Overloaded" in caplog.text


async def test_no_label_comes_from_a_record(kiosk_stage, monitored):
    hostile = [
        (f"{MARKER}/StateMachine/Till/{MARKER}", {"type": "Sell", "data": {"cents": MARKER}, "source": MARKER}),
        (till["a"].key, {"type": f'{MARKER}"}} 1\nforged', "data": {}}),
        (f"host/StateMachine/{MARKER}/a", {"type": "Sell"}),
        (f"host/{MARKER}/Till/a", {"type": MARKER}),
        (MARKER.encode() + b"\xff", MARKER),
        (None, b""),
    ]
    async with monitored() as port:
        await port.says("ready")
        before = port.metrics()
        await kiosk_stage.produce(*hostile, record(till["a"], Sell()))
        await port.shows(1, "executions_total", event="Sell", status="Consumed")
        await kiosk_stage.expect("dead-letters", len(hostile))
        after = await port.shows(len(hostile), "dead_letters_total")
    assert after("executions_total", **TILL, event="unknown") == 1
    assert after("dead_letters_total", behavior="unknown") == 4
    assert len(after.series("dead_letters_total")) == len(before.series("dead_letters_total"))
    assert MARKER not in after.text


async def test_it_is_not_ready_while_it_restores_or_stops_and_is_ready_on_stand_by(kiosk_stage, monitored, tmp_path):
    stage = kiosk_stage
    async with stage.producer(transactional_id=stage.name("stranger")) as stranger:
        await stranger.begin_transaction()  # A restore waits for its end.
        await (await stage.send(stranger, "x", "x", topic="journal"))
        async with monitored() as first:
            code, body = await first.says("restoring")
            assert (code, body["partitions"]) == (503, [{"partition": 0, "state": "restoring", "restored": 0}])
            assert (first.probe("/healthz")[0], first.metrics()("ready")) == (200, 0)
            await stranger.abort_transaction()
            await first.says("ready")

            async with monitored(state_dir=tmp_path / "second") as second:
                assert await second.says("ready") == (200, {"status": "ready", "partitions": []})
                await stage.produce(record(till["a"], Linger(file=str(tmp_path / "go"))))
                await first.shows(1, "executions_running")
                first.stop.set()
                assert ((await first.says("stopping"))[0], first.probe("/healthz")[0]) == (503, 200)
                (tmp_path / "go").touch()


async def test_g6_a_stopped_partition_shows_with_its_cause_and_the_worker_stays_ready(kiosk_stage, monitored):
    await kiosk_stage.produce(*[record(till["a"], Sell())] * 3)
    await kiosk_stage.delete_records("events", before=2)
    async with monitored() as port:
        code, body = await port.says("degraded")
        [partition], metrics = body["partitions"], port.metrics()
    assert (code, partition["state"]) == (200, "stopped") and "removed offsets 0 to 1" in partition["cause"]
    assert [metrics("partition_state", state=state) for state in ("restoring", "running", "stopped")] == [0, 0, 1]
    assert [metrics("partition_failures_total", cause=cause) for cause in ("stopped", "fenced")] == [1, 0]
    assert [metrics(name) for name in ("instances_held", "timers_overdue_seconds", "reachable")] == [None] * 3


async def test_events_behind_an_open_transaction_are_lag(kiosk_stage, monitored, monkeypatch):
    monkeypatch.setattr(ownership, "_LAG_PERIOD", 0.05)
    stage, sale = kiosk_stage, record(till["a"], Sell())
    async with monitored() as port, stage.producer(transactional_id=stage.name("stranger")) as stranger:
        await port.says("ready")
        await stranger.begin_transaction()
        await (await stage.send(stranger, *sale))
        await stage.produce(sale, sale)
        assert (await port.shows(3, "partition_lag", input="events"))("executions_total") is None
        await stranger.commit_transaction()
        await port.shows(3, "executions_total")
        assert (await port.shows(0, "partition_lag"))("reachable", dependency="kafka") == 1


async def test_a_fencing_is_counted_and_what_it_has_undone_is_lag_again(kiosk_stage, monitored):
    stage = kiosk_stage
    async with (
        monitored() as port,
        stage.log() as log,
        stage.client() as client,
        stage.producer(transactional_id=stage.name("stranger")) as stranger,
    ):
        await port.says("ready")
        await client[till["a"]].send(Sell())
        await stranger.begin_transaction()  # The next restore waits for its end.
        await (await stage.send(stranger, "x", "x", topic="journal"))
        async with log.writer("partition-0", await log.layout()):
            await stage.produce(record(till["a"], Sell()))
            await port.shows(1, "partition_failures_total", cause="fenced")
        await port.says("restoring")
        assert [port.metrics()(name) for name in ("executions_total", "partition_lag")] == [2, 1]
        await stranger.abort_transaction()


async def test_a_blocked_loop_is_answered_for_and_fails_liveness_only_after_long(monitored, monkeypatch):
    monkeypatch.setattr(service, "_LEAST_PATIENCE", 0)
    async with monitored(turn_timeout=1.5) as port:
        await port.says("ready")
        await until(lambda: port.metrics()("loop_blocked_seconds") == 0)
        began = time.monotonic()  # From here this test is what blocks the loop.
        wait_until(lambda: port.probe("/healthz")[0] == 503, pause=0.05)
        assert time.monotonic() - began > 1 and port.metrics()("loop_blocked_seconds") > 1.5
        assert (port.probe()[0], port.probe()[1]["status"]) == (503, "stuck")
        await port.says("ready")
