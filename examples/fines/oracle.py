"""The rules of the Fine chart as plain branches. It shares no code with the engine, so it can judge it."""

from collections.abc import Iterable
from typing import TypedDict


class Case(TypedDict):
    closed: str
    """`New`, empty while the fine is open, or the state that it was closed in."""
    notice: str
    balance: str
    appeal: str
    amount: int
    expenses: int
    paid: int


Row = tuple[str, str, int, str]
"""Case, activity, cents and dismissal."""

_AT_PREFECTURE = ("Filed", "Forwarded", "Decided", "Communicated")


def new_case() -> Case:
    return Case(closed="New", notice="Created", balance="Unpaid", appeal="NoAppeal", amount=0, expenses=0, paid=0)


def apply(case: Case, activity: str, cents: int, dismissal: str) -> bool:
    """Returns whether the event was consumed."""
    due = case["amount"] + case["expenses"]
    if case["closed"] == "New":
        if activity != "Create Fine":
            return False
        case["closed"], case["amount"] = "", cents
    elif activity == "Payment":
        case["paid"] += cents
        case["balance"] = "PartlyPaid"
        if not case["closed"] and case["paid"] >= due:
            case["closed"] = "Paid"
    elif case["closed"]:
        return False
    elif activity == "Send Fine" and case["notice"] == "Created":
        case["notice"], case["expenses"] = "Sent", case["expenses"] + cents
    elif activity == "Insert Fine Notification" and case["notice"] == "Sent":
        case["notice"] = "Notified"
    elif activity == "Add penalty" and case["notice"] == "Notified":
        case["notice"], case["amount"] = "Penalized", cents
    elif activity == "Send for Credit Collection" and case["paid"] < due:
        case["closed"] = "InCollection"
    elif (activity, dismissal) in (("Send Appeal to Prefecture", "#"), ("Appeal to Judge", "G")):
        case["closed"] = "Dismissed"
    elif activity == "Insert Date Appeal to Prefecture" and case["appeal"] == "NoAppeal":
        case["appeal"] = "Filed"
    elif activity == "Send Appeal to Prefecture" and case["appeal"] == "Filed":
        case["appeal"] = "Forwarded"
    elif activity == "Receive Result Appeal from Prefecture" and case["appeal"] == "Forwarded":
        case["appeal"] = "Decided"
    elif activity == "Notify Result Appeal to Offender" and case["appeal"] == "Decided":
        case["appeal"] = "Communicated"
    elif activity == "Appeal to Judge" and case["appeal"] != "AtJudge":
        case["appeal"] = "AtJudge"
    else:
        return False
    return True


def active_states(case: Case) -> list[str]:
    if case["closed"]:
        return ["New"] if case["closed"] == "New" else ["Closed", case["closed"]]
    inside = ["AtPrefecture"] if case["appeal"] in _AT_PREFECTURE else []
    return ["Open", case["notice"], case["balance"], *inside, case["appeal"]]


class Expected:
    """By case: what `stateflows export` must show, and the receipts that must be published, in order."""

    def __init__(self, rows: Iterable[Row]) -> None:
        cases: dict[str, Case] = {}
        revisions: dict[str, int] = {}
        self.receipts: dict[str, list[dict[str, int]]] = {}
        for name, activity, cents, dismissal in rows:
            case = cases.setdefault(name, new_case())
            revisions[name] = revisions.get(name, 0) + 1
            if apply(case, activity, cents, dismissal) and activity == "Payment":
                self.receipts.setdefault(name, []).append({"cents": cents, "paid": case["paid"]})
        self.events = sum(revisions.values())
        self.instances = {
            name: {
                "revision": revisions[name],
                "states": active_states(case),
                "data": {"amount": case["amount"], "expenses": case["expenses"], "paid": case["paid"]},
            }
            for name, case in cases.items()
        }
