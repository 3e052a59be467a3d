"""What the console does with no broker and no database: its files, its doors, and the routes that it points to."""

import re
from urllib.parse import urljoin

import pytest

from stateflows_es.http import Jwt
from tests.console import desk
from tests.console.support import BOSS, STAFF, TICKET, WALLET, Console
from tests.docs.test_examples import REFERENCE, blocks
from tests.http.support import SECRET, bearer, hosted


def guarded(prepare=desk.lay_down_rules):
    return hosted(prepare, desk.app, authentication=Jwt(key=SECRET))


@pytest.mark.parametrize("path", ["/dashboard", "/dashboard/"])
async def test_the_page_and_all_that_it_loads_need_no_login_and_come_from_the_gateway(path):
    async with guarded() as http:
        page = await http.get(path)
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        wanted = [urljoin(str(page.url), link) for link in re.findall(r'(?:src|href)="([^#"]+)"', page.text)]
        loaded = {}
        for url in wanted:
            if url not in loaded:
                loaded[url] = response = await http.get(url)
                assert response.status_code == 200 and url.startswith(str(http.base_url)), url
                wanted += [urljoin(url, link) for link in re.findall(r'^import .* from "(.+)";', response.text, re.M)]
        files = {entry.path for entry in http.gateway._site.entries if "/static/" in entry.path}
        assert {url.partition("/stateflows")[2] for url in loaded} == files
        assert (await http.get(path, headers={"If-None-Match": page.headers["etag"]})).status_code == 304


async def test_anonymous_and_denied_callers_and_other_origins_get_nothing_from_any_route():
    async with guarded() as http:
        routes = [entry for entry in http.gateway._site.entries if entry.path.startswith("/dashboard/api/")]
        assert len(routes) == 13
        foreign = BOSS | {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}
        for entry in routes:
            for headers, code in (None, 401), (bearer("guest"), 403), (foreign, 403):
                response = await http.request(entry.route.method, entry.path, headers=headers)
                assert (response.status_code, list(response.json())) == (code, ["detail"]), entry.path


@pytest.mark.parametrize("name", ["1", "a/b %2F?#\0\n", ".", "..", ""])
async def test_its_urls_reach_any_instance_by_that_routes_own_rules(name):
    async with guarded() as http:
        about, base = await Console(http, BOSS).get("about", TICKET, name), f"{http.base_url}dashboard/api/"
        urls = {each["name"]: urljoin(base, each["url"]) for each in about["events"]}
        once = {"headers": STAFF | {"Idempotency-Key": "once"}}
        replies = [await http.send_event(urls["Open"], {"title": "T"}, **once) for _ in range(2)]
        assert [each["statusText"] for each in replies] == ["Consumed", "Duplicated"]
        assert http.host.data(desk.ticket[name]).title == "T"
        await http.send_event(urls["Bill"], {"rates": "."}, headers=STAFF, code=403)
        status = await http.read(urljoin(base, about["status"]), headers=STAFF)
        assert status["metadata"]["currentStates"] == ["Working", "Triage"]


async def test_it_follows_routes_that_have_moved():
    def move(gateway):
        gateway.move("dashboard", to="/ops/console")
        gateway.move(desk.ticket, to="/tickets")
        gateway.move(desk.Open, to="/begin")

    async with hosted(move, desk.app) as http:
        assert 'src="console/static/main.js"' in (await http.get("/ops/console")).text
        about = await http.read("/ops/console/api/about", params={"class": TICKET, "instance": "1"})
        (url,) = [each["url"] for each in about["events"] if each["name"] == "Open"]
        assert urljoin(f"{http.base_url}ops/console/api/", url) == f"{http.base_url}tickets/1/begin"


async def test_it_can_be_hidden_whole_or_in_part():
    async with hosted(lambda gateway: gateway.hide("dashboard"), desk.app) as http:
        assert not [entry for entry in http.gateway._site.entries if "dashboard" in entry.path]

    def hide_parts(gateway):
        gateway.hide(desk.ticket, "dashboard")
        gateway.hide(desk.wallet, "data")

    async with hosted(hide_parts, desk.app) as http:
        classes = (await Console(http).get("app"))["classes"]
        assert {each["name"]: each["shows_data"] for each in classes} == {
            "Meter": True,
            "Wallet": False,
            "Vault": True,
            "Intake": True,
        }
        await Console(http).get("instances", WALLET, data="cents=1", code=403)
        await http.send_event("/stateMachines/Ticket/1/open", {"title": "T"})


async def test_a_form_gets_the_schema_that_its_route_takes():
    async with hosted(app=desk.app) as http:
        events = {each["name"]: each for each in (await Console(http).get("about", TICKET, "1"))["events"]}
        schema = events["Quote"]["schema"]
        assert "serialNumber" in schema["required"] and "partName" in schema["$defs"]["Part"]["properties"]


async def test_what_is_missing_is_named():
    async with hosted(app=desk.app) as http:
        api = Console(http)
        assert "STATEFLOWS_DATABASE_URL" in (await api.get("counts", code=503))["detail"]
        assert "no class 'Ticket'" in (await api.get("diagram", "Ticket", code=404))["detail"]
        assert "it has 1" in (await api.get("diagram", TICKET, version=2, code=404))["detail"]
        assert "only state machines" in (await api.get("diagram", WALLET, code=404))["detail"]
        parameters = {"class": TICKET, "instance": "1", "route": "/open"}
        assert "no route GET" in (await http.read("/dashboard/api/relay", 404, params=parameters))["detail"]


async def test_a_rule_keeps_one_class_of_the_console_for_some():
    async with guarded(lambda gateway: gateway.require(desk.vault, "dashboard", roles=["boss"])) as http:
        for roles, is_shown in ([], False), (["boss"], True):
            classes = (await http.read("/dashboard/api/app", headers=bearer(roles=roles)))["classes"]
            assert ("Vault" in [each["name"] for each in classes]) is is_shown
        await http.read("/entities/Vault/1/status", headers=bearer())


async def test_the_rules_in_the_manual_do_what_it_says():
    [(_, rules)] = blocks(REFERENCE.with_name("console.md"), "python")
    async with guarded(lambda gateway: exec(rules, {"gateway": gateway, "payroll": desk.vault})) as http:
        staff = bearer(roles=["staff"])
        await http.read("/dashboard/api/app", 403, headers=bearer())
        assert "Vault" not in str(await http.read("/dashboard/api/app", headers=staff))
        for deed in "redrive", "discard":
            assert "operator" in (await http.post(f"/dashboard/api/{deed}", headers=staff)).text
