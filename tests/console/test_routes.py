"""The console's JSON, on real Kafka and PostgreSQL."""

from stateflows_es.http import paging
from stateflows_es.model.tokens import TokensInput
from tests.console.desk import (
    Annex,
    Appraise,
    Assign,
    Bill,
    Close,
    Deposit,
    Open,
    Part,
    Quote,
    Site,
    intake,
    meter,
    ticket,
    vault,
    wallet,
)
from tests.console.support import BOSS, INTAKE, METER, STAFF, TICKET, VAULT, WALLET, console, project
from tests.http.support import bearer
from tests.support.waiting import until

HUGE = 10**30 + 1
AWKWARD = "<b>\"a/b'%2F\0\n"
MISSING = "/no/such/rates"
QUOTE = Quote(price="19.90", serial_number=HUGE, priority="low", parts=[], site={"city": "Oslo"}, due="2030-01-02")


async def send_all(stage, lives):
    async with stage.client() as client:
        for target, events in lives.items():
            for event in events:
                await client[target].post(event)


async def test_h29_classes_with_their_counts_lead_to_instances_and_their_past(desk_stage):
    lives = {ticket["a"]: [Open(title="A"), Assign(), QUOTE], ticket["b"]: [Open(title="B"), Close()]}
    await send_all(desk_stage, lives | {ticket[name]: [Open(title=name)] for name in ("..", AWKWARD)})
    async with console() as api:
        waiting = await api.get("lag", of="workers")
        assert waiting["workers"] == 0 and sum(each["events"] for each in waiting["partitions"]) == 7
        assert "stateflows projector" in (await api.get("counts", code=503))["detail"]
        await desk_stage.drain()
        await project(desk_stage)
        assert [each["events"] for each in (await api.get("lag", of="workers"))["partitions"]] == [0, 0]
        assert (await api.get("lag", of="projector")).items() >= {"behind": 0, "projectors": 0}.items()

        classes = (await api.get("app"))["classes"]
        assert [each["id"] for each in classes] == [TICKET, METER, WALLET, VAULT, INTAKE]
        assert {"name": "Triage", "depth": 1} in classes[0]["states"]
        counts = (await api.get("counts"))[TICKET]
        assert counts["statuses"] == {"Initialized": 3, "Finalized": 1}
        assert counts["states"] == {"Working": 3, "Triage": 2, "Fixing": 1, "Closed": 1}

        first = await api.get("instances", TICKET, limit=3)
        assert [row["instance"] for row in first["items"]] == [AWKWARD, "..", "a"]
        assert await api.names(TICKET, after=first["next"]) == ["b"]
        assert await api.names(TICKET, state="Fixing") == ["a"]
        assert await api.names(TICKET, status="Finalized") == ["b"]
        assert await api.names(TICKET, data=[f"quote.serial_number>{HUGE - 1}", "title=A"]) == ["a"]
        assert await api.names(TICKET, data=f"quote.serial_number>{HUGE}") == []
        assert await api.names(search=AWKWARD[:-1]) == [AWKWARD]

        found = await api.get("instance", TICKET, "a")
        assert found["states"] == ["Working", "Fixing"] and found["data"]["quote"]["serial_number"] == HUGE
        assert [each["state"] for each in found["timers"]] == ["Working"]
        assert [(each["type"], each["data"]) for each in found["schedules"]] == [("Remind", {"text": "call back"})]
        for name in "..", AWKWARD:
            assert (await api.get("instance", TICKET, name))["data"]["title"] == name
        assert await api.get("instance", TICKET, "nobody") is None

        newer = await api.get("history", TICKET, "a", limit=2)
        assert [(turn["event"]["type"], turn["states"][-1]) for turn in newer["items"]] == [
            ("Quote", "Fixing"),
            ("Assign", "Fixing"),
        ]
        (opening,) = await api.items("history", TICKET, "a", before=newer["next"])
        assert opening["states"] == ["Working", "Triage"] and {"what": "data.title", "after": "A"} in opening["changed"]

        for route, parameters, cause in [
            ("instances", {"status": "Done"}, "a status is one of"),
            ("instances", {"class_key": TICKET, "data": "title"}, "not a condition"),
            ("instances", {"data": "title=A"}, "needs the parameter class"),
            ("instances", {"after": "\0"}, "not a behavior key"),
            ("instances", {"limit": 0}, "limit"),
            ("instances", {"stat": "New"}, "no parameter 'stat'"),
            ("instance", {"class_key": TICKET}, "instance"),
            ("instance", {"class_key": TICKET, "instance": "x" * 5000}, "longer than the limit"),
            ("history", {"class_key": TICKET, "instance": "a", "before": 2**63}, "before"),
            ("letters", {"after": "letter/\0"}, "not where a page"),
            ("letters", {"instance": "a"}, "needs the parameter class"),
            ("lag", {"of": "all"}, "workers"),
        ]:
            assert cause in (await api.get(route, code=400, **parameters))["detail"]
        assert await api.names(state="\0") == await api.names(search="%") == []


