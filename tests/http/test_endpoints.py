"""Custom endpoints, H-23 and H-24."""

from typing import Annotated

import pytest
from fastapi import Body, Depends, HTTPException

from stateflows_es import Activity, App, DefinitionError, Entity, Status
from stateflows_es.http import Gateway, Instance
from stateflows_es.model.events import Listen
from tests.http import market
from tests.http.market import Level, Pay, Restock, ingest, order, shelf, stock
from tests.http.support import INGEST, ORDER, hosted, links, routes


async def test_h_23_an_endpoint_is_there_while_its_instance_runs_and_its_owner_is_active():
    def prepare(gateway):
        gateway.endpoint(order, "GET", "/hello")(lambda instance: "always")
        gateway.endpoint(order, "PATCH", "/label", within=market.packing)(lambda instance: "packing")
        gateway.endpoint(ingest, "GET", "/bed", within=market.discharged)(lambda instance: instance.states)
        gateway.endpoint(market.mail, "DELETE", "/queue")(lambda instance: "action")

    async with hosted(prepare) as http:
        assert "not running" in (await http.read(f"{ORDER}/hello", 404))["detail"]
        assert (await http.read(f"{ORDER}/status"))["response"]["status"] == "NotInitialized"
        assert {("GET", "custom")} == {link for link in links(await http.place()) if link[1] == "custom"}
        assert await http.read(f"{ORDER}/hello") == "always"
        assert "not in Packing" in (await http.patch(f"{ORDER}/label")).json()["detail"]
        assert ("PATCH", "custom") in links(await http.send_event(f"{ORDER}/pay", {"amount": 100}))
        assert (await http.patch(f"{ORDER}/label")).json() == "packing"
        await http.send_event(f"{ORDER}/pack")
        await http.read(f"{ORDER}/hello", 404)

        await http.send_event(f"{INGEST}/initialize")
        await http.send_event("/actions/Mail/1/sendFax")
        assert await http.read(f"{INGEST}/bed") == ["discharged"]
        assert (await http.delete("/actions/Mail/1/queue")).json() == "action"


async def test_h_23_an_endpoint_of_a_structured_node_is_there_while_that_is_active():
    visit = Activity("Visit")
    bed = visit.structured("Bed")
    visit.accept(market.Pack).then(bed)
    bed.accept(market.Discharge).then(bed.final())

    def prepare(gateway):
        gateway.endpoint(visit, "GET", "/chart", within=bed)(lambda instance: instance.states)

    async with hosted(prepare, App("visits", [visit])) as http:
        codes = []
        for event in "initialize", "pack", "discharge":
            await http.send_event(f"/activities/Visit/1/{event}")
            codes.append((await http.get("/activities/Visit/1/chart")).status_code)
    assert codes == [404, 200, 404]


async def test_h_23_an_endpoint_is_a_fastapi_handler():
    def prepare(gateway):
        @gateway.endpoint(order, "PUT", "/lines/{sku}/{number:int}", status_code=201)
        async def line(
            instance: Instance,
            sku: str,
            number: int,
            count: Annotated[int, Body()],
            tax: Annotated[int, Depends(lambda: 7)],
            gift: bool = False,
        ) -> list[str | int | bool]:
            """Sets a line."""
            return [instance.name, sku, number, count, tax, gift]

    async with hosted(prepare) as http:
        await http.place("/stateMachines/Order/a%2Fb")
        path = "/stateMachines/Order/a%2Fb/lines/x%2F%2541/2"
        response = await http.put(f"{path}?gift=true", json=3)
        assert (response.status_code, response.json()) == (201, ["a/b", "x/%41", 2, 3, 7, True])
        refused = await http.put(path, json="many")
        assert refused.status_code == 400 and "valid integer" in refused.json()["detail"]
        operation = http.gateway.openapi()["paths"]["/stateMachines/Order/{instance}/lines/{sku}/{number}"]["put"]
        assert operation["description"] == "Sets a line." and {"201", "404"} <= operation["responses"].keys()


async def test_h_24_it_sees_no_data_and_what_it_sends_goes_after_it_has_returned():
    def prepare(gateway):
        @gateway.endpoint(order, "POST", "/settle")
        async def settle(instance: Instance, fail: str = "") -> dict[str, object]:
            instance.send(Pay(amount=1))
            instance.send(Pay(amount=2))
            await http.host.settle()
            if fail:
                raise HTTPException(418, "no") if fail == "refuse" else KeyError("sku")
            seen = {"paid": http.host.data(order["1"]).paid, "links": len(instance.links)}
            return seen | {"key": instance.key, "states": instance.states, "pay": "Pay" in instance.expected_events}

    async with hosted(prepare) as http:
        placed = await http.place()
        await http.send_event(f"{ORDER}/settle?fail=refuse", code=418)
        assert "KeyError" in (await http.send_event(f"{ORDER}/settle?fail=break", code=422))["detail"]
        seen = await http.send_event(f"{ORDER}/settle", headers={"Idempotency-Key": "once"})
        assert seen == {
            "paid": "0",
            "links": len(placed["links"]),
            "key": "host/StateMachine/Order/1",
            "states": ["Open", "Unpaid"],
            "pay": True,
        }
        await http.send_event(f"{ORDER}/settle", headers={"Idempotency-Key": "once"})
        await http.host.settle()
        assert http.host.data(order["1"]).paid == 3
    assert not {"data", "publish"} & set(dir(Instance))


