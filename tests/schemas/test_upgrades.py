"""Schemas while two releases of an app are about."""

from pydantic import BaseModel, create_model

from stateflows_es import App, Entity, Event
from stateflows_es.contracts.judging import judge_deployment
from stateflows_es.versions.admission import acceptance, admit
from stateflows_es.wire.catalog import Catalog
from tests.schemas.support import host_with, post, schema_of, single_object


class Jar(BaseModel):
    tips: list[str] = []


class TipInEuros(BaseModel):
    euros: int


OldTip = create_model("Tip", __base__=Event, cents=int)
NewTip = create_model("Tip", __base__=Event, cents=int, currency=(str, "EUR"))
JAR = Entity("Jar", data=Jar)["1"]


def release(tip):
    jar = Entity("Jar", data=Jar)
    jar.mutation(tip)(lambda data, event: data.tips.append(f"{event.cents} {getattr(event, 'currency', '')}"))
    return App("cafe", [jar])


async def test_a_fingerprint_of_a_later_model_waits_for_a_worker_that_has_it_and_keeps_its_place():
    old, new = release(OldTip), release(NewTip)
    async with host_with(old) as host:
        await host.restart(new)
        await host.restart(old)
        await post(host, JAR, "Tip", single_object(schema_of(OldTip), {"cents": 1}))
        await post(host, JAR, "Tip", single_object(schema_of(NewTip), {"cents": 2, "currency": "CHF"}))
        await host.client[JAR].post(OldTip(cents=3))
        await host.settle()
        assert (host.data(JAR).tips, host.dead_letters()) == (["1 "], [])

        await host.restart(new)
        await post(host, JAR, "Tip", b"\xc3\x01" + bytes(9))
        await host.settle()
        assert host.data(JAR).tips == ["1 ", "2 CHF", "3 EUR"]
        [letter] = host.dead_letters()
        assert "it is unknown" in letter.error


async def test_check_warns_of_an_upcaster_that_is_gone():
    reading, catalog = release(OldTip), Catalog()
    reading.upcaster(TipInEuros, to=OldTip)(lambda old: OldTip(cents=old.euros * 100))
    for amendment in acceptance(reading, catalog):
        catalog.note(*amendment)
    assert await judge_deployment(catalog, None, reading) == []
    [finding] = await judge_deployment(catalog, None, release(OldTip))
    assert finding.level == "warning" and "an upcaster no longer reads an earlier Tip" in finding.message


async def test_an_upcaster_that_can_never_run_is_named(caplog):
    app = release(OldTip)
    app.upcaster(create_model("TipInDimes", cents=int), to=OldTip)(lambda old: OldTip(cents=old.cents * 10))
    [finding] = await judge_deployment(Catalog(), None, app)
    await admit(app, Catalog(), None, None)
    assert "upcaster never runs" in finding.message and finding.message in caplog.text
