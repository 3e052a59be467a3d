"""What is sent and answered, H-15 to H-19."""

import asyncio
from decimal import Decimal
from urllib.parse import quote

import pytest

from stateflows_es import Activity, App, Request, Status
from stateflows_es.client.tails import Tails
from stateflows_es.http.replies import CODES, NUMBERS
from stateflows_es.runtime.ports import LogError
from stateflows_es.testing.log import MemoryPoster
from tests.http import market
from tests.http.market import order
from tests.http.support import INGEST, ORDER, STOCK, hosted, links

JSON = {"Content-Type": "application/json"}


async def test_h_15_the_event_may_be_left_out_only_if_it_has_no_members(http):
    await http.place()
    assert (await http.post(f"{ORDER}/getInvoice")).status_code == 200
    assert (await http.post(f"{ORDER}/getInvoice", json={"event": None})).status_code == 200
    assert "needs the event" in (await http.send_event(f"{ORDER}/pay", code=400))["detail"]


async def test_h_15_named_notifications_of_the_call_come_back(http):
    await http.place()
    await http.place("/stateMachines/Order/2")
    await http.send_event(f"{ORDER}/note", {"text": "earlier"})
    assert "notifications" not in await http.send_event(f"{ORDER}/pay", {"amount": 1})
    reply = await http.send_event(f"{ORDER}/pay", {"amount": 99}, names=["receipt", "noted", "stateMachineInfo"])
    receipt, info = reply["notifications"]
    assert (receipt["name"], receipt["payload"]) == ("receipt", {"paidSoFar": "100"})
    assert receipt["id"] and receipt["sentAt"] and info["payload"]["states"] == ["Open", "Packing"]
    assert (
        "no notification 'reciept'" in (await http.send_event(f"{ORDER}/pack", names=["reciept"], code=400))["detail"]
    )
    assert (await http.read(f"{ORDER}/status"))["response"]["status"] == "Initialized"


async def test_h_15_an_event_type_may_always_request_some():
    async with hosted(lambda gateway: gateway.notify(market.Pay, market.Receipt)) as http:
        await http.place()
        for name in "pay", "tip":
            reply = await http.send_event(f"{ORDER}/{name}", {"amount": 1})
            assert [each["name"] for each in reply["notifications"]] == ["receipt"]


async def test_h_16_a_reply_has_the_status_as_number_and_name_and_no_empty_part(http):
    assert [NUMBERS[Status(name)] for name in ("Initialized", "Invalid", "Consumed", "Duplicated", "Aborted")] == [
        *(0, 4, 6, 11, 14)
    ]
    assert (await http.place()).keys() == {"status", "statusText", "revision", "links", "metadata"}
    reply = await http.send_event(f"{ORDER}/getInvoice")
    assert (reply["status"], reply["statusText"]) == (6, "Consumed")
    assert reply["response"] == {"paidSoFar": "0", "shipTo": None}
    invalid = await http.send_event(f"{ORDER}/placeOrder", {"totalCents": -1, "shipTo": {}}, code=400)
    assert (invalid["status"], invalid["eventValidation"]["isValid"]) == (4, False)
    results = invalid["eventValidation"]["validationResults"]
    assert [each["memberNames"] for each in results] == [["totalCents"], ["shipTo.postCode"]]
    assert results[1]["errorMessage"] == "Field required"


async def test_b_6_b_11_statuses_and_stages_have_the_numbers_of_stateflows(http):
    names = """Initialized NotInitialized Undelivered Rejected Invalid Deferred Consumed NotConsumed Failed Forwarded
        Cancelled Duplicated Overloaded Accepted Aborted"""
    assert {number: status.value for status, number in NUMBERS.items()} == dict(enumerate(names.split()))
    replies = [await http.read(f"{ORDER}/status"), await http.place(), await http.send_event(f"{ORDER}/finalize")]
    stages = [(reply["metadata"]["behaviorStatus"], reply["metadata"]["behaviorStatusText"]) for reply in replies]
    assert stages == [(1, "NotInitialized"), (2, "Initialized"), (3, "Finalized")]


