"""The differences that a rebuild takes only with consent, since its state would not agree with what has happened."""

import logging
from collections.abc import Sequence

from stateflows_es.model.envelope import CALL
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.events import ActivityStreamFailure, Repair, wire_name
from stateflows_es.model.outcome import Outcome
from stateflows_es.model.statuses import NOT_INITIALIZED, ROLLS_BACK, Status
from stateflows_es.replay.differences import Change
from stateflows_es.replay.judge import difference_of
from stateflows_es.replay.recorded import Recorded, instance_in

logger = logging.getLogger("stateflows")

REPAIR = wire_name(Repair)
NOT_REPLAYED = (
    "this turn cannot be replayed, as its version is gone or the journal lacks what decided it, and the instance "
    "differs by then. If accepted, it goes on from the recorded state, and loses what today's code had changed"
)
INEXACT_STREAM = "the work up to this checkpoint cannot be replayed exactly, and the activity differs by then"
MIGRATED = "this migration changed what the newest version, run from the start, does not. If accepted, that is lost"

_OUTSIDE = ("sent", "called", "ran", "service")
_STREAM_FAILURE = wire_name(ActivityStreamFailure)


class ChangedOutside(StateflowsError):
    """The replay does otherwise than what other instances or systems have seen."""


class Consent:
    def __init__(self, is_given: bool) -> None:
        self._is_given = is_given
        self.count = 0

    def require(self, recorded: Recorded, changes: list[Change], reason: str) -> None:
        difference = difference_of(recorded, changes)
        if not self._is_given:
            raise ChangedOutside(
                f"{reason}.\n{difference}\nAccept all such turns with --accept-changes. Or correct the code, or give "
                "--as-recorded, which each take another prefix if this one has turns already"
            )
        logger.warning("accepted: %s.\n%s", reason, difference)
        self.count += 1


def stays_as_it_was(recorded: Recorded) -> bool:
    """Whether it failed, or was dead-lettered for want of a taker. It may run again, or have done so already."""
    status = recorded.fields["status"]
    return status in ROLLS_BACK or (status == Status.NOT_CONSUMED and bool(recorded.fields["errors"]))


def objection(records: Sequence[Recorded], changes: list[Change], outcome: Outcome, *, keeps_dropped: bool) -> str:
    """To a turn, or to the turns of a checkpoint. With `keeps_dropped`, dropped deferred events are dead letters."""
    last, paths = records[-1], {change.what.partition(".")[0].partition("[")[0] for change in changes}
    if outcome.status in ROLLS_BACK:
        return "today's code would have failed where the old did not"
    if any(path.startswith(_OUTSIDE) for path in paths):
        return (
            "today's code would have sent, called or run something else. A rebuild emits nothing and takes nothing "
            "back, so a timer that is now pending again would repeat what it did"
        )
    if any(CALL in each.fields["marks"] for each in records) and paths & {"status", "response"}:
        return "today's code would have answered a call otherwise, and the caller has acted on the old answer"
    if any("replyto" in each.fields["attributes"] for each in records) and "status" in paths:
        return "today's code would have given another status, and the sender has been told the old one"
    if "lifecycle" in paths and instance_in(last.after).lifecycle is NOT_INITIALIZED:
        return "today's code would have kept an instance that was deleted or reset, and its subscriptions have ended"
    if last.fields["type"] == REPAIR and outcome.version != last.fields["version"]:
        return f"this repair was made for version {last.fields['version']}, and would apply to {outcome.version}"
    if changes and (any(map(_has_lost_work, records)) or (keeps_dropped and _has_released_deferred(last))):
        return "this turn may have left dead letters whose work today's code would do, so that it is done twice"
    return ""


def _has_lost_work(recorded: Recorded) -> bool:
    return stays_as_it_was(recorded) or any(each["type"] == _STREAM_FAILURE for each in recorded.fields["published"])


def _has_released_deferred(recorded: Recorded) -> bool:
    before, after = (instance_in(value).deferred for value in (recorded.before, recorded.after))
    return not {each.envelope.identity for each in before} <= {each.envelope.identity for each in after}
