import asyncio

import pytest

from tests.http.support import commanded
from tests.support.waiting import until
from tests.tracing import shop
from tests.tracing.collector import Collector
from tests.tracing.support import SENDER, TRACE, TRACED


@pytest.mark.acceptance
async def test_one_trace_covers_a_request_its_turn_a_call_and_a_subscriber(bare_stage, monkeypatch):
    stage = bare_stage
    stage.use(shop.app, "tests.tracing.shop:app")
    await stage.create(partitions=2)
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")  # Only the flush on exit can bring them.
        worker = stage.spawn("worker")
        async with commanded(stage) as http, stage.client() as client:
            books = client[shop.books["1"]]
            await books.send(shop.Follow())
            # The subscription is on its way to the publisher's partition, and a later send follows it there.
            await books.send(shop.Greet())
            await until(lambda: client[shop.order["1"]].notifications(shop.Greet))
            await http.send_event("/stateMachines/Order/1/tracedPay", {"cents": 1}, headers=TRACED)
            await until(lambda: books.notifications(shop.Mail))
            for process in worker, http.process:
                process.terminate()
            for process in worker, http.process:
                assert await asyncio.to_thread(process.wait, 30) == 0 and "Traceback" not in process.log

    by_id = {span.id: span for span in collector.spans if span.trace == TRACE}

    def path_to(span):
        return [*([] if span.parent == SENDER else path_to(by_id[span.parent])), (span.service, span.name)]

    paying = [
        ("gateway", "POST /stateflows/stateMachines/Order/{instance}/tracedPay"),
        ("worker", "StateMachine 'Order:1' processing 'traced.Pay'"),
        ("worker", "Transition 'Unpaid -> Paid' effect"),
    ]
    paths = list(map(path_to, by_id.values()))
    assert [*paying, ("worker", "Entity 'Stock:1' processing 'traced.Reserve'")] in paths
    assert [*paying, ("worker", "StateMachine 'Books:1' processing 'traced.Paid'")] in paths
    assert [span.service for span in by_id.values()].count("gateway") == 1
