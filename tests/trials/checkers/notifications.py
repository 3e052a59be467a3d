"""What committed turns publish is on `notifications` once and in order, and `retained` has the last values."""

from collections import defaultdict

from msgspec import json

from stateflows_es.model.topics import Topic
from tests.trials.checkers.chains import is_link
from tests.trials.checkers.comparing import differences, differences_in_order
from tests.trials.checkers.evidence import Violation

_INFO, _IMMEDIATE = "StateMachineInfo", "Pondering"
_OWN_NEWS = {"Ponder": "Bulletin", "HandOn": "Bulletin", "Consult": "Consulted"}
_TELLERS_NEWS = {"Remittance": "Remitted", "Reckon": "Reckoned"}


def check(history):
    yield from _check_turns(history)
    yield from _check_topic(history)
    yield from _check_immediates(history)
    yield from _check_infos(history)
    yield from _check_retained(history)


def _check_turns(history):
    for turns in history.turns.values():
        if turns[0].behavior == "Mill":
            continue
        for turn in turns:
            published = [(name, data.get("head")) for name, data in turn.published if name != _IMMEDIATE]
            if published != (due := _due_from(turn)):
                yield from differences_in_order(f"of {turn}, the notification", due, published)


def _due_from(turn):
    if not is_link(turn) or turn.behavior in ("Witness", "Purse") or turn.type == "Linked":
        return []
    head = turn.after.data.get("head")
    if turn.type in _TELLERS_NEWS:
        return [(_TELLERS_NEWS[turn.type], None), ("Linked", head)]
    if news := _OWN_NEWS.get(turn.type):
        return [("Linked", head), (news, head if news == "Bulletin" else None)]
    return [("Linked", head)]


def _check_topic(history):
    found = defaultdict(list)
    for key, headers, value in history.notifications:
        if headers["ce_type"] not in (_INFO, _IMMEDIATE):
            found[key].append((int(headers["ce_revision"]), headers["ce_type"], value))
    for key in sorted(found.keys() | history.turns.keys()):
        due = [
            (turn.revision, name, json.encode(data))
            for turn in history.turns.get(key, [])
            for name, data in turn.published
            if name != _IMMEDIATE
        ]
        yield from differences_in_order(f"of {key}, the notification", due, found[key])


def _check_immediates(history):
    due = [(turn.key, turn.tag) for turn in history.turns_of("Ledger") if turn.type == "Ponder"]
    found = [
        (key, json.decode(value)["tag"])
        for key, headers, value in history.notifications
        if headers["ce_type"] == _IMMEDIATE
    ]
    yield from differences("the immediate notification", due, found)


def _check_infos(history):
    latest = {}
    for key, headers, value in history.notifications:
        if headers["ce_type"] == _INFO:
            info, revision = json.decode(value), int(headers["ce_revision"])
            state = history.state_at(key, revision)
            if state is None or (info["status"], tuple(info["states"])) != (state.lifecycle, state.states):
                yield Violation("surplus", f"no committed turn of {key} at revision {revision} gave the status {info}")
            if revision <= latest.get(key, 0):
                yield Violation("repeated", f"the status of {key} at revision {revision} follows that at {latest[key]}")
            latest[key] = revision
    published = {
        (key, headers["ce_revision"]) for key, headers, _ in history.notifications if headers["ce_type"] == _INFO
    }
    for turn in history.turns_of("Alarm") + history.turns_of("Ledger"):
        if turn.before.states != turn.after.states and (turn.key, str(turn.revision)) not in published:
            yield Violation("lost", f"{turn} changed states, and published no status")


def _check_retained(history):
    due = {
        f"{key}|{headers['ce_type']}": (headers["ce_id"], value)
        for key, headers, value in history.notifications
        if headers["ce_type"] in (_INFO, "Bulletin")
    }
    found = {key: (headers.get("ce_id"), value) for key, headers, value in history.outputs(Topic.RETAINED)}
    for key in sorted(due.keys() | found.keys()):
        if due.get(key) != found.get(key):
            yield Violation("retained", f"{key} is {found.get(key)}, and was last published as {due.get(key)}")
