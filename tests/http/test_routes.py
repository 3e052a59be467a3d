"""The generated routes, H-1 to H-14."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Generic, TypeVar

import pytest
from pydantic import BaseModel, Field

from stateflows_es import App, DefinitionError, Entity, Event, StateMachine
from stateflows_es.http import Gateway
from stateflows_es.model.events import Listen
from tests.http import market
from tests.http.market import order, stock
from tests.http.support import INGEST, ORDER, STOCK, hosted, routes
from tests.support.waiting import until


def tails(gateway, base):
    return {(method, path.removeprefix(base)) for method, path in routes(gateway) if path.startswith(base)}


async def test_h_1_classes_are_listed_by_kind_and_no_class_is_404(http):
    assert await http.read("/classes/entities") == [
        {"type": "Entity", "name": name} for name in ("Stock", "Cold Stock")
    ]
    names = [each["name"] for each in await http.read("/classes")]
    assert names == ["Order", "Lamp", "Stock", "Cold Stock", "Ingest", "Mail", "Ping"]
    async with hosted(app=App("few", [market.lamp])) as few:
        await few.read("/classes/activities", 404)


async def test_h_3_status_is_200_at_every_stage_of_life(http):
    async def status():
        return (await http.read(f"{ORDER}/status"))["response"]

    assert (await status())["status"] == "NotInitialized"
    await http.place(total=0)
    assert await status() | {"expectedEvents": None} == {
        "key": "host/StateMachine/Order/1",
        "status": "Initialized",
        "version": 1,
        "states": ["Open", "Packing"],
        "expectedEvents": None,
    }
    assert "pack" in (await status())["expectedEvents"]
    await http.send_event(f"{ORDER}/pack")
    assert (await status())["status"] == "Finalized"


async def test_h_4_notifications_reach_back_a_minute_or_the_period():
    async with hosted(now=datetime.now(UTC) - timedelta(minutes=10)) as http:
        await http.place()
        await http.send_event(f"{ORDER}/pay", {"amount": 1})
        await http.send_event(f"{ORDER}/note", {"text": "kept"})
        await http.host.advance(timedelta(minutes=10))
        await http.send_event(f"{ORDER}/pay", {"amount": 2})

        async def payloads(query):
            return [each["payload"] for each in (await http.read(f"{ORDER}/notifications?{query}"))["notifications"]]

        assert await payloads("names=receipt&names=noted") == [{"text": "kept"}, {"paidSoFar": "3"}]
        assert await payloads("names=Receipt&period=00:11:00") == [{"paidSoFar": "1"}, {"paidSoFar": "3"}]


async def test_h_5_each_initializer_trigger_mutation_and_declared_event_has_a_route(http):
    def events(base):
        return {tail for method, tail in tails(http.gateway, f"{base}/{{instance}}/") if method == "POST"}

    triggers = {"pay", "tip", "pack", "refund", "note", "break", "dawdle", "chatter", "getInvoice", "level", "scan"}
    assert events("/stateMachines/Order") == {"placeOrder", "finalize", *triggers}
    assert events("/entities/Stock") == {"initialize", "restock"}
    assert events("/actions/Mail") == {"initialize", "finalize", "sendFax"}
    assert events("/activities/Ingest") == {"initialize", "finalize", "discharge", "input/reading"}
    await http.place()
    await http.send_event(f"{ORDER}/pay", {"amount": "0.10"})
    await http.send_event(f"{STOCK}/restock", {"count": 3})
    assert (await http.send_event("/actions/Mail/1/sendFax"))["statusText"] == "Consumed"
    assert http.host.data(order["1"]).paid == Decimal("0.10") and http.host.data(stock["1"]).free_count == 3


async def test_h_5_a_route_takes_the_event_of_any_version_and_what_an_upcaster_reads():
    class Count(Event, name="Tally"):
        items: int

    class Tally(Event):
        item_count: int

    class Older(Event):
        n: int

    first, second = StateMachine("Till"), StateMachine("Till", version=2)
    first.state("Open", initial=True).on(Count)
    second.state("Open", initial=True).on(Tally)
    app = App("tills", [first, second], start_on={"Till": 1})
    app.upcaster(Older, to=Count)(lambda old: Count(items=old.n))
    async with hosted(app=app) as http:
        await http.send_event("/stateMachines/Till/1/tally", {"items": 1})
        await http.send_event("/stateMachines/Till/1/older", {"n": 1})
        refused = await http.send_event("/stateMachines/Till/1/tally", {"itemCount": 1}, code=400)
        assert refused["eventValidation"]["validationResults"][0]["memberNames"] == ["items"]


async def test_h_6_initialize_is_there_without_a_typed_initializer(http):
    assert (await http.send_event("/stateMachines/Lamp/1/initialize", code=201))["statusText"] == "Initialized"
    assert "no event or route 'initialize'" in (await http.send_event(f"{ORDER}/initialize", code=404))["detail"]


async def test_h_7_finalize_is_immediate_and_entities_have_none(http, gate):
    await http.place()
    slow = asyncio.create_task(http.send_event(f"{ORDER}/dawdle", code=409))
    await until(lambda: http.host.published(market.Progress))
    ended = await http.post(f"{ORDER}/finalize")
    assert ended.json()["metadata"]["behaviorStatusText"] == "Finalized"
    assert (await slow)["statusText"] == "Cancelled"
    await http.send_event(f"{STOCK}/finalize", code=404)


async def test_h_8_delete_is_a_full_reset(http):
    await http.place()
    reply = (await http.delete(ORDER)).json()
    assert (reply["statusText"], reply["metadata"]["behaviorStatusText"]) == ("Consumed", "NotInitialized")
    await http.place(code=201)


async def test_h_8_delete_ends_the_instances_subscriptions_as_only_a_full_reset_does(http):
    await http.place()
    await http.host.client[order["1"]].send(Listen(publisher=stock["1"].key, types=["Level"]))
    for expected in [1], []:
        await http.host.settle()
        await http.send_event(f"{STOCK}/restock", {"count": 1})
        await http.host.settle()
        assert http.host.data(order["1"]).levels == expected
        await http.delete(ORDER)
        await http.place()


async def test_h_9_a_projection_is_the_response(http):
    await http.send_event(f"{STOCK}/restock", {"count": 3})
    assert (await http.read(f"{STOCK}/worth"))["response"] == {"inCents": 30}


async def test_h_10_fields_are_read_and_written_as_their_access_allows(http):
    depot = {"postCode": "0150", "floorNotes": {"top_floor": 1}}
    assert (await http.put(f"{STOCK}/depot", json={"event": depot})).status_code == 200
    assert http.host.data(stock["1"]).depot == market.Address(post_code="0150", floor_notes={"top_floor": 1})
    assert (await http.read(f"{STOCK}/depot"))["response"] == {"name": "depot", "value": depot}
    assert (await http.read(f"{STOCK}/freeCount"))["response"] == {"name": "freeCount", "value": 0}
    assert (await http.put(f"{STOCK}/depot", json={"event": None})).status_code == 200
    await http.read(f"{STOCK}/unitCents", 405)
    await http.read(f"{STOCK}/supplier", 404)
    for value in -1, "many", None:
        refused = await http.put(f"{STOCK}/freeCount", json={"event": value})
        assert refused.status_code == 400
        assert refused.json()["eventValidation"]["validationResults"][0]["memberNames"] == ["freeCount"]
    assert (await http.put(f"{STOCK}/freeCount", json={})).status_code == 400
    assert not http.host.dead_letters()


async def test_h_11_input_needs_tokens_and_a_stream_answers_on_admission(http):
    path, batch = f"{INGEST}/input/reading", {"tokens": [{"degreesCelsius": 40}]}
    reply = (await http.post(path, json=batch)).json()
    assert reply["response"] == {"tokens": [{"type": "alarm", "data": {"degreesFahrenheit": "104"}}]} and reply["links"]
    for body in {}, {"tokens": 1}, {"token": []}:
        assert (await http.post(path, json=body)).status_code == 400
    refused = (await http.post(path, json={"tokens": [*batch["tokens"], {}]})).json()
    assert refused["eventValidation"]["validationResults"][0]["memberNames"] == ["tokens.1.degreesCelsius"]

    admitted = await http.post(path, json=batch, params={"sendAsStream": "true"})
    assert (admitted.status_code, admitted.json()["statusText"]) == (202, "Accepted")
    assert "links" not in admitted.json() and list(admitted.json()["metadata"]) == ["id"]


async def test_h_12_output_waits_for_the_next_token_and_gives_it_bare(http):
    async def feed(degrees):
        await http.post(f"{INGEST}/input/reading", json={"tokens": [{"degreesCelsius": degrees}]})

    await feed(0)
    nothing = await http.get(f"{INGEST}/output/alarm", params={"timeout": 0.05})
    assert nothing.status_code == 204
    waiting = asyncio.create_task(http.read(f"{INGEST}/output/alarm"))
    await until(lambda: any(tail.taps for tail in http.gateway._site.backend._open[1]._tails.values()))
    await feed(100)
    assert await waiting == {"degreesFahrenheit": "212"}
    resumed = {"Last-Event-ID": nothing.headers["Last-Event-ID"]}
    assert await http.read(f"{INGEST}/output/alarm", headers=resumed) == {"degreesFahrenheit": "212"}


async def test_h_13_a_default_instance_has_routes_without_a_name_but_not_an_entitys(http):
    reply = await http.send_event("/stateMachines/Lamp/toggle")
    assert reply["metadata"]["id"]["instance"] == "" and reply["metadata"]["currentStates"] == ["On"]
    assert {"rel": "status", "href": "/stateflows/stateMachines/Lamp/status", "method": "GET"} in reply["links"]
    assert (await http.read("/stateMachines/Lamp/status/status"))["response"]["key"].endswith("/status")
    assert {tail for _, tail in tails(http.gateway, "/entities/Cold%20Stock") if "{instance}" not in tail} == {""}
    assert {tail for _, tail in tails(http.gateway, "/stateMachines/Order") if "{instance}" not in tail} == {""}


async def test_h_13_embedded_behaviors_and_related_entities_get_no_routes(http):
    assert {"StateMachine/Order.Packing", "Entity/Order.entity.Shelf"} <= market.app._pipelines.keys()
    await http.read("/stateMachines/Order.Packing/1/status", 404)
    await http.read("/entities/Order.entity.Shelf/1/status", 404)


class Ticket(BaseModel):
    status: str = ""
    seat: str = ""


def test_h_13_an_entity_exposes_its_newest_version_only():
    old, new = Entity("T", data=Ticket, writable=["status"]), Entity("T", data=Ticket, writable=["seat"], version=2)
    assert {path for method, path in routes(Gateway(App("a", [old, new]))) if method == "PUT"} == {
        "/entities/T/{instance}/seat"
    }


def test_h_13_two_routes_with_one_method_and_path_fail_at_start_up():
    ticket = Entity("T", data=Ticket, readable=["status"])
    gateway = Gateway(App("a", [ticket]))
    with pytest.raises(DefinitionError, match=r"two routes are GET /entities/T/\{instance\}/status; move"):
        gateway.openapi()
    gateway.move(ticket, "fields", "status", to="/state")
    assert {("GET", "/status"), ("GET", "/state")} <= tails(gateway, "/entities/T/{instance}")


async def test_h_14_writes_initialize_by_default_and_reads_do_not(http):
    async def has_started(path):
        return (await http.read(f"{path}/status"))["response"]["status"] == "Initialized"

    for read in "worth", "freeCount":
        assert (await http.read(f"/entities/Stock/{read}/{read}", 409))["statusText"] == "NotInitialized"
        assert not await has_started(f"/entities/Stock/{read}") and not http.host.dead_letters()
        await http.read(f"/entities/Stock/{read}/{read}?implicitInitialization=true")
        assert await has_started(f"/entities/Stock/{read}")
    await http.read("/stateMachines/Lamp/1/status?implicitInitialization=true")
    assert not await has_started("/stateMachines/Lamp/1")

    writes = [
        ("POST", "/stateMachines/Lamp/1", "toggle", {}),
        ("POST", INGEST, "input/reading", {"tokens": []}),
        ("PUT", STOCK, "freeCount", {"event": 1}),
    ]
    for method, base, tail, body in writes:
        refused = await http.request(method, f"{base}/{tail}?implicitInitialization=false", json=body)
        assert refused.json()["statusText"] == "NotInitialized" and not await has_started(base)
        assert (await http.request(method, f"{base}/{tail}", json=body)).is_success and await has_started(base)


T = TypeVar("T")


class Changed(Event, Generic[T], retain=True):
    new_value: T


class Crate(BaseModel):
    weight: Annotated[int, Field(ge=0), {"unit": "kg"}] = 0
    labels: list[str] = Field([], json_schema_extra={"items": True})


async def test_unusual_models_have_routes_and_a_document():
    class Weigh(Event):
        crate: Crate

    scale = StateMachine("Scale")
    scale.state("On", initial=True).on(Weigh, do=lambda ctx, event: ctx.publish(changed(new_value=event.crate.weight)))
    changed, crate = Changed[int], Entity("Crate", data=Crate, readable=["weight"], writable=["weight"])
    async with hosted(app=App("depot", [scale, crate])) as http:
        codes = [(await http.put("/entities/Crate/1/weight", json={"event": n})).status_code for n in (2, -1)]
        assert codes == [200, 400] and (await http.read("/entities/Crate/1/weight"))["response"]["value"] == 2
        reply = await http.send_event("/stateMachines/Scale/1/weigh", {"crate": {"weight": 3}}, names=["changedInt"])
        assert reply["notifications"][0]["payload"] == {"newValue": 3}
        await http.read("/openapi.json")


async def test_a_wait_for_output_ends_when_its_client_leaves(http):
    waiting = asyncio.create_task(http.get(f"{INGEST}/output/alarm?timeout=300"))
    await until(lambda: http.gateway._site.streams)
    waiting.cancel()
    await until(lambda: not http.gateway._site.streams, seconds=10)


async def test_reading_an_instance_in_a_state_that_has_gone_is_no_turn():
    def shop(state):
        till = StateMachine("Till")
        till.state(state, initial=True)
        return App("tills", [till])

    async with hosted(app=shop("Old")) as http:
        await http.send_event("/stateMachines/Till/1/initialize")
        await http.host.restart(shop("New"), accept=True)
        await http.read("/stateMachines/Till/1/notifications?names=stateMachineInfo")
        status = await http.read("/stateMachines/Till/1/status")
    assert (status["revision"], status["response"]["states"], status["response"]["expectedEvents"]) == (1, ["Old"], [])
