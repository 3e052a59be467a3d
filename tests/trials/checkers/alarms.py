"""A model of the alarm: its timers fire once and never early, and its clerk lives only while it is wound."""

from tests.trials.checkers.comparing import differences_in_order
from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.sends import sends_of
from tests.trials.checkers.turns import TIMER
from tests.trials.workload.alarm import TICK_MS

_TIMED = ("Wound", "Ringing")


def check(history):
    for key, turns in history.instances_of("Alarm"):
        phase, due, ticks = "NotInitialized", 0, 0
        for turn in turns:
            if turn.type == TIMER and phase not in _TIMED:
                yield Violation("repeated", f"{turn} fired a timer that was spent or cancelled")
                break
            if turn.type == TIMER:
                if turn.time < due:
                    yield Violation("early", f"{turn} ran {due - turn.time} ms before it was due")
                due, ticks = turn.time + TICK_MS, ticks - (phase == "Ringing")
            elif turn.type == "WindUp":
                due, ticks = turn.time + turn.data["ms"], turn.data["ticks"]
            status, reached = _step(phase, turn.type, ticks)
            if (turn.status, *(turn.after.states or [turn.after.lifecycle])) != (status, reached):
                yield Violation("wrong verdict", f"{turn} should have been {status}, from {phase} to {reached}")
                break
            due_sends = _to_clerk(turn, phase, reached)
            yield from differences_in_order(f"of {turn}, the send", due_sends, sends_of(turn))
            phase = reached
        else:
            if phase in _TIMED:
                yield Violation("lost", f"the timer of {key} that was due at {due} never fired")


def _step(phase, event, ticks):
    match phase, event:
        case "NotInitialized", "Finalize" | "Reset":
            return "Rejected", phase
        case _, "Reset":
            return "Consumed", "NotInitialized"
        case "Finalized", _:
            return "NotConsumed", phase
        case _, "Finalize":
            return "Consumed", "Finalized"
        case _, "WindUp":
            return "Consumed", "Wound"
        case "Wound", "Inscribe":
            return "Forwarded", phase
        case _, "Inscribe":
            return "Consumed", "Ringing" if phase == "Ringing" else "Idle"
    return "Consumed", "Ringing" if ticks else "Idle"


def _to_clerk(turn, phase, reached):
    clerk = turn.key.replace("Alarm", "Alarm.Wound")
    if turn.status == "Forwarded":
        return [(clerk, "Inscribe", turn.tag)]
    return [(clerk, "Finalize", "")] * (phase == "Wound") + [(clerk, "Initialize", "")] * (reached == "Wound")
