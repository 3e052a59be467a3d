"""Time triggers, and when each one is due."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from stateflows_es.model.cron import Cron, calendar_rule
from stateflows_es.model.errors import UsageError
from stateflows_es.model.times import from_datetime, from_timedelta

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1))
_EXPECTED = {
    "after": "a timedelta that is not negative, or a function of (ctx)",
    "at": "a datetime, or a function of (ctx)",
    "every": "a positive timedelta",
    "cron": "text",
    "calendar": "text",
}


@dataclass(frozen=True, slots=True)
class TimeTrigger:
    """Equal triggers of one state share a timer. `value` is whatever the user gave, until `check()` has passed."""

    kind: Literal["after", "at", "every", "cron", "calendar"]
    value: Any
    zone: str = "UTC"

    def __hash__(self) -> int:
        """A function, or a value that is still to be refused, may have no hash."""
        return hash(self.value) if isinstance(self.value, timedelta | datetime | str) else 0

    @property
    def is_computed(self) -> bool:
        return self.kind in ("after", "at") and callable(self.value)

    @property
    def recurs(self) -> bool:
        return calendar_rule(self.value)[1] if self.kind == "calendar" else self.kind in ("every", "cron")

    @property
    def label(self) -> str:
        if self.is_computed:
            name = getattr(self.value, "__name__", "")
            return f"{self.kind} {name}()" if name.isidentifier() else f"{self.kind} (computed)"
        if isinstance(self.value, timedelta):
            return f"{self.kind} {_in_words(self.value)}"
        text = self.value if self.kind == "calendar" else f"{self.kind} {self.value}"
        return f"{text}" if self.zone == "UTC" else f"{text} in {self.zone}"

    def check(self) -> None:
        if self.is_computed:
            return
        if not self._has_fit_value():
            raise UsageError(f"{self.kind}() takes {_EXPECTED[self.kind]}, not {self.value!r}")
        self.due(0, self.value)

    def due(self, now: int, value: object) -> int | None:
        """When a timer armed at `now` fires, if ever. `value` is the trigger's own, or what its function returned."""
        if value is None:
            return None
        if self.kind in ("cron", "calendar"):
            return Cron(self.value if self.kind == "cron" else calendar_rule(self.value)[0], self.zone).next_after(now)
        if self.kind == "at" and isinstance(value, datetime):
            return from_datetime(value)
        if self.kind != "at" and isinstance(value, timedelta):
            return now + from_timedelta(value)
        expected = "datetime" if self.kind == "at" else "timedelta"
        raise UsageError(f"the function given to {self.kind}() returns a {expected} or None, not {value!r}")

    def _has_fit_value(self) -> bool:
        if self.kind in ("after", "every"):
            least = timedelta(0) if self.kind == "after" else timedelta.resolution
            return isinstance(self.value, timedelta) and self.value >= least
        return isinstance(self.value, datetime if self.kind == "at" else str)


def _in_words(span: timedelta) -> str:
    rest, words = from_timedelta(span), []
    for unit, length in _UNITS:
        count, rest = divmod(rest, length)
        if count:
            words.append(f"{count}{unit}")
    return " ".join(words) or "0s"
