"""An instance's history in words."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from stateflows_es.cli.output import as_text
from stateflows_es.model.notifications import SUBSCRIBE, UNSUBSCRIBE, Interest
from stateflows_es.model.times import to_text
from stateflows_es.replay.following import Release
from stateflows_es.wire.outgoing import decode_reply

_SUBSCRIBING = {SUBSCRIBE: "subscribed to", UNSUBSCRIBE: "unsubscribed from"}
_BY_AN_INSTANCE = {
    "send": "sent by",
    "call": "called by",
    "joined call": "called in a transaction by",
    "notification": "published by",
    "embedding": "passed on from",
}
_BY_ITSELF = {"timer": "a timer set in", "schedule": "scheduled in", "failure": "follows the failure in"}
_MOST_CHANGES = 8
_LONGEST_VALUE = 60


def timeline_of(entry: dict[str, Any] | Release) -> Iterator[str]:
    if isinstance(entry, Release):
        yield _describe_release(entry.fields)
        return
    event = f"{entry['type']} {as_text(entry['data'])}"
    yield f"{entry['revision']:>4}  {entry['time']}  {event}: {entry['status']} [{', '.join(entry['states'])}]"
    yield from (f"      {line}" for line in _details(entry))


def _details(turn: dict[str, Any]) -> Iterator[str]:
    yield from _describe_cause(turn["cause"])
    yield from (_describe_answer(each["function"], each["value"], each["error"]) for each in turn["answers"])
    if changed := turn["changed"]:
        more = f", and {len(changed) - _MOST_CHANGES} more" * (len(changed) > _MOST_CHANGES)
        yield f"set {', '.join(map(_describe_change, changed[:_MOST_CHANGES]))}{more}"
    yield from map(_describe_send, turn["sent"])
    for each in filter(None, turn["scheduled"].values()):
        yield f"scheduled {each['type']} {as_text(each['data'])} for {each['due']}"
    yield from (f"published {each['type']} {as_text(each['data'])}" for each in turn["published"])
    yield from turn["errors"]


def _describe_cause(cause: Mapping[str, Any] | None, indent: str = "") -> Iterator[str]:
    if cause is None:
        return
    if (kind := cause["kind"]) == "source":
        yield f"{indent}from {cause['topic']}[{cause['partition']}] at offset {cause['offset']}"
    elif kind == "outside":
        yield f"{indent}from {cause['sender']}"
    elif kind in _BY_ITSELF:
        yield f"{indent}{_BY_ITSELF[kind]} {f'revision {n}' if (n := cause.get('revision')) else 'an earlier turn'}"
    elif turn := cause.get("turn"):
        yield f"{indent}{_BY_AN_INSTANCE[kind]} {turn['key']} in revision {turn['revision']}, on {turn['type']}"
        yield from _describe_cause(turn["cause"], indent + "  ")
    else:
        yield f"{indent}{_BY_AN_INSTANCE[kind]} {cause['key']}"


def _describe_change(change: Mapping[str, Any]) -> str:
    value = as_text(change["after"]) if "after" in change else "nothing"
    shown = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
    return f"{change['what'].removeprefix('data.')} = {shown}"


def _describe_release(release: Mapping[str, Any]) -> str:
    which = f" of {release['event_id']}" if release["event_id"] else ""
    who = f", by {release['source']}" if release["source"] else ""
    return f"      {to_text(release['time'])}  {release['command']}{which}{who}"


def _describe_answer(function: str, value: msgspec.Raw, error: str) -> str:
    if not function.startswith(("call of ", "joined call of ")):
        return f"ran {function}: {error or as_text(value)}"
    if error:
        return f"{function}: {error}"
    reply = decode_reply(bytes(value))
    response = "" if bytes(reply.response) == b"null" else f" {as_text(reply.response)}"
    errors = f" ({'; '.join(map(str, reply.errors))})" if reply.errors else ""
    return f"{function}: {reply.status}{response}{errors}"


def _describe_send(send: Mapping[str, Any]) -> str:
    name, data, target = send["type"], send["data"], f"{send['key']} in {send['app']}" if "app" in send else send["key"]
    if name in _SUBSCRIBING:
        with suppress(msgspec.DecodeError):  # a user's event may have any name
            return f"{_SUBSCRIBING[name]} {', '.join(msgspec.json.decode(data, type=Interest).types)} of {target}"
    return f"sent {name} {as_text(data)} to {target}"
