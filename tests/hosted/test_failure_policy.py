"""What follows a failure: retries, exception handlers, the dead letter, and then skip or hold."""

import asyncio
import gc
import json
import weakref

import pytest

from stateflows_es import App, DefinitionError, OutcomeUnknown, Retry, StateMachine, Status
from stateflows_es.behaviors import turn
from stateflows_es.model.topics import Topic
from stateflows_es.wire.journal import RELEASE
from tests.hosted.support import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Act,
    Ask,
    Close,
    Desk,
    Note,
    Risk,
    Slow,
    Unheard,
    letters,
    note,
    noting,
    stored,
    texts,
    timeline,
    turns,
)


async def test_without_retry_an_event_gets_one_attempt_and_the_next_runs():
    desk = Desk()
    async with desk.host() as host:
        await host.client[desk.one].post(Risk())
        await host.client[desk.one].post(Note(text="next"))
        await host.advance(DAY)
        assert (len(desk.attempts), texts(host), letters(host)) == (1, ["next"], [("Risk", "Failed")])


async def test_retries_back_off_keep_their_key_and_only_the_last_replies():
    desk = Desk(retry=Retry(attempts=5, delay=SECOND, factor=3, max_delay=10 * SECOND))
    async with desk.host() as host:
        result = await host.client[desk.one].send(Risk())
        assert (result.status, result.revision) == (Status.FAILED, 5)
        assert [time / SECOND for time, _ in desk.attempts] == [0, 1, 4, 13, 23]
        assert len({key for _, key in desk.attempts}) == len(host._log.committed(Topic.REPLIES)) == 1
        assert (letters(host), stored(host)) == ([("Risk", "Failed")], {"instance"})


async def test_a_retry_keeps_the_mailbox_through_a_restart_and_delays_no_other_instance():
    desk = Desk(retry=Retry(attempts=3, delay=MINUTE))
    async with desk.host() as host:
        for event in Risk(), Note(text="behind"):
            await host.client[desk.one].post(event)
        await host.client[desk.two].send(Note(text="other"))
        await host.advance(MINUTE)
        await host.restart()
        assert (await host.client[desk.one].status()).held is None
        desk.broken = False
        await host.advance(DAY)
        assert timeline(host) == [("other", 0 * MINUTE), ("risk", 3 * MINUTE), ("behind", 3 * MINUTE)]
        assert (letters(host), stored(host)) == ([], {"instance"})


async def test_the_count_of_attempts_survives_restarts_and_begins_again_for_the_next_event():
    desk = Desk(retry=Retry(attempts=3, delay=MINUTE, factor=1))
    async with desk.host() as host:
        for _ in range(2):
            await host.client[desk.one].post(Risk())
        for _ in range(8):
            await host.restart(after=MINUTE)
        assert (len(desk.attempts), len(letters(host))) == (6, 2)


async def test_only_failures_of_the_named_kinds_are_retried():
    desk = Desk(retry=Retry(on=TimeoutError))
    async with desk.host() as host:
        await host.client[desk.one].send(Risk())
        await host.post_raw(desk.one.key, '{"type": "Note", "data": {"text": 1}}')
        await host.advance(DAY)
        assert [turn["status"] for turn in turns(host)] == ["Failed", "Invalid"]


async def test_resume_runs_a_waiting_retry_now_and_discard_leaves_it():
    desk = Desk(retry=Retry(delay=HOUR))
    async with desk.host() as host:
        await host.client[desk.one].post(Risk())
        assert not await host.client[desk.one].discard()
        desk.broken = False
        assert await host.client[desk.one].resume()
        await host.advance(DAY)
        assert (timeline(host), stored(host)) == ([("risk", 0 * HOUR)], {"instance"})


@pytest.fixture
async def held():
    desk = Desk(on_failure="hold")
    async with desk.host() as host:
        await host.client[desk.one].post(Note(text="before"))
        await host.client[desk.one].post(Risk(), id="risky")
        await host.client[desk.one].post(Note(text="behind"))
        await host.restart()
        yield desk, host


async def test_hold_pauses_one_mailbox_and_says_why(held):
    desk, host = held
    await host.client[desk.two].send(Note(text="other"))
    await host.advance(30 * DAY)
    assert (texts(host), len(desk.attempts)) == (["before", "other"], 1)
    assert [(letter.type, letter.held) for letter in host.dead_letters()] == [("Risk", True)]
    info = await host.client[desk.one].status()
    assert (info.states, info.held.event_id, info.held.status) == (["Open"], "risky", Status.FAILED)
    assert info.held.error == "ConnectionError: the line is down"


