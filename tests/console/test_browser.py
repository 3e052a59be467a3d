"""The console in real Chromium, on real Kafka and PostgreSQL, with a worker, a projector and a gateway."""

import asyncio
import json
import re
from decimal import Decimal
from urllib.parse import urlsplit

import pytest
from fastapi import Response
from playwright.async_api import expect

from tests.console.browsing import NARROW, chromium, deploy, tab_on
from tests.console.desk import Assign, Bill, Close, Open, meter, ticket
from tests.console.support import METER, TICKET
from tests.http.support import SECRET, serving, token

pytestmark = pytest.mark.acceptance

HUGE, PRICE = "123456789012345678901234567890", "0.10000000000000000000000010"
AWKWARD = "<img src=x onerror=alert(1)>\"'a/b%2F&#?\0\n</script>" + "w" * 80
SPELT_OUT = AWKWARD.replace("\0", r"\0").replace("\n", r"\n")


async def test_an_operator_finds_an_instance_sends_an_event_steps_back_and_redrives(desk_stage, tmp_path):
    gateway, bill = await deploy(desk_stage), Bill(rates=str(rates := tmp_path / "rates"))
    async with tab_on(gateway) as tab, desk_stage.client() as client:
        page, handle = tab.page, client[ticket["printer-7"]]
        await handle.send(Open(title="Out of toner"))
        for number in range(60):
            await client[ticket[f"other-{number:02}"]].post(Open(title="Other"))

        await tab.open()
        await page.get_by_role("article", name="Ticket").get_by_role("link", name="Triage 61").click()
        await page.get_by_role("link", name="Next page").click()
        await expect(page.locator("tbody tr")).to_have_count(11)
        await page.get_by_label("Data").fill('title="Out of toner" and bills=0')
        await tab.button("Filter").click()
        await expect(page.locator("tbody a")).to_have_text(["printer-7"])
        await page.keyboard.press("/")
        await page.keyboard.type("print\n")
        await tab.says("begin with “print”")
        await page.get_by_role("link", name="printer-7").click()
        await tab.shows_active("Working", "Triage")
        await expect(tab.card("Timers and schedules")).to_contain_text(re.compile("Remind.*after → Closed.*in 3 days"))

        await tab.button("Assign").click()
        await tab.button("Send Assign").click()
        await tab.says("Consumed, as revision 2")
        await tab.shows_active("Working", "Fixing")

        await expect(page.locator(".turn")).to_have_count(2)
        await page.keyboard.press("ArrowLeft")
        for _ in range(2):
            await tab.shows_active("Working", "Triage")
            await expect(tab.card("Diagram")).to_contain_text("After revision 1")
            await expect(page.locator(".diff li", has_text="title")).to_contain_text('"Out of toner"')
            await page.reload()
        await tab.shows_active("Working", "Triage")
        await tab.button("Later revision").click()
        await tab.shows_active("Working", "Fixing")

        await handle.send(bill)
        await page.get_by_role("link", name="Dead letters").click()
        await tab.says("no rates at")
        await tab.button("Redrive").click()
        await tab.says("It failed again")
        rates.touch()
        await tab.button("Redrive").click()
        await tab.says("Bill: redriven")
        await tab.says("No open letters")
        await page.go_back()
        await expect(tab.card("Data")).to_contain_text("bills1")
        await tab.button("Earlier revision").click()
        await expect(tab.card("Data")).to_contain_text("bills0")
        await tab.button("Now").click()

        # An instance that has moved on is forced only after a confirmation.
        rates.unlink()
        await handle.send(bill)
        rates.touch()
        await handle.send(bill)
        await tab.says("has moved on since")
        await tab.button("Redrive").click()
        await tab.button("Cancel").click()
        await tab.says("so nothing was run")
        await expect(tab.card("Data")).to_contain_text("bills2")
        await tab.button("Redrive").click()
        await tab.button("Force the redrive").click()
        await expect(tab.card("Data")).to_contain_text("bills3")

        # With the read model's answers withheld, only the stream can bring this news in time.
        await page.route(re.compile(r"/api/instance\?"), lambda route: None)
        await handle.send(Close())
        await expect(page.locator(".diagram .active > title")).to_have_text(["Closed"], timeout=10_000)
        await page.unroute_all(behavior="ignoreErrors")

        await tab.open("instance", METER, instance="m")
        await tab.says("NotInitialized")
        await client[meter["m"]].send(Assign())
        await tab.shows_active("Running")
        await page.get_by_role("link", name="Lag").click()
        for name in "Workers", "Projector":
            await expect(tab.card(name)).to_contain_text(re.compile("1 running.*Partition 1"))


