"""Events in single-object encoding, on the real runtime."""

import json
from base64 import b64encode
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from stateflows_es import App, Entity, Event, Status
from stateflows_es.model.errors import UsageError
from stateflows_es.model.tokens import TokensInput
from stateflows_es.model.topics import Topic
from stateflows_es.wire.journal import TURN
from tests.schemas.support import decimal, framed, host_with, post, record, schema_of, single_object
from tests.schemas.till import SALE_AVRO, SALE_JSON, Charge, Charged, Lock, Sale, Unlock, app, till
from tests.support import ward

TILL = till["1"]
EXACT = "0.1000000000000000000000000000000000000001"
CHARGE = single_object(schema_of(Charge), {"amount": EXACT})
HEADER = CHARGE[:10]


@pytest.fixture
async def host():
    async with host_with(app) as host:
        yield host


async def amounts(host):
    await host.settle()
    return list(map(str, host.data(TILL).amounts))


async def test_an_event_runs_and_the_journal_has_it_as_json(host):
    await post(host, TILL, "Ring Up/Sale", single_object(schema_of(Sale), SALE_AVRO))
    await host.settle()
    sale = Sale.model_validate_json(SALE_JSON)
    assert host.data(TILL).sales == [sale]
    [turn] = [TURN.decode(each.value) for each in host._log.committed(Topic.JOURNAL) if TURN.wrote(each.value)]
    assert Sale.model_validate_json(turn["data"]) == sale
    assert turn["attributes"] == {"datacontenttype": "application/json"}


async def test_the_usual_spellings_in_both_modes(host):
    spellings = "application/avro", "Application/AVRO; v=2", "avro/binary", "application/vnd.apache.avro+binary"
    for spelling in spellings:
        await host.post_raw(TILL.key, CHARGE, headers={"ce_type": "Charge", "Content-Type": spelling})
        event = {"type": "Charge", "datacontenttype": spelling, "data_base64": b64encode(CHARGE).decode()}
        await host.post_raw(TILL.key, json.dumps(event))
    headers = {"ce_type": "Charge", "content-type": "application/json; from=avro"}
    await host.post_raw(TILL.key, f'{{"amount": {EXACT}}}', headers=headers)
    assert await amounts(host) == [EXACT] * 9


@pytest.mark.parametrize("headers", [{}, {"ce_type": "Charge"}])
@pytest.mark.parametrize("value", [CHARGE, b"\x00\x00\x00\x00\x07" + CHARGE[10:]], ids=["single object", "Confluent"])
async def test_avro_without_its_headers_is_told_which_it_lacks(host, headers, value):
    await host.post_raw(TILL.key, value, headers=headers)
    await host.settle()
    [letter] = host.dead_letters()
    assert "content-type: application/avro" in letter.error and ("ce_type" in letter.error) == (not headers)


async def test_an_id_is_the_same_in_avro_and_json_and_a_crash_doubles_nothing(host):
    host.crash_before_commit()
    await post(host, TILL, "Charge", CHARGE, id="a")
    await host.post_raw(TILL.key, '{"type": "Charge", "id": "a", "data": {"amount": 5}}')
    await post(host, TILL, "Charge", CHARGE, id="a")
    assert await amounts(host) == [EXACT]
    assert host.published(Charged) == [Charged(amount=EXACT)]


async def test_no_data_is_an_event_without_fields(host):
    await post(host, TILL, "Initialize", None)
    await post(host, TILL, "Lock", b"")
    assert (await host.client[TILL].status()).states == ["Locked"]


async def test_deferred_scheduled_and_streamed_events_outlive_their_schemas(tmp_path):
    old = record("Charge", amount=decimal(9, 2))
    batch = record("Batch", tokens={"type": "array", "items": record("T", type="string", data=record(celsius="int"))})
    for number, schema in enumerate([old, batch]):
        (tmp_path / f"{number}.avsc").write_text(json.dumps(schema))
    async with host_with(app, schema_dir=tmp_path) as host:
        await host.client[TILL].send(Lock())
        await post(host, TILL, "Charge", single_object(old, {"amount": Decimal("1.10")}))
        await post(host, TILL, "Charge", single_object(old, {"amount": Decimal("2.20")}), scheduleafter="60")
        tokens = single_object(batch, {"tokens": [{"type": "Reading", "data": {"celsius": 40}}]})
        await post(host, ward.ingest["1"], "TokensInput", tokens, flags="Stream")
        await host.settle()
        for file in tmp_path.iterdir():
            file.unlink()
        await host.restart()
        await host.client[TILL].send(Unlock())
        await host.advance(timedelta(seconds=60))
        assert await amounts(host) == ["1.10", "2.20"]
        assert host.published(ward.Alarm) == [ward.Alarm(fahrenheit=104)]
        assert host.dead_letters() == []


async def test_tokens_in_the_derived_schema_are_json_text(host):
    tokens = {"tokens": [{"type": "Reading", "data": {"json": '{"celsius": 0.00000000000000000005}'}}]}
    await post(host, ward.ingest["1"], "TokensInput", single_object(schema_of(TokensInput), tokens), flags="Stream")
    await host.settle()
    assert host.published(ward.Alarm) == [ward.Alarm(fahrenheit="32.00000000000000000009")]


