"""Who asks gets one reply, which says what has committed, and the client passes it on as it is."""

from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.inputs import receipts


def check(history):
    first_runs = receipts(history)
    for position in history.replies.keys() - history.inputs.keys():
        yield Violation("aborted read", f"{position} has a reply, and is no committed record")
    for position, item in history.inputs.items():
        replies, wanted = history.replies.get(position, []), int("replyto" in item.envelope)
        if len(replies) != wanted:
            yield Violation("lost" if len(replies) < wanted else "repeated", f"{len(replies)} replies to {item}")
        told = [_gist(reply) for reply in replies]
        if told and told[0] != (truth := _truth(history, item, replies[0], first_runs)):
            yield Violation("false reply", f"{told[0]} and not {truth} was the reply to {item}")
        if item.attempt is not None and item.attempt < len(history.told):
            attempt = history.told[item.attempt]
            heard = attempt.status, attempt.revision, attempt.response, attempt.original_status
            if attempt.status and heard not in told:
                yield Violation("false reply", f"its sender heard {heard}, which is no committed reply to {item}")


def _gist(reply):
    return reply["status"], reply["revision"], reply["response"], reply["original_status"]


def _truth(history, item, reply, first_runs):
    if turns := history.runs.get(item.position):
        return turns[-1].status, turns[-1].revision, turns[-1].response, None
    if reply["status"] == "Duplicated":
        first = first_runs.get((item.key, item.envelope.get("id")))
        return first and ("Duplicated", first.revision, first.response, first.status)
    if (state := history.state_at(item.key, reply["revision"])) is None:
        return None
    if item.envelope.get("type") == "ContextValuesRequest" and reply["response"]:
        return "Consumed", state.revision, {**reply["response"], "data": state.data or None}, None
    return _gist(reply)
