"""An unjoined call runs once, however often its caller does, and the caller gets that run's answer."""

from collections import defaultdict

from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.verdicts import has_waited


def check(history):
    ran, made = defaultdict(list), set()
    for turn in history.turns_of("Witness") + history.turns_of("Ledger"):
        if "call" in turn.marks and turn.is_consumed:
            ran[turn.key, turn.tag].append(turn)
    for turn in history.turns_of("Ledger"):
        if turn.type == "Consult":
            calls = [(callee, f"{turn.tag}/{number}") for number, callee in enumerate(turn.data["callees"])]
            made.update(calls)
            for consulted in turn.publications("Consulted"):
                yield from _check_answers(history, turn, zip(calls, consulted["answers"], strict=True), ran)
    for call, turns in ran.items():
        if call not in made:
            yield Violation("surplus", f"nobody called for {turns[0]}")
        if len(turns) > 1:
            yield Violation("repeated", f"the call {turns[1]} had run at revision {turns[0].revision}")


def _check_answers(history, turn, answers, ran):
    for call, answer in answers:
        if call not in ran:
            yield Violation("lost", f"{turn} made the call {call}, which has no committed turn")
        elif answer is None:
            if not any(has_waited(history, turn, asked["error"]) for asked in turn.answers):
                yield Violation("wrong verdict", f"{turn} gave up the call {call} before its time")
        elif answer != ran[call][0].response:
            yield Violation("false reply", f"{turn} heard {answer}, not {ran[call][0].response}, from {ran[call][0]}")