async def test_resume_runs_the_held_event_and_then_those_behind_it(held):
    desk, host = held
    assert await host.client[desk.one].resume()
    await host.settle()
    assert (texts(host), len(letters(host))) == (["before"], 2)
    desk.broken = False
    host.crash_before_commit()
    assert await host.client[desk.one].resume()
    assert (await host.client[desk.one].status()).held is None
    assert (texts(host), len({key for _, key in desk.attempts})) == (["before", "risk", "behind"], 1)
    assert not await host.client[desk.one].resume()
    assert stored(host) == {"instance", "receipt", "expiry"}


async def test_discard_drops_the_held_event_alone_and_is_journaled(held):
    desk, host = held
    await host.client[desk.one].post(Risk(text="second"))
    await host.post_raw(desk.one.key, '{"type": "stateflows.Discard", "data": {"event_id": "another"}}')
    await host.settle()
    assert texts(host) == ["before"]
    for _ in range(2):
        await host.post_raw(desk.one.key, '{"type": "stateflows.Discard", "data": {"event_id": "risky"}}')
        await host.restart()
    assert texts(host) == ["before", "behind"]
    assert (await host.client[desk.one].status()).held.event_id != "risky"
    [release] = [RELEASE.decode(r.value) for r in host._log.committed(Topic.JOURNAL) if RELEASE.wrote(r.value)]
    assert (release["key"], release["command"], release["event_id"]) == (desk.one.key, "Discard", "risky")


async def test_b_27_a_release_that_is_sent_twice_with_one_id_acts_once(held):
    desk, host = held
    await host.client[desk.one].post(Risk(text="second"), id="second")
    for _ in range(2):
        await host.post_raw(desk.one.key, '{"type": "stateflows.Discard", "id": "once"}')
        await host.restart()
    assert (await host.client[desk.one].status()).held.event_id == "second"


async def test_a_sender_that_gave_up_behind_a_hold_is_not_told_so_its_event_holds_too(held):
    desk, host = held
    with pytest.raises(OutcomeUnknown):
        await host.client[desk.one].send(Risk(), id="unheard")
    await host.client[desk.one].discard()
    assert (await host.client[desk.one].status()).held.event_id == "unheard"


@pytest.mark.parametrize(("patience", "is_held"), [(60, True), (61, False)])
async def test_an_event_holds_if_its_retries_outlast_its_senders_timeout(patience, is_held):
    desk = Desk(on_failure="hold", retry=Retry(attempts=2, delay=MINUTE))
    async with desk.host() as host:
        await host.post_raw(desk.one.key, json.dumps({"type": "Risk", "replyto": "me", "replytimeout": patience}))
        await host.advance(HOUR)
        assert [letter.held for letter in host.dead_letters()] == [is_held]


async def test_a_sender_that_has_been_told_of_the_failure_holds_nothing():
    desk = Desk(on_failure="hold")
    async with desk.host() as host:
        assert (await host.client[desk.one].send(Risk())).status is Status.FAILED
        assert (await host.client[desk.one].send(Note())).status is Status.CONSUMED
        assert [letter.held for letter in host.dead_letters()] == [False]


@pytest.mark.parametrize("record", [{"type": "Note", "data": {"text": 1}}, {"type": "Misspelt"}, {"type": "Unheard"}])
async def test_hold_covers_every_event_that_is_dead_lettered_and_resume_is_no_duplicate(record):
    desk = Desk(on_failure="hold", on_unhandled="dead-letter")
    async with desk.host() as host:
        await host.post_raw(desk.one.key, json.dumps(record | {"id": "1"}))
        await host.client[desk.one].post(Note())
        assert await host.client[desk.one].resume()
        await host.settle()
        assert (texts(host), len(letters(host))) == ([], 2)
        assert await host.client[desk.one].discard()
        await host.settle()
        assert texts(host) == [""]


async def test_a_status_request_that_waited_behind_the_failing_turn_is_answered():
    desk = Desk(on_failure="hold")

    async def act(ctx):
        await desk._slow(ctx, None)
        raise RuntimeError

    desk.act = act
    async with desk.host() as host:
        await host.client[desk.one].post(Act())
        await desk.entered.wait()
        status = asyncio.create_task(host.client[desk.one].status())
        await host.client[desk.two].send(Note())
        await host.client[desk.two].send(Note())
        assert not status.done()
        desk.gate.set()
        assert (await status).held.type == "Act"