async def test_h_17_metadata_describes_the_instance_after_the_call(caplog):
    def prepare(gateway):
        gateway.metadata(order)(lambda info: {"depth": len(info.states), "id": "not this"})
        gateway.metadata(order)(lambda info: 1 / 0)

    async with hosted(prepare) as http:
        await http.place()
        metadata = (await http.send_event(f"{ORDER}/pay", {"amount": 100}))["metadata"]
        assert "pack" in metadata["expectedEvents"] and "pay" not in metadata.pop("expectedEvents")
        assert metadata == {
            "id": {"behaviorClass": {"type": "StateMachine", "name": "Order"}, "instance": "1"},
            "behaviorStatus": 2,
            "behaviorStatusText": "Initialized",
            "currentStates": ["Open", "Packing"],
            "depth": 2,
        }
        assert "ZeroDivisionError" in caplog.text
        started = (await http.send_event(f"{INGEST}/initialize"))["metadata"]
        assert started["activeNodes"] == [{"name": "discharged", "nodes": []}] and "depth" not in started
        refused = await http.send_event("/stateMachines/Order/2/pack", code=409)
        assert refused["metadata"]["behaviorStatusText"] == "NotInitialized"


async def test_h_18_each_status_has_its_code(http, gate):
    async def ends(path, event=None, **options):
        response = await http.post(path, json={} if event is None else {"event": event}, **options)
        return response.json()["statusText"], response.status_code

    assert await ends(f"{ORDER}/pack") == ("Rejected", 409)
    assert await ends(f"{ORDER}/placeOrder", {"totalCents": 1}) == ("Initialized", 201)
    assert await ends(f"{ORDER}/pack") == ("NotConsumed", 409)
    assert await ends(f"{ORDER}/refund") == ("Deferred", 202)
    assert await ends(f"{ORDER}/break") == ("Failed", 422)
    assert await ends(f"{ORDER}/pay", {}) == ("Invalid", 400)
    assert await ends(f"{ORDER}/pay", {"amount": 1}, headers={"Idempotency-Key": "a"}) == ("Consumed", 200)
    assert await ends(f"{ORDER}/pay", {"amount": 1}, headers={"Idempotency-Key": "a"}) == ("Duplicated", 200)
    assert await ends(f"{ORDER}/scan") == ("Forwarded", 202)
    assert await ends(f"{STOCK}/restock?implicitInitialization=false", {"count": 1}) == ("NotInitialized", 409)
    stream = f"{INGEST}/input/reading?sendAsStream=true"
    codes = [(await http.post(stream, json={"tokens": [{"degreesCelsius": 1}]})).status_code for _ in range(2)]
    assert codes == [202, 503]
    gate.set()
    assert (await http.post(f"{ORDER}/pay", content="{", headers=JSON)).status_code == 400
    assert (await http.post("/stateMachines/Nothing/1/pay")).status_code == 404
    assert CODES.keys() == set(Status) and 500 not in CODES.values()
    assert [CODES[status] for status in (Status.UNDELIVERED, Status.ABORTED, Status.CANCELLED)] == [404, 409, 409]


async def test_h_18_an_idempotency_key_is_the_events_id(http):
    await http.place()
    key = {"Idempotency-Key": "pay 1"}
    replies = await asyncio.gather(*(http.send_event(f"{ORDER}/pay", {"amount": 1}, headers=key) for _ in range(5)))
    assert sorted(reply.get("originalStatusText", "") for reply in replies) == ["", *["Consumed"] * 4]
    assert (await http.host.client[order["1"]].send(market.Pay(amount=1), id="pay 1")).status is Status.DUPLICATED
    await http.send_event(f"{ORDER}/pay", {"amount": 1})
    await http.send_event(f"{ORDER}/pay", {"amount": 1})
    assert http.host.data(order["1"]).paid == 3


async def test_h_19_links_are_what_applies_now(http):
    assert links(await http.read(f"{ORDER}/status")) == {("GET", "status"), ("POST", "placeOrder")}
    always = {("GET", "status"), ("GET", "notifications"), ("DELETE", "reset")}
    placed = await http.place(total=0)
    assert always | {("POST", "finalize"), ("POST", "pack")} <= links(placed) and ("POST", "pay") not in links(placed)
    [pack] = [link for link in placed["links"] if link["rel"] == "pack"]
    assert pack["href"] == "/stateflows/stateMachines/Order/1/pack"
    assert links((await http.request(pack["method"], http.base_url.join(pack["href"]))).json()) == always

    assert links(await http.read(f"{STOCK}/status")) == {("GET", "status"), ("POST", "initialize")}
    views = {("GET", name) for name in ("level", "worth", "freeCount", "depot")}
    setters = {("PUT", name) for name in ("freeCount", "unitCents", "depot")}
    assert links(await http.send_event(f"{STOCK}/initialize")) == always | views | setters | {("POST", "restock")}

    pins = {("POST", "input/reading"), ("GET", "output/alarm")}
    assert pins <= links(await http.read(f"{INGEST}/status"))
    assert links(await http.send_event(f"{INGEST}/discharge")) == always | {("GET", "output/alarm")}


