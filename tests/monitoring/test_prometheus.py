"""The rules and the dashboard, on a real Prometheus that scrapes the three services."""

import asyncio
import math

import pytest

from tests.monitoring import kiosk
from tests.monitoring.kiosk import Sell, record, safe, till
from tests.monitoring.prometheus import running_prometheus
from tests.monitoring.support import DASHBOARD, QUERIES, RULES, port_of, public_port_of
from tests.support.waiting import until

pytestmark = pytest.mark.acceptance


async def test_it_answers_every_query_of_the_dashboard_and_a_stopped_partition_fires_its_alert(bare_stage, database):
    stage = bare_stage
    stage.use(kiosk.app, "tests.monitoring.kiosk:app")
    await stage.create(partitions=2)
    processes = [stage.spawn(name, "--metrics-port", 0) for name in ("worker", "projector")]
    gateway = await public_port_of(stage.spawn("gateway", "--port", 0))
    ports = [*[await port_of(process) for process in processes], gateway]
    for port in ports:
        await port.says("ready")
    unanswered = {query.replace("$app", stage.prefix).replace("$__rate_interval", "1m") for query in QUERIES}

    with running_prometheus(stage.directory, ports) as prometheus:

        async def all_are_answered():
            await stage.produce(*(record(kind[name], Sell()) for kind in (till, safe) for name in "abcd"))
            assert gateway.request("/stateflows/stateMachines/Safe/a/status")[0] == 200
            for query in list(unanswered):
                if (values := prometheus.values(query)) and not any(map(math.isnan, values)):
                    unanswered.remove(query)
            print(len(unanswered), "are left, such as", min(unanswered, default=None))
            return not unanswered

        await until(all_are_answered, pause=0.5)
        assert prometheus.values("up") == [1, 1, 1] and prometheus.firing() == []
        assert DASHBOARD["templating"]["list"][1]["query"] == "label_values(stateflows_build_info, app)"
        assert prometheus.ask("label/app/values", **{"match[]": "stateflows_build_info"}) == [stage.prefix]
        rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
        assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(RULES, "ok")

        # While the worker is away, Kafka loses an event that has not run.
        processes[0].terminate()
        assert await asyncio.to_thread(processes[0].wait, 30) == 0
        [lost] = await stage.produce(record(till["a"], Sell()), partition=0)
        await stage.delete_records("events", before=lost.offset + 1)
        stage.spawn("worker", "--metrics-port", ports[0].number)
        [alert] = await until(prometheus.firing, pause=0.2)
    _, body = await ports[0].says("degraded")

    assert alert["labels"] == {
        "alertname": "StateflowsPartitionStopped",
        "app": stage.prefix,
        "partition": "0",
        "severity": "critical",
    }
    assert alert["annotations"]["summary"].startswith(f"Partition 0 of {stage.prefix} is stopped")
    assert [each["state"] for each in body["partitions"]] == ["stopped", "running"]
