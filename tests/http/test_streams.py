"""Server-sent events on real Kafka, H-20 to H-22."""

import asyncio
import json
import socket

import pytest

from stateflows_es.http import Gateway, sse
from tests.http import market
from tests.http.support import INGEST, ORDER, STOCK, mounted
from tests.support.waiting import until


@pytest.fixture
async def live(market_stage):
    async with market_stage.worker(), mounted(Gateway(market.app)) as http:
        await http.place()
        yield http


async def test_h_20_a_message_is_a_name_and_an_envelope_until_the_client_leaves(live):
    await live.send_event(f"{ORDER}/note", {"text": "a"})
    async with live.stream("GET", f"{ORDER}/notifications?names=noted&stream=true") as response:
        assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
        text, chunks = "", response.aiter_text()
        while "event: " not in text or not text.endswith("\n\n"):
            text += await anext(chunks)
        assert len(live.gateway._site.streams) == 1
    [event, data, position] = next(part for part in text.split("\n\n") if "event: " in part).split("\n")
    envelope = json.loads(data.removeprefix("data: "))
    assert event == "event: noted" and position.startswith("id: ")
    assert envelope.keys() == {"name", "id", "sentAt", "payload"} and envelope["payload"] == {"text": "a"}
    await until(lambda: not live.gateway._site.streams)
    assert not any(tail.taps for tail in (await live.gateway._site.backend.tails())._tails.values())


async def test_h_20_a_stream_resumes_from_last_event_id_with_no_gap_and_no_repeat(live, market_stage):
    path, ticks = f"{ORDER}/notifications", []
    async with live.events(path, params={"names": "tick"}) as following:
        await live.send_event(f"{ORDER}/chatter", {"count": 3000})
        for _ in range(1000):
            ticks.append(message := await following())
    await live.send_event(f"{ORDER}/chatter", {"count": 2})
    position = {"Last-Event-ID": message.id}
    async with (
        mounted(Gateway(market.app)) as other,
        other.events(path, params={"names": "tick"}, headers=position) as following,
    ):
        ticks += [await following() for _ in range(2002)]
        await live.send_event(f"{ORDER}/chatter", {"count": 1})
        ticks.append(await following())
    assert [tick.data["payload"]["number"] for tick in ticks] == [*range(3000), 0, 1, 0]

    path += "?names=tick&stream=true"
    assert "Last-Event-ID" in (await live.read(path, 400, headers={"Last-Event-ID": "7"}))["detail"]
    partition, _, offset = message.id.partition(":")[2].partition("=")
    await market_stage.delete_records("notifications", int(offset) + 1, int(partition))
    assert "retention has removed" in (await live.read(path, 410, headers=position))["detail"]


async def test_h_21_status_and_notifications_stream(live):
    await live.send_event(f"{ORDER}/pay", {"amount": 1})
    path = f"{ORDER}/notifications"
    async with (
        live.events(f"{ORDER}/status") as status,
        live.events(path, params={"names": "receipt"}) as new,
        live.events(path, params={"names": "receipt", "period": "00:01:00"}) as replayed,
    ):
        assert (await status()).data["payload"]["states"] == ["Open", "Unpaid"]
        await live.send_event(f"{ORDER}/pay", {"amount": 99})
        moved = await status()
        assert moved.event == "stateMachineInfo" and "pack" in moved.data["payload"]["expectedEvents"]
        assert (await new()).data["payload"] == {"paidSoFar": "100"}
        assert [(await replayed()).data["payload"]["paidSoFar"] for _ in range(2)] == ["1", "100"]
    assert "publishes no status" in (await live.read("/actions/Ping/1/status?stream=true", 409))["detail"]


async def test_h_21_a_post_streams_what_it_requests_and_is_not_sent_again_on_resuming(live, gate):
    body = {"requestedNotifications": ["progress", "noted"]}
    async with live.events(f"{ORDER}/dawdle", "POST", json=body) as following:
        progress = await following()
        gate.set()
        result = await following()
        assert (progress.event, result.event, result.data["statusText"]) == (
            "progress",
            "stateflows.result",
            "Consumed",
        )
        await live.send_event(f"{ORDER}/note", {"text": "later"})
        assert (await following()).event == "noted"
    async with live.events(f"{ORDER}/dawdle", "POST", json=body, headers={"Last-Event-ID": progress.id}) as following:
        assert (await following()).event == "noted"
        await live.send_event(f"{ORDER}/note", {"text": "last"})
        assert (await following()).data["payload"] == {"text": "last"}
    assert "requestedNotifications" in (await live.send_event(f"{ORDER}/dawdle?stream=true", code=400))["detail"]


async def test_h_21_output_streams_tokens(live):
    async with live.events(f"{INGEST}/output/alarm") as following:
        await live.post(f"{INGEST}/input/reading", json={"tokens": [{"degreesCelsius": n} for n in (0, 100)]})
        assert [(await following()).data["payload"]["degreesFahrenheit"] for _ in range(2)] == ["32", "212"]


async def test_h_21_a_slow_client_is_dropped_and_holds_up_no_other(live, monkeypatch):
    monkeypatch.setattr(sse, "PATIENCE", 1.0)
    streams, path = live.gateway._site.streams, f"{ORDER}/notifications"
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect((live.base_url.host, live.base_url.port))
        stalled.sendall(f"GET /stateflows{path}?names=tick&stream=true HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        [slow] = await until(lambda: set(streams))
        async with live.events(path, params={"names": "tick"}) as following:
            for _ in range(8):
                await live.send_event(f"{ORDER}/chatter", {"count": 200, "size": 10_000})
                assert [(await following()).data["payload"]["number"] for _ in range(200)] == list(range(200))
            await until(lambda: slow not in streams)
            assert len(streams) == 1


async def test_h_22_only_a_published_projection_streams_and_its_current_value_comes_first(live):
    assert (await live.read(f"{STOCK}/level?stream=true", 409))["statusText"] == "NotInitialized"
    await live.send_event(f"{STOCK}/restock", {"count": 1})
    async with live.events(f"{STOCK}/level") as following:
        current = await following()
        await live.send_event(f"{STOCK}/restock", {"count": 2})
        assert [current.data["payload"], (await following()).data["payload"]] == [{"freeCount": 1}, {"freeCount": 3}]
    async with live.events(f"{STOCK}/level", headers={"Last-Event-ID": current.id}) as following:
        assert (await following()).data["payload"] == {"freeCount": 3}
    assert (await live.read(f"{STOCK}/worth?stream=true"))["response"] == {"inCents": 30}


async def test_concurrent_calls_each_get_their_own_instances_notifications(live):
    async def pay(number):
        path = f"/stateMachines/Order/n{number}"
        await live.place(path)
        return await live.send_event(f"{path}/pay", {"amount": number}, names=["receipt"])

    replies = await asyncio.gather(*map(pay, range(40)))
    paid = [[each["payload"]["paidSoFar"] for each in reply["notifications"]] for reply in replies]
    assert paid == [[str(number)] for number in range(40)]
