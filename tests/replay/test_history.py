"""One instance's past: its timeline, its causes, its state as it was, and the replay of a saved copy."""

import json
import re

import pytest
from pydantic import BaseModel

from stateflows_es import Action, App, Event, Record, StateflowsError, StateMachine, Target
from stateflows_es.cli.timeline import timeline_of
from stateflows_es.model.errors import UsageError
from stateflows_es.model.times import from_datetime
from stateflows_es.model.topics import Topic
from stateflows_es.replay import replay_saved
from stateflows_es.replay.causes import trace_causes
from stateflows_es.replay.lines import as_text
from stateflows_es.replay.past import read_history, read_state
from stateflows_es.testing import TestHost
from tests.replay.support import DAY, HOUR, START, save


class Pass(Event, name="past.Pass"):
    text: str = ""


class News(Event, name="past.News"): ...


class Listen(Event, name="past.Listen"): ...


class Wait(Event, name="past.Wait"): ...


class Notes(BaseModel):
    count: int = 0
    text: str = ""


def build(step=1):
    first, second = Action("First", stateless=True), Action("Second")
    last = StateMachine("Last", data=Notes, keep_finalized=DAY)
    waiting = last.state("Waiting", initial=True)

    @first.run
    async def call(ctx, event):
        await ctx.call(second["2"], event)

    @second.run
    def tell(ctx, event):
        ctx.send(last["3"], event)
        ctx.publish(News())

    @waiting.on(Pass)
    def note(ctx, event):
        ctx.data.count, ctx.data.text = ctx.data.count + step, event.text or ctx.data.text

    @waiting.on(Listen)
    def listen(ctx, event):
        ctx.subscribe(second["2"], News)
        ctx.schedule(Target(ctx.key), Pass(), after=HOUR)

    waiting.on(News)
    waiting.defer(Wait)
    waiting.after(2 * HOUR, do=lambda ctx: 1 / 0)
    waiting.after(3 * HOUR, to=last.final("Done"))
    app = App("past", [first, second, last])

    @app.source("wire")
    def route(record: Record):
        yield first["1"], Pass(text=record.value.decode())

    return app


LAST = StateMachine("Last")["3"]


@pytest.fixture
async def host():
    async with TestHost(build(), now=START) as host:
        await host.client[LAST].send(Listen())
        await host.feed("wire", "hello")
        await host.advance(HOUR / 2)
        await host.client[LAST].send(Wait())
        await host.advance(3 * HOUR)
        yield host


async def timeline(host, target, causes):
    entries = [entry async for entry in read_history(host._log, host._log.topology, target.key)]
    if causes:
        await trace_causes(host._log, host._log.topology, [entry["cause"] for entry in entries])
    return [re.sub(r"  2030\S+ |\[\d\]", "", line) for entry in entries for line in timeline_of(entry)]


async def state(host, target=LAST, revision=None, at=None):
    line = await read_state(host._log, host._log.topology, target.key, revision, at and from_datetime(at))
    return json.loads(as_text(line))


async def test_the_timeline_says_what_led_to_each_turn_and_what_it_changed(host):
    lines = await timeline(host, LAST, causes=False)
    assert lines[4:9] == [
        '   2 past.Pass {"text":"hello"}: Consumed [Waiting]',
        "      sent by host/Action/Second/2",
        '      set count = 1, text = "hello"',
        "   3 past.News {}: Consumed [Waiting]",
        "      published by host/Action/Second/2",
    ]
    assert "      scheduled in revision 1" in lines and lines.count("      a timer set in revision 1") == 2


async def test_causes_are_followed_back_through_a_send_a_notification_and_a_call_to_the_source(host):
    text = "\n".join(await timeline(host, LAST, causes=True))
    for verb in "sent", "published":
        assert (
            f"      {verb} by host/Action/Second/2 in revision 1, on past.Pass\n"
            "        called by host/Action/First/1 in revision 1, on past.Pass\n"
            "          from wire at offset 0\n"
        ) in text


async def test_only_the_instances_own_partition_is_read(host, monkeypatch):
    opened, reader = [], host._log.reader
    monkeypatch.setattr(host._log, "reader", lambda place: opened.append(place) or reader(place))
    await timeline(host, LAST, causes=False)
    await state(host)
    assert len(set(opened)) == 1 and opened[0][0] is Topic.JOURNAL


