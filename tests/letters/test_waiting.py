"""Events that wait for a definition or a schema, and have not failed."""

import json
from contextlib import nullcontext

import pytest

from stateflows_es import App, Retry, StateMachine, Status
from stateflows_es.runtime import waits
from stateflows_es.runtime.letters.commands import Redrive
from stateflows_es.runtime.releases import SUSPEND
from stateflows_es.runtime.versions import Versions
from stateflows_es.testing import worker
from tests.hosted.support import HOUR, Act, Desk, Note, letters, noting, stored, texts, turns
from tests.letters.support import CODED, Decoder, journal, redrive, still_open
from tests.support.waiting import until

REASON = "only another worker has it"


@pytest.fixture
def known_elsewhere(monkeypatch):
    monkeypatch.setattr(Versions, "lack", lambda *_: REASON)


@pytest.fixture
def decoder(monkeypatch):
    decoder = Decoder()
    monkeypatch.setattr(worker, "open_payloads", lambda *_: nullcontext(decoder))
    return decoder


def without_desks():
    other = StateMachine("Other")
    other.state("Only", initial=True)
    return App("desks", [other])


def backwards(text):
    return json.dumps({"text": text})[::-1]


async def test_events_and_timers_wait_in_order_for_their_class_and_takeovers_write_nothing(known_elsewhere, caplog):
    desk = Desk(retry=Retry(attempts=2))
    desk.open.after(HOUR, do=noting("timer"))
    async with desk.host() as host:
        await host.client[desk.one].send(Note(text="a"))
        await host.restart(without_desks(), accept=True)
        await host.post_raw(desk.one.key, '{"type": "Note", "data": {"text": "b"}}')
        await host.post_raw(desk.two.key, '{"type": "Note", "data": {"text": "other"}}')
        await host.advance(HOUR)
        await host.post_raw(desk.one.key, '{"type": "Note", "data": {"text": "c"}}')
        await host.settle()
        assert (len(turns(host)), letters(host), caplog.text.count(REASON)) == (1, [], 1)

        await host.restart()
        written = journal(host)
        await host.restart()
        await host.restart()
        assert journal(host) == written

        await host.restart(desk.app())
        assert (texts(host, desk.one), texts(host, desk.two)) == (["a", "b", "timer", "c"], ["other"])
        assert not stored(host) & {"parked", "paused"}


async def test_b_46_a_sender_that_waits_is_told_and_its_event_never_runs(known_elsewhere):
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        await host.restart(without_desks())
        first = await handle.send(Note(text="told"))
        await handle.post(Note(text="waits"))
        behind = await handle.send(Note(text="told too"))
        assert [(r.status, r.errors[0].message) for r in (first, behind)] == [(Status.UNDELIVERED, REASON)] * 2

        await host.restart(desk.app())
        assert (texts(host), letters(host)) == (["waits"], [("Note", "Undelivered")] * 2)


@pytest.mark.parametrize("join", [False, True])
async def test_b_46_a_caller_is_told(known_elsewhere, join):
    desk, missing, told = Desk(), StateMachine("Missing"), []

    async def call(ctx):
        try:
            told.append(await ctx.call(missing["1"], Note(), join=join))
        except Exception as refused:
            told.append(refused.result)

    desk.act = call
    async with desk.host() as host:
        await host.client[desk.one].send(Act())
        assert [(result.status, result.errors[0].message) for result in told] == [(Status.UNDELIVERED, REASON)]


async def test_a_type_that_waits_shows_in_the_status_and_may_be_discarded(known_elsewhere):
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        await host.post_raw(desk.one.key, '{"type": "FromTheFuture", "id": "new"}')
        await handle.post(Note(text="behind"))
        await handle.resume()
        info = await handle.status()
        assert (info.waiting.event_id, info.waiting.reason, info.held, turns(host)) == ("new", REASON, None, [])

        await handle.discard()
        assert (await handle.status()).waiting is None
        assert (texts(host), letters(host)) == (["behind"], [("FromTheFuture", "Undelivered")])


