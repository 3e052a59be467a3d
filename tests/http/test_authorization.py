"""Rules on routes, H-25 to H-28."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, NewType, TypeVar

import pytest
from fastapi import HTTPException
from pydantic import BaseModel

from stateflows_es import Activity, App, DefinitionError, Entity, Event, Startup, StateMachine, Status
from stateflows_es.http import Caller, Gateway, Jwt
from stateflows_es.model.events import Finalize, Initialize
from tests.http import market
from tests.http.market import order, stock
from tests.http.support import INGEST, ORDER, SECRET, STOCK, bearer, hosted, links, routes

TOKENS = Jwt(key=SECRET)
CLERK, ANYONE = bearer(roles=["clerk"]), bearer()


def guarded(prepare, **options):
    return hosted(prepare, **{"authentication": TOKENS, "public": True, **options})


async def codes(http, method, path, *callers, **options):
    """Whether each gets in: 401, 403, or else True."""
    responses = [
        await http.request(method, path, headers=caller, **options) for caller in callers or ({}, ANYONE, CLERK)
    ]
    return [each.status_code if each.status_code in (401, 403) else each.status_code < 500 for each in responses]


CLERKS_ONLY, OPEN = [401, 403, True], [True, True, True]


async def test_h_25_authentication_closes_every_route_unless_the_gateway_is_public():
    async with hosted(authentication=TOKENS) as http:
        assert await codes(http, "GET", f"{ORDER}/status") == [401, True, True]
        assert (await http.get("/classes")).headers["WWW-Authenticate"] == "Bearer"
    async with hosted(authentication=TOKENS, policy=lambda caller, instance: "clerk" in caller.roles) as http:
        assert await codes(http, "GET", f"{ORDER}/status") == CLERKS_ONLY
    async with hosted(authentication=TOKENS, public=True) as http:
        assert await codes(http, "GET", f"{ORDER}/status") == OPEN


@pytest.mark.parametrize(
    ("subjects", "closed"),
    [
        ((), {"order", "pay", "lamp", "stock", "classes"}),
        ((StateMachine,), {"order", "pay", "lamp"}),
        ((order,), {"order", "pay"}),
        ((order, "status"), {"order"}),
        (("status",), {"order", "lamp", "stock"}),
        (("events",), {"pay"}),
    ],
)
async def test_h_25_a_policy_is_attached_globally_or_by_kind_class_or_endpoint(subjects, closed):
    calls = {
        "order": ("GET", f"{ORDER}/status"),
        "pay": ("POST", f"{ORDER}/pay"),
        "lamp": ("GET", "/stateMachines/Lamp/status"),
        "stock": ("GET", f"{STOCK}/status"),
        "classes": ("GET", "/classes"),
    }
    async with guarded(lambda gateway: gateway.require(*subjects, roles=["clerk"])) as http:
        found = {name: await codes(http, *call) for name, call in calls.items()}
    assert found == {name: CLERKS_ONLY if name in closed else OPEN for name in calls}


async def test_h_25_routes_are_moved_and_disabled_by_kind_class_or_endpoint():
    def prepare(gateway):
        gateway.move(StateMachine, to="/machines")
        gateway.move(stock, to="/ware house")
        gateway.move(order, market.Pack, to="/actions/seal")
        gateway.hide(market.Activity)
        gateway.hide(market.mail)
        gateway.hide(order, "finalize")

    async with hosted(prepare) as http:
        placed = await http.place("/machines/Order/1", total=0)
        assert "/stateflows/machines/Order/1/actions/seal" in [link["href"] for link in placed["links"]]
        assert ("POST", "finalize") not in links(placed)
        await http.send_event("/machines/Order/1/actions/seal")
        await http.send_event("/ware%20house/1/initialize")
        await http.send_event("/entities/Cold%20Stock/1/initialize")
        for gone in ORDER, STOCK, INGEST, "/actions/Mail/1":
            await http.read(f"{gone}/status", 404)
        await http.send_event("/machines/Order/1/finalize", code=404)
        assert [each["name"] for each in await http.read("/classes")] == [
            "Order",
            "Lamp",
            "Stock",
            "Cold Stock",
            "Ping",
        ]
    async with hosted(lambda gateway: gateway.hide()) as http:
        assert not http.gateway._site.entries and (await http.get("/dashboard")).status_code == 404


async def test_h_25_a_policy_gets_the_instance_and_one_that_fails_denies(caplog):
    async def owns(caller, instance):
        return caller.name == instance or instance.upper() == "SHARED"

    async with guarded(lambda gateway: gateway.require(order, policy=owns)) as http:
        callers = bearer("a/b"), bearer("bob")
        assert await codes(http, "GET", "/stateMachines/Order/a%2Fb/status", *callers) == [True, 403]
        assert "owns" in (await http.read(f"{ORDER}/status", 403, headers=ANYONE))["detail"]
        await http.read("/stateMachines/Order", 403, headers=ANYONE)
        assert "AttributeError" in caplog.text


async def test_h_26_requirements_sit_on_types_mutations_projections_and_accessors():
    def prepare(gateway):
        gateway.require(market.Pay, roles=["clerk"])
        gateway.require(market.Reading, roles=["clerk"])
        gateway.require(stock, market.Restock, roles=["clerk"])
        gateway.require(stock, market.Worth, roles="clerk")
        gateway.require(stock, "free_count", method="PUT", roles=["clerk"])
        gateway.require(stock, "depot", method="GET", roles=["clerk"])

    async with guarded(prepare) as http:
        closed = [("POST", f"{ORDER}/pay"), ("POST", f"{ORDER}/tip"), ("POST", f"{INGEST}/input/reading")]
        opened = [("POST", f"{ORDER}/pack")]
        for base in STOCK, "/entities/Cold%20Stock/1":  # It extends Stock, as Tip does Pay.
            closed += [
                (method, f"{base}/{tail}")
                for method, tail in map(str.split, ["POST restock", "GET worth", "PUT freeCount", "GET depot"])
            ]
            opened += [("GET", f"{base}/level"), ("GET", f"{base}/freeCount"), ("PUT", f"{base}/depot")]
        assert [await codes(http, *call) for call in closed] == [CLERKS_ONLY] * len(closed)
        assert [await codes(http, *call) for call in opened] == [OPEN] * len(opened)


async def test_h_26_all_requirements_that_apply_must_pass():
    def by_key(request):
        if (key := request.headers.get("x-key")) not in (None, "right"):
            raise HTTPException(401, "wrong key")
        return key and Caller("till", ["clerk", "senior"])

    def prepare(gateway):
        gateway.require(order)
        gateway.require(market.Pay, roles=["clerk", "owner"])
        gateway.require(market.Tip, roles=["senior"], scheme="key")

    options = {"authentication": {"jwt": TOKENS, "key": by_key}, "policy": lambda caller, _: caller.name != "banned"}
    async with guarded(prepare, **options) as http:
        callers = [
            {},
            {"x-key": "wrong"},
            bearer("banned", roles=["clerk"]),
            ANYONE,
            bearer(roles="owner senior"),
            {"x-key": "right"},
        ]
        assert await codes(http, "POST", f"{ORDER}/pack", *callers) == [401, 401, 403, True, True, True]
        assert await codes(http, "POST", f"{ORDER}/pay", *callers) == [401, 401, 403, 403, True, True]
        assert await codes(http, "POST", f"{ORDER}/tip", *callers) == [401, 401, 403, 403, 403, True]


async def test_h_26_a_stream_is_checked_once_on_connecting():
    allowed = {"ann"}
    async with hosted(authentication=TOKENS, policy=lambda caller, _: caller.name in allowed) as http:
        await http.place(headers=ANYONE)
        async with http.events(f"{ORDER}/notifications", params={"names": "noted"}, headers=ANYONE) as following:
            allowed.clear()
            await http.host.client[order["1"]].send(market.Note(text="still"))
            assert (await following()).data["payload"] == {"text": "still"}
        await http.read(f"{ORDER}/notifications?names=noted&stream=true", 403, headers=ANYONE)


async def test_h_27_a_rule_on_a_type_guards_every_route_that_shows_it():
    def prepare(gateway):
        for kind in market.Receipt, market.Level, market.Alarm, market.Address:
            gateway.require(kind, roles=["clerk"])
        gateway.notify(market.Tip, market.Receipt)

        @gateway.endpoint(order, "GET", "/addresses")
        def addresses(instance) -> list[market.Address]:
            return []

    pay = {"event": {"amount": 1}}
    closed = [
        ("GET", f"{ORDER}/notifications?names=noted&names=receipt", None),
        ("POST", f"{ORDER}/pay", pay | {"requestedNotifications": ["receipt"]}),
        ("POST", f"{ORDER}/tip", pay),
        ("GET", f"{STOCK}/level", None),
        ("GET", f"{STOCK}/notifications?names=level", None),
        ("GET", f"{INGEST}/output/alarm?timeout=0", None),
        ("GET", f"{INGEST}/notifications?names=alarm", None),
        ("POST", f"{INGEST}/input/reading", {"tokens": []}),
        ("POST", f"{ORDER}/getInvoice", None),
        ("GET", f"{STOCK}/depot", None),
        ("GET", f"{ORDER}/addresses", None),
        ("GET", "/stateMachines/Order?data=paid>1", None),
    ]
    opened = [
        ("POST", f"{ORDER}/pay", pay),
        ("GET", f"{ORDER}/notifications?names=noted", None),
        ("POST", f"{INGEST}/input/reading?sendAsStream=true", {"tokens": []}),
    ]
    async with guarded(prepare) as http:
        for method, path, body in closed:
            assert await codes(http, method, path, {}, ANYONE, json=body) == [401, 403], path
            assert (await http.request(method, path, json=body, headers=CLERK)).status_code not in (401, 403), path
        for method, path, body in opened:
            assert await codes(http, method, path, json=body) == OPEN, path


async def test_h_27_a_rule_on_a_route_binds_no_direct_message_and_the_status_stays_out_of_other_replies():
    async with guarded(lambda gateway: gateway.require(order, "status", roles=["clerk"])) as http:
        reply = await http.place(headers=ANYONE)
        assert list(reply["metadata"]) == ["id"] and "links" not in reply
        await http.read(f"{ORDER}/notifications?names=stateMachineInfo", 403, headers=ANYONE)
        await http.read("/stateMachines/Order", 403, headers=ANYONE)
        assert (await http.host.client[order["1"]].status()).states == ["Open", "Unpaid"]


async def test_h_28_hiding_removes_one_route_and_its_link_and_nothing_else(http):
    def prepare(gateway):
        for kind in market.Note, market.Alarm, market.Level:
            gateway.hide(kind)
        gateway.hide(stock, "depot")
        gateway.hide(order, "status")
        gateway.hide(stock, "free_count", method="PUT")

    async with hosted(prepare) as fewer:
        gone = {(method, path.rpartition("}/")[2]) for method, path in routes(http.gateway) - routes(fewer.gateway)}
        assert gone == {
            ("GET", "status"),
            *(("POST", "note"), ("POST", "level"), ("GET", "output/alarm"), ("GET", "level")),
            *(("GET", "depot"), ("PUT", "depot"), ("PUT", "freeCount")),
        }
        placed = await fewer.place()
        assert ("POST", "note") not in links(placed) and "note" in placed["metadata"]["expectedEvents"]
        await fewer.send_event(f"{ORDER}/note", {"text": "a"}, code=404)
        await fewer.host.client[order["1"]].send(market.Note(text="direct"))
        await fewer.send_event(f"{STOCK}/restock", {"count": 1})
        assert (await fewer.read(f"{STOCK}/notifications?names=level"))["notifications"]
    assert not [
        path
        for _, path in routes(http.gateway)
        if any(word in path.lower() for word in ("time", "startup", "exception"))
    ]


def test_h_28_timers_startup_and_exceptions_that_are_triggers_get_no_route():
    lift = StateMachine("Lift")
    idle = lift.state("Idle", initial=True)
    idle.after(timedelta(hours=1))
    for trigger in Startup, ValueError, market.Toggle:
        idle.on(trigger)
    posts = {path.rpartition("/")[2] for method, path in routes(Gateway(App("lifts", [lift]))) if method == "POST"}
    assert posts == {"initialize", "finalize", "toggle"}


async def test_callers_do_not_share_idempotency_keys_and_the_journal_names_them():
    senders = []
    options = {
        "authentication": TOKENS,
        "interceptors": [lambda target, event, headers: senders.append(headers.get("source"))],
    }
    async with hosted(**options) as http:
        await http.place(headers=ANYONE)
        key = {"Idempotency-Key": "1"}
        replies = [await http.send_event(f"{ORDER}/pay", {"amount": 1}, headers=bearer(name) | key) for name in "aba"]
    assert [reply["statusText"] for reply in replies] == ["Consumed", "Consumed", "Duplicated"]
    assert [name for name in senders if name] == ["http:ann", "http:a", "http:b", "http:a"]


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda gateway: gateway.require(order, "statsu"), r"test_authorization.py:\d+: require\(\) names no route"),
        (lambda gateway: gateway.require(stock, "free_count", method="PATCH"), "names no route"),
        (lambda gateway: gateway.require(market.packer, market.Scan), "names no route"),
        (lambda gateway: gateway.require(market.Pay, "evnts"), "names no route"),
        (lambda gateway: gateway.require(market.Pay, method="PSOT"), "names no route"),
        (lambda gateway: gateway.require(Entity, order), "names no route"),
        (lambda gateway: gateway.require(scheme="basic"), "no scheme 'basic'"),
        (lambda gateway: gateway.require(market.Pay, market.Tip), "one type at most"),
        (lambda gateway: gateway.require(order["1"]), "not on Target"),
        (lambda gateway: gateway.require(policy="admin"), "takes a function"),
        (lambda gateway: gateway.hide(market.Receipt), r"hide\(\) names no route"),
        (lambda gateway: gateway.move(order, "nothing", to="/x"), r"move\(\) names no route"),
        (lambda gateway: gateway.notify(market.Receipt, market.Noted), r"notify\(\) names no route"),
        (lambda gateway: [gateway.openapi(), gateway.require(order)], "already in use"),
    ],
)
def test_a_rule_that_would_guard_nothing_fails_at_start_up(prepare, cause):
    gateway = Gateway(market.app, authentication=TOKENS)
    with pytest.raises(DefinitionError, match=cause):
        prepare(gateway)
        gateway.openapi()


def test_rules_without_authentication_fail_at_start_up():
    gateway = Gateway(market.app, public=True)
    gateway.require(order, roles=["clerk"])
    with pytest.raises(DefinitionError, match="rules need callers"):
        gateway.openapi()


async def test_a_rule_on_an_event_guards_the_older_names_that_are_upcast_to_it():
    class Repay(Event): ...

    class GiveBack(Event): ...

    till = StateMachine("Till")
    till.state("Open", initial=True).on(Repay)
    app = App("tills", [till])
    app.upcaster(GiveBack, to=Repay)(lambda old: Repay())
    for subject in Repay, "repay":
        async with guarded(lambda gateway, subject=subject: gateway.require(subject, roles=["clerk"]), app=app) as http:
            assert await codes(http, "POST", "/stateMachines/Till/1/giveBack") == CLERKS_ONLY
    async with hosted(lambda gateway: gateway.hide(Repay), app) as http:
        await http.send_event("/stateMachines/Till/1/giveBack", code=404)


async def test_a_rule_on_a_built_in_event_guards_its_route():
    async with guarded(
        lambda gateway: [gateway.require(each, roles=["clerk"]) for each in (Initialize, Finalize)]
    ) as http:
        for name in "initialize", "finalize":
            assert await codes(http, "POST", f"/stateMachines/Lamp/1/{name}") == CLERKS_ONLY


async def test_an_anonymous_callers_key_is_not_a_clients_id():
    async with guarded(lambda gateway: None) as http:
        await http.place(headers={"Idempotency-Key": "1"})
        assert (await http.host.client[order["1"]].send(market.GetInvoice(), id="1")).status is Status.CONSUMED
        again = await http.send_event(f"{ORDER}/refund", headers={"Idempotency-Key": "1"})
        assert again["originalStatusText"] == "Initialized" and "response" not in again


class Paper(BaseModel):
    paper_id: int = 0


class Deed(Paper):
    pin_code: int = 0


T = TypeVar("T")


@dataclass
class Folder(Generic[T]):
    label: T
    deed: Deed


class Safe(BaseModel):
    named: NewType("Named", Deed) | None = None
    filed: Folder[int] | None = None


async def test_a_rule_on_a_type_guards_it_as_a_subtype_of_an_output_and_behind_other_names():
    press = Activity("Press")

    @press.action
    def sign(ctx, numbers: list[int]) -> list[Paper]:
        return [Deed(pin_code=number) for number in numbers]

    press.input(int).flow(to=sign)
    sign.flow(to=press.output(Paper))
    app = App("office", [press, Entity("Safe", data=Safe, readable=["named", "filed"])])
    async with guarded(lambda gateway: gateway.require(Deed, roles=["clerk"]), app=app) as http:
        base = "/activities/Press/1"
        for path in (
            f"{base}/output/paper?timeout=0",
            f"{base}/notifications?names=paper",
            "/entities/Safe/1/named",
            "/entities/Safe/1/filed",
        ):
            assert await codes(http, "GET", path) == CLERKS_ONLY, path
        start = (await http.get(f"{base}/output/paper?timeout=0", headers=CLERK)).headers["Last-Event-ID"]
        assert await codes(http, "POST", f"{base}/input/int", json={"tokens": [7]}) == CLERKS_ONLY
        token = await http.read(f"{base}/output/paper?timeout=0", headers=CLERK | {"Last-Event-ID": start})
        assert token == {"paperId": 0, "pinCode": 7}
