"""The examples and names in docs/wire.md are what the product reads and writes."""

import json
import re

import pytest

from stateflows_es import App, Event, StateMachine
from stateflows_es.behaviors.activities import image
from stateflows_es.model.events import BUILT_INS, Initialize, NotificationsRequest, Startup
from stateflows_es.model.keys import Key, canonical
from stateflows_es.model.outcome import Instance
from stateflows_es.model.times import to_datetime, to_text
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from stateflows_es.wire import outgoing
from stateflows_es.wire.incoming import decode_event
from tests.support import ward
from tests.wire.support import KEY, NOW, ROOT, arrival, headers_of, schema_names

PAGE = (ROOT / "docs" / "wire.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in re.split(r"^#+ ", PAGE, flags=re.MULTILINE)[1:])
EXAMPLES = {
    heading: [json.loads(block) for block in re.findall(r"```json\n(.*?)```", text, re.DOTALL)]
    for heading, text in SECTIONS.items()
    if "```json" in text
}


class Pay(Event):
    cents: int


class Paid(Event):
    cents: int


@pytest.fixture
def turn():
    """Runs a record on an order that is open and unpaid after two turns."""
    order = StateMachine("Order")
    open_ = order.state("Open", initial=True)
    unpaid, settled = open_.state("Unpaid", initial=True), open_.state("Settled")
    unpaid.on(Pay, to=settled, do=lambda ctx, pay: ctx.publish(Paid(cents=pay.cents)))
    pipeline = App("shop", [order])._pipelines["StateMachine/Order"]

    async def run(record):
        started = await pipeline.run(Instance(revision=1), decode_event(arrival({"type": "Initialize"})), NOW, None, 1)
        event = decode_event(record)
        return event, await pipeline.run(started.instance, event, NOW, None, 1)

    return run


def shown(record):
    return {"key": record[0].decode(), "headers": headers_of(record), "value": json.loads(record[1])}


def test_no_example_goes_unchecked():
    assert {heading: len(examples) for heading, examples in EXAMPLES.items()} == {
        "Structured mode": 2,
        "Binary mode": 1,
        "Scheduling": 1,
        "Tokens": 1,
        "Notifications": 1,
        "Status of an instance": 1,
        "Queries": 1,
        "Replies": 2,
        "Dead letters": 1,
        "Dropped tokens": 1,
    }


def test_the_spellings_of_keys():
    rows = re.findall(r"^\| `(.+)` \| `(.+)` \| `(.+)` \|$", SECTIONS["Keys"], re.MULTILINE)
    assert len(rows) == 4
    for instance, sent, written in rows:
        assert (Key.parse(f"a/b/c/{sent}").instance, canonical(f"a/b/c/{sent}")) == (instance, f"a/b/c/{written}")


async def test_the_events_run(turn):
    least, full = map(arrival, EXAMPLES["Structured mode"])
    for record in least, full, arrival(**EXAMPLES["Binary mode"][0]):
        event, outcome = await turn(record)
        assert (event.key, outcome.status) == (KEY, "Consumed")
        assert json.loads(outcome.publications[0].data) == {"cents": 1200}
    event = decode_event(full)
    assert (event.id, event.source, event.time, event.ttl_ms) == ("payment-7", "till-2", NOW, 3_600_000)


async def test_the_schedule(turn):
    _, outcome = await turn(arrival(EXAMPLES["Scheduling"][0]))
    assert (outcome.status, to_text(outcome.schedules["rent"].due)) == ("Deferred", "2030-02-01T08:00:00.000Z")


async def test_the_notification_and_the_reply(turn):
    event, outcome = await turn(arrival(EXAMPLES["Structured mode"][1]))
    notification = outgoing.notification(outcome.publications[0], event, outcome.revision, 0, NOW)
    assert shown(notification) == EXAMPLES["Notifications"][0]
    assert shown(outgoing.reply(event.arrival, event.key, event.attributes, outcome)) == EXAMPLES["Replies"][0]
    assert f"`{outgoing.retained_key(KEY, outcome.info.type).decode()}`" in SECTIONS["Retained notifications"]


@pytest.mark.parametrize("request_type", ["StateMachineInfoRequest", "BehaviorInfoRequest"])
async def test_the_status(turn, request_type):
    _, outcome = await turn(arrival({"type": request_type}))
    assert json.loads(outcome.response) == EXAMPLES["Status of an instance"][0]


async def test_the_query():
    order = StateMachine("Order", publish_info=False)
    order.state("Open", initial=True).on(Pay, do=lambda ctx, pay: ctx.publish(Paid(cents=pay.cents), retain=True))
    async with TestHost(App("shop", [order]), now=to_datetime(NOW)) as host:
        for event in Initialize(), Startup(), Pay(cents=1200):
            await host.client[order["42"]].send(event)
        assert (await host.client[order["42"]].send(NotificationsRequest())).response == EXAMPLES["Queries"][0]


async def test_the_dead_letter_and_the_reply_with_errors(turn):
    [letter] = EXAMPLES["Dead letters"]
    event, outcome = await turn(arrival(letter["value"]))
    assert shown(outgoing.dead_letter(event.arrival, "shop", outcome, NOW)) == letter
    assert shown(outgoing.reply(event.arrival, KEY, {"replyto": "r"}, outcome))["value"] == EXAMPLES["Replies"][1]


async def test_the_batch_and_the_dropped_tokens():
    [batch], [letter] = EXAMPLES["Tokens"], EXAMPLES["Dropped tokens"]
    broken = batch | {"id": "batch-2", "data": {"tokens": letter["value"]["tokens"]}}
    async with TestHost(ward.app, now=to_datetime(NOW)) as host:
        for value in batch, broken:
            await host.post_raw(letter["key"], json.dumps(value))
        await host.settle()
        assert [str(alarm.fahrenheit) for alarm in host.published(ward.Alarm)] == ["104", "105.8"]
        [record] = host._log.committed(Topic.DEAD_LETTERS)
    assert shown((record.key, record.value, record.headers)) == letter


def test_every_field_of_the_marking_is_described():
    rows = [set(re.findall(r"`(\w+)`", row)) for row in SECTIONS["Marking"].splitlines() if re.match(r"\|.*`", row)]
    fields = [set(record.__struct_fields__) for record in image._Record.__subclasses__()]
    assert sorted(map(sorted, rows)) == sorted(map(sorted, fields))


def test_every_built_in_event_and_schema_is_described():
    assert [name for name in BUILT_INS if f"`{name}`" not in SECTIONS["Built-in events"]] == []
    stored_formats = SECTIONS["Stored formats"] + SECTIONS["Tables"] + SECTIONS["Changes"]
    assert [name for name in schema_names() if f"`{name}`" not in stored_formats] == []
