"""What could not be run is in `dead-letters` once, with its cause, and nothing else is."""

from collections import Counter

from tests.trials.checkers.comparing import differences
from tests.trials.checkers.streams import DROPPED

_FAULTS = {"Failed", "Aborted", "Invalid", "Undelivered"}


def check(history):
    expected = Counter()
    for position, item in history.inputs.items():
        causes = [(refusal["status"], refusal["error"]) for refusal in history.refusals.get(position, [])]
        causes += [(turn.status, turn.error) for turn in history.runs.get(position, [])[-1:] if turn.status in _FAULTS]
        expected.update((item.key, position, item.record.value, *cause) for cause in causes)
    found = Counter(
        (
            key,
            (int(headers["dl_partition"]), int(headers["dl_offset"])),
            value,
            headers["dl_status"],
            headers["dl_error"],
        )
        for key, headers, value in history.letters
        if headers.get("ce_type") != DROPPED
    )
    yield from differences("the dead letter", expected, found)