async def test_what_no_worker_knows_is_a_dead_letter():
    desk = Desk()
    async with desk.host() as host:
        await host.post_raw(desk.one.key, '{"type": "Misspelt"}')
        await host.client[desk.one].send(Note(text="next"))
        assert (texts(host), letters(host)) == (["next"], [("Misspelt", "Undelivered")])


async def test_a_brief_wait_for_a_schema_keeps_the_order_and_leaves_no_trace(decoder, caplog):
    desk = Desk()
    async with desk.host() as host:
        decoder.stall()
        await host.post_raw(desk.one.key, backwards("first"), headers=CODED)
        await host.client[desk.one].post(Note(text="second"))
        await host.client[desk.two].send(Note(text="other"))
        assert texts(host) == ["other"]
        decoder.go_on()
        await host.settle()
        assert (texts(host, desk.one), caplog.text) == (["first", "second"], "")
        assert not any(b"parked/" in record for record in journal(host))


async def test_a_wait_for_a_schema_that_lasts_is_stored_and_ends_by_itself(decoder, monkeypatch):
    monkeypatch.setattr(waits, "_BRIEF", 0.01)
    desk = Desk()
    async with desk.host() as host:
        decoder.stall()
        await host.post_raw(desk.one.key, backwards("first"), headers=CODED | {"ce_replyto": "me"})
        await host.client[desk.one].post(Note(text="second"))
        await host.settle()
        await host.restart()
        assert (await host.client[desk.one].status()).waiting.reason == "the registry does not answer"
        assert (texts(host), letters(host)) == ([], [])
        assert host._worker._partitions[0].has_retries  # which keeps `worker --until-idle` running

        decoder.go_on()
        await until(lambda: len(texts(host)) == 2)
        assert texts(host) == ["first", "second"] and not host._worker._partitions[0].has_retries


@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_redrive_that_lacks_its_schema_leaves_the_letter_open_and_no_wait(decoder, monkeypatch, is_paused):
    monkeypatch.setattr(waits, "_BRIEF", 0.01)
    desk = Desk()
    async with desk.host() as host:
        await host.post_raw(desk.one.key, backwards("risk"), headers=CODED | {"ce_type": "Risk"})
        await host.settle()
        desk.broken = False
        if is_paused:
            await host.client[desk.one].pause()
        decoder.stall()
        await host.client[desk.one].post(Redrive(letter=0))
        await until(lambda: len(letters(host)) == 2, seconds=10)
        assert [(event.state, event.error) for event in still_open(host)] == [("dead", "the registry does not answer")]

        decoder.go_on()
        assert await redrive(host, desk.one) == ("Consumed", "Consumed")
        assert (texts(host), still_open(host)) == (["risk"], [])


async def test_a_command_that_waits_for_its_schema_keeps_its_place(decoder, monkeypatch):
    monkeypatch.setattr(waits, "_BRIEF", 0.01)
    desk = Desk()
    async with desk.host() as host:
        decoder.stall()
        await host.post_raw(desk.one.key, "}{", headers=CODED | {"ce_type": SUSPEND})
        await host.client[desk.one].post(Note(text="behind"))
        await until(lambda: still_open(host))
        decoder.go_on()
        await until(lambda: not still_open(host))
        await host.settle()
        assert (await host.client[desk.one].status()).paused and texts(host) == []


async def test_data_that_can_never_be_read_is_a_dead_letter(decoder):
    desk = Desk()
    async with desk.host() as host:
        await host.post_raw(desk.one.key, "{}", headers=CODED)
        await host.client[desk.one].send(Note(text="next"))
        [letter] = host.dead_letters()
        assert (letter.status, letter.error, texts(host)) == (Status.INVALID, "it is not written backwards", ["next"])