@pytest.mark.parametrize(("command", "expected"), [("resume", ["tick", "tick"]), ("discard", ["tick"])])
async def test_b_41_a_held_occurrence_runs_at_most_once_and_its_timer_goes_on(command, expected):
    desk = Desk(on_failure="hold", retry=Retry(attempts=2))
    desk.open.every(HOUR, do=lambda ctx: desk.risk(ctx, "tick"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.advance(DAY)
        await host.restart()
        assert len(desk.attempts) == 2
        desk.broken = False
        assert await getattr(host.client[desk.one], command)()
        await host.advance(HOUR)
        assert (texts(host), stored(host)) == (expected, {"instance", "due"})


@pytest.mark.parametrize(("on_unhandled", "count"), [("ignore", 0), ("dead-letter", 1)])
async def test_on_unhandled_dead_letters_what_no_transition_takes(on_unhandled, count):
    desk = Desk(on_unhandled=on_unhandled)
    desk.open.after(HOUR, when=lambda ctx: False)
    async with desk.host() as host:
        assert (await host.client[desk.one].send(Unheard())).status is Status.NOT_CONSUMED
        await host.advance(HOUR)
        for _ in range(2):
            await host.client[desk.one].finalize()
        assert letters(host) == [("Unheard", "NotConsumed")] * count
        assert all(letter.error == "no transition took it" for letter in host.dead_letters())


@pytest.mark.parametrize("ending", ["released", "finalized", "reset", "forced"])
@pytest.mark.parametrize(("on_unhandled", "count"), [("ignore", 0), ("dead-letter", 1)])
async def test_sm_25_on_unhandled_dead_letters_the_deferred_events_that_are_dropped(ending, on_unhandled, count):
    desk = Desk(on_unhandled=on_unhandled, on_failure="hold")
    desk.open.defer(Unheard, when=lambda ctx, _: not ctx.data.texts)
    async with desk.host() as host:
        handle = host.client[desk.one]
        assert (await handle.send(Unheard())).status is Status.DEFERRED
        await host.restart()
        endings = {
            "released": lambda: handle.send(Note()),
            "finalized": handle.finalize,
            "reset": handle.reset,
            "forced": lambda: handle.send(Ask(), headers={"flags": "ForcedReset"}),
        }
        assert (await endings[ending]()).status is Status.CONSUMED
        assert letters(host) == [("Unheard", "NotConsumed")] * count
        assert (await handle.status()).held is None


async def test_b_28_a_deferred_event_that_has_expired_is_a_dead_letter():
    desk = Desk()
    desk.broken = False
    desk.open.defer(Risk, when=lambda ctx, _: not ctx.data.texts)
    async with desk.host() as host:
        await host.client[desk.one].send(Risk(), ttl=MINUTE)
        await host.advance(MINUTE)
        await host.client[desk.one].send(Note(text="release"))
        assert (texts(host), letters(host)) == (["release"], [("Risk", "Invalid")])


async def test_the_limit_on_deferred_events_fails_one_more_and_keeps_the_rest(monkeypatch):
    monkeypatch.setattr(turn, "MAX_DEFERRED", 2)
    desk = Desk()
    desk.broken = False
    desk.open.defer(Risk, when=lambda ctx, _: not ctx.data.texts)
    async with desk.host() as host:
        results = [await host.client[desk.one].send(Risk(text=text)) for text in "abc"]
        assert [result.status.value for result in results] == ["Deferred", "Deferred", "Failed"]
        assert "already has 2 deferred events" in str(results[-1].errors[0])
        await host.client[desk.one].send(Note(text="release"))
        assert texts(host) == ["release", "a", "b"]


async def test_the_limit_on_timers_fails_one_more_and_keeps_the_rest(monkeypatch):
    monkeypatch.setattr(turn, "MAX_TIMERS", 2)
    desk = Desk()
    desk.open.after(HOUR, do=noting("first"))
    calm, busy = desk.open.state("Calm", initial=True), desk.open.state("Busy")
    calm.after(2 * HOUR, do=noting("second"))
    calm.on(Unheard, to=busy)
    for hours in 3, 4:
        busy.after(hours * HOUR, do=noting("never"))
    async with desk.host() as host:
        assert (await host.client[desk.one].initialize()).status is Status.INITIALIZED
        result = await host.client[desk.one].send(Unheard())
        assert result.status is Status.FAILED and "already has 2 timers" in str(result.errors[0])
        await host.advance(DAY)
        assert texts(host) == ["first", "second"]


async def test_a_turn_past_its_deadline_fails_as_a_timeout_and_is_retried():
    desk = Desk(retry=Retry(attempts=2, on=TimeoutError))
    desk.open.on(TimeoutError, do=noting("timed out"))
    async with desk.host(turn_timeout=0.05) as host:
        await host.client[desk.one].initialize()
        result = await host.client[desk.one].send(Slow())
        assert (result.status, result.revision) == (Status.FAILED, 3)
        assert "deadline of 0.05 s" in str(result.errors[0])
        assert texts(host) == ["timed out"]


@pytest.mark.parametrize("verdict", [True, False, None])
async def test_sm_29_all_handlers_run_after_the_last_attempt_and_true_keeps_the_exception_away(verdict):
    desk, calls = Desk(retry=Retry(attempts=2)), []
    desk.open.on(OSError, do=lambda ctx, error: note(ctx, f"{error} {ctx.headers['region']}"))
    app = desk.app()

    @app.on_exception
    async def last(ctx, error):
        calls.append(("app", ctx.data.texts, type(ctx.event)))

    @desk.machine.on_exception
    def first(ctx, error):
        calls.append("first")
        ctx.data.texts.append("lost")
        ctx.publish(Note())

    desk.machine.on_exception(lambda ctx, error: calls.append(str(error)) or verdict)
    async with desk.host(app) as host:
        await host.client[desk.one].send(Note(text="kept"))
        result = await host.client[desk.one].send(Risk(), headers={"region": "eu"})
        assert calls == ["first", "the line is down", ("app", ["kept"], Risk)]
        assert result.status is Status.FAILED and "first failed too" in str(result.errors[1])
        assert host.data(desk.one).texts == ["kept"] + ["the line is down eu"] * (not verdict)
        assert letters(host) == [("Risk", "Failed")]


@pytest.mark.parametrize("is_async", [False, True])
async def test_sm_29_the_exception_event_runs_next_and_commits_with_the_failure(is_async):
    async def later(ctx, error):
        note(ctx, "caught")

    desk = Desk(on_failure="hold")
    desk.open.on(ConnectionError, do=later if is_async else noting("caught"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        host.crash_before_commit()
        for event in Risk(), Note(text="next"):
            await host.client[desk.one].post(event)
        await host.settle()
        assert (len(desk.attempts), texts(host), letters(host)) == (2, ["caught", "next"], [("Risk", "Failed")])


async def test_sm_29_a_failed_exception_event_sends_no_further_one_and_the_first_event_is_held():
    desk, seen = Desk(on_failure="hold"), []
    desk.open.on(Exception, do=lambda ctx, error: 1 / 0)
    desk.machine.on_exception(lambda ctx, error: seen.append(type(error)))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.client[desk.one].post(Risk())
        assert (await host.client[desk.one].status()).held.type == "Risk"
        assert seen == [ConnectionError, ZeroDivisionError]
        assert letters(host) == [("Risk", "Failed"), ("stateflows.Exception", "Failed")]


async def test_sm_5_sm_29_an_exception_event_does_not_start_an_instance():
    desk = Desk()
    desk.open.on(Exception, do=noting("caught"))
    async with desk.host() as host:
        await host.client[desk.one].send(Risk())
        assert [turn["status"] for turn in turns(host)] == ["Failed", "Rejected"]
        assert (texts(host), len(letters(host))) == ([], 1)


async def test_sm_29_a_result_that_is_too_large_is_a_failure_like_any_other():
    desk = Desk()
    desk.act = lambda ctx: note(ctx, "x" * 2_000_000)
    desk.open.on(Exception, to=desk.closed)
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        assert (await host.client[desk.one].send(Act())).status is Status.FAILED
        assert (await host.client[desk.one].send(Close())).status is Status.NOT_CONSUMED


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry": 3}, "retry= takes a Retry"),
        ({"retry": Retry(attempts=0)}, "attempts="),
        ({"retry": Retry(delay=5)}, "delay="),
        ({"retry": Retry(factor=0.5)}, "factor="),
        ({"retry": Retry(on=[OSError])}, "on="),
        ({"on_failure": "pause"}, '"skip" or "hold"'),
        ({"on_unhandled": "dead_letter"}, '"ignore" or "dead-letter"'),
        ({"keep_finalized": 90}, "keep_finalized= takes a timedelta"),
        ({"keep_finalized": DAY, "reset_on_finalize": True}, "nothing to keep"),
        ({"default_instance": Note}, "default_instance="),
        ({"on_fail": "hold"}, "no option on_fail="),
    ],
)
def test_a_wrong_option_is_refused_at_the_users_line(options, message):
    with pytest.raises(DefinitionError, match=rf"{__file__}:\d+: .*{message}"):
        machine = StateMachine("M", **options)
        machine.state("A", initial=True)
        App("test", [machine])


async def test_a_failure_is_not_kept_in_memory():
    class Traceable(Exception): ...

    def act(ctx):
        errors.append(weakref.ref(error := Traceable()))
        raise error

    desk, errors = Desk(), []
    desk.act = act
    async with desk.host() as host:
        await host.client[desk.one].send(Act())
        gc.collect()
        assert [error() for error in errors] == [None]


async def test_a_command_that_finds_nothing_to_do_is_not_journaled():
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        assert [await handle.resume(), await handle.discard(), await handle.unschedule("none")] == [False] * 3
        assert (turns(host), stored(host)) == ([], set())


def test_a_long_run_of_retries_does_not_overflow():
    assert Retry(attempts=10**6)._wait_after(10**5, OSError()) == 3_600_000
