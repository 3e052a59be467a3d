"""Lists of instances, from PostgreSQL."""

from stateflows_es.http import Gateway, Jwt
from tests.http import market
from tests.http.support import ORDER, SECRET, STOCK, bearer, mounted


async def test_h_2_lists_are_the_tenants_paged_and_filtered_and_report_their_lag(market_stage, database):
    gateway = Gateway(market.app, authentication=Jwt(key=SECRET))
    gateway.require(market.stock, roles=["clerk"])
    gateway.require(market.order, policy=lambda caller, instance: instance != "11")
    async with market_stage.worker(), mounted(gateway, headers=bearer(roles=["clerk"])) as http:

        async def names(path, **options):
            return [each["id"]["instance"] for each in await http.read(path, **options)]

        assert "projector" in (await http.read("/", 503))["detail"]
        for name, total in ("1", 100), ("2", 0), ("a%2F%00%0A'", 300):
            await http.place(f"/stateMachines/Order/{name}", total)
        await http.place("/stateMachines/Order/9", headers=bearer(tenant="other"))
        await market_stage.produce((market.order["11"].key, {"type": "Place Order", "data": {"total_cents": 1}}))
        await market_stage.run("status", market.order["11"].key)
        await http.send_event(f"{STOCK}/restock", {"count": 1})
        await http.read("/stateMachines/Order/never/status")
        await market_stage.run("projector", "--until-idle")

        everything = await http.read("/")
        assert [(each["id"]["behaviorClass"]["name"], each["id"]["instance"]) for each in everything] == [
            *(("Cold Stock", ""), ("Stock", "1"), ("Lamp", "")),
            *(("Order", "1"), ("Order", "2"), ("Order", "a/\0\n'")),
        ]
        assert everything[3] | {"updatedAt": None} == {
            "id": {"behaviorClass": {"type": "StateMachine", "name": "Order"}, "instance": "1"},
            "behaviorStatus": 2,
            "behaviorStatusText": "Initialized",
            "version": 1,
            "revision": 1,
            "states": ["Open", "Unpaid"],
            "updatedAt": None,
        }
        assert len((await market_stage.run("list", "--search", "11", "--json")).lines) == 1
        assert len(await names("/?limit=1000")) == len(everything)
        assert await names("/entities") == ["", "1"]
        assert await names("/", headers=bearer()) == await names("/stateMachines")
        assert await names("/", headers=bearer(tenant="other")) == ["9"]
        await http.read("/entities", 403, headers=bearer())

        orders = "/stateMachines/Order"
        assert await names(f"{orders}?state=Packing&status=Initialized&version=1&newerThan=1h") == ["2"]
        assert await names(f"{orders}?data=totalCents>0&data=total_cents<200") == ["1"]
        for nothing in "olderThan=1h", "version=2", "status=Finalized", "data=paid=a'%00", "state=%00":
            assert await names(f"{orders}?{nothing}") == []

        pages, url = [], http.base_url.join(f"/stateflows{orders}?limit=1&state=Unpaid")
        while url:
            response = await http.get(url)
            pages.append([each["id"]["instance"] for each in response.json()])
            url = "next" in response.links and url.join(response.links["next"]["url"])
        assert pages == [["1"], ["a/\0\n'"]]

        before = int(response.headers["Stateflows-Lag"])
        await http.send_event(f"{ORDER}/pay", {"amount": 100})
        assert int((await http.get(orders)).headers["Stateflows-Lag"]) > before
        assert await names(f"{orders}?state=Packing") == ["2"]