async def test_a_letter_is_redriven_once_forced_only_when_asked_and_in_the_callers_name(desk_stage, tmp_path):
    bill = Bill(rates=str(rates := tmp_path / "rates"))
    lives = {ticket["a"]: [Open(title="A"), bill, bill], ticket["b"]: [Open(title="B"), bill, Assign()]}
    await send_all(desk_stage, lives | {meter["m"]: [Assign(), bill]})
    await desk_stage.drain()
    await project(desk_stage)
    async with console(is_guarded=True) as anonymous, desk_stage.worker(), desk_stage.client() as client:
        api = anonymous.of(BOSS)
        held, first, second, outrun = letters = await api.items("letters")
        assert [each["state"] for each in letters] == ["held", "dead", "dead", "dead"]
        assert first["data"] == {"rates": str(rates)} and "no rates at" in first["error"] and outrun["moved_on"]
        after, paged = None, []
        for _ in letters:
            page = await api.get("letters", limit=1, after=after)
            after, paged = page["next"], paged + page["items"]
        assert paged == letters and after is None

        again = await api.act("redrive", first)
        assert again["result"] == "still open" and "no rates at" in again["detail"]
        rates.touch()
        assert (await api.act("redrive", second)).items() >= {
            "result": "refused",
            "overruled_by": "out_of_order",
        }.items()
        assert (await api.act("redrive", outrun)).items() >= {"result": "refused", "overruled_by": "force"}.items()
        assert (await api.act("discard", first, event_id="another"))["result"] == "no longer open"
        assert [(await api.act("redrive", first))["result"] for _ in range(2)] == ["redriven", "no longer open"]
        assert (await api.act("discard", second))["result"] == "discarded"
        assert (await api.act("redrive", outrun, force=True))["result"] == "redriven"
        assert (await api.act("redrive", held))["result"] == "resumed"

        async def is_running_again():
            return (await client[meter["m"]].status()).held is None

        await until(is_running_again)
        for wrong in {"letter": -1}, {"letter": 10**20}, {"address": "a"}, {"forse": True}:
            await api.act("redrive", first, code=400, **wrong)
    assert {name: line["data"]["bills"] for name, line in (await desk_stage.export()).items()} == {
        "a": 1,
        "b": 1,
        "m": 1,
    }
    assert "by http:boss" in (await desk_stage.run("history", ticket["b"].key)).out