async def test_a_form_keeps_every_digit_shows_each_mistake_and_retries_with_its_key(desk_stage):
    gateway = await deploy(desk_stage)
    async with tab_on(gateway, refusals=[400, "ERR_FAILED"]) as tab, desk_stage.client() as client:
        page = tab.page
        await client[ticket["1"]].send(Open(title="T"))
        await tab.open("instance", TICKET, instance="1")
        await tab.button("Quote").click()

        def field(name):
            return page.locator(f'[name="{name}"]')

        await field("serialNumber").fill("1.5")
        await tab.button("Send Quote").click()
        await expect(field("serialNumber")).to_have_accessible_description(re.compile("whole number"))
        await expect(field("price")).to_have_accessible_description("This is required.")

        await tab.button("Add item").click()
        await page.get_by_label("hours").check()
        await tab.button("Add entry").click()
        await field("priority").select_option("high")
        given = {"price": PRICE, "serialNumber": HUGE, "partName": "drum", "count": "0", "city": "Oslo"}
        given |= {"due": "2030-01-02", "visitAt": "2030-01-02T09:30", "key": "__proto__", "value": "1.5"}
        for name, text in given.items():
            await field(name).fill(text)
        await tab.button("Send Quote").click()
        await expect(field("count")).to_have_accessible_description(re.compile("greater than 0"))
        await field("count").fill("2")
        await tab.button("Send Quote").click()
        await tab.says("Consumed")
        for place in tab.card("Data"), tab.card("Timeline"):
            await expect(place).to_contain_text(HUGE)
        quote = (await desk_stage.export())["1"]["data"]["quote"]
        assert Decimal(quote.pop("price")).as_tuple() == Decimal(PRICE).as_tuple()
        assert quote == {
            "serial_number": int(HUGE),
            "priority": "high",
            "parts": [{"part_name": "drum", "count": 2}],
            "site": {"city": "Oslo", "floor": None},
            "due": "2030-01-02",
            "hours": {"__proto__": 1.5},
            "visit_at": "2030-01-02T09:30:00+05:30",
            "billing_site": None,
            "is_urgent": False,
        }

        await tab.button("Edit as JSON").click()
        text = await page.get_by_label("Event as JSON").input_value()
        await page.get_by_label("Event as JSON").fill(text[:-1])
        await tab.button("Send Quote").click()
        await tab.says("This is not JSON")
        await page.get_by_label("Event as JSON").fill(text.replace(HUGE, f"{HUGE}1"))
        await tab.button("Send Quote").click()
        await expect(tab.card("Data")).to_contain_text(f"{HUGE}1")

        async def lose_the_answer(route):
            await route.fetch()
            await route.abort()

        await page.route("**/bill", lose_the_answer, times=1)
        await tab.button("Bill").click()
        await field("rates").fill(".")
        await tab.button("Send Bill").click()
        await tab.says("The outcome is unknown")
        await tab.button("Retry Bill").click()
        await tab.says("Duplicated")
        await tab.button("Send Bill").click()
        await tab.says("Consumed")
        assert (await desk_stage.export())["1"]["data"]["bills"] == 2


async def test_awkward_names_and_data_stay_text_and_fit_a_phone(desk_stage):
    gateway = await deploy(desk_stage)
    async with tab_on(gateway, viewport=NARROW, color_scheme="dark") as tab, desk_stage.client() as client:
        page = tab.page

        async def check(text):
            await tab.says(text)
            assert await page.locator("main img, main script").count() == 0
            assert await page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]

        for name, shown in (AWKWARD, SPELT_OUT), ("..", ".."), ("", "(default)"):
            await client[ticket[name]].send(Open(title=AWKWARD))
            await client[ticket[name]].send(Bill(rates=AWKWARD.replace("\0", "")))
            await tab.open("class", TICKET)
            await page.get_by_role("link", name=shown, exact=True).click()
            await page.reload()
            await expect(page.locator("h1")).to_have_text(shown)
            await tab.button("Assign").click()
            await tab.button("Send Assign").click()
            await tab.shows_active("Working", "Fixing")
            await tab.button("Quote").click()
            await tab.says("no rates at <img")
            await check(json.dumps(AWKWARD))
        for place, parameters, text in [
            ("", {}, "3 letters"),
            ("class", {"class_key": TICKET}, SPELT_OUT),
            ("search", {"search": AWKWARD}, "1 instance"),
            ("letters", {}, SPELT_OUT),
            ("lag", {}, "Partition 1"),
        ]:
            await tab.open(place, **parameters)
            await check(text)

        async def background():
            return await page.evaluate("getComputedStyle(document.body).backgroundColor")

        dark = await background()
        await tab.button("Switch theme").click()
        await page.reload()
        assert await background() != dark