async def test_every_digit_arrives_and_only_the_keys_of_models_are_recased(http):
    address = '{"post_code": "a_b", "floorNotes": {"top_floor": 1, "topFloor": 2}}'
    body = f'{{"event": {{"totalCents": {10**30}, "shipTo": {address}}}}}'
    assert (await http.post(f"{ORDER}/placeOrder", content=body, headers=JSON)).status_code == 201
    await http.post(f"{ORDER}/pay", content='{"event": {"amount": 0.12345678901234567890123}}', headers=JSON)
    data = http.host.data(order["1"])
    assert (data.total_cents, data.paid) == (10**30, Decimal("0.12345678901234567890123"))
    assert (await http.send_event(f"{ORDER}/getInvoice"))["response"]["shipTo"] == {
        "postCode": "a_b",
        "floorNotes": {"top_floor": 1, "topFloor": 2},
    }


async def test_a_clients_interceptors_see_the_event_and_may_veto_it():
    def veto(target, event, headers):
        return not (isinstance(event, market.Pay) and event.amount > 10)

    async with hosted(interceptors=[veto]) as http:
        await http.place()
        await http.send_event(f"{ORDER}/pay", {"amount": 10})
        assert (
            "kept it from being sent" in (await http.send_event(f"{ORDER}/pay", {"amount": 11}, code=409))["errors"][0]
        )


@pytest.mark.parametrize(
    "name", ["a/b", "a%2Fb", "<b>\"x'</b>", "a\0b", "a\r\nX-Evil: 1", "Zoë 🙂", "?a=1#b", "{instance}", "a+b c", "..a"]
)
async def test_any_text_names_an_instance_and_stays_text(http, name):
    path = f"/stateMachines/Order/{quote(name, safe='')}"
    reply = await http.place(path)
    assert reply["metadata"]["id"]["instance"] == name and http.host.data(order[name]).total_cents == 100
    assert (await http.get(http.base_url.join(reply["links"][0]["href"]))).json()["metadata"]["id"]["instance"] == name
    async with http.events(f"{path}/notifications", params={"names": "noted"}) as following:
        await http.send_event(f"{path}/note", {"text": f"{name}\n\nevent: forged\ndata: 1\u2028"})
        assert (await following()).data["payload"] == {"text": f"{name}\n\nevent: forged\ndata: 1\u2028"}


async def test_a_key_that_was_used_for_another_type_is_a_duplicate_too():
    class Count(Request[int]): ...

    counting = Activity("Counting")
    counting.accept(Count, do=lambda ctx, request: ctx.respond(request, 7))
    counting.input(int).flow(to=counting.output(int))
    async with hosted(app=App("counts", [counting])) as http:
        key = {"Idempotency-Key": "1"}
        await http.send_event("/activities/Counting/1/count", headers=key)
        again = await http.post("/activities/Counting/1/input/int", json={"tokens": [1]}, headers=key)
        assert (again.json()["statusText"], again.json()["response"]) == ("Duplicated", 7)


async def test_an_event_that_has_run_is_answered_although_its_notifications_cannot_be_read(http, monkeypatch):
    async def fail(*arguments):
        raise LogError("no broker")

    await http.place()
    monkeypatch.setattr(Tails, "flush", fail)
    reply = await http.send_event(f"{ORDER}/pay", {"amount": 1}, names=["receipt"])
    assert reply["statusText"] == "Consumed" and "may be missing" in reply["errors"][0]


async def test_a_stream_does_not_begin_unless_its_event_is_in_the_log(http, monkeypatch):
    async def fail(*arguments):
        raise LogError("no broker")

    monkeypatch.setattr(MemoryPoster, "post", fail)
    refused = await http.send_event(f"{ORDER}/pay?stream=true", {"amount": 1}, names=["receipt"], code=504)
    assert "To retry safely" in refused["detail"]
