"""A scheduled event runs once and never early, and a recurring one not after its end."""

from tests.trials.checkers.comparing import differences
from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.sends import is_occurrence


def check(history):
    turns = history.turns_of("Ledger")
    due = {}
    for turn in turns:
        if turn.type == "Promise" and turn.is_consumed:
            due[turn.data["to"], f"{turn.tag}/due"] = turn.time + turn.data["ms"]
        elif turn.type == "Chime" and turn.position:
            due[turn.key, turn.tag] = turn.event_time + _ms(turn.attributes["scheduleafter"])
    chimes = [turn for turn in turns if turn.type == "Chime" and is_occurrence(turn) and turn.is_consumed]
    yield from differences("the scheduled Chime", list(due), [(turn.key, turn.tag) for turn in chimes])
    for turn in chimes:
        yield from _check_time(turn, due.get((turn.key, turn.tag), 0))
    yield from _check_beats(turns)


def _check_beats(turns):
    beats = {}
    for turn in turns:
        if turn.type == "Beat" and turn.position:
            every = _ms(turn.attributes["scheduleevery"])
            beats[turn.key, turn.tag] = turn.event_time + every, every
        elif turn.type == "stateflows.Unschedule":
            beats.pop((turn.key, turn.data["id"]), None)
        elif turn.type == "Beat" and (turn.key, turn.tag) not in beats:
            yield Violation("surplus", f"{turn} has no schedule, or one that had ended")
        elif turn.type == "Beat":
            due, every = beats[turn.key, turn.tag]
            yield from _check_time(turn, due)
            beats[turn.key, turn.tag] = due + every, every


def _check_time(turn, due):
    if turn.time < due:
        yield Violation("early", f"{turn} ran {due - turn.time} ms before it was due")


def _ms(seconds):
    return round(float(seconds) * 1000)
