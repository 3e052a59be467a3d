"""Each committed record on `events` runs once and in order, and nothing else does."""

from collections import defaultdict
from itertools import pairwise

from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.turns import MIGRATE

_REMEMBERED = {"Consumed", "NotConsumed", "Deferred", "Forwarded", "Accepted"}
# What is only answered, and leaves no turn.
_ANSWERS_ALONE = {
    ("ContextValuesRequest", "Consumed"),
    ("ActivityCheckpoint", "Consumed"),
    ("TokensInput", "Overloaded"),
    (MIGRATE, "NotConsumed"),
}


def check(history):
    yield from _check_writes(history)
    yield from _check_origins(history)
    yield from _check_fates(history)
    yield from _check_order(history)


def receipts(history):
    """By instance and id, the first turn after which that id is a duplicate."""
    found = {}
    for key, turns in history.turns.items():
        for turn in turns:
            if turn.position and turn.id and turn.status in _REMEMBERED:
                found.setdefault((key, turn.id), turn)
    return found


def _check_writes(history):
    written = defaultdict(list)
    for item in history.inputs.values():
        if item.attempt is None or item.attempt >= len(history.told):
            yield Violation("surplus", f"nobody sent {item}")
        written[item.attempt].append(item)
    latest = {}
    for number, attempt in enumerate(history.told):
        items = written[number]
        if attempt.way == "abort" and items:
            yield Violation("aborted read", f"its transaction was aborted, yet a reader got {items[0]}")
        elif len(items) > 1:
            yield Violation("repeated", f"one write is at {items[0].position} as well as {items[1]}")
        elif attempt.is_written and not items:
            yield Violation("lost", f"attempt {number} was acknowledged and is not on events: {attempt}")
        elif attempt.is_written:
            partition, offset = items[0].position
            path = attempt.sender, attempt.way, attempt.key, partition
            if offset < latest.get(path, -1) and attempt.way != "send":
                yield Violation("reordered", f"a later post of its sender is at {latest[path]}, behind {items[0]}")
            latest[path] = offset


def _check_origins(history):
    for turns in history.runs.values():
        if (turn := turns[0]).position is None:
            continue
        item = history.inputs.get(turn.position)
        if item is None:
            yield Violation("aborted read", f"{turn} ran {turn.position}, which is no committed record")
        elif (turn.key, turn.type, turn.data) != (item.key, item.envelope.get("type"), item.envelope.get("data")):
            yield Violation("altered", f"{turn} is not {item}")
    for position in history.refusals.keys() - history.inputs.keys():
        yield Violation("aborted read", f"{position} was refused, and is no committed record")


def _check_fates(history):
    first_runs = receipts(history)
    for position, item in history.inputs.items():
        turns, refusals = history.runs.get(position, []), history.refusals.get(position, [])
        first = first_runs.get((item.key, item.envelope.get("id")))
        if len(refusals) + bool(turns) > 1:
            yield Violation("repeated", f"it was refused, and then dealt with again: {item}")
        elif turns and first and turns[-1].revision > first.revision and first.position != position:
            yield Violation("repeated", f"{turns[-1]} has the id of {first}")
        elif turns or refusals or _is_only_answered(history, item) or _is_idle_request(history, item):
            continue
        elif first is None:
            yield Violation("lost", f"nothing came of {item}")
        elif first.position[0] == position[0] and first.position > position:
            yield Violation("reordered", f"{first} ran in place of the earlier {item}")


def _is_only_answered(history, item):
    replies = history.replies.get(item.position, [])
    return any((item.envelope.get("type"), reply["status"]) in _ANSWERS_ALONE for reply in replies)


def _is_idle_request(history, item):
    """One without an id is not journaled if it changes nothing, as when its instance is finalized in its turn."""
    if item.envelope.get("id") or item.envelope.get("type") not in ("Inscribe", "WindUp"):
        return False
    may_have_met_the_end = False
    for turn in history.turns.get(item.key, []):
        if turn.position and turn.position[0] == item.position[0]:
            if turn.position > item.position:
                break
            may_have_met_the_end = False
        may_have_met_the_end |= turn.after.lifecycle == "Finalized"
    return may_have_met_the_end


def _check_order(history):
    """A partition is one path, whoever wrote to it. Only a migration may overtake."""
    paths = defaultdict(list)
    for key, turns in history.turns.items():
        for turn in turns:
            if turn.position and turn.type != MIGRATE:
                paths[key, turn.position[0]].append(turn)
    for turns in paths.values():
        for earlier, later in pairwise(turns):
            if later.position < earlier.position:
                yield Violation("reordered", f"{later} was written before {earlier}")