async def test_the_state_at_a_revision_and_at_a_time(host):
    assert await state(host, revision=2) == {
        "key": LAST.key,
        "status": "Initialized",
        "version": 1,
        "revision": 2,
        "states": ["Waiting"],
        "data": {"count": 1, "text": "hello"},
    }
    moments = START, START + HOUR - HOUR / 3_600_000, START + HOUR, START + 9 * DAY
    assert [(await state(host, at=moment))["revision"] for moment in moments] == [3, 4, 5, 7]


async def test_a_large_instance_is_put_together_from_its_patches():
    async with TestHost(build()) as host:
        for text in "x" * 5000, "", "":
            await host.client[LAST].send(Pass(text=text))
        assert (await state(host, revision=2))["data"] == {"count": 2, "text": "x" * 5000}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"target": Target("host/StateMachine/Last/4")}, "no turn of host/StateMachine/Last/4"),
        ({"at": START - HOUR}, "did not exist yet at 2030-01-07T08:00:00.000Z: its first turn is revision 1 at 2030"),
        ({"revision": 99}, "has no revision 99: its last is 8"),
        ({"revision": 0}, "has no revision 0"),
        ({}, "was deleted at 2030-01-08T12:00:00.000Z"),
        ({"target": Action("First")["1"]}, "keeps no state"),
    ],
)
async def test_a_state_that_never_was_gets_its_reason(host, asked, message):
    await host.advance(2 * DAY)
    with pytest.raises(StateflowsError, match=message):
        await state(host, **asked)


async def test_a_state_that_retention_has_taken_says_so():
    async with TestHost(build(), partitions=1, now=START) as host:
        await host.client[LAST].send(Pass(text="x" * 5000))
        await host.client[Action("Second")["9"]].initialize()
        cut = host._log.stable(place := (Topic.JOURNAL, 0))
        await host.client[LAST].send(Pass())
    host._log.delete_before(place, cut)
    for asked in {"revision": 1}, {"at": START - HOUR}, {}, {"target": Action("Second")["8"]}:
        with pytest.raises(
            StateflowsError, match=rf"retention has removed offsets 0 to {cut - 1} of past.journal\[0\]"
        ):
            await state(host, **asked)


FORMS = {
    "as it was saved": lambda text: text.encode(),
    "with CRLF, a BOM and empty lines": lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "in UTF-16": lambda text: text.encode("utf-16"),
    "indented": lambda text: "\n".join(json.dumps(json.loads(line), indent=2) for line in text.splitlines()).encode(),
    "as a sorted array": lambda text: json.dumps(list(map(json.loads, text.splitlines())), sort_keys=True).encode(),
}


@pytest.mark.parametrize("form", FORMS)
async def test_a_saved_history_replays_with_no_log(host, tmp_path, form):
    path = await save(host, tmp_path / "saved.jsonl", Action("First")["1"], LAST)
    path.write_bytes(FORMS[form](path.read_text()))
    assert await replay_saved(build(), path) == []
    [difference] = await replay_saved(build(step=2), str(path))
    assert (difference.key, difference.revision, difference.changes[0].what) == (LAST.key, 2, "data.count")


async def test_a_saved_history_can_be_edited(host, tmp_path):
    path = await save(host, tmp_path / "saved.jsonl", LAST)
    path.write_text(path.read_text().replace("hello", "redacted"))
    assert await replay_saved(build(), path) == []
    path.write_text(path.read_text().replace("redacted", "other", 1))
    assert [each.changes[0].replayed for each in await replay_saved(build(), path)] == ['"other"']


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "", "has no turn"),
        (lambda text: text[:-40], "line 7 of .* is not a turn of a saved history"),
        (lambda text: "   1  2030-01-07T09:00:00.000Z  past.Listen {}", "line 1 .* Save it with"),
        (lambda text: '{"key": "host/StateMachine/Last/3", "revision": 7}', "missing required field `recording`"),
        (lambda text: text.replace('"format":1', '"format":2'), "in format 2, newer than 1"),
        (lambda text: text.splitlines()[2], "no turn in .* can be replayed"),
        (lambda text: "[" * 100_000 + '{"a":' * 100_000, "line 1 of"),
    ],
)
async def test_a_file_that_is_no_whole_history_is_refused_with_the_cause(host, tmp_path, spoil, message):
    path = await save(host, tmp_path / "saved.jsonl", LAST)
    path.write_text(spoil(path.read_text()))
    with pytest.raises(UsageError, match=message):
        await replay_saved(build(), path)


async def test_a_saved_history_of_a_behavior_that_the_app_lacks_does_not_pass(host, tmp_path):
    [difference] = await replay_saved(App("past", []), await save(host, tmp_path / "saved.jsonl", LAST))
    assert "the app has no behavior StateMachine/Last" in str(difference)
