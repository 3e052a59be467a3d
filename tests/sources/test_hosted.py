"""Sources on the test host."""

import asyncio
import itertools
import json
import sys

import pytest

from stateflows_es import App, DefinitionError, Record, StateflowsError, Target
from stateflows_es.model.errors import UsageError
from stateflows_es.model.topics import ForeignTopic, Topic, TopicFacts
from stateflows_es.runtime import driver, sources
from stateflows_es.testing import TestHost
from stateflows_es.testing.worker import _Crash
from stateflows_es.watchdog import watch_for_blocking
from tests.hosted.support import MINUTE, START, Act, Desk, Note, Slow, letters, stored, texts
from tests.support.waiting import until, wait_until

NOTES = ForeignTopic("notes", 1 << 23)


def noting(desk):
    """A record's key names the desk, and each word of its value is a note."""

    def route(record):
        for word in record.value.decode().split():
            yield desk.machine[(record.key or b"1").decode()], Note(text=word)

    return route


def app_with(desk, route=None, topic="notes", **options):
    app = desk.app()
    app.source(topic, **options)(route or noting(desk))
    return app


def provide(host, partitions, topic_id="notes"):
    host._log.cluster.provide("notes", TopicFacts(topic_id, partitions, NOTES.max_message_bytes))


def write(host, partition, value, key=None):
    host._log.append((NOTES, partition), (key, value.encode(), ()))


async def test_the_function_sees_the_record_as_it_is_and_the_handler_its_position():
    desk, records, seen = Desk(), [], []
    desk.act = lambda ctx: seen.append((ctx.event_id, ctx.sender, ctx.event_time, dict(ctx.headers)))

    def route(record):
        records.append(record)
        return [] if record.value is None else [(desk.one, Act()), (desk.one, Act())]

    async with desk.host(app_with(desk, route)) as host:
        await host.feed("notes", None, key="gone")
        await host.advance(MINUTE)
        await host.feed("notes", b"\xff", headers={"ce_type": "Note", "sf_call": "1"})
        await host.settle()
        assert stored(host) == {"instance"}
    headers = (("ce_type", b"Note"), ("sf_call", b"1"))
    assert records == [
        Record(key=b"gone", timestamp=START, topic="notes"),
        Record(value=b"\xff", headers=headers, timestamp=START + MINUTE, topic="notes", offset=1),
    ]
    assert seen == [(f"notes:0:1:{index}", "notes", START + MINUTE, {}) for index in range(2)]


@pytest.mark.parametrize("count", [1, 2, 3, 7])
async def test_g1_g2_each_event_runs_once_and_in_its_partitions_order_whatever_the_count(count):
    desk = Desk()
    host = desk.host(app_with(desk), partitions=3)
    provide(host, count)
    async with host:
        for step in range(6):
            for partition, key in itertools.product(range(count), (b"1", b"2", b"3", b"4")):
                write(host, partition, f"{partition}/{step}a {partition}/{step}b", key)
            host.crash_before_commit()
            await (host.restart() if step % 2 else host.settle())
            assert not host._worker.will_crash
    for key in "1234":
        found = sorted(texts(host, desk.machine[key]), key=lambda text: text[0])
        assert found == [f"{n}/{step}{part}" for n in range(count) for step in range(6) for part in "ab"]


async def test_g1_a_lost_commit_of_routed_events_is_made_up_for_once():
    desk, calls = Desk(), []

    def route(record):
        calls.append(record.offset)
        return noting(desk)(record)

    async with desk.host(app_with(desk, route)) as host:
        usual = host._log.before_commit

        async def lose(records):
            if (Topic.INTERNAL, 0) in records:
                host._log.before_commit = usual
                raise _Crash("lost")

        host._log.before_commit = lose
        await host.feed("notes", "a b")
        await until(lambda: len(calls) == 2)
        await host.settle()
    assert (calls, texts(host)) == ([0, 0], ["a", "b"])


@pytest.mark.parametrize(("start", "expected"), [("earliest", ["old"]), ("latest", [])])
async def test_the_start_is_fixed_once_and_an_added_partition_is_read_whole(start, expected):
    desk = Desk()
    host = desk.host(app_with(desk, start=start), partitions=2)
    provide(host, 1)
    write(host, 0, "old")
    async with host:
        await host.restart(desk.app())
        write(host, 0, "meanwhile")
        await host.restart(app_with(desk, start="latest"))
        provide(host, 3)
        write(host, 2, "added")
        await host.restart()
    assert texts(host) == [*expected, "meanwhile", "added"]


async def test_a_position_survives_a_worker_that_lacks_the_source():
    desk = Desk()
    async with desk.host(app_with(desk)) as host:
        await host.feed("notes", "first")
        await host.restart(desk.app())
        await host.feed("notes", "waited")
        await host.client[desk.one].send(Note(text="direct"))
        await host.restart(app_with(desk))
    assert texts(host) == ["first", "direct", "waited"]