async def test_a_token_signs_a_tab_in_and_missing_services_are_named(desk_stage):
    desk_stage.set(jwt_key=SECRET)
    gateway = await deploy(desk_stage, services=())
    async with desk_stage.client() as client:
        for target in ticket["ours"], ticket["theirs"].in_tenant("acme"):
            await client[target].post(Open(title="T"))
    await desk_stage.drain()
    await desk_stage.run("projector", "--until-idle")
    async with tab_on(gateway, refusals=[401]) as tab:
        page, field = tab.page, tab.page.get_by_label("Bearer token")
        await tab.open("class", TICKET)
        await field.fill(token(key="another secret, which is also long enough for any of the three hashes"))
        await field.press("Enter")
        await expect(page.get_by_role("alert").first).to_contain_text("token")
        await field.fill(token("ann", tenant="acme"))
        await field.press("Enter")
        await expect(page.locator("tbody a")).to_have_text(["theirs"])
        await tab.says("stateflows projector")
        await page.reload()
        await page.get_by_role("link", name="theirs").click()
        await tab.shows_active("Working", "Triage")
        await tab.says("stateflows worker")

        desk_stage.spawn("worker")
        await tab.button("Assign").click()
        await tab.button("Send Assign").click()
        await tab.shows_active("Working", "Fixing")
        assert await page.evaluate("JSON.stringify(localStorage) + document.cookie") == "{}"
        await tab.button("Sign out").click()
        await expect(field).to_be_visible()
        assert await page.evaluate("sessionStorage.length") == 0


async def test_a_page_of_another_origin_can_neither_send_nor_read(desk_stage):
    gateway = await deploy(desk_stage)
    route, read = (
        f"{gateway}/stateMachines/Ticket/1/assign",
        f"{gateway}/dashboard/api/instance?class={TICKET}&instance=1",
    )
    markup = (
        f'<form method="post" action="{route}"><button>Go</button></form><iframe src="{gateway}/dashboard"></iframe>'
    )
    attempt = "([url, options]) => fetch(url, options).then((response) => response.text(), () => '')"
    post = {"method": "POST", "body": "{}", "headers": {"Content-Type": "application/json"}}

    async def other_site(scope, receive, send):
        if scope["type"] == "http":
            await Response(markup, media_type="text/html")(scope, receive, send)

    async with desk_stage.client() as client, serving(other_site) as other, chromium() as page:
        await client[ticket["1"]].send(Open(title="classified"))
        await page.goto(f"{gateway}/dashboard#/instance?class={TICKET}&instance=1")
        await expect(page.locator("main")).to_contain_text("classified")
        assert "classified" in await page.evaluate(attempt, [read, {}])

        await page.goto(str(other.base_url))
        assert await page.frames[1].locator(".topbar").count() == 0
        for url in read, f"{gateway}/stateMachines/Ticket/1/status":
            assert await page.evaluate(attempt, [url, {}]) == ""
        assert await page.evaluate(attempt, [route, post]) == ""
        for url in route, f"{gateway}/dashboard/api/relay?class={TICKET}&instance=1&route=/assign":
            await page.evaluate(attempt, [url, {"method": "POST", "mode": "no-cors"}])
        async with page.expect_response(route) as answer:
            await page.get_by_role("button").click()
        assert (await answer.value).status == 403
        assert (await client[ticket["1"]].status()).states == ["Working", "Triage"]

        # The same request, from the console's own origin.
        await page.goto(f"{gateway}/dashboard")
        assert "Fixing" in await page.evaluate(attempt, [route, {"method": "POST", "mode": "no-cors"}])


SHOP = """
from datetime import timedelta
from stateflows_es import App, Event, Retry, StateMachine

class Pay(Event): ...

order = StateMachine("Order", retry=Retry(attempts=5, delay=timedelta(hours=1)))
order.state("Unpaid", initial=True).on(Pay, do=lambda ctx, pay: 1 / 0)
app = App("shop", [order])
"""


async def test_a_retry_is_pending_and_a_page_offers_to_reload_for_new_code(bare_stage, database, tmp_path):
    (module := tmp_path / "shop.py").write_text(SHOP)
    bare_stage.set(app=f"{module}:app")
    await bare_stage.run("topics", "create", "--partitions", 1)
    await bare_stage.produce(("host/StateMachine/Order/1", {"type": "Pay"}))
    gateway = await deploy(bare_stage)
    async with tab_on(gateway, refusals=[r"net::ERR_\w+", 503]) as tab:
        await tab.open("instance", "StateMachine/Order", instance="1")
        await expect(tab.card("Timers and schedules")).to_contain_text("PayRetry, after 1 failed attempt")
        await expect(tab.button("Reload")).to_have_count(0)

        module.write_text(SHOP.replace("Unpaid", "Open"))
        (old := bare_stage._processes[-1]).terminate()
        await asyncio.to_thread(old.wait)
        bare_stage.spawn("gateway", "--port", urlsplit(gateway).port)
        await tab.says("The app's code has changed")
        await tab.button("Reload").click()
        await expect(tab.card("Diagram")).to_contain_text("Open")
        await expect(tab.button("Reload")).to_have_count(0)