async def test_h_24_it_subscribes_and_unsubscribes_its_instance():
    def prepare(gateway):
        gateway.endpoint(order, "PUT", "/watch")(lambda instance: instance.subscribe(stock["pens"], Level))
        gateway.endpoint(order, "DELETE", "/watch")(lambda instance: instance.unsubscribe(stock["pens"], Level))

    async def restock_after(method):
        assert (await http.request(method, f"{ORDER}/watch")).is_success
        await http.host.settle()
        await http.host.client[stock["pens"]].send(Restock(count=1))
        await http.host.settle()

    async with hosted(prepare) as http:
        await http.place()
        await restock_after("PUT")
        await restock_after("DELETE")
        assert http.host.data(order["1"]).levels == [1] and not http.host.dead_letters()


@pytest.mark.parametrize(
    ("instance", "publisher", "types", "cause"),
    [
        ("2", "host/Entity/Stock/1", ["Level"], "not initialized"),
        ("1", "host/Entity/Nothing/1", ["Level"], "no behavior"),
        ("1", "other/Entity/Stock/1", ["Level"], "another tenant"),
        ("1", "no key", ["Level"], "not a behavior key"),
        ("1", "host/Entity/Stock/1", ["Reset"], "built-in"),
    ],
)
async def test_a_wrong_listen_is_rejected_with_its_cause(http, instance, publisher, types, cause):
    await http.place()
    result = await http.host.client[order[instance]].send(Listen(publisher=publisher, types=types))
    assert result.status is Status.REJECTED and cause in result.errors[0].message


async def test_h_24_en_26_it_uses_related_entities():
    def prepare(gateway):
        @gateway.endpoint(order, "POST", "/shelve")
        async def shelve(instance: Instance) -> list[object]:
            own, undeclared = instance.entity(shelf), instance.entity(Entity("Bin", data=market.StockData))
            results = [await own.send(Restock(count=2)), await own.set_field("unit_cents", 5)]
            results.append(await undeclared.send(Restock(count=1)))
            worth = await own.projection(market.Worth)
            return [*(result.status for result in results), await own.get_field("free_count", int), worth.in_cents]

    async with hosted(prepare) as http:
        await http.place()
        assert await http.send_event(f"{ORDER}/shelve") == ["Consumed", "Consumed", "Undelivered", 2, 10]
        assert http.host.data(market.shelves["1"]).free_count == 2


def test_mistakes_in_endpoints_are_named_together():
    gateway = Gateway(market.app)
    gateway.endpoint(market.packer, "GET", "/a")(lambda instance: 1)
    gateway.endpoint(order, "GET", "/b", within=market.on)(lambda instance: 1)
    gateway.endpoint(order, "POST", "/pay")(lambda instance: 1)
    with pytest.raises(
        DefinitionError, match=r"(?s)test_endpoints.py:\d+: Packer has no routes.*no state or node 'On'.*two"
    ):
        routes(gateway)
    with pytest.raises(DefinitionError, match="begins with /"):
        gateway.endpoint(order, "GET", "invoice")(lambda instance: 1)
    with pytest.raises(DefinitionError, match="first parameter"):
        gateway.endpoint(order, "GET", "/invoice")(lambda: 1)


async def test_nothing_is_sent_if_an_event_is_too_large_or_the_result_or_a_dependency_fails():
    def prepare(gateway):
        @gateway.endpoint(order, "POST", "/try")
        def attempt(instance: Instance, size: int, result: str, _: Annotated[float, Depends(share)]) -> int:
            instance.send(Pay(amount=1))
            instance.send(market.Note(text="x" * size))
            return result

    def share(among: int) -> float:
        return 1 / among

    async with hosted(prepare) as http:
        await http.place()
        mistakes = {"too large": {"size": 2**20}, "does not fit": {"result": "one"}, "ZeroDivision": {"among": 0}}
        right = {"size": 1, "result": "1", "among": 1}
        for cause, mistake in mistakes.items():
            assert cause in (await http.send_event(f"{ORDER}/try", params=right | mistake, code=422))["detail"]
        await http.send_event(f"{ORDER}/try", params=right)
        await http.host.settle()
        assert http.host.data(order["1"]).paid == 1
