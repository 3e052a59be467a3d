"""A transfer is whole or not at all, transfers have one order, and an audit finds all the money."""

from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from msgspec import json

from tests.trials.checkers.comparing import differences
from tests.trials.checkers.evidence import Violation
from tests.trials.workload.bank import OPENING_CENTS


def check(history):
    due, order = [], TopologicalSorter()
    for turn in history.turns_of("Teller"):
        for remitted in turn.publications("Remitted"):
            due += _legs(turn) if remitted["is_paid"] else []
            yield from _check_transfer(history, turn, remitted["is_paid"])
        for reckoned in turn.publications("Reckoned"):
            yield from _check_audit(history, turn, reckoned["cents"])
    made, surplus = [], 0
    for key, turns in history.instances_of("Purse"):
        legs = [turn for turn in turns if turn.tag and turn.is_consumed]
        made += [(key, turn.type, turn.tag, turn.data["cents"], turn.response) for turn in legs]
        surplus += _cents(turns[-1].after) - OPENING_CENTS
        yield from (Violation("money", f"{turn} overdrew its purse") for turn in legs if _cents(turn.after) < 0)
        for earlier, later in pairwise(legs):
            order.add(later.tag, earlier.tag)
    for violation in differences("a transfer is not whole: the leg", due, made):
        yield Violation("money", violation.detail)
    if surplus:
        yield Violation("money", f"the purses have {surplus:+} cents in all")
    try:
        order.prepare()
    except CycleError as cycle:
        yield Violation("reordered", f"the purses disagree on the order of the transfers {cycle.args[1]}")


def _cents(state):
    return state.data.get("cents", OPENING_CENTS)


def _replies(turn):
    return [json.decode(answer["value"]) for answer in turn.answers]


def _legs(turn):
    legs = (turn.data["source"], "Levy"), (turn.data["to"], "Endow")
    heads = (reply["response"] for reply in _replies(turn))
    return [(key, kind, turn.tag, turn.data["cents"], next(heads, None)) for key, kind in legs]


def _check_transfer(history, turn, is_paid):
    if is_paid and turn.data["is_regretted"]:
        yield Violation("money", f"{turn} was paid although its handler raised")
    elif not is_paid:
        state = history.state_at(turn.data["source"], _replies(turn)[0]["revision"])
        if state is None or _cents(state) >= turn.data["cents"]:
            yield Violation("money", f"{turn} was declined on {state}")


def _check_audit(history, turn, cents):
    if cents != (total := OPENING_CENTS * len(turn.data["purses"])):
        yield Violation("money", f"{turn} found {cents} cents of {total}")
    for answer, reply in zip(turn.answers, _replies(turn), strict=True):
        key = answer["function"].rpartition(" ")[2]
        state = history.state_at(key, reply["revision"])
        if state is None or _cents(state) != reply["response"]["value"]:
            yield Violation("money", f"{turn} read {reply} from {key}, whose committed state there is {state}")
