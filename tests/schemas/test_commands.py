"""`stateflows schemas export` and `check`."""

import asyncio
import json
import os
import subprocess
import sys
from decimal import Decimal

import pytest
from pydantic import BaseModel, create_model

from examples.orders.app import app as orders
from stateflows_es import App, Entity, Event, Request, StateMachine
from stateflows_es.model.topics import Topic
from tests.schemas import till
from tests.schemas.changes import BEYOND_AVROS_RULES, CHANGES, Nothing, app_taking, entity_taking, pay
from tests.schemas.support import host_with, post, schema_of, single_object
from tests.support import bank
from tests.support.stage import COMMAND, REPOSITORY, deposit

PAY = pay({"a": int})


def contents(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def names(directory, role):
    return [
        each["name"] for each in json.loads((directory / "index.json").read_text())["messages"] if each["role"] == role
    ]


def test_an_export_is_the_same_in_any_process_and_needs_no_kafka(tmp_path):
    command = [*COMMAND, "schemas", "export", "-A", "examples.orders.app:app", "--to"]
    exports = [
        subprocess.Popen([*command, tmp_path / seed], cwd=REPOSITORY, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert [export.wait() for export in exports] == [0, 0]
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert {"asyncapi.json", "events/Pay.avsc", "events/Pay.json"} < contents(tmp_path / "1").keys()
    published = "MailFailed", "Paid", "RefundDue", "RunningLate", "Shipped", "StockLevel"
    assert names(tmp_path / "1", "notification") == sorted(
        ["BehaviorInfo", "EntityInfo", "StateMachineInfo", *published]
    )


def test_asyncapi_has_every_topic_with_its_settings_and_the_sources(schemas):
    channels = json.loads(schemas(orders, "export", "--prefix", "prod").out)["channels"]
    assert {channel["address"] for channel in channels.values()} == {
        "payments",
        *(each.under("prod") for each in Topic),
    }
    assert channels["retained"]["bindings"]["kafka"]["topicConfiguration"]["cleanup.policy"] == ["compact"]
    assert {"event.Pay", "event.Pay.avro", "event.built-in.Reset"} < channels["events"]["messages"].keys()


def test_it_prints_one_types_schema_or_a_line_for_each(schemas):
    assert json.loads(schemas(till.app, "export", "Ring Up/Sale", "--format", "avro").out) == schema_of(till.Sale)
    assert json.loads(schemas(till.app, "export", "Charge").out)["required"] == ["amount"]
    paths = {line["path"] for line in schemas(till.app, "export", "--json").lines}
    assert {"responses/GetTakings.json", "tokens/Reading.json", "notifications/Alarm.json", "asyncapi.json"} < paths


def test_publications_are_found_in_variables_too(schemas, tmp_path, monkeypatch):
    (tmp_path / "bell_app.py").write_text(
        "from stateflows_es import App, Event, StateMachine\n"
        "class A(Event): ...\nclass B(Event): ...\nclass C(Event): ...\nclass Part(Event): ...\n"
        "bell = StateMachine('Bell', publish_info=False)\n"
        "@bell.state('Idle', initial=True).on(A)\n"
        "def ring(ctx, event: A):\n"
        "    sound = B(part=Part()) if ctx else C()\n"
        "    ctx.publish(sound)\n"
        "    ctx.publish(event)\n"
        "app = App('bell', [bell])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    schemas(__import__("bell_app").app, "export", "--to", tmp_path / "out")
    del sys.modules["bell_app"]
    assert names(tmp_path / "out", "notification") == ["A", "B", "C"]


def test_any_name_gets_a_file_of_its_own_inside_the_directory(schemas, tmp_path):
    wire_names = ["../../up", "a/b", "a b", "A_B", "金", "x" * 1000, "x" * 999, "[red]$ref~"]
    events = [create_model("E", __base__=Event, __cls_kwargs__={"name": name}) for name in wire_names]
    directory = tmp_path / "a" / "[out] ë"
    schemas(app_taking(*events), "export", "--to", directory)
    assert all(path.startswith("a/[out] ë/") for path in contents(tmp_path))
    assert len({path.lower() for path in contents(directory)}) == len(contents(directory))
    found = {json.loads(path.read_text())["stateflowsEvent"] for path in directory.rglob("*.avsc")}
    assert found > set(wire_names)


def test_what_avro_cannot_express_is_a_warning_unless_avro_is_asked_for(schemas, tmp_path):
    app = app_taking(pay({"a": list[int] | list[str]}))
    assert "warning: Pay.a cannot be expressed in Avro" in schemas(app, "export", "--to", tmp_path).err
    assert [path.name for path in tmp_path.glob("events/Pay.*")] == ["Pay.json"]
    assert "error: Pay.a cannot be expressed" in schemas(app, "export", "Pay", "--format", "avro", code=1).err


async def test_a_sender_of_the_earlier_schema_still_runs_after_a_second_export(schemas, tmp_path):
    class Jar(BaseModel):
        seen: list[str] = []

    jar, new = Entity("Purse", data=Jar), pay({"a": int, "fee": (Decimal, Decimal("0.10"))})
    jar.mutation(new, do=lambda data, event: data.seen.append(f"{event.a} {event.fee}"))
    schemas(app_taking(PAY, till.Lock), "export", "--to", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    old = json.loads((tmp_path / "events/Pay.avsc").read_text())
    app = App("shop", [jar])
    assert "kept a replaced Avro schema" in schemas(app, "export", "--to", tmp_path).out
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "events/Lock.json").exists()
    async with host_with(app, schema_dir=tmp_path) as host:
        await post(host, jar["1"], "Pay", single_object(old, {"a": 1}))
        await post(host, jar["1"], "Pay", single_object(schema_of(new), {"a": 2, "fee": "0.20"}))
        await host.settle()
        assert host.data(jar["1"]).seen == ["1 0.10", "2 0.20"]


@pytest.fixture
def check(schemas, tmp_path):
    def run(old, new, *options, code):
        schemas(old, "export", "--to", tmp_path, *options)
        findings = schemas(new, "check", "--against", tmp_path, "--json", code=code).lines
        return [(each["level"], each["format"], each["message"]) for each in findings]

    return run


@pytest.mark.parametrize("kind", CHANGES | BEYOND_AVROS_RULES)
def test_a_change_is_judged_by_avros_rules(check, kind):
    old, new, cause = (CHANGES | BEYOND_AVROS_RULES)[kind]
    findings = check(app_taking(pay(old)), app_taking(pay(new)), "--format", "avro", code=int(bool(cause)))
    [(level, message)] = [(level, message) for level, form, message in findings if form == "avro"]
    assert level == ("incompatible" if cause else "warning")
    assert (f"Entity/Purse v1: in Avro, the event {cause}" if cause else "STATEFLOWS_SCHEMA_DIR") in message


def test_unchanged_code_has_no_finding(check, schemas, tmp_path):
    assert check(till.app, till.app, code=0) == []
    assert (
        schemas(till.app, "check", "--against", tmp_path).out == f"till is compatible with the export in {tmp_path}\n"
    )


def test_an_export_without_avro_is_judged_without_it(check):
    new = app_taking(pay({"a": Decimal}))
    assert check(app_taking(PAY), new, "--format", "json-schema", code=0) == []


def test_a_new_version_may_differ_and_the_senders_of_the_old_are_pointed_out(check):
    new = App("shop", [entity_taking(pay({"b": int}), version=2)])
    findings = check(app_taking(PAY), new, code=0)
    assert [level for level, _, _ in findings] == ["warning"] * 2
    assert "v1 is gone" in findings[0][2] and "v2: the event Pay.b is new and has no default" in findings[1][2]


def test_a_renamed_behavior_is_incompatible_with_an_export(check):
    def door(name):
        machine = StateMachine(name)
        machine.state("Open", initial=True).on(PAY, to=machine.final("Shut"))
        return App("shop", [machine])

    refused = [message for level, _, message in check(door("Door"), door("Gate"), code=1) if level == "incompatible"]
    assert refused == ["StateMachine/Door is gone, and its events will not run"]


def test_states_and_lost_events_are_judged_too(check):
    def door(name, *events):
        machine = StateMachine("Door")
        state = machine.state(name, initial=True)
        for event in events:
            state.on(event, to=state)
        return App("shop", [machine])

    assert [message for _, _, message in check(door("Open", PAY), door("Ajar"), code=1)] == [
        "StateMachine/Door v1: the state Open is gone",
        "StateMachine/Door v1: the event Pay is no longer taken",
    ]


@pytest.mark.parametrize(
    ("fields", "fits"), [({"cents": (int, 0), "more": int}, True), ({}, False), ({"cents": (int | None, 0)}, False)]
)
def test_responses_and_notifications_must_still_fit_their_readers(check, fields, fits):
    def shop(fields):
        total = create_model("Total", **fields)
        purse = Entity("Purse", data=Nothing)
        purse.mutation(create_model("Ask", __base__=Request[total]), do=lambda data, event: None)
        purse.projection(total, publish=True, do=lambda data: None)
        return App("shop", [purse])

    findings = check(shop({"cents": (int, 0)}), shop(fields), code=int(not fits))
    wanted = [] if fits else ["the response to Ask", "the notification Total"]
    assert [message for _, _, message in findings] == [
        f"{what} has changed in cents, and no longer fits its readers" for what in wanted
    ]


@pytest.mark.parametrize(
    ("file", "edit", "code", "cause"),
    [
        ("index.json", None, 2, "holds no export"),
        ("index.json", (b"{", b"["), 2, "is not as an export writes it"),
        ("index.json", (b'"format": 1', b'"format": 2'), 1, "is in format 2, newer than 1"),
        ("index.json", (b'"shop"', b'"bank"'), 2, "an export of the app 'bank', not of 'shop'"),
        ("index.json", (b"events/Pay.avsc", b"../Pay.avsc"), 2, "outside the export"),
        ("events/Pay.avsc", None, 2, "Pay.avsc is missing from the export"),
        ("events/Pay.avsc", (b"long", b"lung"), 2, "no valid Avro schema"),
        ("definitions.json", (b'"version": 1', b'"version": "1"'), 2, "definitions.json is not as an export writes it"),
    ],
)
def test_a_damaged_export_is_named(schemas, tmp_path, file, edit, code, cause):
    schemas(app := app_taking(PAY), "export", "--to", tmp_path, "--format", "avro")
    path = tmp_path / file
    path.write_bytes(path.read_bytes().replace(*edit)) if edit else path.unlink()
    assert cause in schemas(app, "check", "--against", tmp_path, code=code).err


def test_wrong_calls_touch_nothing(schemas, tmp_path):
    (tmp_path / "asyncapi.json").write_text("mine")
    for arguments, cause in [
        (["--to", tmp_path], "asyncapi.json is in the way"),
        (["--to", tmp_path / "asyncapi.json"], "is not a directory"),
        (["Charge", "--to", tmp_path], "leave out the type"),
        (["Chrage"], "the app has no type 'Chrage'; it has "),
        (["Charged", "--format", "avro"], "is no incoming event"),
    ]:
        assert cause in schemas(till.app, "export", *arguments, code=2).err
    assert contents(tmp_path) == {"asyncapi.json": b"mine"}


async def test_by_default_it_checks_against_the_deployed_catalog_and_instances(stage, schemas):
    def check(app, code):
        return asyncio.to_thread(lambda: schemas(app, "check", code=code).out)

    def account(version, event):
        machine = StateMachine("Account", data=bank.Books, version=version)
        machine.state("Active", initial=True).on(event, to=machine.state("Closed"))
        return machine

    await stage.produce(deposit("ann", 1))
    await stage.drain()
    assert await check(bank.app, 0) == f"bank is compatible with {stage.prefix}.catalog\n"
    changed = await check(App("bank", [account(1, create_model("Deposit", __base__=bank.Deposit, a=int))]), 1)
    assert "incompatible: StateMachine/Account v1: the event Deposit.a is new and has no default\n" in changed
    assert "warning: StateMachine/Door is gone" in changed and "Door v1" not in changed
    moved_on = await check(App("bank", [account(2, bank.Deposit), bank.door]), 1)
    [finding] = [line for line in moved_on.splitlines() if line.startswith("incompatible")]
    assert "StateMachine/Account v1 is gone, and has 1 " in finding and bank.account["ann"].key in finding
