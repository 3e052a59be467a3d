"""Seeded, made-up traffic for the Fine chart, in the columns of a real log."""

import csv
from collections.abc import Iterator
from pathlib import Path
from random import Random

COLUMNS = ("case_id", "activity", "cents", "dismissal")

Step = tuple[str, int | None, str]

_APPEAL = (
    "Insert Date Appeal to Prefecture",
    "Send Appeal to Prefecture",
    "Receive Result Appeal from Prefecture",
    "Notify Result Appeal to Offender",
)


def write_log(path: Path, fines: int, seed: int) -> None:
    """The fines overlap in time, as real ones do."""
    random = Random(seed)
    rows = []
    for number in range(fines):
        day = random.randrange(365)
        for step in _story(random):
            day += random.randrange(60)
            rows.append((day, f"F{number}", *step))
    rows.sort(key=lambda row: row[0])
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *(row[1:] for row in rows)])


def _story(random: Random) -> Iterator[Step]:
    amount = random.choice([2200, 3600, 3800, 7400, 14800])
    yield "Create Fine", amount, "NIL"
    if random.random() < 0.3:
        yield "Payment", amount, ""
        return
    postage = random.choice([1100, 1300, 1550])
    yield "Send Fine", postage, ""
    if random.random() < 0.2:
        return
    yield "Insert Fine Notification", None, ""
    # A few appeals lack their first step, so that some events fit no transition.
    if random.random() < 0.1:
        for activity in _APPEAL[random.random() < 0.1 : random.randint(1, 4)]:
            yield activity, None, random.choice(["NIL", "#"]) if activity == _APPEAL[1] else ""
    if random.random() < 0.03:
        yield "Appeal to Judge", None, random.choice(["NIL", "G"])
    yield "Add penalty", 2 * amount, ""
    for _ in range(random.choice([0, 0, 0, 1, 1, 2, 3])):
        yield "Payment", random.choice([amount, amount + postage, 2 * amount + postage]), ""
    if random.random() < 0.7:
        yield "Send for Credit Collection", None, ""