BAD = {
    "unknown fingerprint": (
        b"\xc3\x01" + bytes(range(8)),
        "fingerprint 0001020304050607: it is unknown. This worker's",
    ),
    "another event's schema": (single_object(schema_of(Lock), {}), "STATEFLOWS_SCHEMA_DIR"),
    "no registry": (framed(7, record(), {}), "STATEFLOWS_SCHEMA_REGISTRY_URL is not set"),
    "no frame": (CHARGE[10:], "not with c3 01"),
    "container file": (b"Obj\x01", "it begins with 4f 62 6a 01"),
    "half a header": (HEADER[:6], "not with c3 01 and a fingerprint"),
    "cut short": (CHARGE[:-3], "at 'amount', a value claims"),
    "trailing bytes": (CHARGE + b"\x00", "bytes follow its last field"),
    "too large as JSON": (single_object(schema_of(Charge), {"amount": "1", "memo": "x" * 600_000}), "too large"),
    "not a number": (single_object(schema_of(Charge), {"amount": "much"}), "amount: Input should be a valid decimal"),
    "a handler's failure": (single_object(schema_of(Charge), {"amount": "-1"}), "gives nothing back"),
}


@pytest.mark.parametrize("kind", BAD)
async def test_a_dead_letter_has_its_cause_and_the_record_as_it_came(host, kind):
    value, cause = BAD[kind]
    await post(host, TILL, "Charge", value, id="7")
    await post(host, TILL, "Charge", CHARGE, id="8")
    assert await amounts(host) == [EXACT]
    [letter], [kept] = host.dead_letters(), host._log.committed(Topic.DEAD_LETTERS)
    assert cause in letter.error and letter.status is (Status.FAILED if "failure" in kind else Status.INVALID)
    assert (kept.key, kept.value) == (TILL.key.encode(), value)
    original = [header for header in kept.headers if not header[0].startswith("dl_")]
    assert original == [("content-type", b"application/avro"), ("ce_type", b"Charge"), ("ce_id", b"7")]


async def test_a_sender_that_waits_is_told_why(host):
    await post(host, TILL, "Charge", CHARGE + b"\x00", replyto="desk")
    await host.settle()
    [reply] = [json.loads(each.value) for each in host._log.committed(Topic.REPLIES) if each.key == b"desk"]
    assert reply["status"] == "Invalid" and "bytes follow" in reply["errors"][0]["message"]


async def test_an_unknown_type_or_behavior_is_undelivered_as_in_json(host):
    await post(host, TILL, "Misspelt", CHARGE)
    await post(host, Entity("Safe", data=ward.Totals)["1"], "Charge", CHARGE)
    await host.settle()
    assert [letter.status for letter in host.dead_letters()] == [Status.UNDELIVERED] * 2


async def test_a_schema_id_in_a_header_is_refused_since_the_data_could_pass_for_a_frame(host):
    headers = {"content-type": "application/avro", "ce_type": "Charge", "__value_schema_id": b"\x01" + bytes(16)}
    await host.post_raw(TILL.key, CHARGE, headers=headers)
    await host.settle()
    assert "__value_schema_id" in host.dead_letters()[0].error


@pytest.mark.parametrize(
    ("schemas", "cause"),
    [
        ([record(amount=decimal(9, 2)), record(amount=decimal(9, 4))], "the data has two meanings"),
        ([record(amount=decimal(9, 2)) | {"stateflowsEvent": "Refund"}], "the schema of 'Refund', not of 'Charge'"),
    ],
)
async def test_a_fingerprint_that_could_mislead_is_refused(tmp_path, schemas, cause):
    for number, schema in enumerate(schemas):
        (tmp_path / f"{number}.avsc").write_text(json.dumps(schema))
    async with host_with(app, schema_dir=tmp_path) as host:
        await post(host, TILL, "Charge", single_object(schemas[0], {"amount": Decimal(1)}))
        await host.settle()
        assert cause in host.dead_letters()[0].error


async def test_a_foreign_schema_gets_its_names_and_bytes_spelt_as_the_model_wants(tmp_path):
    text = json.dumps(schema_of(Sale))
    for attribute in "jsonName", "jsonEncoding", "nullIsAbsent", "stateflowsEvent", "stateflows.events":
        text = text.replace(attribute, "other")
    (tmp_path / "sale.avsc").write_text(text)
    async with host_with(app, schema_dir=tmp_path) as host:
        await post(host, TILL, "Ring Up/Sale", single_object(json.loads(text), SALE_AVRO))
        await host.settle()
        assert host.data(TILL).sales == [Sale.model_validate_json(SALE_JSON)]


async def test_the_model_that_an_upcaster_reads_needs_no_file():
    class Before(Event, name="Tip"):
        cents: int

    class OldTip(BaseModel):
        cents: int

    class Tip(Event):
        amount: Decimal

    class Jar(BaseModel):
        total: Decimal = Decimal()

    jar = Entity("Jar", data=Jar)
    jar.mutation(Tip, do=lambda data, tip: setattr(data, "total", data.total + tip.amount))
    tips = App("tips", [jar])
    tips.upcaster(OldTip, to=Tip)(lambda old: Tip(amount=Decimal(old.cents) / 100))
    async with host_with(tips) as host:
        await post(host, jar["1"], "Tip", single_object(schema_of(Before), {"cents": 150}))
        await post(host, jar["1"], "Tip", single_object(schema_of(Tip), {"amount": "2"}))
        await host.settle()
        assert host.data(jar["1"]).total == Decimal("3.5")


@pytest.mark.parametrize(("text", "cause"), [(None, "there is no directory"), ("{", "not JSON"), ("{}", "no valid")])
async def test_a_worker_does_not_start_on_a_bad_directory(tmp_path, text, cause):
    if text:
        (tmp_path / "d").mkdir()
        (tmp_path / "d" / "a.avsc").write_text(text)
    with pytest.raises(UsageError, match=cause):
        async with host_with(app, schema_dir=tmp_path / "d"):
            pass
