"""A turn as a line of `history --json`, which has all that a replay needs."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance
from stateflows_es.model.times import to_text
from stateflows_es.replay.comparison import SECOND_INFO
from stateflows_es.replay.recorded import Amendment, Recorded, Schedules
from stateflows_es.wire.stored import decode_instance, encode_arrival

FORMAT = 1

_AS_THEY_ARE = ("topic", "topic_id", "partition", "offset", "marks", "tape", "imposed")


def line_of(recorded: Recorded, amendment: Amendment | None) -> dict[str, Any]:
    """`amendment` has what has happened to the instance since the line before."""
    turn = recorded.fields
    recording = {"format": FORMAT, **{name: turn[name] for name in _AS_THEY_ARE}}
    recording["answers"] = [
        {"asked": each["asked"].decode(), "shape": each["shape"], "place": each["place"]} for each in turn["answers"]
    ]
    if not recorded.is_whole:
        recording["is_whole"] = False
    if amendment is not None:
        recording["amended"] = {"after": _state(amendment.after), "scheduled": _schedules(amendment.schedules)}
    return {
        "key": recorded.key,
        "revision": turn["revision"],
        "time": to_text(turn["time"]),
        "type": turn["type"],
        "data": read_json(turn["data"]),
        "attributes": turn["attributes"],
        "event_time": to_text(turn["event_time"]),
        "status": turn["status"],
        "version": turn["version"],
        "transitions": turn["transitions"],
        "states": turn["states"],
        "published": published_in(recorded),
        "sent": sent_in(recorded),
        "scheduled": _schedules(recorded.schedules),
        "answers": [_answer(**item) for item in turn["answers"]],
        "response": read_json(turn["response"] or b"null"),
        "errors": turn["errors"],
        "after": _state(recorded.after),
        "recording": recording,
    }


def published_in(turn: Recorded) -> list[dict[str, Any]]:
    published = turn.fields["published"]
    return [item | {"data": read_json(item["data"])} for item in published if item["type"] != SECOND_INFO]


def sent_in(turn: Recorded) -> list[dict[str, Any]]:
    return [_send(**item) for item in turn.fields["sent"]]


def export_line(key: str, instance: Instance) -> dict[str, Any]:
    line = {
        "key": key,
        "status": instance.lifecycle,
        "version": instance.version,
        "revision": instance.revision,
        "states": instance.states,
        "data": Raw(instance.data),
    }
    if instance.state_data and class_of(key).startswith("StateMachine/"):  # An entity's is bookkeeping.
        line["state_data"] = {state: Raw(data) for state, data in instance.state_data.items()}
    return line


def read_json(data: bytes) -> Raw | str:
    """On one line, with its numbers untouched. An invalid event's data may be anything, and is shown as text."""
    try:
        return Raw(msgspec.json.format(data.decode(), indent=-1))
    except (ValueError, RecursionError):
        return data.decode(errors="backslashreplace")


def as_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _send(key: str, type: str, data: bytes, app: str, attributes: Mapping[str, str]) -> dict[str, Any]:
    return {
        "key": key,
        "type": type,
        "data": read_json(data),
        **({"app": app} if app else {}),
        "attributes": attributes,
    }


def _answer(function: str, value: bytes, error: str, id: str, **_: object) -> dict[str, Any]:
    return {"function": function, "value": read_json(value or b"null"), "error": error, **({"id": id} if id else {})}


def _schedules(schedules: Schedules) -> dict[str, Any]:
    return {
        name: each and asdict(each) | {"data": read_json(each.data), "due": to_text(each.due)}
        for name, each in schedules.items()
    }


def _state(value: bytes | None) -> dict[str, Any] | None:
    if value is None:
        return None
    instance = decode_instance(value)
    rarer = {
        "state_data": {name: read_json(data) for name, data in instance.state_data.items()},
        "history": instance.history,
        "timers": [asdict(timer) | {"due": to_text(timer.due)} for timer in instance.timers],
        "deferred": [
            {"type": item.envelope.type, "expires": item.expires, "record": encode_arrival(item.envelope.arrival)}
            for item in instance.deferred
        ],
        "entries": instance.entries,
    }
    stage = {"status": instance.lifecycle, "version": instance.version, "states": instance.states}
    return stage | {"data": read_json(instance.data)} | {name: part for name, part in rarer.items() if part}
