"""Each mistake gets a 4xx that names it, and sends nothing."""

import asyncio

import httpx
import pytest

from stateflows_es.http import Gateway, Jwt
from stateflows_es.testing import TestHost
from tests.http import market
from tests.http.support import ORDER, SECRET, bearer, hosted, mounted

JSON = {"Content-Type": "application/json"}
BODIES = [
    (b'{"event": {"text": "a"}', 400, "not JSON"),
    (b"[]", 400, "Expected `object`"),
    (b'{"text": "a"}', 400, "unknown field `text`"),
    (b'{"event": {"text": "\xff"}}', 400, "not JSON"),
    (b'{"event": {"text": "\\ud800"}}', 400, "not JSON"),
    (b'{"event": {"text": NaN}}', 400, "not JSON"),
    (b'{"event": %b}' % (b"[" * 100_000), 400, "recursion limit"),
    (b'{"event": {"text": %b}}' % (b"9" * 10_000), 400, "out of range"),
    (b'{"event": 5}', 400, "should be an object"),
    (b'{"event": {"text": "a"}, "requestedNotifications": "noted"}', 400, "requestedNotifications"),
    (
        b'{"event": {"text": "a"}, "requestedNotifications": [%b"n"]}' % b"".join(b'"%d",' % n for n in range(100)),
        400,
        "up to 100",
    ),
    (b'{"event": {"text": "%b"}}' % (b"x" * (1 << 20)), 413, "the limit is 1,048,576"),
    (b'{"event": {"text": "%b"}}' % (b"x" * (3 << 20)), 413, "the limit is 2,097,152"),
]
REQUESTS = [
    ("GET", "/stateMachines/Ordre/1/status", 404, "no behavior or route at '/stateMachines/Ordre/1/status'"),
    ("GET", "/machines", 404, "no behavior or route"),
    ("POST", f"{ORDER}/paye", 404, "Order has no event or route 'paye'"),
    ("GET", f"{ORDER}/pay", 405, "takes POST"),
    ("GET", "/stateMachines/Order/%ff/status", 400, "not UTF-8"),
    ("GET", f"/stateMachines/Order/{'x' * 5000}/status", 400, "longer than the limit"),
    ("GET", f"{ORDER}/status?straem=true", 400, "no parameter 'straem'"),
    ("GET", f"{ORDER}/status?stream=maybe", 400, "stream: Input should be a valid boolean"),
    ("GET", f"{ORDER}/status?stream=true&stream=false", 400, "more than once"),
    ("GET", f"{ORDER}/notifications", 400, "names: Field required"),
    ("GET", f"{ORDER}/notifications?names=noted&period=5m", 400, "period"),
    ("GET", f"{ORDER}/notifications?names=%00", 400, "no notification '\\\\x00'"),
    ("GET", "/activities/Ingest/1/output/alarm?timeout=nan", 400, "timeout"),
    ("GET", "/?limit=0", 400, "limit"),
    ("GET", "/?status=Done", 400, "status"),
    ("GET", "/?olderThan=soon", 400, "an age is"),
    ("GET", "/?data=paid", 400, "not a condition"),
]


async def test_bad_requests_are_refused_with_their_cause(http):
    for body, code, cause in BODIES:
        response = await http.post(f"{ORDER}/note", content=body, headers=JSON)
        assert response.status_code == code and cause in response.text, (body[:80], response.text)
    for method, path, code, cause in REQUESTS:
        response = await http.request(method, path)
        assert response.status_code == code and cause in response.text, (path[:80], response.text)
    for key in "", "x" * 256, "é".encode():
        response = await http.post(f"{ORDER}/pack", headers={"Idempotency-Key": key})
        assert response.status_code == 400 and "Idempotency-Key" in response.text
    both = await http.send_event(f"{ORDER}/placeOrder", {"totalCents": 1, "total_cents": 2}, code=400)
    assert "the same field" in both["detail"]
    assert "revision" not in await http.read(f"{ORDER}/status") and not http.host.dead_letters()


async def test_an_endless_body_is_refused_once_it_passes_the_limit(http):
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    writer.write(
        f"POST /stateflows{ORDER}/note HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    )
    writer.write(b"10000\r\n%b\r\n" % (b" " * 65536) * 40)
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_without_a_database_a_list_says_so(http):
    assert "STATEFLOWS_DATABASE_URL" in (await http.read("/", 503))["detail"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://evil.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.test"},
    ],
)
@pytest.mark.parametrize("public", [False, True])
async def test_another_origins_page_can_neither_send_nor_read(headers, public):
    async with hosted(public=public) as http:
        refused = await http.post("/stateMachines/Lamp/1/toggle", headers=headers)
        assert refused.status_code == 403 and "access-control-allow-origin" not in refused.headers
        await http.read("/entities/Stock/1/worth?implicitInitialization=true", 403, headers=headers)
        assert "revision" not in await http.read("/stateMachines/Lamp/1/status")


