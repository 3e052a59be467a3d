"""Scheduled events. An event with one of the `RULES` among its attributes is stored, and runs when it is due."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import ROUND_CEILING, Decimal
from typing import TypedDict

from msgspec import Struct
from msgspec.structs import replace

from stateflows_es.model import times
from stateflows_es.model.cron import Cron
from stateflows_es.model.envelope import SCHEDULE_ATTRIBUTES, Envelope
from stateflows_es.model.errors import UsageError, excerpt

ID, AFTER, AT, EVERY, CRON, ZONE = SCHEDULE_ATTRIBUTES
RULES = frozenset({AFTER, AT, EVERY, CRON, ZONE})

MAX_ID_LENGTH = 4096


class When(TypedDict, total=False):
    """`after`, `at` or `cron`; or `every`, whose first time `after` or `at` may give."""

    after: timedelta
    at: datetime
    every: timedelta
    cron: str
    zone: str


class Scheduled(Struct, frozen=True):
    type: str
    data: bytes
    attributes: Mapping[str, str]
    occurrence: str
    """The event id of the next occurrence."""
    due: int = 0
    every: int = 0
    cron: str = ""
    zone: str = ""
    order: int = 0
    """Among those of one instance, which decides between equal times."""

    def next_after(self, time: int) -> int | None:
        if self.cron:
            return Cron(self.cron, self.zone).next_after(time)
        return min(time + self.every, times.LATEST) if self.every else None


def is_asked_for(envelope: Envelope) -> bool:
    return not RULES.isdisjoint(envelope.attributes)


def rule_attributes(when: When) -> dict[str, str]:
    attributes = {}
    for name, value in when.items():
        if name in ("after", "every") and isinstance(value, timedelta):
            text = times.to_seconds_text(max(times.from_timedelta(value), 0))
        elif name == "at" and isinstance(value, datetime):
            text = times.to_text(max(times.from_datetime(value), 0))
        elif name in ("cron", "zone") and isinstance(value, str):
            text = value
        else:
            raise UsageError(
                f"a schedule takes after= and every= as a timedelta, at= as a datetime, and cron= and zone= as "
                f"text, not {name}={value!r}"
            )
        attributes[f"schedule{name}"] = text
    return attributes


def plan(type_name: str, data: bytes, attributes: Mapping[str, str], occurrence: str, sent_at: int) -> Scheduled:
    """Raises `UsageError` unless the attributes give one rule."""
    given = RULES & attributes.keys()
    if given not in ({AFTER}, {AT}, {EVERY}, {AFTER, EVERY}, {AT, EVERY}, {CRON}, {CRON, ZONE}):
        raise UsageError(
            "a schedule needs one of after, at, every and cron; every may have after or at for its first time, "
            "and cron may have a zone"
        )
    if len(attributes[ID]) > MAX_ID_LENGTH:
        raise UsageError(f"{ID} is longer than the limit of {MAX_ID_LENGTH} characters")
    kept = {name: text for name, text in attributes.items() if name not in RULES}
    scheduled = Scheduled(type_name, data, kept, occurrence)
    if CRON in given:
        scheduled = replace(scheduled, cron=attributes[CRON], zone=attributes.get(ZONE, "UTC"))
    elif EVERY in given:
        scheduled = replace(scheduled, every=_read_seconds(attributes, EVERY))
        if not scheduled.every:
            raise UsageError("a schedule's interval must be above zero")
    due: int | None
    if AT in given:
        due = max(times.read_attribute(AT, attributes[AT], round_up=True), 0)
    elif AFTER in given:
        due = min(max(sent_at, 0) + _read_seconds(attributes, AFTER), times.LATEST)
    elif (due := scheduled.next_after(max(sent_at, 0))) is None:
        raise UsageError(f"the cron expression {excerpt(scheduled.cron)} has no time left before the year 10000")
    return replace(scheduled, due=due)


def _read_seconds(attributes: Mapping[str, str], name: str) -> int:
    try:
        if (seconds := Decimal(attributes[name])) >= 0 and seconds.is_finite():
            return int(min(seconds * 1000, Decimal(times.LATEST)).to_integral_value(ROUND_CEILING))
    except ArithmeticError:
        pass
    raise UsageError(f"{name} must be a number of seconds, not {excerpt(attributes[name])}")
