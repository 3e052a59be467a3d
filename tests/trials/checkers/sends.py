"""A turn sends what its handler says, and each send runs once, in the order of its sender's turns."""

from collections import defaultdict

from msgspec import json

from tests.trials.checkers.comparing import differences_in_order
from tests.trials.checkers.turns import CHECKPOINT, TIMER
from tests.trials.workload.ledger import witness

_BETWEEN_PARTITIONS = {"stateflows.Subscribe", "stateflows.Unsubscribe"}


def check(history):
    sent, received = defaultdict(list), defaultdict(list)
    for key, turns in history.turns.items():
        for turn in turns:
            sends = sends_of(turn)
            # Alarms and mills have models of their own.
            if turn.behavior not in ("Alarm", "Mill") and sends != (due := _due_from(turn)):
                yield from differences_in_order(f"of {turn}, the send", due, sends)
            for to, *event in sends:
                sent[key, to].append(tuple(event))
    for turn, *_ in history.runs.values():
        if sender := _sender_of(turn):
            received[sender, turn.key].append((turn.type, turn.tag))
    for pair in sorted(sent.keys() | received.keys()):
        yield from differences_in_order("from {} to {}, the send".format(*pair), sent[pair], received[pair])


def sends_of(turn):
    return [
        (send["key"], send["type"], json.decode(send["data"]).get("tag", ""))
        for send in turn.sent
        if send["type"] not in _BETWEEN_PARTITIONS
    ]


def is_occurrence(turn):
    return "scheduleid" in turn.attributes and turn.status != "Deferred" and not turn.position


def _sender_of(turn):
    if turn.position or turn.type in (TIMER, CHECKPOINT, "Linked") or "call" in turn.marks or is_occurrence(turn):
        return None
    return turn.key.replace("Alarm.Wound", "Alarm") if turn.behavior == "Alarm.Wound" else turn.source or "nobody"


def _due_from(turn):
    match turn.is_consumed and turn.type, turn.data:
        case "HandOn", {"route": [to, *rest]}:
            return [(to, "Inscribe", f"{turn.tag}/a"), (to, "HandOn" if rest else "Inscribe", f"{turn.tag}/b")]
        case "Falter", _:
            return [(witness["0"].key, "Inscribe", f"{turn.tag}/a")]
        case "Heed", {"publisher": to}:
            return [(to, "Inscribe", f"{turn.tag}/a")]
        case "Promise", {"to": to} if to != turn.key:
            return [(to, "Chime", f"{turn.tag}/due")]
    return []
