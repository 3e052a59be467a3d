"""What led to a turn: as far as its own record tells, and then back through the turns of other instances."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple

from stateflows_es.model import scheduling
from stateflows_es.model.entries import MARK
from stateflows_es.model.envelope import OWN_TOPIC
from stateflows_es.model.events import ExceptionEvent, TimeEvent, wire_name
from stateflows_es.model.notifications import is_delivery
from stateflows_es.model.times import to_text
from stateflows_es.model.topics import Layout, Topic, source_in
from stateflows_es.replay.following import read_journal
from stateflows_es.replay.recorded import Recorded, instance_in
from stateflows_es.runtime.ports import Log
from stateflows_es.runtime.reading import unreadable
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.control import call_of
from stateflows_es.wire.journal import TURN
from stateflows_es.wire.records import home_of

MAX_DEPTH = 16

_TIMER, _EXCEPTION = wire_name(TimeEvent), wire_name(ExceptionEvent)
_NOTIFICATION_ID = re.compile(r"(?P<key>[^@]+)@(?P<revision>\d+)\..*\.(?P<time>\d+)")
_FROM_AN_INSTANCE = ("send", "call", "joined call", "notification", "embedding")

Cause = dict[str, Any]


def cause_in(turn: Recorded) -> Cause | None:
    """None for an event from outside that names no sender."""
    fields = turn.fields
    source = fields["attributes"].get("source", "")
    if topic := source_in(fields["topic"]):
        return {"kind": "source", "topic": topic.name, "partition": fields["partition"], "offset": fields["offset"]}
    if fields["topic"] != OWN_TOPIC or turn.is_checkpoint:
        return {"kind": "outside", "sender": source} if source else None
    event = turn.envelope()
    if event.type in (_TIMER, _EXCEPTION):
        return {"kind": "timer" if event.type == _TIMER else "failure"}
    if scheduling.ID in event.attributes and not scheduling.is_asked_for(event):
        return {"kind": "schedule"}
    if call := call_of(event):
        kind = "joined call" if call.attempt else "call"
    else:
        kind = "notification" if is_delivery(event) else "embedding" if MARK in event.marks else "send"
    return {"kind": kind, "key": source, "id": event.event_id}


class Origins:
    """Is shown an instance's turns in order, and remembers in which revision each timer and schedule was set."""

    def __init__(self) -> None:
        self._timers: dict[str, int] = {}
        self._schedules: dict[str, int] = {}

    def cause_of(self, turn: Recorded) -> Cause | None:
        cause, revision, attributes = cause_in(turn), turn.fields["revision"], turn.fields["attributes"]
        if cause and cause["kind"] == "timer":
            cause["revision"] = self._timers.get(attributes["id"])
        elif cause and cause["kind"] == "schedule":
            cause["revision"] = self._schedules.get(attributes[scheduling.ID])
        elif cause and cause["kind"] == "failure":
            cause["revision"] = revision - 1 or None
        self._timers = {timer.id: self._timers.get(timer.id, revision) for timer in instance_in(turn.after).timers}
        for schedule_id, scheduled in turn.schedules.items():
            if scheduled is None:
                self._schedules.pop(schedule_id, None)
            else:
                self._schedules.setdefault(schedule_id, revision)
        return cause


class _Clue(NamedTuple):
    """The id of what an instance sent, called or published."""

    key: str
    id: str


async def trace_causes(log: Log, layout: Layout, causes: Iterable[Cause | None]) -> None:
    """Adds to each the `turn` that it came from, whose own `cause` gets one too. Each step back is one more reading."""
    for _ in range(MAX_DEPTH):
        wanted: defaultdict[_Clue, list[Cause]] = defaultdict(list)
        for cause in causes:
            if cause and cause["kind"] in _FROM_AN_INSTANCE:
                published = cause["kind"] == "notification" and _NOTIFICATION_ID.fullmatch(cause["id"])
                wanted[_Clue(published["key"] if published else cause["key"], cause["id"])].append(cause)
        by_partition: defaultdict[int, set[_Clue]] = defaultdict(set)
        for clue in wanted:
            by_partition[home_of(clue.key.encode(), layout.partitions)].add(clue)
        causes = []
        for partition, clues in by_partition.items():
            for clue, turn in (await _find(log, layout, partition, clues)).items():
                causes.append(turn["cause"])
                for cause in wanted[clue]:
                    cause["turn"] = turn


async def _find(log: Log, layout: Layout, partition: int, clues: set[_Clue]) -> Mapping[_Clue, dict[str, Any]]:
    keys = {clue.key.encode() for clue in clues}
    published: defaultdict[tuple[str, int], list[tuple[_Clue, int]]] = defaultdict(list)
    for clue in clues:
        if match := _NOTIFICATION_ID.fullmatch(clue.id):
            published[clue.key, int(match["revision"])].append((clue, int(match["time"])))
    found: dict[_Clue, dict[str, Any]] = {}
    async with aclosing(read_journal(log, layout, partition)) as portions:
        async for portion in portions:
            for record in (record for record in portion.records if record.key in keys):
                try:
                    key, fields = (record.key or b"").decode(), TURN.decode(record.value)
                except UnknownFormat as error:
                    raise unreadable(layout, (Topic.JOURNAL, partition), record.offset, error) from None
                ids = [*(each["attributes"]["id"] for each in fields["sent"]), *(e["id"] for e in fields["answers"])]
                # A call that a retry has repeated ran for the first attempt.
                made = {_Clue(key, each) for each in ids} & clues - found.keys()
                made |= {clue for clue, time in published.get((key, fields["revision"]), ()) if fields["time"] <= time}
                if made:
                    turn = {"revision": fields["revision"], "time": to_text(fields["time"]), "type": fields["type"]}
                    cause = cause_in(Recorded(key, fields, None, None, {}))
                    found |= {clue: {"key": key, **turn, "cause": cause and dict(cause)} for clue in made}
    return found