async def test_a_form_cannot_send_even_from_a_browser_that_names_no_origin(http):
    for media_type in "text/plain", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x":
        for tail in "toggle", "finalize":
            response = await http.post(
                f"/stateMachines/Lamp/{tail}", content="{}", headers={"Content-Type": media_type}
            )
            assert response.status_code == 415 and "application/json" in response.text


async def test_its_own_pages_and_invited_origins_and_hosts_may_call():
    async with hosted(origins=["https://shop.test/"], hosts=["Gateway.test"]) as http:
        own = str(http.base_url).removesuffix("/stateflows/")
        for headers in {"Origin": own}, {"Sec-Fetch-Site": "none"}, {"Host": "gateway.test:80"}, {"Host": "[::1]:80"}:
            await http.send_event("/stateMachines/Lamp/toggle", headers=headers)
        invited = {"Origin": "https://shop.test", "Sec-Fetch-Site": "cross-site"}
        asking = await http.options(
            "/stateMachines/Lamp/toggle", headers=invited | {"Access-Control-Request-Method": "POST"}
        )
        response = await http.post("/stateMachines/Lamp/toggle", headers=invited)
        assert asking.is_success and response.is_success
        assert response.headers["access-control-allow-origin"] == "https://shop.test"
        assert (response.headers["x-content-type-options"], response.headers["cache-control"]) == (
            "nosniff",
            "no-store",
        )


@pytest.mark.parametrize(
    ("options", "code"), [({}, 403), ({"public": True}, 200), ({"authentication": Jwt(key=SECRET)}, 200)]
)
async def test_h_25_a_mounted_gateway_serves_other_machines_only_with_a_policy_or_an_opt_out(options, code):
    async with TestHost(market.app) as host, Gateway(market.app, client=host.client, **options) as gateway:
        for client, headers in ("192.0.2.7", {}), ("127.0.0.1", {"X-Forwarded-For": "192.0.2.7"}):
            transport = httpx.ASGITransport(gateway, client=(client, 1))  # The request is only said to come from there.
            async with httpx.AsyncClient(transport=transport, base_url="http://test") as http:
                assert (await http.get("/classes", headers=headers | bearer())).status_code == code


async def test_a_timeout_says_that_the_outcome_is_unknown_and_its_advice_is_safe(market_stage):
    market_stage.set(send_timeout=1)
    async with mounted(Gateway(market.app)) as http:
        late, stateless, read = await asyncio.gather(
            http.post("/entities/Stock/1/restock", json={"event": {"count": 1}}),
            http.send_event("/actions/Ping/1/sendMail", {"to": "a"}, code=504),
            http.read(f"{ORDER}/status", 504),
        )
    key, detail = late.headers["Idempotency-Key"], late.json()["detail"]
    assert late.status_code == 504 and "outcome is unknown" in detail and "no worker is running" in detail
    assert f"Idempotency-Key: {key}" in detail
    assert "may run twice" in stateless["detail"] and "safe to ask again" in read["detail"]

    market_stage.set(send_timeout=30)
    async with market_stage.worker(), mounted(Gateway(market.app)) as http:
        again = await http.send_event("/entities/Stock/1/restock", {"count": 1}, headers={"Idempotency-Key": key})
        assert (again["statusText"], again["originalStatusText"]) == ("Duplicated", "Consumed")
        assert (await http.read("/entities/Stock/1/freeCount"))["response"]["value"] == 1


async def test_a_timeout_names_a_pause_and_its_retry_gets_the_notifications(market_stage):
    market_stage.set(send_timeout=3)
    body = {"event": {"amount": 5}, "requestedNotifications": ["receipt"]}
    async with market_stage.worker(), market_stage.client(timeout=30) as client, mounted(Gateway(market.app)) as http:
        handle = client[market.order["1"]]
        await handle.send(market.Place(total_cents=100))
        await handle.pause()
        late = await http.post(f"{ORDER}/pay", json=body)
        assert late.status_code == 504 and "is paused" in late.text
        await handle.resume()
        await handle.request(market.GetInvoice())
        advised = {name: late.headers[name] for name in ("Idempotency-Key", "Last-Event-ID")}
        again = (await http.post(f"{ORDER}/pay", json=body, headers=advised)).json()
    assert again["statusText"] == "Duplicated" and [each["payload"] for each in again["notifications"]] == [
        {"paidSoFar": "5"}
    ]