def raises(desk):
    yield desk.one, Note(text="lost")
    raise KeyError("amount")


def cancels(desk):
    raise asyncio.CancelledError


async def exits_later(desk):
    await asyncio.sleep(0)
    sys.exit(3)


async def hangs(desk):
    await asyncio.Event().wait()


async def yields_and_raises(desk):
    yield desk.one, Note(text="lost")
    raise ValueError("\ud800" * 100_000)


def after_a_good_one(make):
    return lambda desk: itertools.chain([(desk.one, Note(text="lost"))], make(desk))


BAD = {
    "raises": (raises, "Failed", "the source function route failed: KeyError: 'amount'"),
    "exits": (lambda desk: sys.exit(3), "Failed", "SystemExit: 3"),
    "cancels": (cancels, "Failed", "CancelledError"),
    "exits later": (exits_later, "Failed", "SystemExit: 3"),
    "hangs": (hangs, "Failed", "still running after its deadline of 0.2 s"),
    "async generator": (yields_and_raises, "Failed", "ValueError"),
    "nothing": (lambda desk: None, "Invalid", "route gave None. It must yield pairs"),
    "one pair": (lambda desk: (desk.one, Note()), "Invalid", "must yield pairs"),
    "an event": (lambda desk: Note(), "Invalid", "gave Note("),
    "swapped": (after_a_good_one(lambda desk: [(Note(), desk.one)]), "Invalid", "must yield pairs"),
    "a class": (after_a_good_one(lambda desk: [(desk.one, Note)]), "Invalid", "takes an instance of an Event class"),
    "large": (after_a_good_one(lambda desk: [(desk.one, Note(text="x" * 2**20))]), "Invalid", "Note is too large"),
    "endless": (lambda desk: itertools.repeat((desk.one, Note())), "Invalid", "the limit is 10,000 events"),
    "heavy": (lambda desk: [(desk.one, Note(text="x" * 10**6))] * 17, "Invalid", "16,777,216 bytes"),
    "no app": (after_a_good_one(lambda d: [(Target(d.one.key, app="gone"), Note())]), "Undelivered", "app 'gone'"),
}


@pytest.mark.parametrize("case", BAD)
async def test_g5_g6_a_record_that_cannot_be_routed_is_a_dead_letter_and_none_of_its_events_leave(case):
    desk, (bad, status, cause) = Desk(), BAD[case]

    def route(record):
        return bad(desk) if record.value == b"bad" else noting(desk)(record)

    async with desk.host(app_with(desk, route), turn_timeout=0.2) as host:
        for value in "before", "bad", "after":
            await host.feed("notes", value, key="1", headers={"kind": "x"})
        await host.settle()
        await host.restart()
    [letter], [record] = host.dead_letters(), host._log.committed(Topic.DEAD_LETTERS)
    assert (texts(host), letter.status, letter.key, letter.data) == (["before", "after"], status, "1", b"bad")
    assert cause in letter.error
    assert dict(record.headers).items() >= {"kind": b"x", "dl_topic": b"notes", "dl_offset": b"1"}.items()


async def test_a_record_may_be_larger_than_any_event():
    desk = Desk()
    host = desk.host(app_with(desk, lambda record: [(desk.one, Note(text=str(len(json.loads(record.value)))))]))
    provide(host, 1)
    async with host:
        await host.feed("notes", json.dumps("x" * 5_000_000))
        await host.feed("notes", "x" * 5_000_000)
        await host.settle()
    assert (texts(host), letters(host)) == (["5000000"], [(None, "Failed")])


async def test_g5_an_async_function_keeps_its_partitions_order_and_holds_back_nothing_else():
    desk, gate = Desk(), asyncio.Event()

    async def route(record):
        if record.value == b"slow":
            await gate.wait()
        return list(noting(desk)(record))

    host = desk.host(app_with(desk, route))
    provide(host, 2)
    async with host:
        for partition, text in (0, "before"), (0, "slow"), (0, "behind"), (1, "beside"):
            write(host, partition, text)
        await until(lambda: sorted(texts(host)) == ["before", "beside"])
        await host.client[desk.one].send(Note(text="direct"))
        gate.set()
        await host.settle()
    assert texts(host)[2:] == ["direct", "slow", "behind"]


@pytest.mark.parametrize("topic", ["journal", "internal", "control"])
async def test_a_topic_with_the_name_of_one_of_ours_has_no_powers(topic):
    desk, seen = Desk(), []
    desk.act = lambda ctx: seen.append(ctx._turn.envelope.is_own)
    async with desk.host(app_with(desk, lambda record: [(desk.one, Act())], topic)) as host:
        await host.feed(topic, "x")
        await host.restart()
    assert seen == [False]


async def test_an_event_that_its_instance_refuses_is_a_dead_letter_with_the_records_position():
    desk = Desk()
    async with desk.host(app_with(desk, lambda record: [(Target("host/StateMachine/Nobody/1"), Note())])) as host:
        await host.feed("notes", "x")
        await host.settle()
    [record] = host._log.committed(Topic.DEAD_LETTERS)
    assert letters(host) == [("Note", "Undelivered")]
    assert dict(record.headers).items() >= {"dl_topic": b"notes", "dl_offset": b"0"}.items()