async def test_a_caller_sees_only_their_tenant_and_what_the_rules_allow(desk_stage, monkeypatch):
    secret = [Appraise(remark="secret 1"), Appraise(remark="secret 2", rates="/secret")]
    lives = {
        ticket["a"]: [Open(title="A"), *secret, Bill(rates=MISSING)],
        **{ticket[f"private {number}"]: [Open(title="secret 3"), Bill(rates=MISSING)] for number in range(3)},
        ticket["z"]: [Open(title="Z"), Bill(rates=MISSING)],
        ticket["theirs"].in_tenant("acme"): [Open(title="Theirs"), Bill(rates=MISSING)],
        meter["m"]: [Assign(), Bill(rates=MISSING)],
        wallet["w"]: [Deposit(cents=4000), Deposit(cents=321), Deposit(cents=1, rates=MISSING)],
        intake["i"]: [
            TokensInput.of([each]) for each in (Part(part_name="drum"), Site(city="secret"), Annex(city="secret"))
        ],
        vault["v"]: [Deposit(cents=1, rates=MISSING)],
    }
    await send_all(desk_stage, lives)
    await desk_stage.drain()
    await project(desk_stage)
    async with console(is_guarded=True) as anonymous:
        boss, staff = anonymous.of(BOSS), anonymous.of(STAFF)
        stranger = anonymous.of(bearer("eve", roles=["staff", "boss"], tenant="acme"))

        assert [each["id"] for each in (await boss.get("app"))["classes"]] == [TICKET, METER, WALLET, INTAKE]
        assert [each["id"] for each in (await staff.get("app"))["classes"]] == list(await staff.get("counts"))
        assert list(await staff.get("counts")) == [TICKET, WALLET, INTAKE]
        for route in "instance", "history", "letters", "about", "diagram":
            await boss.get(route, VAULT, "v", code=404)
            await staff.get(route, METER, "m", code=403)
            await staff.get(route, TICKET, "private 0", code=403)
        assert await staff.names() == ["i", "w", "a", "z"]
        page = await staff.get("instances", TICKET, limit=1)
        assert page["next"] == ticket["a"].key and await staff.names(TICKET, after=page["next"], limit=1) == ["z"]

        billed, failed, appraised, _ = turns = await staff.items("history", TICKET, "a")
        assert "no rates at" in billed["errors"][0] and failed["errors"] is None
        assert appraised["event"] == appraised["published"][0] == appraised["sent"][0] == {"is_withheld": True}
        seen = [turns, await staff.get("letters"), await staff.get("instance", TICKET, "a")]
        assert not any(word in str(seen) for word in ("secret", "private", "Appraise", "Vault", "Meter", "call back"))
        shown = str(await boss.items("history", TICKET, "a"))
        assert "verdict on secret 1" in shown and "/secret" in shown and "Vault" not in shown
        offered = {each["name"] for each in (await staff.get("about", TICKET, "a"))["events"]}
        assert offered == {"Initialize", "Open", "Assign", "Close", "Quote"}

        batches = [str(await caller.items("history", INTAKE, "i")) for caller in (staff, boss)]
        assert "drum" in batches[0] and "secret" not in batches[0] and "Annex" in batches[1]

        purse = [await staff.get("instance", WALLET, "w"), await staff.get("history", WALLET, "w")]
        assert "data" not in purse[0] and not any({"data", "changed"} & set(turn) for turn in purse[1]["items"])
        assert (await staff.items("letters", WALLET))[0]["error"] is None
        await staff.get("instances", WALLET, data="cents=4321", code=403)
        assert await boss.names(WALLET, data="cents=4321") == ["w"]

        letters = await boss.items("letters")
        assert [each["may"] for each in await staff.items("letters")] == [["redrive", "discard"], [], [], []]
        in_vault = {"address": vault["v"].key, "letter": 0}
        for deed in "redrive", "discard":
            await boss.act(deed, in_vault, code=404)
            for letter in letters[1:]:
                await staff.act(deed, letter, code=403)
                await stranger.act(deed, letter, code=404)

        assert await stranger.names() == ["theirs"]
        assert (await stranger.get("counts"))[TICKET]["statuses"] == {"Initialized": 1}
        assert [each["to"]["instance"] for each in await stranger.items("letters")] == ["theirs"]
        assert (
            await stranger.get("instance", TICKET, "a") is None and await stranger.items("history", TICKET, "a") == []
        )
        assert await stranger.names(after=ticket["a"].key) == []

        monkeypatch.setattr(paging, "MOST_PASSED_OVER", 1)
        page = await staff.get("instances", TICKET, after=ticket["a"].key, limit=1)
        assert page == {"items": [], "next": None, "is_cut_short": True}


async def test_a_letter_of_no_instance_shows_only_where_no_rule_could_apply(desk_stage):
    await desk_stage.produce(("nonsense", "{}"))
    await desk_stage.drain()
    await project(desk_stage)
    async with console(is_guarded=True) as guarded, console() as local, desk_stage.worker():
        (letter,) = await local.items("letters")
        assert letter["key"] is None and letter["cannot_redrive"]
        assert await guarded.of(BOSS).items("letters") == []
        await guarded.of(BOSS).act("discard", letter, code=404)
        assert (await local.act("redrive", letter)).items() >= {"result": "refused", "overruled_by": None}.items()
        assert (await local.act("discard", letter))["result"] == "discarded"