async def test_a_backlog_stays_in_its_own_topic(monkeypatch):
    monkeypatch.setattr(sources, "_LEAD", 50)
    monkeypatch.setattr(sources, "_SLICE", 0)
    monkeypatch.setattr(driver, "MAX_SUSPENDED", 1)
    desk, routed = Desk(), []

    def route(record):
        routed.append(record.offset)
        return [(desk.machine[str(record.offset)], Note(text="x") if record.offset > 1 else Slow())]

    async with desk.host(app_with(desk, route)) as host:
        for _ in range(1000):
            await host.feed("notes", "")
        await until(lambda: len(routed) >= 50)
        for _ in range(5000):
            await asyncio.sleep(0)
        assert len(routed) <= 200
        desk.gate.set()
        await host.settle()
    assert len(texts(host)) == 1000


async def test_g5_a_backlog_of_events_that_make_calls_leaves_room_for_the_callees(monkeypatch):
    monkeypatch.setattr(sources, "_LEAD", sources._LEAD // 50)
    monkeypatch.setattr(sources, "_SLICE", 0)
    monkeypatch.setattr(driver, "MAX_SUSPENDED", driver.MAX_SUSPENDED // 50)
    desk = Desk()

    def send_or_call(ctx):
        """A call that follows a send must not overtake it, and so queues behind the source's events."""
        callee = desk.machine[f"callee-{ctx.instance}"]
        return ctx.send(callee, Act()) if ctx.event_id.endswith(":0") else ctx.call(callee, Note())

    desk.act = lambda ctx: None if ctx.instance.startswith("callee") else send_or_call(ctx)

    async def commit_slowly(records):
        for _ in range(600):
            await asyncio.sleep(0)

    async with desk.host(app_with(desk, lambda record: [(desk.machine[str(record.offset)], Act())] * 2)) as host:
        host._log.before_commit = commit_slowly
        for _ in range(600):
            await host.feed("notes", "")
        await until(lambda: len(texts(host)) == 600, 20)


@pytest.mark.parametrize("loss", ["retention removed offsets 1 to 1 of notes", r"notes\[0\] was deleted and created"])
async def test_g6_a_gap_stops_the_partition_and_is_named(loss):
    desk = Desk()
    async with desk.host(app_with(desk)) as host:
        await host.feed("notes", "read")
        await host.restart(desk.app())
        await host.feed("notes", "lost")
        if "retention" in loss:
            host._log.delete_before((NOTES, 0), 2)
        else:
            provide(host, 1, "another")
        with pytest.raises(StateflowsError, match=loss):
            await host.restart(app_with(desk))


async def test_a_source_may_send_to_another_app_and_read_its_notifications():
    desk, other = Desk(), Desk()
    far = App("far", [other.machine])
    app = app_with(desk, lambda record: [(far[other.two], Note(text=record.value.decode()))])
    app.source("far.notifications")(lambda record: [(desk.one, Note(text="saw " + json.loads(record.value)["text"]))])
    async with TestHost(app, neighbours=[far]) as host:
        await host.feed("notes", "hello")
        await host.settle()
        assert (host.data(far[other.two]).texts, host.data(desk.one).texts) == (["hello"], ["saw hello"])


async def test_feeding_a_topic_that_no_source_reads_is_refused():
    async with Desk().host() as host:
        with pytest.raises(UsageError, match="no app here has a source on the topic 'notes'"):
            await host.feed("notes", "x")


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda app: app.source(lambda record: []), "takes the name of a Kafka topic"),
        (lambda app: app.source("pay ments"), "takes the name of a Kafka topic"),
        (lambda app: app.source("payments", start="now"), 'start= takes "earliest" or "latest"'),
        (lambda app: app.source("payments")(lambda ctx, record: []), r"a function of \(record\)"),
        (lambda app: app.source("notes")(lambda record: []), "route already reads notes"),
    ],
)
def test_a_wrong_definition_is_refused_with_its_line(define, message):
    with pytest.raises(DefinitionError, match=rf"test_hosted\.py:\d+: .*{message}"):
        define(app_with(Desk()))


@pytest.mark.parametrize("is_async", [False, True])
async def test_g5_the_watchdog_names_a_function_that_blocks(caplog, is_async):
    desk = Desk()

    def stall(record):
        wait_until(lambda: "has blocked this worker" in caplog.text, 10)
        yield desk.one, Note(text="late")

    async def stall_later(record):
        return list(stall(record))

    async with desk.host(app_with(desk, stall_later if is_async else stall)) as host:
        with watch_for_blocking(0.02):
            await host.feed("notes", "x")
            await host.settle()
    assert "the source function stall" in caplog.text and "on offset 0 of notes[0]" in caplog.text
    assert texts(host) == ["late"]
